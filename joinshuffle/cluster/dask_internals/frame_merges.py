"""Read Dask's own merges, and step in where Dask builds them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import dask.dataframe as dd
from dask.dataframe import dask_expr
from dask.dataframe.dask_expr import _collection
from dask.dataframe.dask_expr._merge import JoinRecursive, Merge

from joinshuffle.cluster.dask_internals.frame_steps import Step

_dask_merge_asof = _collection.merge_asof


def kept_side(merge: Step) -> int | None:
    """Return the side whose partitions Dask's merge would keep, because it would broadcast the other side."""
    if merge.kind != "Merge":
        return None
    if merge.expr._is_single_partition_broadcast:
        return int(merge["right"].npartitions > 1)
    are_indexes = merge.expr.merge_indexed_left and merge.expr.merge_indexed_right
    return int(merge.expr.broadcast_side == "left") if merge.expr.is_broadcast_join and not are_indexes else None


@contextlib.contextmanager
def merges_replaced(replace: Callable[[Step], Step]) -> Iterator[None]:
    """Pass each merge that Dask builds through `replace`, after Dask has checked its arguments.

    The class is swapped, and not `merge` or `join`, so that it does not matter how a program imported those.
    """

    def merge(*arguments: Any, **options: Any) -> Any:
        return replace(Step(Merge(*arguments, **options))).expr

    def join(frames: list[Any], how: str) -> Any:
        JoinRecursive(frames, how=how)._meta  # noqa: B018  This refuses columns that overlap.
        joined = functools.partial(merge, left_index=True, right_index=True)
        if len(frames) == 1:
            return frames[0]
        return joined(frames[0], functools.reduce(functools.partial(joined, how="outer"), frames[1:]), how=how)

    @functools.wraps(_dask_merge_asof)
    def merge_asof(*arguments: Any, **options: Any) -> Any:
        merged = _dask_merge_asof(*arguments, **options)
        return replace(Step.of(merged)).collection if isinstance(merged, dd.DataFrame) else merged

    swaps = [(_collection, "Merge", merge), (_collection, "JoinRecursive", join)]
    swaps += [(module, "merge_asof", merge_asof) for module in (dd, dask_expr, _collection)]
    with contextlib.ExitStack() as undo:
        for module, name, ours in swaps:
            undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, ours)
        yield
