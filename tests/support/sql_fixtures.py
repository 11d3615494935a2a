"""Tables that have a schema and nothing else, which is all that binding needs."""

from dataclasses import dataclass

import pyarrow as pa

from joinshuffle.expressions import render
from joinshuffle.sql.bind.binder import bind as bind_statement
from joinshuffle.sql.parse.parser import parse as parse_statement

SCHEMAS = {
    "l": pa.schema({"K": pa.int8(), "a": pa.int32(), "s": pa.string()}),
    "r": pa.schema({"b": pa.int32(), "k": pa.int64(), "s": pa.string()}),
    "m": pa.schema({"k": pa.int32(), "c": pa.int32()}),
    "Kinds": pa.schema(
        {
            "flag": pa.bool_(),
            "single": pa.float32(),
            "price": pa.decimal128(15, 2),
            "date": pa.date32(),
            "coded": pa.dictionary(pa.int8(), pa.string()),
            "items": pa.list_(pa.int64()),
            "order": pa.int64(),
        }
    ),
}


@dataclass
class SchemaOnly:
    schema: pa.Schema

    def categories(self, field):
        return None


def resolve(name):
    return next(
        ((table, SchemaOnly(schema)) for table, schema in SCHEMAS.items() if table.lower() == name.lower()), None
    )


def bound(text):
    return bind_statement(parse_statement(text), resolve, SCHEMAS)


def nodes(query, kind):
    return [node for node in query.plan.walk() if isinstance(node, kind)]


def outline(query):
    return [type(node).__name__ for node in query.plan.walk()]


def computed(text, source="l, Kinds"):
    """One expression, bound and printed."""
    query = bound(f"SELECT {text} FROM {source}")
    return render(dict(query.plan.items)[query.outputs[0][1]])
