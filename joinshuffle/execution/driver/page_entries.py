"""Give each query one entry on the Joins page, whether it is refused, runs once or starts again."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import json
import logging
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from distributed import Client

from joinshuffle.cluster.dask_internals.scheduler_calls import is_running
from joinshuffle.cluster.dask_internals.worker_calls import Answer, Line
from joinshuffle.cluster.interruption import Cancelled, Interrupted
from joinshuffle.errors import Error
from joinshuffle.explain.snapshot import snapshot
from joinshuffle.explain.underway import Underway
from joinshuffle.plan.metrics import RunMetrics
from joinshuffle.plan.nodes import Query, Values, tables_under

_FLUSH_SECONDS = 2.0
_listed_errors: weakref.WeakSet[Error] = weakref.WeakSet()


@dataclass(frozen=True, eq=False)
class Reply(Values):
    """These rows answer a statement such as SET or EXPLAIN. Reading them is no query to list."""


def title_of(query: Query) -> str | None:
    """Return the text that stands for a query on the page, or None if it is not to be listed."""
    if all(isinstance(node, Reply) for node in query.plan.walk() if not node.children):
        return None
    return query.text or f"A query of {', '.join(tables_under(query.plan)) or 'values'}, not written in SQL"


class HistoryLink:
    """This is the client's end of the scheduler's history. Reports go in order, and a query need not wait for them."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._turn = asyncio.Lock()
        self._latest: Answer | None = None

    def entry(self, title: str | None) -> PageEntry:
        return PageEntry(self, title)

    @contextlib.contextmanager
    def listing_refusal(self, title: Callable[[], str | None]) -> Iterator[None]:
        """List a query as refused if an error is raised, unless a query within it has been listed with that error."""
        try:
            yield
        except Error as problem:
            if problem not in _listed_errors:
                self.entry(title()).end(problem)
            raise

    def send(self, report: dict[str, Any]) -> None:
        line, text = Line(self.client), json.dumps(report)  # Dask's own encoding would turn lists into tuples.

        async def in_turn() -> None:
            async with self._turn:
                with contextlib.suppress(Error, Interrupted, RuntimeError):  # A query notices a lost scheduler.
                    await line.ask("joinshuffle_report", snapshot=text)

        if is_running(self.client):
            self._latest = line.start(in_turn())

    def flush(self) -> None:
        """Wait a moment for the reports that are on their way."""
        if self._latest and is_running(self.client):
            concurrent.futures.wait([self._latest], _FLUSH_SECONDS)


class PageEntry:
    """As a context manager, an entry reports how its query has ended, with the latest figures that it was given."""

    def __init__(self, history: HistoryLink, title: str | None) -> None:
        self._history, self._title = history, title
        self._id, self._start = uuid.uuid4().hex[:12], time.perf_counter()
        self._is_listed = False
        self.run: RunMetrics | None = None
        self.underway = Underway()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, problem: BaseException | None, __: object) -> None:
        self.end(problem)

    def report(self, trouble: str) -> None:
        """Say that the query goes on, and what holds it up."""
        self._send("running", trouble=trouble)
        self._is_listed = True
        self._history.flush()  # Reports would pile up before a busy scheduler.

    def end(self, problem: BaseException | None) -> None:
        if problem is None:
            self._send("finished")
        elif isinstance(problem, Cancelled) or not isinstance(problem, Exception):
            self._send("cancelled")
        else:
            self._send("failed" if self.run or self._is_listed else "refused", error=str(problem))
        if isinstance(problem, Error):
            _listed_errors.add(problem)
        if self._is_listed:  # If the process ended now, the page would go on showing an earlier state.
            self._history.flush()

    def _send(self, state: str, trouble: str = "", error: str = "") -> None:
        if self._title is not None:
            heading = {"id": self._id, "client": self._history.client.id, "sql": self._title, "seconds": self.seconds}
            heading |= {"state": state, "trouble": trouble, "error": error}
            try:
                report = snapshot(heading, self.run, self.underway)
            except Exception:  # A fault in describing a query must not cost the user its answer.
                logging.getLogger("joinshuffle").exception("The Joins page cannot show this query's figures.")
                report = snapshot(heading, None, self.underway)
            self._history.send(report)
