"""Random queries, each with one join that earns a finding, written in the many ways that people write SQL."""

import random
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

_IDS = np.arange(160_000)
TABLES = {
    "big": pa.table({"k": _IDS, "v": _IDS % 7}),
    "Twin table": pa.table({"k": _IDS, "v": _IDS % 5}),
    "small": pa.table({"k": _IDS[::400], "v": _IDS[::400] % 3}),
    "lopsided": pa.table({"k": np.where(_IDS % 2, 77, _IDS), "v": _IDS % 11}),
    "repeats": pa.table({"v": _IDS[:1200] % 13, "k": _IDS[:1200] % 6, "tags": [[n] for n in range(1200)]}),
    "labels": pa.table({"v": _IDS[:13], "weight": _IDS[:13] + 1}),
}
KINDS = ("flipped_join", "costly_hint", "skew", "explosion", "spill", "misestimate")
_ALIASES = ["a", "b", "t", "small", '"order"', '"a b"', '"it\'s"', '"x""y)"', '"--"', '"<b>&amp;"', '"shuffle"']
_GAPS = [" "] * 4 + ["\n", "\n    ", "\r\n\t", " -- JOIN [gather] isn't a hint\n", " /* SELECT ( */ ", " /* a\n-- b */"]
_MEMORY = "planner.memory.max_query_memory_per_node"
_TWIN = '"Twin table"'
_UNDERESTIMATED = "(SELECT k, SUM(v) AS v FROM big GROUP BY k HAVING SUM(v) * 0 = 0 AND k * 0 + SUM(v) * 0 = 0)"


@dataclass
class Case:
    kind: str
    sql: str = ""
    plain_sql: str = ""  # It has no hints, views or parameters, so that DuckDB can run it.
    params: dict | None = None
    views: dict = field(default_factory=dict)  # Each has its SQL, and may read those before it.
    settings: dict = field(default_factory=dict)
    as_chain: bool = False


@dataclass
class _Trouble:
    left: str
    right: str
    join: str = "JOIN"  # In it and in `hint`, {a} and {b} are the aliases, and <...> encloses a hint.
    hint: str = ""
    key: str = "{}.k"
    settings: dict = field(default_factory=dict)


def _trouble(kind, rng):
    pick = rng.choice
    if kind == "flipped_join" and rng.random() < 0.3:  # The planner takes the large side for a tiny one.
        settings = {"exec.enable_adaptive": False, "planner.enable_runtime_filter": False}
        return _Trouble("small", _UNDERESTIMATED, settings=settings)
    if kind == "flipped_join":
        joins = ["JOIN <[shuffle]>", "LEFT JOIN </*+broadcast*/>", "INNER <HASH> JOIN <[broadcast]>"]
        hints = ["ORDERED", "BUILD({b})", "SHUFFLE_HASH({b})", "LEADING({a} {b})"]
        return pick([_Trouble("small", "big", pick(joins)), _Trouble("small", "big", hint=pick(hints))])
    if kind == "costly_hint":
        hints = ["BROADCAST({b})", "LEADING({a} broadcast {b})", "BUILD({b}) SET_VAR(planner.join_strategy=broadcast)"]
        return pick([_Trouble("small", "big", "JOIN <[broadcast]>"), _Trouble("small", "big", hint=pick(hints))])
    if kind == "skew":
        settings = {"exec.enable_adaptive": False, "exec.shuffle_partitions": 4}
        join = pick(["JOIN <[shuffle]>", "LEFT JOIN <[shuffle]>", "RIGHT JOIN", "FULL JOIN"])
        in_place = "(SELECT k, MAX(v) OVER (PARTITION BY k) AS v FROM lopsided)"
        return _Trouble(pick(["lopsided", in_place]), _TWIN, join, settings=settings)
    if kind == "explosion":
        join = pick(["JOIN", "LEFT JOIN", "JOIN <[shuffle]>", "<MERGE> JOIN"])
        left, key = pick([("repeats", "{}.k"), ("repeats", "{}.k % 3"), ("small", "CAST({}.k % 2 AS VARCHAR)")])
        return _Trouble(left, "repeats", join, pick(["", "BUILD({b})"]), key)
    if kind == "spill":
        limits = [(_MEMORY, "4MiB"), ("exec.max_hash_table_size", 30_000)]
        right = pick(["big", _TWIN])
        return _Trouble(
            "big", right, pick(["JOIN", "JOIN <[shuffle]>"]), settings=dict(rng.sample(limits, pick([1, 2])))
        )
    settings = {"exec.enable_adaptive": pick([False, True]), "planner.enable_runtime_filter": False}
    settings["planner.broadcast_limit"] = "256KiB"
    return _Trouble(_TWIN, _UNDERESTIMATED, settings=settings)


class _Writer:
    """Writes SQL in which ~ is any gap between words, and « » enclose what DuckDB must not see."""

    def __init__(self, case, rng):
        self._case, self._rng, self.ctes, self.definitions = case, rng, [], []

    def view(self, sql):
        name = f"view {len(self._case.views)}"
        self._case.views[name] = self.text(sql)
        self.definitions.append(f'"{name}" AS ({sql})')
        return f'"{name}"'

    def cte(self, sql):
        self.ctes.append(f"cte{len(self.ctes)} AS~({sql})")
        return f"cte{len(self.ctes) - 1}"

    def side(self, table, may_use_ctes):
        form = self._rng.choice(["plain", "plain", "derived", "grouped", "view", "cte" if may_use_ctes else "plain"])
        inner = f"SELECT t.k,~t.v FROM {table} t~WHERE t.v >= 0"
        if form == "grouped" and table in ("big", "small", _TWIN):
            return f"(SELECT k, MAX(v) AS v~FROM {table} GROUP BY k)"
        return {"derived": lambda sql: f"({sql})", "view": self.view, "cte": self.cte}.get(form, lambda _: table)(inner)

    def text(self, sql):
        first, *others = sql.replace("«", "").replace("»", "").split("~")
        return first + "".join(self._rng.choice(_GAPS) + part for part in others)


def troubled_query(seed):
    rng = random.Random(seed)
    case = Case(KINDS[seed % len(KINDS)], as_chain=rng.random() < 0.2)
    trouble, writer, (a, b) = _trouble(case.kind, rng), _Writer(case, rng), rng.sample(_ALIASES, 2)
    place = rng.choice(["top", "from first", "subquery", "cte", "cte twice", "view", "view of view", "union", "scalar"])
    in_view = place.startswith("view")

    hints = [trouble.hint.format(a=a, b=b), rng.choice(["", "", "", "SET_VAR(exec.fallback=false)", "BIULD(t)"])]
    for name, value in trouble.settings.items():
        if rng.random() < 0.5:
            hints.append(f"SET_VAR({name}='{value}')")
        else:
            case.settings[name] = value
    comment = f"«/*+ {' '.join(filter(None, hints))} */»" if any(hints) else ""
    left, right = (writer.side(table, not in_view) for table in (trouble.left, trouble.right))
    join = trouble.join.translate(str.maketrans("<>", "«»"))
    source = f"FROM {left} {a}~{join}~{right} AS {b}~ON {trouble.key.format(a)} = {trouble.key.format(b)}"
    if "LEADING" not in trouble.hint and trouble.left != "repeats":
        third = [f"~LEFT JOIN labels l~ON l.v = {a}.v", f"~SEMI JOIN labels l~ON l.v = {b}.v + {a}.v"]
        source += rng.choice(["", "", *third])
    select = f"SELECT {comment}~{a}.v AS x,~{b}.v AS y"
    joined = f"{source}~{select}" if place == "from first" else f"{select}~{source}"

    totals = "SELECT COUNT(*) AS n,~SUM(x + 2 * y) AS total FROM {} t~WHERE x <> $unwanted~AND 'a  b' <> 'a b'"
    if place == "top":
        sql = (
            f"SELECT {comment} COUNT(*),~SUM({a}.v + 2 * {b}.v)~{source}~WHERE COALESCE({a}.v + {b}.v, 0) <> $unwanted"
        )
    elif place == "cte twice":
        sql = f"{totals.format(name := writer.cte(joined))} UNION ALL~SELECT MAX(x), MIN(y) FROM {name}"
    elif place == "union":
        sql = f"SELECT COUNT(*), SUM({b}.v) FROM labels {b}~UNION ALL~{totals.format(f'({joined})')}"
    elif place == "scalar":
        sql = f"SELECT weight,~(SELECT total FROM ({totals.format(f'({joined})')}) s) AS total FROM labels {b}"
    elif in_view:
        name = writer.view(joined)
        sql = totals.format(writer.view(f"SELECT * FROM {name}") if place == "view of view" else name)
    else:
        sql = totals.format(writer.cte(joined) if place == "cte" else f"({joined})")

    def with_ctes(ctes):
        return f"WITH {',~'.join(ctes)}~{sql}" if ctes else sql

    case.params = {"unwanted": 1} if rng.random() < 0.4 else None
    case.sql = rng.choice(["", "\n", "-- Totals.\n"]) + writer.text(with_ctes(writer.ctes))
    case.sql += rng.choice(["", ";", " -- The end."])
    case.sql = case.sql if case.params else case.sql.replace("$unwanted", "1")
    plain = with_ctes(writer.definitions + writer.ctes).replace("~", " ").replace("$unwanted", "1")
    case.plain_sql = "".join(part.rpartition("»")[2] for part in plain.split("«"))
    return case
