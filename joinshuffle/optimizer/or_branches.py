"""Find an OR among a join's conditions whose every branch can be joined without comparing all pairs of rows."""

from collections.abc import Sequence
from typing import NamedTuple

from joinshuffle.expressions import call, needs_guard
from joinshuffle.optimizer.join_keys import bounds_in, disjuncts, keys_and_residual, reads_both
from joinshuffle.plan.expressions import FALSE, Call, Column, Expr, conjuncts


class Branches(NamedTuple):
    """A pair of rows matches if it passes all the `common` conditions and any of the `branches`."""

    common: tuple[Expr, ...]
    branches: tuple[Expr, ...]

    def conditions(self, number: int, is_first: bool) -> tuple[Expr, ...]:
        """Returns the conditions for matching by that branch and, with `is_first`, by no branch before it."""
        earlier = (call("not", call("coalesce", other, FALSE)) for other in self.branches[:number] if is_first)
        return (*self.common, *earlier, *conjuncts(self.branches[number]))


def searchable_or(conditions: Sequence[Expr], left: frozenset[Column], needs_pairs: bool) -> Branches | None:
    """Returns the conditions split at such an OR, or None if there is none.

    Without `needs_pairs` one match for a row is enough, and a single inequality can be searched for it.
    """
    for condition in conditions:
        branches = _branches(condition, left)
        if len(branches) < 2 or bounds_in([condition], left):  # A range join takes `t <= hi OR hi IS NULL` whole.
            continue
        is_bare = len(conditions) == 1 and all(reads_both(b, left) and len(conjuncts(b)) == 1 for b in branches)
        common = tuple(other for other in conditions if other is not condition)
        verdicts = [_is_searchable(branch, common, left, needs_pairs, is_bare) for branch in branches]
        if any(verdicts) and all(found or _is_product(b, left) for found, b in zip(verdicts, branches, strict=True)):
            return Branches(common, tuple(branches))
    return None


def _branches(condition: Expr, left: frozenset[Column]) -> list[Expr]:
    """Returns the branches of an OR or of an IN list. Those that read the same one side are merged, and come first."""
    parts: list[Expr] = []
    for part in disjuncts(condition) if reads_both(condition, left) else ():
        if isinstance(part, Call) and part.name == "in" and reads_both(part, left):
            parts += [call("=", part.args[0], item) for item in part.args[1:]]
        else:
            parts.append(part)
    sided = [part for part in parts if not reads_both(part, left)]
    sides = ([part for part in sided if (part.columns <= left) == is_left] for is_left in (True, False))
    return [*(call("or", *side) for side in sides if side), *dict.fromkeys(p for p in parts if reads_both(p, left))]


def _is_searchable(
    branch: Expr, common: Sequence[Expr], left: frozenset[Column], needs_pairs: bool, is_bare: bool
) -> bool:
    """Tells whether the branch gives a join a key, or a range, whose other end may be among the `common` conditions.

    A search computes its values for every row. If that can fail, there must be no condition that may have guarded it.
    """
    keys, residual = keys_and_residual(conjuncts(branch), left)
    bounds = bounds_in(residual, left)
    values = [*(v for key in keys for v in (key.left, key.right)), *(v for b in bounds for v in (b.probe, b.build))]
    if needs_guard(values) and not is_bare:
        return False
    has_range = bool(bounds) and len({bound.is_upper for bound in bounds + bounds_in(common, left)}) > needs_pairs
    return bool(keys) or has_range or searchable_or(residual, left, needs_pairs) is not None


def _is_product(branch: Expr, left: frozenset[Column]) -> bool:
    """Tells whether the branch only filters each side, so that every pair of the remaining rows matches."""
    return not any(reads_both(part, left) for part in conjuncts(branch)) and not needs_guard([branch])
