"""Submit a query's graphs, wait for them, and watch for what Dask cannot repair."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from dask.base import annotate
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
from distributed import Client, Future

from joinshuffle.cluster.dask_internals.graph_submission import submit_graph
from joinshuffle.cluster.dask_internals.scheduler_calls import call_from_client
from joinshuffle.cluster.interruption import Interrupted
from joinshuffle.execution.driver.graph import Graph
from joinshuffle.execution.worker import tasks
from joinshuffle.execution.worker.tasks import Outcome

_POLL_SECONDS = 0.25


class Submissions:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._futures: dict[Key, Future[Any]] = {}
        self._made_here: dict[Key, Any] = {}
        self.has_submitted = False

    def compute_here(self, graph: Graph, fetched: Sequence[TaskRef], kept: Sequence[TaskRef]) -> list[Outcome]:
        """Do what `compute` does on this thread, which must be a task's. The graph must need nothing on the cluster."""
        values = dict(self._made_here)
        for key, task in graph.tasks.items():  # A task is added after those that it reads.
            values[key] = task(values)
        outcomes = [values[key] for key in dict.fromkeys(ref.key for ref in (*fetched, *graph.fragment_tasks))]
        _raise_failure(outcomes)
        self._made_here |= {ref.key: values[ref.key] for ref in kept}
        return outcomes

    def compute(
        self,
        graph: Graph,
        fetched: Sequence[TaskRef],
        kept: Sequence[TaskRef],
        watch: Callable[[Collection[Outcome]], None],
    ) -> list[Outcome]:
        """Run a graph to its end and return its outcomes, calling `watch` with those that have come so far.

        The outcomes of `fetched` come to the client whole, and first. Of other tasks only the metrics come. The results
        of `kept` stay on the cluster.
        """
        whole, fragments = {ref.key for ref in fetched}, {ref.key for ref in graph.fragment_tasks}
        reports = [
            graph.add(Task(_report_key(ref.key), tasks.without_value, ref))
            for ref in graph.fragment_tasks
            if ref.key not in whole
        ]
        awaited = [ref.key for ref in (*fetched, *reports, *(ref for ref in kept if ref.key not in fragments))]
        self._submit(graph, list(dict.fromkeys([*awaited, *(ref.key for ref in kept)])))
        return self._gather([self._futures[key] for key in awaited], watch)

    def _submit(self, graph: Graph, keys: list[Key]) -> None:
        workers = {key: [place.worker] for key, place in graph.places.items()}
        loose = {key: not place.is_required for key, place in graph.places.items()}
        self.has_submitted = True
        carried = {key: DataNode(key, value) for key, value in self._made_here.items()}
        with annotate(workers=_Lookup(workers, []), allow_other_workers=_Lookup(loose, False)):
            self._futures.update(zip(keys, submit_graph(self._client, graph.tasks | carried, keys), strict=True))

    def _gather(self, futures: list[Future[Any]], watch: Callable[[Collection[Outcome]], None]) -> list[Outcome]:
        """Wait for the outcomes, and check each as it comes, so that a failure ends the query at once."""
        outcomes: dict[Key, Outcome] = {}
        while pending := [future for future in futures if future.key not in outcomes]:
            _wait(pending, _POLL_SECONDS)
            if done := [future for future in pending if future.done()]:
                outcomes.update(zip((future.key for future in done), self._fetch(done), strict=False))
            _raise_failure(outcomes.values())
            watch(outcomes.values())
        return [outcomes[future.key] for future in futures]

    def _fetch(self, futures: list[Future[Any]]) -> list[Outcome]:
        """Return the futures' outcomes, or an empty list if one is lost meanwhile.

        A lost result may never come back, and only `watch` can tell.
        """

        async def fetch() -> list[Outcome]:
            fetching = asyncio.ensure_future(self._client.gather(futures, asynchronous=True))
            while not (await asyncio.wait([fetching], timeout=_POLL_SECONDS))[0]:
                if any(future.status in ("lost", "pending") for future in futures):
                    fetching.cancel()
                    return []
            return list(fetching.result())

        return list(self._client.sync(fetch))

    def outcome_of(self, key: Key, watch: Callable[[Collection[Outcome]], None]) -> Outcome:
        return self._gather([self._futures[key]], watch)[0]

    def detach(self, keys: Sequence[Key]) -> list[Future[Any]]:
        """Return futures of these results, which then outlive the query."""
        if not call_from_client(self._client, "joinshuffle_cut_lineage", keys=list(keys)):
            raise Interrupted("a worker left")
        return [self._futures.pop(key) for key in keys]

    def has_lost(self, keys: Collection[Key]) -> bool:
        return any(self._futures[key].status != "finished" for key in keys if key in self._futures)

    def release(self, but: Collection[Key] = ()) -> None:
        """Release all futures except `but`. Dask then cancels what still runs, and forgets what nothing else needs."""
        for key in self._futures.keys() - set(but):
            self._futures.pop(key).release()
        self._made_here = {key: value for key, value in self._made_here.items() if key in but}


def _raise_failure(outcomes: Collection[Outcome]) -> None:
    if failure := next((outcome.failure for outcome in outcomes if outcome.failure), None):
        raise type(failure)(*failure.args)


class _Lookup:
    """This is a Dask annotation whose value differs by task key."""

    def __init__(self, values: dict[Key, Any], default: Any) -> None:
        self._values, self._default = values, default

    def __call__(self, key: Key) -> Any:
        return self._values.get(key, self._default)


def _wait(futures: Sequence[Future[Any]], seconds: float) -> None:
    """Wait at most `seconds` for the futures. `distributed.wait` would work only with a default client."""
    deadline = time.monotonic() + seconds
    with contextlib.suppress(TimeoutError):
        for future in reversed(futures):
            if not future.done():
                future.exception(timeout=max(deadline - time.monotonic(), 0.001))


def _report_key(key: Any) -> Key:
    name, partition = key
    return (f"report-{name.rpartition('-')[2]}", partition)
