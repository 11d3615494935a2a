"""Learn the facts that a cut depends on, by looking at the data, until its queries can run."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dask.typing import Key
from distributed import Future

from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.cluster.dask_internals.graph_submission import submit_graph
from joinshuffle.dataframes.lifting.cutting import Cut, cut
from joinshuffle.dataframes.lifting.facts import Compute, Facts, StepRefused
from joinshuffle.dataframes.lifting.results import positions_read
from joinshuffle.execution.driver.engine import Engine
from joinshuffle.execution.worker.sinks import Discard

_POLL_SECONDS = 0.25


@dataclass
class Resolver:
    """As a context manager, a resolver releases on exit all that it has had Dask compute."""

    engine: Engine
    checkpoint: Callable[[], None] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)
    _futures: list[Future[Any]] = field(default_factory=list)

    def __enter__(self) -> Resolver:
        return self

    def __exit__(self, *_: object) -> None:
        for future in self._futures:
            future.release()

    def resolved(self, steps: Sequence[Step], is_wanted: Callable[[Cut], bool] = lambda found: True) -> Cut:
        """Return a cut whose facts are all known, or the first that is not wanted."""
        while is_wanted(found := cut(steps, self.facts)):
            if not survey_inputs(found, self.facts, self.compute) and not self._find_gaps(found):
                break
        return found

    def _find_gaps(self, found: Cut) -> bool:
        """Find out which gaps cause missing values, and tell whether anything was learned."""
        for problem in found.lifter.problems:
            raise problem
        with self.noting_refusal():
            for name, query in found.gap_queries.items():
                query = replace(query, settings=self.settings, text=f"{query.text}: is a value missing?")
                _, profile = self.engine.run(query, lambda run: run.finish(Discard()), self.checkpoint)
                self.facts.gaps[name] = profile.result_rows > 0
        return bool(found.gap_queries)

    @contextlib.contextmanager
    def noting_refusal(self) -> Iterator[None]:
        """Leave a step to Dask from now on, if it turns out not to be exact."""
        try:
            yield
        except StepRefused as refusal:
            name, reason = refusal.args
            self.facts.refusals[name] = reason

    def compute(self, graph: Mapping[Key, Any], fetched: Sequence[Key], kept: Sequence[Key]) -> list[Any]:
        """Run a graph of Dask's own, and return the values of `fetched`. A failure is raised as Dask would."""
        futures: list[Future[Any]] = submit_graph(self.engine.client, graph, [*fetched, *kept])
        self._futures += futures
        for future in futures:
            while future.status != "finished":
                with contextlib.suppress(TimeoutError):
                    if future.exception(timeout=_POLL_SECONDS):
                        future.result()
                if self.checkpoint:
                    self.checkpoint()
        return list(self.engine.client.gather(futures[: len(fetched)]))


def survey_inputs(found: Cut, facts: Facts, compute: Compute | None) -> bool:
    """Survey the positions that the cut reads, and tell whether any was new. Without `compute`, nothing runs."""
    has_learned = False
    for source, positions in positions_read(found.lifter, found.queries):
        key = type(source), source.step
        if key not in facts.surveys or not positions <= facts.surveys[key].found.keys():
            known = facts.surveys[key].found.keys() if key in facts.surveys else set()
            if isinstance(survey := source.survey(positions | known, compute), str):
                facts.refusals[source.step.name] = survey
            else:
                facts.surveys[key] = survey
            has_learned = True
    return has_learned
