"""The parts that explanations and profiles share in a notebook: the plan as a tree, warnings and the hint log."""

from collections.abc import Sequence
from dataclasses import dataclass

from joinshuffle.explain.markup import Html, joined, meter, table, tag
from joinshuffle.explain.shape import RESULT_SINK, exchange_kind
from joinshuffle.plan.hints import HintLog
from joinshuffle.plan.nodes import Exchange, Node

_HEAVY_SHARE = 0.25
_INDENT_PIXELS = 12


@dataclass(frozen=True)
class Line:
    depth: int
    node: Node
    label: str
    notes: Sequence[str]
    cells: Sequence[str]
    weight: float  # the lines with a large share of the total stand out


def tree(headings: Sequence[str], lines: Sequence[Line], weight_heading: str) -> Html:
    total = sum(line.weight for line in lines) or 1
    rows = [[_operator(line), *line.cells, meter(line.weight / total) if line.weight else ""] for line in lines]
    kinds = ["heavy" if line.weight >= _HEAVY_SHARE * total else "" for line in lines]
    sink = [tag("code", RESULT_SINK), *[""] * (len(headings) + 1)]
    return table(["operator", *headings, weight_heading], [sink, *rows], ["", *kinds], kind="tree")


def _operator(line: Line) -> Html:
    indent = line.depth * _INDENT_PIXELS
    badge, label = "", line.label
    if isinstance(line.node, Exchange):  # the badge says what the label's brackets do
        badge, label = tag("span", f"⇄ {exchange_kind(line.node)}", kind="badge"), label.partition("[")[0]
    notes = [tag("div", note, kind="note") for note in line.notes]
    text = tag("div", badge, tag("code", label), *notes, style=f"margin-left: {indent}px")
    return joined([tag("span", kind="guides", style=f"width: {indent}px"), text])


def callout(kind: str, message: str, suggestion: str = "") -> Html:
    advice = tag("p", "Try: ", tag("code", suggestion, kind="paste")) if suggestion else ""
    return tag("div", tag("p", tag("b", kind), " ", message), advice, kind="callout")


def hint_log(log: HintLog) -> Html:
    rows = [[tag("code", entry), "Used", ""] for entry in log.used]
    rows += [[tag("code", entry), "UnUsed", log.reasons[entry]] for entry in log.unused]
    errors = (entry.rpartition(" Msg:") for entry in log.syntax_error)
    rows += [[tag("code", entry), "SyntaxError", why] for entry, _, why in errors]
    return table(["hint", "outcome", "why"], rows, kind="prose") if rows else Html()
