"""Plan a GROUP BY with several sets of keys as one Aggregate.

Each row is joined to a small table of the sets. In each copy the keys outside its set are NULL, and the set's number
is a further key.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import pyarrow as pa

from joinshuffle.columns.encodings import nulls
from joinshuffle.errors import Error
from joinshuffle.expressions import call, literal, render
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.expressions import TRUE, Column, Expr
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Join, Project, Union, Values
from joinshuffle.plan.types import BIGINT, BOOLEAN, INTEGER
from joinshuffle.sql.bind.groups.measures import Computation

_MOST_FLAGS = 63  # GROUPING gives a bit of a BIGINT to each argument.


class GroupingSets:
    """Holds the sets of one query block, and its calls of GROUPING. It is false unless there are several sets."""

    def __init__(self) -> None:
        self._sets: Sequence[Set[Column]] = ()
        self.outputs: dict[Column, Column] = {}  # For each key, this has the column that is NULL outside its sets.
        self.flags: dict[tuple[Expr, ...], Column] = {}  # This has the result of GROUPING for each list of arguments.

    def __bool__(self) -> bool:
        return bool(self._sets)

    def choose(self, sets: Sequence[Set[Column]]) -> None:
        self._sets = sorted(sets, key=len)  # A local aggregate gives up if its first rows have too many groups.
        keys = sorted(set[Column]().union(*sets), key=lambda key: key.id)
        self.outputs = {key: key.twin() for key in keys}

    def flag(self, values: Sequence[Expr]) -> Column:
        return self.flags.setdefault(tuple(values), Column(f"grouping({', '.join(map(render, values))})", BIGINT))

    def repeated(
        self, rows: Node, flags: Mapping[Column, Sequence[Column]], wanted: Mapping[Column, Computation]
    ) -> tuple[Node, tuple[Column, ...], Mapping[Column, Computation]]:
        """Returns a copy of the rows for each set, the keys to group those by, and the measures to compute.

        `flags` has the keys that each call of GROUPING asks about.
        """
        labels = {Column("grouping set", INTEGER): pa.array(range(len(self._sets)), INTEGER)}
        labels |= {flag: pa.array([_bits(keys, each) for each in self._sets], BIGINT) for flag, keys in flags.items()}
        table = dict(labels)
        items: dict[Column, Expr] = {column: column for column in (*rows.columns, *labels)}
        for key, output in self.outputs.items():
            items[output] = key
            if not all(members := [key in each for each in self._sets]):
                table[is_member := Column(f"is grouped by {key.name}", BOOLEAN)] = pa.array(members)
                items[output] = call("case", is_member, key, literal(None, key.type))
        copies = Join(JoinKind.INNER, rows, Values(tuple(table.items()), len(self._sets)), ())
        keys = (*labels, *self.outputs.values())
        if all(self._sets):
            return Project(copies, tuple(items.items())), keys, wanted

        # An empty set has its group even if there are no rows, so it gets a blank row that every measure skips.
        items[is_row := Column("*", BOOLEAN)] = TRUE
        wanted = {column: replace(each, arguments=each.arguments or (is_row,)) for column, each in wanted.items()}
        is_empty = pa.array([not each for each in self._sets])
        blanks = {column: array.filter(is_empty) for column, array in labels.items()}
        for each in wanted.values():
            if each.function == "sum_of_counts":
                blanks[each.arguments[0]] = pa.repeat(pa.scalar(0, BIGINT), is_empty.true_count)
        return _with_rows(Project(copies, tuple(items.items())), blanks, is_empty.true_count), keys, wanted


def _bits(keys: Sequence[Column], grouped: Set[Column]) -> int:
    """Returns a number with a 1 for each key that is not grouped. The last key has the lowest bit."""
    if len(keys) > _MOST_FLAGS:
        raise Error(f"GROUPING takes at most {_MOST_FLAGS} arguments")
    return sum(1 << bit for bit, key in enumerate(reversed(keys)) if key not in grouped)


def _with_rows(plan: Node, arrays: Mapping[Column, pa.Array], count: int) -> Node:
    """Returns a plan with the same columns and `count` more rows, which are NULL wherever `arrays` has no values."""
    more = Values(tuple((c.twin(), arrays[c] if c in arrays else nulls(count, c.type)) for c in plan.columns), count)
    copy, new = fresh_copy(plan)
    return Union((copy, more), plan.columns, (tuple(new[column] for column in plan.columns), more.columns))
