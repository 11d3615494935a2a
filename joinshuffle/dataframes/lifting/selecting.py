"""Lift the other ways to filter rows: `loc` with a mask, and `query`."""

from __future__ import annotations

import ast
import io
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.lifting.lifter import Lifter
from joinshuffle.dataframes.lifting.procedures import Checked, applied, outcome_of
from joinshuffle.dataframes.lifting.reshaping import column_of, filtered, masked
from joinshuffle.dataframes.lifting.rows import Lifted
from joinshuffle.dataframes.lifting.values import Refused, Value
from joinshuffle.expressions import call

_AS_IN_QUERIES = {"&": "and", "|": "or"}  # In a query, they bind as loosely as these words.
_ROW_BY_ROW = (ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Name, ast.Constant, ast.List, ast.Tuple)


def loc(lifter: Lifter, step: Step) -> Lifted:
    if step["cindexer"] is not None or not isinstance(step["iindexer"], Step):
        raise Refused("it looks up rows by their index")
    return masked(lifter, step, step["iindexer"])


def query(lifter: Lifter, step: Step) -> Lifted:
    """Lift a query as a condition for each part between its `and`s, so that each can move to its own table."""
    frame, conditions = lifter.of(given := step["frame"]), []
    if step["expr_kwargs"]:
        raise Refused("it was given options")
    for part in _parts(step["_expr"]):
        names = list(dict.fromkeys(node.id for node in ast.walk(part) if isinstance(node, ast.Name)))
        if not names or not all(name in given.meta.columns for name in names):
            raise Refused("it names something other than columns")
        values = [lifter.settled(column_of(given, frame, name)) for name in names]
        evaluate = _Evaluation(ast.unparse(part), names)
        outcome = outcome_of(evaluate, values)
        name, code = f"{step.name} {evaluate.text}", Checked(step.name, evaluate, outcome)
        conditions.append(Value(applied(name, "query", code, values, outcome.carrier.type), outcome.carrier).condition)
    return filtered(lifter, step, frame, call("and", *conditions))


def _parts(text: str) -> list[ast.expr]:
    try:
        tokens = tokenize.generate_tokens(io.StringIO(text.strip()).readline)
        words = [_AS_IN_QUERIES.get(token.string, token.string) for token in tokens]
        tree = ast.parse(" ".join(words).strip(), mode="eval").body
    except (SyntaxError, tokenize.TokenError):
        raise Refused("it has @ or backticks") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.expr) and not _is_row_by_row(node):
            raise Refused("it may compare a row with other rows")
    return tree.values if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And) else [tree]


def _is_row_by_row(node: ast.expr) -> bool:
    if isinstance(node, ast.Compare):  # `a in b` looks for each value in all of column b.
        pairs = zip(node.ops, node.comparators, strict=True)
        return all(isinstance(right, ast.List | ast.Tuple) for op, right in pairs if isinstance(op, ast.In | ast.NotIn))
    if isinstance(node, ast.List | ast.Tuple):
        return not any(isinstance(inner, ast.Name) for inner in ast.walk(node))
    return isinstance(node, _ROW_BY_ROW)


@dataclass(frozen=True)
class _Evaluation:
    text: str
    names: Sequence[str]

    def __call__(self, *columns: pd.Series) -> pd.Series:
        return pd.DataFrame(dict(zip(self.names, columns, strict=True))).eval(self.text)
