"""Random DataFrame programs, as source text that runs on pandas, on plain Dask and on joinshuffle alike.

A program grows one statement at a time, and keeps only those that pandas can run. No statement depends on the order
of rows, or on an index that only numbers them, since Dask promises neither after a merge.
"""

import contextlib
import random
import re
from dataclasses import dataclass, field, replace
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

_WHOLE = [0, 1, 2, 3, -1, -7, 100]
_FRACTIONS = [0.0, -0.0, 1.0, 2.0, 2.5, -1.5, 0.125, None]
_WORDS = ["a", "b", "ab", "A b", "", " a ", "é", "ß1", "a.b", "12", None]
_TIMES = ["2020-01-01", "2020-02-29 12:30", "2021-03-14 09:00", "1969-12-31 23:59:59", "2021-12-31", None]
_SPANS = ["0s", "1D", "-36h", "90min", None]

# Each family has the dtypes of its columns, with the values that they are drawn from.
COLUMNS = {
    "whole": [
        ("int64", _WHOLE),
        ("int64", [*_WHOLE, 2**53 + 1, 2**62]),
        ("int32", _WHOLE),
        ("int8", [*_WHOLE, 127, -128]),
        ("uint8", [0, 1, 2, 3, 255]),
        ("uint64", [0, 1, 2, 2**63 + 1]),
        ("Int64", [*_WHOLE, None]),
        ("Int8", [*_WHOLE, None]),
        ("int64[pyarrow]", [*_WHOLE, None]),
    ],
    "real": [
        ("float64", _FRACTIONS),
        ("float64", [*_FRACTIONS, np.inf, -np.inf]),
        ("float32", [*_FRACTIONS, np.inf, 0.1]),
        ("Float64", _FRACTIONS),
        ("double[pyarrow]", _FRACTIONS),
    ],
    "test": [("bool", [True, False]), ("boolean", [True, False, None]), ("bool[pyarrow]", [True, False, None])],
    "text": [("object", _WORDS), ("str", _WORDS[:-1]), ("string", _WORDS), (pd.ArrowDtype(pa.string()), _WORDS)],
    "time": [
        ("datetime64[ns]", _TIMES),
        ("datetime64[us]", _TIMES),
        ("datetime64[ns, America/New_York]", _TIMES),
        ("datetime64[ms, UTC]", _TIMES),
        ("timestamp[us][pyarrow]", _TIMES),
    ],
    "span": [("timedelta64[ns]", _SPANS), ("timedelta64[us]", _SPANS)],
    "other": [
        (pd.CategoricalDtype(["b", "a", "unused", "ab"]), ["a", "b", "ab", None]),
        (pd.CategoricalDtype(["b", "a", "ab"], ordered=True), ["a", "b", "ab"]),
        (pd.ArrowDtype(pa.decimal128(9, 2)), [Decimal("1.50"), Decimal("-2.00"), None]),
    ],
}
_KEYS = [
    *[("int64", range(6))] * 4,
    ("int32", range(6)),
    ("float64", [0.0, 1.0, 2.0, 3.5, None]),
    ("Int64", [0, 1, 2, 3, None]),
    ("string", ["a", "b", "c", "d", None]),
    ("object", ["a", "b", "c", "d"]),
    ("datetime64[ns]", _TIMES),
]

# In a template, `<family>` is the label of a column, `<family 1>` is the same one each time, and `{symbol}` is one of
# that symbol's templates. For a family, it may also be a column. The frame is `f`, and `NEW` is a new label.
EXPRESSIONS = {
    "whole": [
        *("({whole} + {whole})", "({whole} - {integer})", "({whole} * {whole})", "({whole} // {whole})"),
        *("({whole} % {whole})", "({whole} // {integer})", "({integer} % {whole})", "({whole} ** 2)"),
        *("(-{whole})", "(+{whole})", "{whole}.abs()", "({whole} & 3)", "{whole}.clip(0, 2)", "{whole}.round(-1)"),
        *("{whole}.fillna({integer})", "{whole}.where({test}, {integer})", "{whole}.mask({test}, {whole})"),
        *("{whole}.replace(1, 5)", "{whole}.astype({whole_dtype})", "{test}.astype({whole_dtype})"),
        *("{text}.str.len()", "{text}.str.count('a|b')", "{text}.str.find('b')", "{time}.dt.{time_part}"),
        *("{span}.dt.days", "({test} + {whole})", "{whole}.add({whole}, fill_value=1)", "({whole} - {whole}.min())"),
    ],
    "real": [
        *("({real} + {number})", "({number} - {real})", "({real} * {constant})", "({constant} - {real})"),
        *("({whole} * 0.5)", "({number} / {number})", "({real} // {number})", "({real} % {constant})", "(-{real})"),
        *("{real}.round()", "{real}.round(1)", "{real}.fillna({constant})", "{real}.fillna({real})"),
        *("{number}.where({test})", "{number}.mask({test})", "{real}.where({test}, {number})", "np.floor({real})"),
        *("np.maximum({real}, {number})", "{number}.astype({real_dtype})", "{real}.clip(lower=0)"),
        *("{span}.dt.total_seconds()", "({span} / pd.Timedelta('1h'))", "({real} - {number}.max())"),
        *("{real}.replace(np.inf, np.nan)", "{real}.mul({number})", "({number} * {test})"),
    ],
    "test": [
        *("({number} {compares} {constant})", "({number} {compares} {number})", "({constant} {compares} {number})"),
        *("({number} == {constant})", "({number} != {number})", "({real} < {constant})", "({real} <= {number})"),
        *("({real} > {constant})", "({real} >= {number})", "{number}.eq({number})", "{number}.ne({constant})"),
        *("{number}.lt({number})", "{number}.le({constant})", "{number}.gt({constant})", "{number}.ge({number})"),
        *("({text} {compares} {word})", "({text} {compares} {text})", "({time} {compares} {moment})"),
        *("({time} {compares} {time})", "({span} {compares} pd.Timedelta('1h'))", "(f[<other>] {compares} 'a')"),
        *("(~{test})", "(~({number} {compares} {constant}))", "({test} & {test})", "({test} | {test})"),
        *("({test} ^ {test})", "({test} == {test})", "{any}.isna()", "{any}.notnull()", "{test}.fillna(False)"),
        *("{number}.isin([{constant}, {constant}, 1])", "{text}.isin([{word}, 'b'])", "{any}.isin([None, 1, 'a'])"),
        *("(~{number}.isin([0, 2]))", "{number}.between({constant}, {constant}, inclusive={inclusive})"),
        *("{number}.between(0, {number})", "{time}.between('2020-01-01', {moment})", "{text}.between('a', 'b')"),
        *("{text}.str.contains({pattern})", "{text}.str.contains({pattern}, na=False)", "{text}.str.isdigit()"),
        *("{text}.str.match({pattern}, case=False)", "{text}.str.startswith(('a', 'é'))", "{text}.str.endswith('b')"),
        *("{time}.dt.is_month_end", "{number}.astype(bool)", "({number} {compares} {scalar})"),
        *("(f[<number 1>] == f[<number 1>].max())", "(f[<time 1>] < f[<time 1>].max())"),
    ],
    "text": [
        *("{text}.str.upper()", "{text}.str.strip()", "{text}.str[:1]", "{text}.str[1]", "{text}.str.slice(1, 3)"),
        *("{text}.str.replace({pattern}, '-', regex=True)", "({text} + {text})", "({text} + '!')"),
        *("{text}.fillna('none')", "{text}.where({test}, 'else')", "{text}.mask({test})", "{text}.replace('a', 'z')"),
        *("{any}.astype(str)", "{any}.astype('string')", "{time}.dt.strftime('%Y-%m')", "{time}.dt.day_name()"),
    ],
    "time": [
        *("({time} + {span})", "({time} - pd.Timedelta('1D'))", "({time} + pd.DateOffset(months=1))"),
        *("{time}.dt.floor('D')", "{time}.dt.normalize()", "{time}.dt.tz_localize('UTC')", "{time}.where({test})"),
        *(
            "{time}.dt.tz_convert('Asia/Tokyo')",
            "{time}.astype('datetime64[s]')",
            "to_datetime({whole}, unit='s').rename('t')",
        ),
    ],
    "span": ["({time} - {time})", "({span} * 2)", "(-{span})", "{span}.abs()", "{span}.fillna(pd.Timedelta(0))"],
    "other": ["{time}.dt.date", "f[<other>].fillna('a')", "f[<other>].where({test})"],
}
_PIECES = {
    "number": ["{whole}", "{real}"],
    "any": [f"{{{family}}}" for family in COLUMNS],
    "scalar": ["{number}.{reduces}()", "{number}.mean()", "{any}.size", "f[{test}][<number>].{reduces}()"],
    "reduces": ["sum", "min", "max", "count"],
    "aggregates": ["'sum'", "'mean'", "'min'", "'max'", "'count'", "'size'"],
    "compares": ["==", "!=", "<", "<=", ">", ">="],
    "integer": ["0", "1", "2", "-3", "100"],
    "constant": ["{integer}", "{integer}", "0.0", "2.5", "0.1", "-1.5", "np.inf", "np.nan"],
    "word": ["'a'", "'ab'", "''", "'é'"],
    "pattern": ["'a'", "'^a.'", r"'\\w$'", r"'\\d+'", "'a|é'", "'(?<=a)b'"],
    "moment": ["'2020-02-29'", "pd.Timestamp('2021-03-14 09:00')", "pd.Timestamp('2020-01-01', tz='UTC')", "pd.NaT"],
    "time_part": ["year", "month", "hour", "dayofweek"],
    "inclusive": ["'both'", "'neither'", "'left'", "'right'"],
    "whole_dtype": ["'int64'", "'int8'", "'Int64'", "'int64[pyarrow]'"],
    "real_dtype": ["'float64'", "'float32'", "'Float64'"],
    "flag": ["True", "False"],
    "count": ["1", "3", "7"],
    "by": ["<any 8>", "[<any 8>, <any 9>]", "<key 8>", "[<key 8>, <any 9>]"],
    "groups": [
        "f.groupby({by}, observed=True)",
        "f.groupby({by}, observed=True, dropna={flag})",
        "f.groupby({by}, observed=True, sort={flag})",
    ],
}

# These keep the frame's rows or some of them, with their index.
ROW_STEPS = [
    *["f[{test}]"] * 4,
    *("f[f[<number 1>] > 1000]", "f.assign(NEW={constant})", "f.assign(NEW={word})", "f.assign(NEW={scalar})"),
    *("f.assign(**{<number>: {number}})", "f.drop(columns=[<payload>])", "f.rename(columns={<payload>: 'NEW'})"),
    *("f.dropna(subset=[<any>])", "f.dropna(subset=[<any>, <any>], how='all')", "f.fillna({<number>: 0})"),
    *("f.astype({<whole>: 'float64'})", "f.round({<real>: 0})", "f.copy()", "f[list(f.columns)[::-1]]"),
    *("with_columns(f, [*f.columns[:-1], 'NEW'])", "repartition(f, 1)", "repartition(f, 2)"),
    *("concat([f, f[{test}]])", "concat([f[{test}], f.assign(**{<number 1>: f[<number 1>] * 2})])"),
    *("opaque(f)", "f.assign(NEW=opaque({number}))"),
]
# These give a frame whose index means nothing.
RESHAPING_STEPS = [
    "{groups}[<number>].sum().reset_index()",
    "{groups}[[<real>, <whole>]].mean().reset_index()",
    "{groups}[<any>].min().to_frame('NEW').reset_index()",
    "{groups}.agg({<number>: {aggregates}, <any>: 'max'}).reset_index()",
    "{groups}.agg(NEW=(<number>, {aggregates}), NEWn=(<any>, 'count')).reset_index()",
    "{groups}.size().rename('NEW').reset_index()",
    "f[[<key>, <any>]].drop_duplicates()",
    "f[[<key 1>, <any 2>]].drop_duplicates(subset=[<key 1>], keep='last')[[<key 1>]]",
    "f[[<number 1>, <key 2>]].nlargest({count}, [<number 1>, <key 2>])",
]
# Each last step comes with what it promises besides its rows. "kept" is the frame's index, if that has a meaning.
ENDINGS = [
    *[("f", "kept")] * 6,
    *((text, "kept") for text in ("{any}", "{any}.dropna()", "{any}.rename('x').to_frame()", "f.add_prefix('p')")),
    *((text, "kept") for text in ("f.add_suffix('s')", "f.rename_axis('at')", "f[[<whole>, <real>]] * 2")),
    *((text, "kept") for text in ("f[[<any>, <any>]].isna()", "f, f[{test}]", "{any}, f[{test}][<any>]")),
    *((text, "") for text in ("{any}.unique()", "{any}.drop_duplicates()", "f.index.size", "f.shape[0]")),
    *((f"{{number}}.{name}()", "") for name in ("sum", "mean", "min")),
    *((text, "") for text in ("{any}.max()", "{any}.count()", "{any}.size", "{any}.nunique()", "{test}.sum()")),
    *((text, "") for text in ("{number}.sum() / {number}.count()", "f, {scalar}")),
    *((f"{{groups}}[<number>].{name}()", "index") for name in ("sum", "mean")),
    *((f"{{groups}}[<any>].{name}()", "index") for name in ("min", "max", "count", "size", "nunique")),
    ("{groups}[<test>].agg(['sum', 'mean', 'max'])", "index"),
    ("{groups}[<number>].agg(['sum', 'count', 'min'])", "index"),
    ("{groups}.agg({<number>: ['mean', 'max'], <any>: ['count']})", "index"),
    ("{groups}[[<number>, <number>]].agg(['min', 'sum'])", "index"),
    ("f.groupby({test}.rename('by'))[<number>].sum()", "index"),
    ("f.groupby(<key>, sort=True).size()", "index order"),
    ("f.groupby(<key>)[<number>].sum().index", ""),
    ("f.groupby(<key>)[<real 1>].sum().reset_index().pipe(lambda g: g[g[<real 1>] == g[<real 1>].max()])", ""),
    ("{any}.value_counts()", "index"),
    ("{any}.value_counts(sort=True, dropna={flag})", "index"),
    ("f[[<any 1>, <any 2>]].sort_values([<any 1>, <any 2>], ascending={flag})", "order"),
    ("f[[<any 1>]].sort_values(<any 1>, na_position='first')", "order"),
    ("head(f[[<any 1>, <any 2>]].sort_values([<any 1>, <any 2>], ascending=[{flag}, {flag}]), {count})", "order"),
    ("first(f[[<number 1>]].sort_values(<number 1>, ascending={flag}), {count})", "order"),
    ("head(f, 100000)", "kept"),
    ("{number}.nlargest({count})", "order"),
    ("f[[<number 1>]].nsmallest({count}, <number 1>)", "order"),
]
_MERGES = [
    *["merge(f, g, on='k', how=HOW)"] * 4,
    "merge(f, g, on=['k', 'j'], how=HOW)",
    "merge(f, g.rename(columns={'k': 'NEW'}), left_on='k', right_on='NEW', how=HOW)",
    "merge(f, g, on='k', how=HOW, indicator='NEW')",
    "merge(f, g[['k']], on='k', how='leftsemi')",
]
_JOINS = ["merge(f, g, left_index=True, right_index=True, how=HOW)", "f.join(g, how=HOW, rsuffix='NEW')"]
_AS_OF = "merge_asof(f, g, left_index=True, right_index=True)"
_SOURCES = [*["pandas"] * 5, "parquet", "parquet", "arrow parquet", "arrow reader", "opaque", "persisted", "optimized"]
_ASSIGNMENTS = [f"f.assign(NEW={template})" for templates in EXPRESSIONS.values() for template in templates]


def _either(on_pandas, on_dask):
    return lambda frame, *rest: (on_dask if dask.is_dask_collection(frame) else on_pandas)(frame, *rest)


def _with_columns(frame, labels):
    frame = frame.copy()
    frame.columns = labels
    return frame


def _library(frame):
    return dd if dask.is_dask_collection(frame) else pd


def merge(left, right, how, **options):
    if how == "leftsemi" and isinstance(left, pd.DataFrame):
        return left.merge(right.drop_duplicates(), **options)
    return left.merge(right, how=how, **options)


def _same(frame):
    return frame


NAMES = {
    "np": np,
    "pd": pd,
    "with_columns": _with_columns,
    "concat": lambda frames: _library(frames[0]).concat(frames),
    "to_datetime": lambda series, **options: _library(series).to_datetime(series, **options),
    "merge": merge,
    "merge_asof": lambda left, right, **options: _library(left).merge_asof(left, right, **options),
    "opaque": _either(_same, lambda f: f.map_partitions(_same, meta=f._meta)),
    "repartition": _either(lambda f, count: f, lambda f, count: f.repartition(npartitions=count)),
    "head": _either(pd.DataFrame.head, lambda f, count: f.head(count, npartitions=-1, compute=False)),
    "first": _either(pd.DataFrame.head, lambda f, count: f.head(count, compute=False)),
}


def family_of(dtype):
    if isinstance(dtype, pd.CategoricalDtype) or "decimal" in str(dtype) or "date32" in str(dtype):
        return "other"
    return {"i": "whole", "u": "whole", "f": "real", "b": "test", "M": "time", "m": "span"}.get(dtype.kind, "text")


def _random_column(rng, dtype, values, rows):
    if rng.random() < 0.3:
        values = [value for value in values if value is not None]
    drawn = pd.Series([rng.choice(values) for _ in range(rows)], dtype=object)
    if "time" in str(dtype):
        zone = getattr(pd.api.types.pandas_dtype(dtype), "tz", None)
        drawn = (
            pd.to_timedelta(drawn) if "delta" in dtype else pd.to_datetime(drawn, format="ISO8601").dt.tz_localize(zone)
        )
    return drawn.astype(dtype)


def _random_frame(rng, name, key, is_indexed):
    rows = rng.choice([2, 6, 9, 12])
    columns = {"k": _random_column(rng, *key, rows), "j": _random_column(rng, "int64", range(2), rows)}
    for family, choices in COLUMNS.items():
        columns[f"{name}_{family}"] = _random_column(rng, *rng.choice(choices), rows)
    frame = pd.DataFrame(columns)
    return frame.set_axis(pd.Index(sorted(rng.sample(range(15), rows)), name="i")) if is_indexed else frame


def _written(rng, frame, folder, by_arrow, is_indexed):
    """Write some files. Those by pyarrow have no note of pandas' dtypes, and keep NaN apart from NULL."""
    folder.mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_pandas(frame, preserve_index=is_indexed)
    if by_arrow and not is_indexed:
        table = table.replace_schema_metadata()
        for at, dtype in enumerate(frame.dtypes):
            if dtype == np.float64 and at > 0:
                table = table.set_column(at, table.field(at), pa.array(frame.iloc[:, at].to_numpy()))
    size = -(-len(frame) // rng.randint(1, 3))
    for start in range(0, len(frame), size):
        pq.write_table(table.slice(start, size), folder / f"part.{start:02}.parquet")
    return folder


def _random_table(rng, frame, source, folder, is_indexed):
    if source in ("pandas", "opaque", "persisted"):
        table = dd.from_pandas(frame, npartitions=rng.randint(1, 3))
        return {"pandas": _same, "opaque": NAMES["opaque"], "persisted": _persisted}[source](table)
    path = _written(rng, frame, folder, source == "arrow parquet", is_indexed)
    options = {"filesystem": "arrow"} if source == "arrow reader" else {"calculate_divisions": is_indexed}
    if source == "arrow parquet" and rng.random() < 0.3:
        options["dtype_backend"] = rng.choice(["pyarrow", "numpy_nullable"])
    table = dd.read_parquet(str(path), **options)
    return table[list(table.columns[:4])].rename(columns=str).optimize(fuse=False) if source == "optimized" else table


def _persisted(table):
    return table.persist(scheduler="sync")


@dataclass
class Program:
    converts_strings: bool
    tables: dict = field(default_factory=dict)  # Dask DataFrames by name
    sources: dict = field(default_factory=dict)  # how each table was made
    frames: dict = field(default_factory=dict)  # the same tables in pandas
    lines: list = field(default_factory=list)
    promises_index: bool = False
    promises_order: bool = False

    def __str__(self):
        tables = [f"# {name}: {self.sources[name]}, {dict(f.dtypes.astype(str))}" for name, f in self.frames.items()]
        return "\n".join([f"# convert-string: {self.converts_strings}", *tables, *self.lines])

    def configured(self):
        return dask.config.set({"dataframe.convert-string": self.converts_strings, "dataframe.shuffle.method": "tasks"})

    def run(self, tables, **names):
        """Return the results, which are lazy if the tables are."""
        names = NAMES | names | {name: table.copy() for name, table in tables.items()}
        exec("\n".join(self.lines), names)
        return names["result"] if isinstance(names["result"], tuple) else (names["result"],)


@dataclass(frozen=True)
class _Frame:
    name: str
    rows: object  # what pandas makes
    lazy: object  # what plain Dask makes
    has_index: bool


class _Writer:
    def __init__(self, rng, program):
        self.rng, self.program = rng, program

    def expanded(self, template, frame, depth=0):
        """Fill in a template. It raises IndexError if the frame has no column of a family that is needed."""
        pattern, named = r"\{(\w+)\}|<(\w+)( \d)?>", {}

        def label(family):
            families = {"number": ("whole", "real")}.get(family, (family,))
            labels = [name for name, dtype in frame.dtypes.items() if family_of(dtype) in families]
            keys = [name for name in frame.columns if name in ("k", "j")]
            others = {"any": list(frame.columns), "key": keys, "payload": list(frame.columns.drop(keys))}
            return repr(self.rng.choice([name for name in others.get(family, labels) if repr(name) not in used]))

        def filled(match, depth):
            symbol, family, number = match.groups()
            if family and number:
                return named.get(match[0]) or named.setdefault(match[0], label(family))
            if family:
                return label(family)
            if symbol in EXPRESSIONS and (depth > 1 or self.rng.random() < 0.7):
                with contextlib.suppress(IndexError):
                    return f"f[{label(symbol)}]"
            if depth > 3:
                raise IndexError(symbol)
            inner = self.rng.choice(EXPRESSIONS.get(symbol) or _PIECES[symbol])
            return re.sub(pattern, lambda match: filled(match, depth + (symbol in EXPRESSIONS)), inner)

        used = named.values()
        return re.sub(pattern, lambda match: filled(match, depth), template)

    def written(self, template, has_index, name=None, **inputs):
        """Add a statement that both pandas and Dask accept, and return its frame. Return None if none is found."""
        name = name or f"f{len(self.program.lines)}"
        for _ in range(8):
            try:
                text = self.expanded(template, inputs["f"].rows).replace("NEW", f"c{len(self.program.lines)}")
                text = text.replace("HOW", repr(self.rng.choice(["inner", "inner", "left", "right", "outer"])))
                rows = eval(text, NAMES | {letter: frame.rows for letter, frame in inputs.items()})
                lazy = eval(text, NAMES | {letter: frame.lazy for letter, frame in inputs.items()})
            except Exception:  # The types do not fit, or the frame has no such column.
                continue
            if name == "result" or (rows.columns.is_unique and len(rows) < 2000):
                bound = "; ".join(f"{letter} = {frame.name}" for letter, frame in inputs.items())
                self.program.lines.append(f"{bound}; {name} = {text}")
                return _Frame(name, rows, lazy, has_index)
        return None

    def stepped(self, frame, template, keeps_index=True):
        return self.written(template, frame.has_index and keeps_index, f=frame) or frame

    def wandered(self, frame, steps):
        for _ in range(steps):
            chance = self.rng.random()
            if chance < 0.3:
                frame = self.stepped(frame, self.rng.choice(_ASSIGNMENTS))
            elif chance < 0.85:
                frame = self.stepped(frame, self.rng.choice(ROW_STEPS))
            else:
                frame = self.stepped(frame, self.rng.choice(RESHAPING_STEPS), keeps_index=False)
        return frame

    def merged(self, left, right):
        if left.has_index and right.has_index and self.rng.random() < 0.8:
            is_sorted = left.lazy.known_divisions and right.lazy.known_divisions and right.rows.index.is_unique
            return self.written(self.rng.choice([*_JOINS, *[_AS_OF] * is_sorted]), True, f=left, g=right)
        return self.written(self.rng.choice(_MERGES), False, f=left, g=right)


def written_program(tables, text, promises=""):
    """Return a program of one expression over these Dask DataFrames, in which `f` is the merge of `a` and `b`."""
    frames = {name: table.compute(scheduler="sync") for name, table in tables.items()}
    lines = ["f = merge(a, b, on='k', how='inner')", f"result = {text}"]
    sources = dict.fromkeys(tables, "given")
    return Program(True, tables, sources, frames, lines, "index" in promises, "order" in promises)


def random_program(seed, folder):
    """Return a program, whose files go in the folder."""
    rng = random.Random(seed)
    program = Program(converts_strings=rng.random() < 0.6)
    writer, key, is_indexed = _Writer(rng, program), rng.choice(_KEYS), rng.random() < 0.25

    def table():
        name, source = "abcdefgh"[len(program.tables)], rng.choice(_SOURCES)
        lazy = _random_table(rng, _random_frame(rng, name, key, is_indexed), source, folder / name, is_indexed)
        name = f"table_{name}"
        rows = lazy.compute(scheduler="sync")
        rows = rows if is_indexed else rows.reset_index(drop=True)
        program.tables[name], program.sources[name], program.frames[name] = lazy, source, rows
        return writer.wandered(_Frame(name, rows, lazy, is_indexed), rng.choice([0, 0, 1, 2]))

    with program.configured():
        frame, merges = table(), rng.choice([1, 1, 1, 2, 2, 3])
        for number in range(merges):
            other = writer.wandered(frame, 1) if number and rng.random() < 0.25 else table()
            frame = writer.merged(*rng.sample([frame, other], 2)) or frame
            frame = writer.wandered(frame, rng.choice([0, 0, 1]))
        for template in (*rng.sample(_ASSIGNMENTS, 3), rng.choice(ROW_STEPS)):
            frame = writer.stepped(frame, template)
        ending, promises = rng.choice(ENDINGS)
        if not writer.written(ending, False, "result", f=frame):
            promises = "kept"
            writer.written("f", False, "result", f=frame)
    promises_index = "index" in promises or (promises == "kept" and frame.has_index)
    return replace(program, promises_index=promises_index, promises_order="order" in promises)
