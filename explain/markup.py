"""HTML for notebooks. Plain text is escaped wherever it goes; only an `Html` passes as it is.

Text takes the page's colour, and every other colour is translucent or mid-toned, so one style serves any theme.
"""

import html
from collections.abc import Iterable, Sequence

_STYLE = """
.joinshuffle { font: 13px/1.45 system-ui, sans-serif; overflow-x: auto }
.joinshuffle p { margin: 4px 0 }
.joinshuffle code { font: 12px/1.45 ui-monospace, monospace; color: inherit; background: none; padding: 0;
  white-space: pre-wrap; overflow-wrap: anywhere }
div.joinshuffle table { border-collapse: collapse; table-layout: auto; margin: 8px 0; font: inherit; color: inherit }
div.joinshuffle table tbody tr:nth-child(n) { background: none }
div.joinshuffle table :is(th, td) { padding: 3px 9px; text-align: right; vertical-align: top; white-space: nowrap;
  border: 0; max-width: none; font-variant-numeric: tabular-nums }
div.joinshuffle table th { font-weight: 600; border-bottom: 1px solid #8888 }
div.joinshuffle table :is(th, td):first-child, div.joinshuffle table.prose :is(th, td) { text-align: left;
  white-space: normal }
div.joinshuffle table tbody tr.heavy { background: #f0883e2e; font-weight: 600 }
div.joinshuffle table tbody tr.winner { background: #2ea04333; font-weight: 600 }
div.joinshuffle table.tree td:first-child { min-width: 340px; max-width: 680px; position: relative }
.joinshuffle .guides { position: absolute; left: 9px; top: 0; bottom: 0;
  background: repeating-linear-gradient(90deg, #0000 0 3px, #8886 3px 4px, #0000 4px 12px) }
.joinshuffle .heavy code { font-weight: 700 }
.joinshuffle .note { opacity: .75; font-size: 12px; font-weight: 400 }
.joinshuffle .badge { background: #388bfd38; border: 1px solid #388bfd; border-radius: 9px; padding: 0 7px;
  margin-right: 6px; font-size: 11px; white-space: nowrap }
.joinshuffle .callout { border-left: 3px solid #d29922; background: #d299221f; padding: 5px 10px; margin: 6px 0;
  max-width: 900px }
.joinshuffle .paste { background: #8883; border-radius: 3px; padding: 1px 5px; user-select: all }
.joinshuffle svg { vertical-align: middle; max-width: none }
"""
_BAR_COLOUR, _LARGEST_COLOUR = "#388bfd", "#e8703a"
_LEAST_BAR_PIXELS = 2


class Html(str):
    """Markup that is safe as it is."""


def joined(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else html.escape(part) for part in parts))


def tag(name: str, *content: str, kind: str = "", **attributes: object) -> Html:
    """`kind` is the CSS class."""
    named = attributes | ({"class": kind} if kind else {})
    written = "".join(f' {key}="{html.escape(str(value))}"' for key, value in named.items())
    return Html(f"<{name}{written}>{joined(content)}</{name}>")


def view(*content: str) -> Html:
    return tag("div", tag("style", Html(_STYLE)), *content, kind="joinshuffle")


def table(headings: Sequence[str], rows: Sequence[Sequence[str]], kinds: Sequence[str] = (), kind: str = "") -> Html:
    """`kinds` are the CSS classes of the rows."""
    body = [
        tag("tr", *(tag("td", cell) for cell in row), kind=row_kind)
        for row, row_kind in zip(rows, kinds or [""] * len(rows), strict=True)
    ]
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))
    return tag("table", head, tag("tbody", *body), kind=kind)


def meter(share: float, width: int = 60) -> Html:
    track = tag("rect", width=width, height=8, fill="#8883")
    return tag(
        "svg", track, tag("rect", width=f"{share * width:.1f}", height=8, fill=_BAR_COLOUR), width=width, height=8
    )


def bars(rows: Sequence[int], width: int = 120, height: int = 18) -> Html:
    """A bar for each partition. Where they are too many, a bar is the largest of several, so that no peak is lost."""
    group = max(-(-len(rows) * _LEAST_BAR_PIXELS // width), 1)
    starts, most = range(0, len(rows), group), max(rows, default=0)
    step = width / max(len(starts), 1)
    is_uneven = most * len(rows) > 1.5 * sum(rows)
    shapes = []
    for position, start in enumerate(starts):
        count = max(rows[start : start + group])
        tall = max(height * count / most, 1) if count else 0
        title = f"partition {rows.index(count, start)}: {count:,} rows"
        shapes.append(
            tag(
                "rect",
                tag("title", title if group == 1 else f"{title}, the largest of {group}"),
                x=f"{position * step:.1f}",
                y=f"{height - tall:.1f}",
                width=f"{step - (step > 4):.1f}",
                height=f"{tall:.1f}",
                fill=_LARGEST_COLOUR if is_uneven and count == most else _BAR_COLOUR,
            )
        )
    baseline = tag("rect", y=height, width=width, height=1, fill="#888")
    return tag(
        "svg", *shapes, baseline, width=width, height=height + 1, role="img", **{"shape-rendering": "crispEdges"}
    )
