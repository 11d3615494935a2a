"""What a run shows to be wrong, with the evidence and something to paste."""

from collections.abc import Iterator
from dataclasses import dataclass

from joinshuffle.explain.measurements import Measurements, key_text, skew
from joinshuffle.plan.nodes import Join, tables_under

_SKEWED = 1.5  # the largest partition, over the mean
_FEWEST_EXCESS_ROWS = 5_000


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    suggestion: str


def findings(measured: Measurements) -> list[Finding]:
    joins = [node for _, node in measured.outline if isinstance(node, Join)]
    return [finding for join in joins for finding in _skew(join, measured)]


def describe(join: Join) -> str:
    left, right = (", ".join(tables_under(side)) or "values" for side in join.children)
    return f"{left} with {right}"


def _skew(join: Join, measured: Measurements) -> Iterator[Finding]:
    assert join.method is not None
    rows = measured.partition_rows(join)
    mean = sum(rows) / max(len(rows), 1)
    if join.method.strategy == "broadcast" or max(rows, default=0) < max(_SKEWED * mean, mean + _FEWEST_EXCESS_ROWS):
        return
    message = f"In the join of {describe(join)}, one task had {max(rows):,} rows where the mean is {mean:,.0f}"
    message += f" (skew {skew(rows):.0f})."
    if hot := [key for _, key in measured.hot_keys(join) if not key.is_spread][:5]:
        message += " Hot keys: " + ", ".join(f"{key_text(key.values)} (about {key.rows:,} rows)" for key in hot) + "."
    if not measured.run.settings["exec.enable_adaptive"] and join.method.strategy == "shuffle":
        yield Finding("skew", message, "SET exec.enable_adaptive = true")
    else:
        yield Finding("skew", message, "SET planner.join_strategy = 'broadcast'")
