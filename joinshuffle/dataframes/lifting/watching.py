"""Find the steps whose partitions can change an answer, since Dask or the user looks at one partition at a time.

A function in `map_partitions` may rely on a key's rows being together. And where divisions are unknown, Dask aligns two
frames by pairing their partitions. The steps that feed these are *watched*, and must place their rows as Dask would.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from joinshuffle.cluster.dask_internals.frame_expressions import spec_of
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.lifting.lifter import Lifter, Rule
from joinshuffle.dataframes.lifting.order_steps import divisions_of
from joinshuffle.dataframes.lifting.rows import Lifted
from joinshuffle.dataframes.lifting.values import Refused

_CALLING = ("MapPartitions", "MapOverlap", "CustomReduction")
_JOINING_PARTITIONS = ("Concat", "Repartition", "Partitions")


def watched_steps(roots: Iterable[Step], known: Iterable[Step]) -> set[Step]:
    """Return the watched steps of these trees, given some that are known to be."""
    return _reached([*known, *_read_by(roots, lambda step: _calls_a_function(step) or _aligns(step))], _placing_inputs)


def with_aligned_merges_restored(root: Step) -> Step:
    """Give back to Dask the merges whose partitions it pairs with others. Only its own hash makes those agree."""
    specs = {step: spec_of(step) for step in _reached(_read_by([root], _aligns), _placing_inputs)}
    restored = {step: spec.original for step, spec in specs.items() if spec and spec.original and _is_hashed(step)}
    return root.with_steps(restored).simplified() if restored else root


def unless_watched(rule: Rule) -> Rule:
    """Guard the rule for a step that moves rows between partitions."""

    def guarded(lifter: Lifter, step: Step) -> Lifted:
        lifted = rule(lifter, step)
        if step in lifter.facts.watched and len(divisions_of(lifter, step, lifted)) > 2:
            raise Refused("a later step depends on which rows share a partition")
        return lifted

    return guarded


def _is_hashed(merge: Step) -> bool:
    return merge.npartitions > 1 and merge.divisions[0] is None


def _calls_a_function(step: Step) -> bool:
    return step.kind in _CALLING and not (step.kind == "MapPartitions" and step["func"] is len)


def _aligns(step: Step) -> bool:
    if "Align" in step.kind or (step.kind == "Concat" and step["axis"] == 1):
        return True
    if not step.keeps_partitions or len([given for given in step.inputs if given.ndim]) < 2:
        return False
    origins = [below for below in _reached([step], _row_inputs) if not below.keeps_partitions]
    return len(origins) > 1 and sum(origin.npartitions > 1 for origin in origins) > 1


def _read_by(roots: Iterable[Step], is_reader: Callable[[Step], bool]) -> Iterator[Step]:
    return (given for root in roots for step in root.walk() if is_reader(step) for given in step.inputs)


def _row_inputs(step: Step) -> list[Step]:
    return [given for given in step.inputs if given.ndim] if step.keeps_partitions else []


def _placing_inputs(step: Step) -> list[Step]:
    """Return the inputs whose partitions decide which rows are together in the step's own."""
    if spec := spec_of(step):
        return [] if spec.kept_side is None else [spec.inputs[spec.kept_side]]
    return step.inputs if step.kind in _JOINING_PARTITIONS else _row_inputs(step)


def _reached(steps: Iterable[Step], inputs_of: Callable[[Step], list[Step]]) -> set[Step]:
    found, pending = set(), list(steps)
    while pending:
        if (step := pending.pop()) not in found:
            found.add(step)
            pending += inputs_of(step)
    return found
