"""Builds structs and reads their fields."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.encodings import plain
from joinshuffle.common.spelling import suggestion
from joinshuffle.errors import Error
from joinshuffle.expressions.functions.signatures import constant_text
from joinshuffle.expressions.rendering import render
from joinshuffle.expressions.values.literals import literal, null
from joinshuffle.expressions.values.vectors import Value, as_arrays
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.types import NULL, field_index, sql_name, stored


def bind_pack(name: str, args: Sequence[Expr]) -> Expr:
    """Binds a struct's names and values, which alternate."""
    names = [constant_text(arg, "name of a field") or "" for arg in args[::2]]
    if len(args) % 2 or not all(names):
        raise Error("Each field of a struct needs a name, as in {'a': 1} or STRUCT_PACK(a := 1)")
    seen: set[str] = set()
    for field in names:
        if field.lower() in seen:
            raise Error(f'A struct cannot have two fields named "{field}"')
        seen.add(field.lower())
    return Call(name, tuple(args), pa.struct(list(zip(names, (value.type for value in args[1::2]), strict=True))))


def run_pack(call: Call, args: Sequence[Value]) -> pa.Array:
    fields = [plain(array, field.type) for array, field in zip(as_arrays(args)[1::2], call.type, strict=True)]
    return pa.StructArray.from_arrays(fields, fields=list(stored(call.type)))


def bind_extract(name: str, args: Sequence[Expr]) -> Expr:
    struct, wanted = args[0], constant_text(args[1], "name of a field")
    if struct.type == NULL or wanted is None:
        return null(NULL)
    if not pa.types.is_struct(struct.type):
        raise Error(f'{render(struct)} has no field "{wanted}": it is {sql_name(struct.type)}, not a struct')
    if (index := field_index(struct.type, wanted)) is None:
        names = [field.name for field in struct.type]
        advice = suggestion(wanted, names) or f"; it has {', '.join(names) or 'none'}"
        raise Error(f'{render(struct)} has no field "{wanted}"{advice}')
    field = struct.type.field(index)
    return Call("struct_extract", (struct, literal(field.name)), field.type)


def run_extract(call: Call, args: Sequence[Value]) -> pa.Array:
    return pc.struct_field(args[0], [field_index(call.args[0].type, args[1].as_py())])
