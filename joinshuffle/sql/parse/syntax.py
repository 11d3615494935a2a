"""These helpers read sqlglot's tree without overlooking any part of it."""

import re

from sqlglot import exp

from joinshuffle.errors import Error, UnsupportedError

# These tables give users' terms for the nodes and arguments whose names in sqlglot would tell them little.
_NODES: dict[type[exp.Expr], str] = {
    exp.Select: "a subquery without parentheses of its own",
    exp.Any: "ANY other than directly after a comparison",
    exp.All: "ALL other than directly after a comparison",
    exp.Order: "ORDER BY in an aggregate",
    exp.Tuple: "a row value such as (a, b), outside a comparison,",
    exp.IgnoreNulls: "IGNORE NULLS outside LAG, LEAD and the first, last and nth values of a window",
    exp.RespectNulls: "RESPECT NULLS outside LAG, LEAD and the first, last and nth values of a window",
    exp.Anonymous: "a table function",
}
_ARGUMENTS: dict[tuple[type[exp.Expr], str], str] = {
    (exp.Column, "db"): "a name of more than two parts",
    (exp.Table, "db"): "a table name with a schema",
    (exp.Star, "replace"): "* REPLACE",
    (exp.Star, "rename"): "* RENAME",
}


def unsupported(construct: str) -> UnsupportedError:
    return UnsupportedError(f"{construct} is not supported")


def unsupported_node(node: exp.Expr) -> UnsupportedError:
    return unsupported(_NODES.get(type(node)) or _keywords(type(node).__name__))


def expect_only(node: exp.Expr, *handled: str) -> None:
    """Refuses a node with any argument that is not `handled`. Every reader calls this, so no clause is ignored."""
    for name, value in node.args.items():
        if name not in handled and value is not None and value is not False and value != []:
            default = f"{_keywords(name)} in {_keywords(type(node).__name__)}"
            raise unsupported(_ARGUMENTS.get((type(node), name), default))


def name_of(node: exp.Expr) -> str:
    """Returns the text of a node, and raises an error unless the node is a plain name."""
    if not isinstance(node, exp.Identifier):
        raise Error(f"expected a name, not {node.name or _keywords(type(node).__name__)}")
    return node.name


def offset(node: exp.Select | exp.Join) -> int | None:
    """Returns the offset of the node's SELECT or JOIN in the text, or None for a comma join."""
    return int(node.comments[0]) if node.comments else None


def without_parentheses(node: exp.Expr) -> exp.Expr:
    while isinstance(node, exp.Paren):
        expect_only(node, "this")
        node = node.this
    return node


def _keywords(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).strip().upper()
