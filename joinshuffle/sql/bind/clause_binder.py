"""This module says what the binder of one kind of expression may ask of the binder of its clause."""

from collections.abc import Hashable
from typing import Protocol

from sqlglot import exp

from joinshuffle.plan.expressions import Expr
from joinshuffle.sql.decorrelate.correlation import Context, Outer, Subquery


class ClauseBinder(Protocol):
    """`ScalarBinder` implements this, and passes itself to the modules that it imports."""

    @property
    def clause(self) -> str:
        """Messages call the clause by this name."""

    @property
    def context(self) -> Context | None:
        """The context binds subqueries. It is None where only constants are allowed."""

    @property
    def subqueries(self) -> dict[Hashable, Subquery] | None:
        """The block keeps its subqueries here, to recognise a repeat."""

    def bind(self, node: exp.Expr) -> Expr:
        """Binds an operand."""

    def condition(self, node: exp.Expr) -> Expr:
        """Binds an operand that must be a BOOLEAN."""

    def as_outer(self) -> Outer:
        """Returns the clause's names as a subquery sees them."""
