"""Show what a join would do: which rows it drops or repeats, and how to mend the keys that nearly match."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from joinshuffle.common.templating import render
from joinshuffle.explain.measurements import key_text

Key = tuple[Any, ...]

_SHOWN_KEYS = 5
_SHOWN_CHARACTERS = 60


@dataclass(frozen=True)
class SideDiagnosis:
    keys: list[str]
    rows: int
    null_keys: int  # the rows with a NULL in any key column
    unmatched_rows: int  # those with NULL keys included
    multiplied_rows: int  # the rows that match more than one row
    unmatched_keys: list[tuple[Key, int]]  # the commonest first, without NULL keys
    duplicated_keys: list[tuple[Key, int]]


@dataclass(frozen=True)
class Mend:
    """A join on `left_on` and `right_on`, which are SQL, matches `rows` of the unmatched left rows."""

    causes: list[str]
    rows: int
    left_on: list[str]
    right_on: list[str]
    example: tuple[Key, Key]  # the commonest of those left keys, and a right key that it then matches

    @property
    def arguments(self) -> str:
        """Returns the keys as Python, to paste into `Frame.join` or `js.diagnose`."""
        return f"left_on={_python(self.left_on)},\nright_on={_python(self.right_on)}"


@dataclass(frozen=True, repr=False)
class Diagnosis:
    inner_rows: int
    left: SideDiagnosis
    right: SideDiagnosis
    mends: dict[str, Mend]  # by cause
    combined_mend: Mend | None  # It is there if several causes together mend more rows than any one does.

    @property
    def relationship(self) -> str:
        """Returns the strictest `validate` that the join passes."""
        return "_to_".join("many" if side.duplicated_keys else "one" for side in (self.left, self.right))

    @property
    def near_misses(self) -> dict[str, int]:
        """Returns the unmatched left rows that each cause alone keeps from matching."""
        return {cause: mend.rows for cause, mend in self.mends.items()}

    def _summary(self) -> str:
        left, right = self.inner_rows + self.left.unmatched_rows, self.inner_rows + self.right.unmatched_rows
        return (
            f"{self.relationship}: an inner join gives {_rows(self.inner_rows)}, a left join {left:,}, "
            f"a right join {right:,} and a full join {left + self.right.unmatched_rows:,}."
        )

    def _figures(self) -> list[tuple[str, str, str]]:
        figures: dict[str, Callable[[SideDiagnosis], str]] = {
            "rows": lambda side: f"{side.rows:,}",
            "match nothing": lambda side: _with_share(side.unmatched_rows, side.rows),
            "of them, with a NULL key": lambda side: _with_share(side.null_keys, side.rows),
            "match several rows": lambda side: _with_share(side.multiplied_rows, side.rows),
        }
        return [(label, figure(self.left), figure(self.right)) for label, figure in figures.items()]

    def _key_lists(self) -> dict[str, list[tuple[str, str]]]:
        lists = {
            "Commonest unmatched keys, left": self.left.unmatched_keys,
            "Commonest unmatched keys, right": self.right.unmatched_keys,
            "Commonest duplicated keys, left": self.left.duplicated_keys,
            "Commonest duplicated keys, right": self.right.duplicated_keys,
        }
        return {
            title: [(_shown(key), _rows(count)) for key, count in keys[:_SHOWN_KEYS]]
            for title, keys in lists.items()
            if keys
        }

    def _advice(self) -> list[tuple[str, str, str, Mend]]:
        """Returns each mend, after a sentence about it and the two keys of its example."""
        advice = []
        for mend in filter(None, [*self.mends.values(), self.combined_mend]):
            *others, last = (cause.replace("_", " ") for cause in mend.causes)
            causes = f"{', '.join(others)} and {last} together" if others else last
            sentence = f"{_rows(mend.rows)} on the left would match but for {causes}"
            advice.append((sentence, _shown(mend.example[0]), _shown(mend.example[1]), mend))
        return advice

    def text(self, written: Callable[[Mend], str] = lambda mend: mend.arguments) -> str:
        """Returns the report, with each mend as `written` gives it."""
        figures = [("", "left", "right"), *self._figures()]
        first, second, third = (max(map(len, column)) for column in zip(*figures, strict=True))
        blocks = [
            [f"Join on {keys_text(self.left.keys, self.right.keys)}", self._summary()],
            [f"{label:<{first}}   {left:>{second}}   {right:>{third}}" for label, left, right in figures],
        ]
        for sentence, left, right, mend in self._advice():
            lines = [f"  {line}" for line in written(mend).split("\n")]
            blocks.append([f"{sentence}, such as {left} with {right}. Join on:", *lines])
        for title, keys in self._key_lists().items():
            blocks.append([f"{title}:", *(f"  {key}: {rows}" for key, rows in keys)])
        return "\n\n".join("\n".join(lines) for lines in blocks)

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return render(
            "joinshuffle.explain",
            "diagnosis.html",
            keys=keys_text(self.left.keys, self.right.keys),
            summary=self._summary(),
            figures=self._figures(),
            advice=self._advice(),
            key_lists=self._key_lists(),
        )


def keys_text(left: Sequence[str], right: Sequence[str]) -> str:
    text = ", ".join(a if a == b else f"{a} = {b}" for a, b in zip(left, right, strict=True))
    return text if text.isprintable() else repr(text)


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _with_share(count: int, total: int) -> str:
    if count in (0, total):
        return f"{count:,} (all)" if count else "0"
    share = count / total
    return f"{count:,} ({'<0.1%' if share < 0.001 else '>99.9%' if share > 0.999 else f'{share:.1%}'})"


def _shown(key: Key) -> str:
    """Returns the key on one line. A long one loses its middle, since stray spaces are at the ends."""
    text, half = key_text(key), _SHOWN_CHARACTERS * len(key) // 2
    return text if len(text) <= 2 * half + 3 else f"{text[:half]}...{text[-half:]}"


def _python(expressions: Sequence[str]) -> str:
    literals = ", ".join(map(_string_literal, expressions))
    return literals if len(expressions) == 1 else f"[{literals}]"


def _string_literal(sql: str) -> str:
    """Returns a Python string that, where it can, has the SQL between its quotes unaltered."""
    quote = next((quote for quote in ('"', "'", '"""', "'''") if quote not in sql and sql[-1] != quote[0]), None)
    if quote is None or not sql.isprintable() or sql.endswith("\\"):
        return repr(sql)
    return ("r" if "\\" in sql else "") + quote + sql + quote
