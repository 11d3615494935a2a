"""Read and rebuild the tree of expressions behind a Dask DataFrame."""

from __future__ import annotations

import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from dask._collections import new_collection
from dask._expr import Expr, _ExprSequence
from dask.base import is_dask_collection
from dask.dataframe.dask_expr._expr import Blockwise
from dask.dataframe.dask_expr._repartition import Repartition
from dask.dataframe.dask_expr._util import _BackendData
from dask.dataframe.dask_expr.io.io import FromPandas
from dask.task_spec import DataNode, Task
from dask.typing import Key, no_default
from dask.utils import funcname

_PACKAGE = "dask.dataframe.dask_expr."


class Step:
    """A step is one expression of the tree, such as a filter. Two steps that compute the same are equal."""

    def __init__(self, expr: Any) -> None:
        self.expr = expr
        self.name: str = expr._name

    @staticmethod
    def of(collection: Any) -> Step:
        return Step(collection.expr)

    @staticmethod
    def of_pandas(frame: pd.DataFrame, npartitions: int) -> Step:
        """Do what `from_pandas` does, but leave objects as they are, and do not hash them."""
        data = _BackendData(frame.copy())
        data.__dict__["_token"] = uuid.uuid4().hex
        return Step(FromPandas(data, npartitions=npartitions, sort=False, pyarrow_strings_enabled=False))

    @staticmethod
    def sequence(steps: Sequence[Step]) -> Step:
        """Return a step whose inputs are these steps, so that they are optimized together."""
        return Step(_ExprSequence(*(step.expr for step in steps)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Step) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __dask_tokenize__(self) -> str:
        return self.name

    @property
    def kind(self) -> str:
        """Return the name of the step's own class. A subclass may mean something else, so it has another kind."""
        cls = type(self.expr)
        if own := cls.__dict__.get("joinshuffle_kind"):
            return str(own.__get__(self.expr))
        if not cls.__module__.startswith(_PACKAGE):
            return f"{cls.__module__}.{cls.__name__}"
        return f"groupby.{cls.__name__}" if cls.__module__.endswith("._groupby") else cls.__name__

    @property
    def label(self) -> str:
        """Return a short name for people."""
        if self.kind in ("FunctionMap", "PropertyMap"):
            return f"{self['accessor']}.{self['attr']}"
        if self.kind in ("MapPartitions", "UFuncElemwise"):
            return f"map_partitions({funcname(self['func'])})" if self.kind[0] == "M" else funcname(self["func"])
        if self.kind.startswith("ReadParquet"):
            return "read_parquet"
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.kind.rpartition(".")[2]).lower()
        return f"groupby.{words.removeprefix('groupby_')}" if self.kind.startswith("groupby.") else words

    @property
    def meta(self) -> Any:
        """Return an empty pandas object, or a scalar, with the labels and the expected dtypes."""
        return self.expr._meta

    @property
    def ndim(self) -> int:
        return int(self.expr.ndim)

    @property
    def divisions(self) -> tuple[Any, ...]:
        return tuple(self.expr.divisions)

    @property
    def npartitions(self) -> int:
        return int(self.expr.npartitions)

    @property
    def keeps_partitions(self) -> bool:
        """Tell whether each partition is made from the same partition of the inputs."""
        return isinstance(self.expr, Blockwise)

    @property
    def collection(self) -> Any:
        return new_collection(self.expr)

    def __getitem__(self, parameter: str) -> Any:
        """Return an argument. Another expression comes as a step, and one that was left out as None."""
        return _shown(self.expr.operand(parameter))

    def __contains__(self, parameter: str) -> bool:
        return parameter in self.expr._parameters

    @property
    def further_arguments(self) -> list[Any]:
        """Return the arguments that have no name, such as the keys of a `groupby`."""
        return [_shown(operand) for operand in self.expr.operands[len(self.expr._parameters) :]]

    @property
    def inputs(self) -> list[Step]:
        """Return the steps that Dask sees this one read."""
        return [Step(expr) for expr in self.expr.dependencies()]

    def walk(self) -> Iterator[Step]:
        return map(Step, self.expr.walk())

    def with_steps(self, replacements: Mapping[Step, Step]) -> Step:
        """Return this step with some of the steps under it replaced."""
        done = {old.name: new.expr for old, new in replacements.items()}

        def rebuilt(expr: Any) -> Any:
            if isinstance(expr, Expr) and expr._name not in done:
                operands = list(map(rebuilt, expr.operands))
                is_same = all(new is old for new, old in zip(operands, expr.operands, strict=True))
                done[expr._name] = expr if is_same else type(expr)(*operands)
            return done[expr._name] if isinstance(expr, Expr) else expr

        return Step(rebuilt(self.expr))

    def simplified(self) -> Step:
        """Return the step as Dask's optimizer has it when it turns to the merges."""
        return Step(self.expr.simplify())

    def graph(self, npartitions: int | None = None) -> tuple[dict[Key, Any], list[Any]]:
        """Optimize the step, and return its tasks and their keys. A sequence has a list of keys for each input."""
        expr = self.expr.optimize()
        if npartitions is not None:
            expr = _ExprSequence(*(Repartition(each, npartitions) for each in expr.operands)).optimize()
        return dict(expr.__dask_graph__()), expr.__dask_keys__()

    def operation(self, changes: Mapping[str, Any] | None = None) -> Operation:
        """Return what a step that works partition by partition does, with some of its arguments changed."""
        expr = self.expr.substitute_parameters(dict(changes or {}))
        if self.kind == "UFuncElemwise":
            function, arguments, options = expr.func, expr.args, expr.operand("kwargs") or {}
        else:
            function, arguments, options = expr.operation, expr._args, expr._kwargs
        return Operation(function, [*map(_constant_or_step, arguments)], dict(options))

    def aggregations(self) -> list[tuple[Any, str | None, Any]]:
        """Return each result label of a `groupby().agg()`, its function's name if that is Dask's own, and its input."""
        named = {sum: "sum", min: "min", max: "max"}
        return [
            (result, function if isinstance(function, str) else named.get(function), source)
            for result, function, source in self.expr.spec
        ]

    def pandas_partitions(self) -> list[Any]:
        """Return the partitions of `from_pandas`."""
        return [self.expr._task((self.name, at), at)() for at in range(self.npartitions)]

    @property
    def pandas_data(self) -> Any:
        """Return all that was given to `from_pandas`, in the order of the partitions."""
        return self.expr.frame._data


@dataclass(frozen=True)
class Operation:
    """An operation is a call of a pandas function. Among its arguments, a step stands for that step's partition."""

    function: Callable[..., Any]
    arguments: Sequence[Any]
    options: Mapping[str, Any]


def _shown(operand: Any) -> Any:
    return Step(operand) if isinstance(operand, Expr) else None if operand is no_default else operand


def _constant_or_step(argument: Any) -> Any:
    """Dask wraps the values of `isin` in an expression, which this takes off if they are plain data."""
    if not isinstance(argument, Expr):
        return argument
    if type(argument).__name__ == "_DelayedExpr" and len(graph := argument.obj.dask) == 1:
        node = graph[argument.obj.key]
        if isinstance(node, DataNode):
            return node.value
        if not isinstance(node, Task | tuple) and not is_dask_collection(node):
            return node
    return Step(argument)
