"""Put expressions of our own in the tree behind a Dask DataFrame, and have Dask's optimizer hand us the whole tree."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import cloudpickle
from dask.dataframe.dask_expr._expr import Expr
from dask.dataframe.dask_expr.io.io import FromPandas
from dask.sizeof import sizeof
from dask.task_spec import Alias, DataNode, TaskRef
from dask.tokenize import tokenize
from dask.typing import Key
from distributed import Future
from pyarrow.fs import FileInfo

from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.cluster.dask_internals.lent_futures import LentFuture, LentUnderAlias

SMALL_BYTES = 4 << 20  # Data of up to this size may travel inside a task.
_WORKED_OUT = ("_meta", "divisions", "_divisions_and_locations")


class Spec(Protocol):
    """A spec describes a step of ours. Dask sees none of the steps inside it, and so leaves them as they are."""

    @property
    def kind(self) -> str: ...

    @property
    def token(self) -> str:
        """Return a text that is the same only for specs with the same result."""

    @property
    def meta(self) -> Any: ...

    @property
    def divisions(self) -> Sequence[Any]: ...

    @property
    def lower(self) -> Callable[[Step], Step]:
        """Return the function that takes a tree with this spec in it, and returns one that Dask can compute."""


def token_of(*parts: Any) -> str:
    return str(tokenize(*parts))


def step_of(spec: Spec) -> Step:
    return Step(_Ours.of(spec, spec.token))


def spec_of(step: Step) -> Any:
    """Return the spec that `step_of` was given, or None for any other step."""
    return step.expr.box.content if type(step.expr) is _Ours else None


def layer_step(name: str, meta: Any, divisions: Sequence[Any], tasks: Mapping[Key, Any]) -> Step:
    """Return a step that consists of these tasks. Its partitions have the keys (name, 0), (name, 1) and so on."""
    return Step(_Layer.of((meta, tuple(divisions), tasks), name))


@dataclass(frozen=True, repr=False, eq=False)
class _Box:
    """Keeps Dask from looking into an argument, or hashing it."""

    content: Any
    token: str

    def __dask_tokenize__(self) -> str:
        return self.token

    def __repr__(self) -> str:
        return "..."


class _Boxed(Expr):
    _parameters = ["box"]  # noqa: RUF012

    @classmethod
    def of(cls: Any, content: Any, token: str) -> Any:
        return cls(_Box(content, token))

    def __dask_tokenize__(self) -> str:
        return str(self.box.token)


class _Rising(_Boxed):
    """Dask offers no hook for a whole tree. But in its tuning pass a child may replace its parent, again and again.

    So this expression swallows each parent in turn, until it is the root. Lowering it then rewrites the whole tree.
    """

    def _tune_up(self, parent: Any) -> Any:
        inner = [operand._swallowed if isinstance(operand, _Rising) else operand for operand in parent.operands]
        whole = type(parent)(*inner)
        return _Swallowed.of((whole, self._rewrite), whole._name)

    def _lower(self) -> Any:
        return self._rewrite(Step(self._swallowed)).expr


class _Ours(_Rising):
    @property
    def joinshuffle_kind(self) -> str:
        return str(self.box.content.kind)

    @property
    def _funcname(self) -> str:
        return f"joinshuffle-{self.joinshuffle_kind}"

    @property
    def _meta(self) -> Any:
        return self.box.content.meta

    def _divisions(self) -> Any:
        return self.box.content.divisions

    @property
    def _swallowed(self) -> Any:
        return self

    @property
    def _rewrite(self) -> Any:
        return self.box.content.lower

    def __dask_graph__(self) -> Any:
        """Older versions of Dask ask for this in `map_partitions`, to tell whether it is a collection."""
        return self.optimize().__dask_graph__()  # type: ignore[no-untyped-call]

    def __str__(self) -> str:
        return f"joinshuffle.{self.joinshuffle_kind}({self._name[-7:]})"

    __repr__ = __str__


class _Swallowed(_Rising):
    @property
    def _meta(self) -> Any:
        return self._swallowed._meta

    def _divisions(self) -> Any:
        return self._swallowed.divisions

    @property
    def _swallowed(self) -> Any:
        return self.box.content[0]

    @property
    def _rewrite(self) -> Any:
        return self.box.content[1]


class _Layer(_Boxed):
    @property
    def joinshuffle_kind(self) -> str:
        return "tasks"

    @property
    def _name(self) -> str:
        return str(self.box.token)

    @property
    def _meta(self) -> Any:
        return self.box.content[0]

    def _divisions(self) -> Any:
        return self.box.content[1]

    def _layer(self) -> dict[Key, Any]:
        return dict(self.box.content[2])

    def __str__(self) -> str:
        return f"joinshuffle({self._name[-7:]})"

    __repr__ = __str__


def _stand_in(name: str, meta: Any, divisions: Sequence[Any]) -> Any:
    return layer_step(name, meta, divisions, {}).expr


def _file_info(path: str, kind: Any, mtime_ns: int, size: int) -> FileInfo:
    return FileInfo(path, kind, mtime_ns=mtime_ns, size=size)


def is_small_pandas(step: Step) -> bool:
    return step.kind == "FromPandas" and sizeof(step.pandas_data) <= SMALL_BYTES


def pickled_without_data(value: object) -> tuple[bytes, dict[Key, Any]]:
    """Pickle steps or tasks for a worker that will submit them. Also return the data that they refer to, by key.

    That is every future, and the partitions of large pandas frames, which no one worker should have to hold. The
    scheduler must have those keys for as long as the worker needs them.
    """
    stream = io.BytesIO()
    pickler = _Pickler(stream, pickle.HIGHEST_PROTOCOL)
    pickler.data = {}
    pickler.dump(value)
    return stream.getvalue(), pickler.data


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    data: dict[Key, Any]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Future):
            self.data[value.key] = value
        elif isinstance(value, LentFuture):
            self.data[value.key] = value
            return value.future.__reduce__()
        elif isinstance(value, LentUnderAlias):
            self.data[value.key] = value
        elif type(value) is FromPandas and not is_small_pandas(Step(value)):
            self.data |= value._layer()
            return _stand_in, (value._name, value._meta, value.divisions)
        elif isinstance(value, Expr):
            # Dask's own way leaves out most metas, and they would take longer to work out again than to pickle.
            known = {name: vars(value)[name] for name in _WORKED_OUT if name in vars(value)}
            return Expr._reconstruct, (type(value), *value.operands, value.deterministic_token, known)
        elif type(value) is DataNode and value.key is not None and sizeof(value.value) > SMALL_BYTES:
            key = f"data-{token_of(value.key)}"
            self.data[key] = DataNode(key, value.value)
            return Alias, (value.key, TaskRef(key))
        elif type(value) is FileInfo:  # `read_parquet(filesystem="arrow")` keeps these, which pyarrow cannot pickle.
            return _file_info, (value.path, value.type, value.mtime_ns, value.size)
        return super().reducer_override(value)
