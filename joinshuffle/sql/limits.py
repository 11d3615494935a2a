"""These limits bound a statement's size. Every later step recurses over plans and expressions, and relies on them."""

from collections.abc import Sequence

from sqlglot.tokenizer_core import Token, TokenType

from joinshuffle.errors import Error
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.node_base import Node

MAX_CHARACTERS = 1_000_000
MAX_NESTING = 250
MAX_TABLES = 300
MAX_CTES = 1_000
MAX_EXPRESSION_DEPTH = 500
MAX_EXPRESSION_TERMS = 200_000
MAX_PLAN_DEPTH = 1_200
MAX_PLAN_NODES = 10_000

_NESTING_STEPS = {TokenType.L_PAREN: 1, TokenType.CASE: 1, TokenType.R_PAREN: -1, TokenType.END: -1}


def check_length(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise Error(
            f"the statement is too long: the limit is {MAX_CHARACTERS:,} characters; register long lists as tables"
        )


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise Error(f"the statement is nested too deeply: the limit is {MAX_NESTING} levels")


def check_parentheses(tokens: Sequence[Token]) -> None:
    depth = 0
    for token in tokens:
        depth += _NESTING_STEPS.get(token.token_type, 0)
        check_nesting(depth)


def check_cte_count(count: int) -> None:
    if count > MAX_CTES:
        raise Error(f"the query has too many CTEs: the limit is {MAX_CTES:,}")


def check_table_count(count: int) -> None:
    if count > MAX_TABLES:
        raise Error(f"the query has too many tables: the limit is {MAX_TABLES:,}, counting each use of one")


class TableCount:
    """Counts tables while the binder works, since a chain of CTEs can double their number at each step."""

    def __init__(self) -> None:
        self._count = 0

    def add(self) -> None:
        self._count += 1
        check_table_count(self._count)


def check_expression_depth(depth: int) -> None:
    if depth > MAX_EXPRESSION_DEPTH:
        raise Error(f"an expression is nested too deeply: the limit is {MAX_EXPRESSION_DEPTH} operations")


def check_expression(value: Expr) -> None:
    """Refuses an expression that is too deep or too large.

    A part that is used twice, such as an alias, counts twice.
    """
    measured: dict[int, tuple[int, int]] = {}

    def depth_and_terms(part: Expr) -> tuple[int, int]:
        if not isinstance(part, Call):
            return 0, 1
        if id(part) not in measured:
            below = [depth_and_terms(arg) for arg in part.args]
            measured[id(part)] = 1 + max((depth for depth, _ in below), default=0), 1 + sum(n for _, n in below)
        return measured[id(part)]

    depth, terms = depth_and_terms(value)
    check_expression_depth(depth)
    if terms > MAX_EXPRESSION_TERMS:
        raise Error(f"an expression is too large: the limit is {MAX_EXPRESSION_TERMS:,} terms, with aliases expanded")


def check_plan(plan: Node) -> None:
    level, depth, nodes = [plan], 0, 0
    while level:
        depth, nodes = depth + 1, nodes + len(level)
        if depth > MAX_PLAN_DEPTH or nodes > MAX_PLAN_NODES:
            raise Error(
                f"the query is too large: the limit is a plan of {MAX_PLAN_NODES:,} steps, {MAX_PLAN_DEPTH:,} deep"
            )
        level = [child for node in level for child in node.children]
