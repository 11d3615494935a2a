"""`js.explain_frame` and `js.analyze_frame` show the queries behind a Dask DataFrame, and what is left to Dask."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from joinshuffle.cluster.dask_internals.default_client import current_on_this_thread
from joinshuffle.cluster.dask_internals.frame_expressions import spec_of
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.acceleration import spec_for
from joinshuffle.dataframes.lifting.cutting import Cut, cut
from joinshuffle.dataframes.lifting.facts import Facts
from joinshuffle.dataframes.lifting.frame_input import FrameInput
from joinshuffle.dataframes.lifting.results import positions_read
from joinshuffle.dataframes.lifting.watching import with_aligned_merges_restored
from joinshuffle.dataframes.running.resolving import Resolver, survey_inputs
from joinshuffle.errors import Error, deep_recursion
from joinshuffle.execution.driver.engine import shared_engine
from joinshuffle.execution.worker.sinks import Discard
from joinshuffle.explain.frame_views import FrameExplanation, FrameProfile, LeftToDask

_View = TypeVar("_View")
_Viewer = Callable[[Step], tuple[Cut, list[_View]]]
_DASK_MERGES = ("Merge", "MergeAsof", "JoinRecursive")
_DASKS_OWN = "it was made without js.accelerate(), or Dask aligns its partitions with others"
_UNREAD = "it only feeds steps that are left to Dask"


def explain_frame(frame: Any) -> FrameExplanation:
    """Return the plans of a Dask DataFrame's merges, and the steps that are left to Dask. Nothing is computed.

    The dtypes of an input that Dask computes are taken from its meta. A run goes by its partitions.
    """

    def view(root: Step) -> tuple[Cut, list[Any]]:
        facts = Facts()
        while survey_inputs(found := cut([root], facts), facts, None):
            pass
        return found, [shared_engine().explain(result.query) for result in found.results]

    return FrameExplanation(*_inspected(frame, view))


def analyze_frame(frame: Any) -> FrameProfile:
    """Run the queries of a Dask DataFrame's merges, discard their rows, and return their profile."""

    def view(root: Step) -> tuple[Cut, list[Any]]:
        engine = shared_engine()
        with current_on_this_thread(engine.client), Resolver(engine) as resolver:
            while True:
                with resolver.noting_refusal():
                    found = resolver.resolved([root])
                    return found, [engine.run(r.query, lambda run: run.finish(Discard()))[1] for r in found.results]

    return FrameProfile(*_inspected(frame, view))


@deep_recursion()
def _inspected(frame: Any, view: _Viewer[_View]) -> tuple[list[_View], list[LeftToDask]]:
    """View the frame's own queries, and then those inside the inputs that Dask computes for them."""
    if not hasattr(type(frame), "divisions"):
        raise Error(f"Give a Dask DataFrame, Series or scalar, not {type(frame).__name__}.")
    views: list[_View] = []
    left: dict[LeftToDask, None] = {}
    roots, known = [with_aligned_merges_restored(Step.of(frame).simplified())], dict[Step, str]()
    for root in roots:
        found, own = view(root)
        views += own
        known = {step: why for step, why in found.lifter.outcomes.items() if isinstance(why, str)} | known
        left |= dict.fromkeys(_left_to_dask(root, found, known))
        scanned = [
            source.step for source, _ in positions_read(found.lifter, found.queries) if type(source) is FrameInput
        ]
        roots += [step for step in scanned if step not in roots and (step.inputs or step in known)]
    return views, list(left)


def _left_to_dask(root: Step, found: Cut, known: dict[Step, str]) -> Iterator[LeftToDask]:
    """Yield the steps above the cut, those nearest to the data first."""
    seen = {step for result in found.results for step in result.steps}

    def visit(step: Step) -> Iterator[LeftToDask]:
        if step in seen or spec_of(step):
            return
        seen.add(step)
        for given in step.inputs:
            yield from visit(given)
        if step.kind in _DASK_MERGES:
            reason = spec_for(step) if step.kind != "JoinRecursive" else None
            yield LeftToDask(step.label, reason if isinstance(reason, str) else _DASKS_OWN)
        elif step.kind != "_DelayedExpr":
            outcome = known.get(step) or found.above.get(step) or found.lifter.attempt(step)
            yield LeftToDask(step.label, outcome if isinstance(outcome, str) else _UNREAD)

    return visit(root)
