"""What a hint asks of a join, and the record of what became of each hint."""

from dataclasses import dataclass, field

from joinshuffle.plan.expressions import Literal


@dataclass(frozen=True, eq=False)
class Hint:
    """One hint as written. On a join, it pins which rows meet there and makes the right side build."""

    entry: str  # as the hint log prints it
    strategy: str | None = None
    hot_column: tuple[str, ...] = ()  # what a skew hint names: [table,] column, in lower case
    hot_values: tuple[Literal, ...] = ()


@dataclass
class HintLog:
    """Every hint of a statement, in the order of the log."""

    hints: list[Hint] = field(default_factory=list)
    syntax_error: list[str] = field(default_factory=list)
    _used: set[Hint] = field(default_factory=set)
    _refused: dict[Hint, str] = field(default_factory=dict)

    def use(self, hint: Hint) -> None:
        self._used.add(hint)

    def refuse(self, hint: Hint, why: str) -> None:
        self._refused.setdefault(hint, why)

    def copy(self) -> "HintLog":
        return HintLog(list(self.hints), list(self.syntax_error), set(self._used), dict(self._refused))

    @property
    def used(self) -> list[str]:
        return [hint.entry for hint in self.hints if hint in self._used]

    @property
    def unused(self) -> list[str]:
        return [hint.entry for hint in self.hints if hint not in self._used]

    @property
    def reasons(self) -> dict[str, str]:
        """Why each unused hint was not used."""
        default = "the plan has no join that it applies to"
        return {hint.entry: self._refused.get(hint, default) for hint in self.hints if hint not in self._used}

    def __bool__(self) -> bool:
        return bool(self.hints or self.syntax_error)
