"""A `Hint` says what the user asks of a join, and the `HintLog` records what became of each hint."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field, replace
from typing import Literal as OneOf

from joinshuffle.plan.expressions import Literal

_hint_ids = itertools.count()


@dataclass(frozen=True)
class Hint:
    """A hint, as written, fixes its join's place in the tree. A field that is None is left to the planner.

    Copies that ask different things of different joins are equal, so that the log takes them for one hint.
    """

    entry: str  # as the hint log prints it
    strategy: str | None = field(default=None, compare=False)
    algorithm: str | None = field(default=None, compare=False)
    builds: OneOf["left", "right"] | None = field(default=None, compare=False)
    needs_equality: bool = False
    is_leading: bool = False
    hot_column: tuple[str, ...] = field(default=(), compare=False)  # of a skew hint: [table,] column, in lower case
    hot_values: tuple[Literal, ...] = field(default=(), compare=False)
    id: int = field(default_factory=lambda: next(_hint_ids))

    def mirrored(self) -> Hint:
        """Returns the hint that asks the same once the join's sides are swapped."""
        return replace(self, builds="left" if self.builds == "right" else "right") if self.builds else self

    @property
    def used_entry(self) -> str:
        """Returns the log's text for a hint that was used. As in Apache Doris, a LEADING gains one space."""
        return f"{self.entry[:-1]} )" if self.is_leading else self.entry


@dataclass
class HintLog:
    """The log lists a statement's hints in the order in which they are printed, with the outcome of each."""

    hints: list[Hint] = field(default_factory=list)
    syntax_error: list[str] = field(default_factory=list)
    _used: set[Hint] = field(default_factory=set)
    _refused: dict[Hint, str] = field(default_factory=dict)

    def use(self, hint: Hint) -> None:
        self._used.add(hint)

    def refuse(self, hint: Hint, why: str) -> None:
        self._refused.setdefault(hint, why)

    def withdraw(self, hint: Hint, why: str) -> None:
        """Reports the hint as unused for this reason, whatever had become of it."""
        self._used.discard(hint)
        self._refused[hint] = why

    def reject(self, hint: Hint, why: str) -> None:
        """Reports the hint as a syntax error rather than as used or unused."""
        if hint in self.hints:
            self.hints.remove(hint)
            self.syntax_error.append(f"{hint.entry} Msg:{why}")

    def extend(self, other: HintLog) -> None:
        self.hints += other.hints
        self.syntax_error += other.syntax_error
        self._used |= other._used
        self._refused |= other._refused

    def copy(self) -> HintLog:
        return HintLog(list(self.hints), list(self.syntax_error), set(self._used), dict(self._refused))

    @property
    def used(self) -> list[str]:
        return [hint.used_entry for hint in self.hints if hint in self._used]

    @property
    def unused(self) -> list[str]:
        return [hint.entry for hint in self.hints if hint not in self._used]

    @property
    def reasons(self) -> dict[str, str]:
        """Returns why each unused hint was not used. Hints that are spelt alike share an entry."""
        found: dict[str, list[str]] = {}
        for hint in self.hints:
            if hint not in self._used:
                why = self._refused.get(hint, "its join was removed, since the result does not depend on it")
                found.setdefault(hint.entry, []).append(why)
        return {entry: "; ".join(dict.fromkeys(reasons)) for entry, reasons in found.items()}

    def __bool__(self) -> bool:
        return bool(self.hints or self.syntax_error)
