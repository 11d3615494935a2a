"""Drive one query from the client, stage by stage."""

from __future__ import annotations

import contextlib
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dask.base import annotate
from dask.task_spec import Task, TaskRef
from dask.typing import Key
from distributed import Client, Future

from joinshuffle.execution import tasks
from joinshuffle.execution.graph import Graph, Output
from joinshuffle.execution.local_tables import LocalTables
from joinshuffle.execution.sinks import Overflow, Sink
from joinshuffle.execution.transport import Transport
from joinshuffle.optimizer.distribute import distribute
from joinshuffle.optimizer.estimator import Estimator
from joinshuffle.optimizer.sizing import Sizing
from joinshuffle.plan.metrics import RunMetrics, TaskMetrics
from joinshuffle.plan.nodes import Exchange, Node, Query, Staged

_POLL_SECONDS = 0.25


class Run:
    """A context manager: leaving it releases all that the query holds on the cluster."""

    def __init__(self, client: Client, local_tables: LocalTables, sizing: Sizing, query: Query) -> None:
        self._client = client
        self._local_tables = local_tables
        self._sizing = sizing
        self._query = query
        self._id = uuid.uuid4().hex[:12]
        self._start = time.perf_counter()
        self._staged: dict[int, Output] = {}
        self._least_bytes: dict[int, float] = {}
        self._tasks: list[TaskMetrics] = []
        self._futures: dict[Key, Future[Any]] = {}

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *_: object) -> None:
        self._staged.clear()
        self._release_unused()

    def finish(self, sink: Sink) -> list[Any]:
        """Run the whole query into `sink`. Returns the sink's value for each partition."""
        while True:
            transport = Transport(self._sizing, Estimator(dict(self._least_bytes)))
            self._query = distribute(self._query, self._sizing, transport.estimator)
            graph = Graph(self._id, transport, self._staged, self._local_tables.splits_of)
            try:
                if exchange := transport.next_stage(self._query.plan):
                    self._stage(graph, exchange)
                else:
                    last = graph.add_stage(self._query.plan, sink)
                    return [outcome.value for outcome in self._compute(graph, fetched=last)]
            except Overflow as overflow:
                known = self._least_bytes.get(overflow.node_id, self._sizing.block_bytes)
                self._least_bytes[overflow.node_id] = 4 * known
            finally:
                self._release_unused()

    def metrics(self) -> RunMetrics:
        return RunMetrics(self._query, self._tasks, time.perf_counter() - self._start)

    def _stage(self, graph: Graph, exchange: Exchange) -> None:
        """Run what is below an exchange, and put a `Staged` in its place."""
        output, before = graph.add_exchange(exchange), len(self._tasks)
        self._compute(graph, kept=[output.barrier] if output.barrier else output.tasks)
        sent = [task for task in self._tasks[before:] if task.root_id == exchange.child.id]
        origin = exchange if output.barrier else exchange.child
        staged = Staged(origin, sum(t.sent_rows for t in sent), sum(t.sent_bytes for t in sent), id=origin.id)
        plan = _replaced(self._query.plan, origin, staged)
        self._query = replace(self._query, plan=plan)
        for consumed in self._staged.keys() - {node.id for node in plan.walk()}:
            del self._staged[consumed]
        self._staged[staged.id] = Output((), output.barrier) if output.barrier else output

    def _compute(
        self, graph: Graph, fetched: Sequence[TaskRef] = (), kept: Sequence[TaskRef] = ()
    ) -> list[tasks.Outcome]:
        """Run a graph to its end. The `fetched` outcomes come to the client, and the `kept` stay on the cluster."""
        whole = {ref.key for ref in fetched}
        reports = [
            graph.add(Task(_report_key(ref.key), tasks.without_value, ref))
            for ref in graph.fragment_tasks
            if ref.key not in whole
        ]
        self._submit(graph, [ref.key for ref in (*fetched, *reports, *kept)])
        barriers = [ref for ref in kept if ref not in graph.fragment_tasks]
        outcomes = self._gather([self._futures[ref.key] for ref in (*fetched, *reports, *barriers)])
        self._tasks += [outcome.metrics for outcome in outcomes if outcome.metrics]
        return outcomes[: len(fetched)]

    def _submit(self, graph: Graph, keys: list[Key]) -> None:
        workers = {key: [place.worker] for key, place in graph.places.items()}
        loose = {key: not place.is_required for key, place in graph.places.items()}
        with annotate(workers=_Lookup(workers, []), allow_other_workers=_Lookup(loose, False)):
            futures = self._client.get(graph.tasks, keys, sync=False)
        self._futures.update(zip(keys, futures, strict=True))

    def _gather(self, futures: list[Future[Any]]) -> list[tasks.Outcome]:
        """Looks at outcomes as they come, so that a failure ends the query at once."""
        outcomes: dict[Key, tasks.Outcome] = {}
        while pending := [future for future in futures if future.key not in outcomes]:
            _wait(pending, _POLL_SECONDS)
            done = [future for future in pending if future.done()]
            for future, outcome in zip(done, self._client.gather(done), strict=True):
                if outcome.failure:
                    raise outcome.failure
                outcomes[future.key] = outcome
        return [outcomes[future.key] for future in futures]

    def _release_unused(self) -> None:
        used = {ref.key for output in self._staged.values() for ref in (*output.tasks, output.barrier) if ref}
        for key in self._futures.keys() - used:
            self._futures.pop(key).release()


class _Lookup:
    """An annotation that differs by key."""

    def __init__(self, values: dict[Key, Any], default: Any) -> None:
        self._values, self._default = values, default

    def __call__(self, key: Key) -> Any:
        return self._values.get(key, self._default)


def _wait(futures: Sequence[Future[Any]], seconds: float) -> None:
    """`distributed.wait` works only with a default client."""
    deadline = time.monotonic() + seconds
    with contextlib.suppress(TimeoutError):
        for future in reversed(futures):
            if not future.done():
                future.exception(timeout=max(deadline - time.monotonic(), 0.001))


def _report_key(key: Any) -> Key:
    name, partition = key
    return (f"report-{name.rpartition('-')[2]}", partition)


def _replaced(node: Node, old: Node, new: Node) -> Node:
    return new if node is old else node.map_children(lambda child: _replaced(child, old, new))
