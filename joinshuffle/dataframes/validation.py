"""Check that a side of a merge repeats no key, as `validate=` asks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from joinshuffle.cluster.connection import current_client
from joinshuffle.cluster.dask_internals.frame_expressions import step_of
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.cluster.dask_internals.scheduler_calls import check_synchronous
from joinshuffle.cluster.kept_results import Lease
from joinshuffle.dataframes.merges.merge_layout import SIDES
from joinshuffle.dataframes.merges.merge_spec import MergeSpec
from joinshuffle.errors import Error
from joinshuffle.explain.measurements import key_text

# These are the sides whose keys must be unique, for each value of `validate`.
UNIQUE_SIDES = {"one_to_one": (0, 1), "one_to_many": (0,), "many_to_one": (1,), "many_to_many": ()}
UNIQUE_SIDES |= {"1:1": (0, 1), "1:m": (0,), "m:1": (1,), "m:m": ()}


@dataclass(frozen=True)
class _RepeatedKeys:
    """This step gives the commonest keys that a side repeats, and in its last column their numbers of rows."""

    merge: MergeSpec
    side: int
    kind = "repeated_keys"
    divisions = (None, None)

    @property
    def token(self) -> str:
        return f"{self.merge.token}{self.side}"

    @property
    def meta(self) -> pd.DataFrame:
        return pd.DataFrame(columns=range(len(self.merge.layout.keys) + 1))

    @property
    def lower(self) -> Callable[[Step], Step]:
        return self.merge.lower

    @property
    def lease(self) -> Lease:
        return self.merge.lease


def check_unique(merge: MergeSpec, promise: str) -> None:
    for side in UNIQUE_SIDES[promise] if merge.layout.keys else ():
        check_synchronous(current_client())
        found = step_of(_RepeatedKeys(merge, side)).collection.compute().astype(object)
        rows = found.where(found.notna(), None).itertuples(index=False, name=None)
        if repeated := [f"{key_text(row[:-1])} ({row[-1]:,} rows)" for row in rows]:
            raise Error(f"The merge is not {promise}: the {SIDES[side]} side repeats {', '.join(repeated)}.")
