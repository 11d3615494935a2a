"""Random chains of Frame methods, against DuckDB. FRAME_CHAINS=200 in the environment tries more of them.

DuckDB gets each step as a table of its own, whose columns have unique names and whose `place` keeps the order. So it
never resolves a name that a Frame does, and the model here says what each name must mean.
"""

import itertools
import os
import random
from dataclasses import dataclass, replace

import pyarrow as pa
from support.harness import assert_same_rows, duck, register, rows

CHAINS = int(os.environ.get("FRAME_CHAINS", 6))  # for each configuration
MOST_ROWS = 3000
NAMES = ["k", "a", "b", "K", "my col", "a + 1", "select", 'q"q', "é.x", "l", "k, a", "x DESC"]
COLUMNS = {"t": ["k", "a", "b"], "u": ["K", "my col", "a"], "odd t": ["k", "select", "a + 1", 'q"q']}
NUMBERS = [
    "10 - {0}",
    "abs({0} - 3)",
    "({0} + {1}) % 5",
    "-({0})",
    "COALESCE({0}, {1}, 0)",
    "CASE WHEN {0} IS DISTINCT FROM {1} THEN {0} END",
    "length(TRIM('1' FROM {0}::VARCHAR))",
    "(SELECT MAX(n) FROM numbers WHERE n < {0})",
]
TESTS = [
    "{0} > 0",
    "{0} <= {1}",
    "{0} IS NULL OR {1} <> 2",
    "{0} IS NOT NULL",
    "{0} IN (SELECT n FROM numbers)",
    "NOT EXISTS (SELECT 1 FROM numbers WHERE n = {0} + 1)",
    "{0} IN (SELECT n FROM numbers) OR {1} > 1",
]
AGGREGATES = ["SUM({0})::BIGINT", "MIN({0})", "MAX({0}) - COUNT({1})", "COUNT(*)", "COUNT(DISTINCT {0})"]
JOINS = ["inner", "left", "right", "full", "semi", "anti", "cross"]
HINTS = [None] * 6 + ["broadcast", "shuffle", "gather", "directed", "hash", "merge", "loop"]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def tables():
    rng = random.Random(5)
    values = [None, *range(-1, 6)]
    made = {name: {c: rng.choices(values, k=14) for c in columns} for name, columns in COLUMNS.items()}
    return {name: pa.table(columns) for name, columns in made.items()} | {"numbers": pa.table({"n": [0, 2, 3, 5]})}


@dataclass(frozen=True)
class Column:
    name: str
    id: str  # its name in DuckDB
    tables: frozenset = frozenset()  # that may qualify it
    is_hidden: bool = False  # a key of `on`, which only its table's name reaches


@dataclass(frozen=True)
class Model:
    frame: object
    table: str
    columns: list
    name: str | None
    sides: tuple = ()
    is_sorted: bool = False

    @property
    def visible(self):
        return [column for column in self.columns if not column.is_hidden]


def references(columns):
    """Each text that means one column, and the column. It is given twice: to stand alone, and for an expression."""
    found = []
    for column in columns:
        same = [other for other in columns if other.name.lower() == column.name.lower()]
        if [other for other in same if not other.is_hidden] == [column]:
            found.append((column.name, quoted(column.name), column))
        for table in sorted(column.tables):
            if [other for other in same if table in other.tables] == [column]:
                text = f"{quoted(table)}.{quoted(column.name)}"
                found.append((text, text, column))
    return found


class Chains:
    def __init__(self, session, oracle, seed):
        self.session, self.oracle, self.rng = session, oracle, random.Random(seed)
        self.ids = (f"c{number}" for number in itertools.count())

    def stored(self, sql):
        self.oracle.execute(f"CREATE OR REPLACE TABLE {(table := next(self.ids))} AS {sql}")
        return table

    def chain(self, length):
        name = self.rng.choice(list(COLUMNS))
        is_table = self.rng.random() < 0.75
        columns = [Column(column, next(self.ids), frozenset([name] * is_table)) for column in COLUMNS[name]]
        items = ", ".join(f"{quoted(column.name)} AS {column.id}" for column in columns)
        frame = self.session.table(name) if is_table else self.session.sql(f"SELECT * FROM {quoted(name)}")
        table = self.stored(f"SELECT {items}, 0 AS place FROM {quoted(name)}")
        model = Model(frame, table, columns, name if is_table else None)
        methods = [self.filter, self.select, self.aggregate, self.sort, self.limit, self.alias, self.join]
        for method in self.rng.choices(methods, [3, 4, 1, 3, 2, 1, 4], k=length):
            if references(model.columns) or method == self.alias:
                model = method(model, length // 3)
        return model

    def expression(self, templates, columns):
        """For the Frame, and for DuckDB."""
        template, picks = self.rng.choice(templates), self.rng.choices(references(columns), k=2)
        return template.format(*(text for _, text, _ in picks)), template.format(*(c.id for _, _, c in picks))

    def value(self, columns):
        if self.rng.random() < 0.5:
            return self.expression(NUMBERS, columns)
        bare, _, column = self.rng.choice(references(columns))
        return bare, column.id

    def filter(self, model, _):
        text, sql = self.expression(TESTS, model.columns)
        table = self.stored(f"SELECT * FROM {model.table} WHERE {sql}")
        return replace(model, frame=model.frame.filter(text), table=table, sides=())

    def fresh(self, model, name):
        return Column(name, next(self.ids), frozenset(filter(None, [model.name])))

    def passed(self, model, count):
        """Distinct columns that keep their names: their texts, their SQL and what they become."""
        picks = self.rng.choices(references(model.columns), k=count)
        picks = {column.name.lower(): (bare, column) for bare, _, column in picks}.values()
        return [(bare, column.id, replace(column, is_hidden=False)) for bare, column in picks]

    def named(self, model, values, taken):
        """The names are often those of other columns, which they shadow or swap with."""
        names = {name.lower(): name for name in self.rng.sample(NAMES + [c.name for c in model.visible] * 3, 4)}
        free = [name for key, name in names.items() if key not in {column.name.lower() for *_, column in taken}]
        return [(text, sql, self.fresh(model, name)) for name, (text, sql) in zip(free, values, strict=False)]

    def result(self, model, frame, items, rest):
        table = self.stored(f"SELECT {', '.join(f'{sql} AS {c.id}' for _, sql, c in items)}, {rest}")
        return replace(model, frame=frame, table=table, columns=[column for *_, column in items], sides=())

    def select(self, model, _):
        passed = self.passed(model, self.rng.randint(0, 2))
        named = self.named(model, [self.value(model.columns) for _ in range(3)], passed)
        frame = model.frame.select([text for text, *_ in passed], **{c.name: text for text, _, c in named})
        return self.result(model, frame, passed + named, f"place FROM {model.table}")

    def aggregate(self, model, _):
        keys = self.passed(model, self.rng.randint(0, 2))
        named = self.named(model, [self.expression(AGGREGATES, model.columns) for _ in range(2)], keys)
        frame = model.frame.group_by(*(text for text, *_ in keys)).agg(**{c.name: text for text, _, c in named})
        rest = f"0 AS place FROM {model.table} GROUP BY ({', '.join(sql for _, sql, _ in keys)})"
        return replace(self.result(model, frame, keys + named, rest), is_sorted=False)

    def sort(self, model, _):
        """Ordinals end the keys, so that no tie is left."""
        descending = self.rng.random() < 0.5
        keys = [(*self.value(model.columns), "", "")]
        ending = self.rng.choice(["", " ASC", " DESC"]), self.rng.choice(["", " NULLS FIRST", " NULLS LAST"])
        keys.append((*self.expression(["{0}", *NUMBERS], model.columns), *ending))
        self.rng.shuffle(keys)
        keys += [(str(at), column.id, "", "") for at, column in enumerate(model.visible, 1)]
        # A hidden key may be selected later, so it must not tie either.
        hidden = [(text, c.id, "", "") for _, text, c in references(model.columns) if c.is_hidden]
        texts = [text + direction + nulls for text, _, direction, nulls in keys + hidden]
        order = [sql + (way or " DESC" * descending) + nulls for _, sql, way, nulls in keys + hidden]
        place = f"row_number() OVER (ORDER BY {', '.join(order)})"
        table = self.stored(f"SELECT * REPLACE ({place} AS place) FROM {model.table}")
        frame = model.frame.sort(*texts, descending=descending)
        return replace(model, frame=frame, table=table, sides=(), is_sorted=True)

    def limit(self, model, _):
        model, count = model if model.is_sorted else self.sort(model, 0), self.rng.choice([0, 1, 5, 9, 9, 30, 30, 30])
        table = self.stored(f"SELECT * FROM {model.table} ORDER BY place LIMIT {count}")
        return replace(model, frame=model.frame.limit(count), table=table, sides=())

    def alias(self, model, _):
        name, columns = self.rng.choice(["x", "t", "l", "r", "an alias"]), []
        for column in model.visible:
            spellings = itertools.chain([column.name], (f"{column.name}_{n}" for n in itertools.count(1)))
            free = next(one for one in spellings if one.lower() not in {other.name.lower() for other in columns})
            columns.append(Column(free, column.id, frozenset([name])))
        return replace(model, frame=model.frame.alias(name), columns=columns, name=name, sides=())

    def join(self, left, length):
        right, how = left if self.rng.random() < 0.25 else self.chain(length), self.rng.choice(JOINS)
        sides, name = left.sides or (left.name or "l",), right.name or "r"
        while name in sides:
            name += "_right"
        ours = left.columns
        if not left.sides:
            ours = [replace(c, tables=c.tables - {*sides} | ({*sides} - {*sides * c.is_hidden})) for c in ours]
        theirs = [Column(column.name, next(self.ids), frozenset([name])) for column in right.visible]
        items = ", ".join(f"{old.id} AS {new.id}" for old, new in zip(right.visible, theirs, strict=True))
        if not references(ours) or not references(theirs):
            return left
        options, tests, columns, merged = self.keys(how, ours, theirs, name)
        if how != "cross" and (not options or self.rng.random() < 0.3):
            options["condition"], test = self.expression(TESTS[:4], [c for c in columns if c.id not in merged])
            tests.append(f"({test})")
        on = "" if how == "cross" else f"ON {' AND '.join(tests)}"
        source = f"{left.table} {how} JOIN (SELECT {items} FROM {right.table}) {on}"
        columns, merged = (ours, {}) if how in ("semi", "anti") else (columns, merged)
        items = ", ".join(f"{merged.get(column.id, column.id)} AS {column.id}" for column in columns)
        table = self.stored(f"SELECT {items}, 0 AS place FROM {source}")
        if self.oracle.sql(f"SELECT COUNT(*) FROM {table}").fetchall()[0][0] > MOST_ROWS:
            return left
        frame = left.frame.join(right.frame, how=how, hint=self.rng.choice(HINTS), **options)
        return Model(frame, table, columns, None, (*sides, name))

    def keys(self, how, ours, theirs, name):
        """The join's arguments, its tests in DuckDB, its columns, and the SQL of any that merges two keys."""
        unshadowed = [replace(column, tables=column.tables - {name}) for column in ours]
        bare = [
            {c.name.lower(): c for text, _, c in references(side) if text == c.name} for side in (unshadowed, theirs)
        ]
        shared, form = sorted(bare[0].keys() & bare[1].keys()), self.rng.random()
        if how == "cross" or form < 0.1:
            return {}, [], unshadowed + theirs, {}
        if form < 0.4 or not shared:
            (left_on, a), (right_on, b) = self.value(ours), self.value(theirs)
            return {"left_on": left_on, "right_on": right_on}, [f"{a} = {b}"], unshadowed + theirs, {}
        key = self.rng.choice(shared)
        a, b = bare[0][key], bare[1][key]
        one = {"right": b, "full": Column(a.name, next(self.ids))}.get(how, a)
        columns = [one if column == a else column for column in unshadowed] + [c for c in theirs if c != b]
        columns += [replace(column, is_hidden=True) for column in (a, b) if column != one]
        merged = {one.id: f"COALESCE({a.id}, {b.id})"} if how == "full" else {}
        return {"on": key}, [f"{a.id} = {b.id}"], columns, merged


def test_chains_give_duckdbs_rows(session, partitions, request):
    register(session, sources := tables(), partitions=partitions)
    oracle = duck(sources)
    for number in range(CHAINS):
        seed = f"{request.node.callspec.id} {number}"
        model = Chains(session, oracle, seed).chain(3 + number % 7)
        note = f"seed {seed!r}: {model.frame._bind().text}"
        got = model.frame.to_arrow()
        assert got.schema == model.frame.schema and got.schema.names == [c.name for c in model.visible], note
        want = oracle.sql(f"SELECT {', '.join(c.id for c in model.visible)} FROM {model.table} ORDER BY place")
        assert_same_rows(rows(got), want.fetchall(), ordered=model.is_sorted, note=note)
