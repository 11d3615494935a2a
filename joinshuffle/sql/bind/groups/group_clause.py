"""Read GROUP BY as a list of sets of keys. ROLLUP, CUBE and GROUPING SETS make more than one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, combinations, islice, product

from sqlglot import exp

from joinshuffle.errors import Error
from joinshuffle.plan.expressions import Expr
from joinshuffle.sql.parse.syntax import expect_only, without_parentheses

_MOST_SETS = 65_535
_SET_FORMS = ("GROUPING SETS", "ROLLUP", "CUBE")
_Sets = list[list[Expr]]
_Bind = Callable[[exp.Expr], Expr]


def sets_of(nodes: Sequence[exp.Expr], bind: _Bind) -> _Sets:
    """Returns a set for each way to choose one from every item. A set that occurs twice gives its groups twice."""
    return _limited(product(*(_of_item(node, bind) for node in nodes)))


def flattened(nodes: Sequence[exp.Expr]) -> Iterator[exp.Expr]:
    """Yields the keys of a list in which parentheses may hold several."""
    for node in map(without_parentheses, nodes):
        if isinstance(node, exp.Tuple):
            expect_only(node, "expressions")
            yield from flattened(node.expressions)
        else:
            yield node


def names_in_sets(nodes: Sequence[exp.Expr]) -> Iterator[str | int]:
    """Yields the bare names, in lower case, and the ordinals that are keys inside ROLLUP, CUBE or GROUPING SETS."""
    for node in filter(_makes_sets, nodes):
        yield from names_in_sets(node.expressions)
        for key in flattened(node.expressions):
            if key.is_int:
                yield int(key.to_py())
            elif isinstance(key, exp.Column) and not key.table:
                yield key.name.lower()


def _makes_sets(node: exp.Expr) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.upper() in _SET_FORMS


def _of_item(node: exp.Expr, bind: _Bind) -> _Sets:
    if not _makes_sets(node):
        return [[bind(key) for key in flattened([node])]]
    expect_only(node, "this", "expressions")
    name = node.name.upper()
    if not node.expressions:
        raise Error(f"{name} needs at least one item")
    if name == "GROUPING SETS":
        return _limited([keys] for item in node.expressions for keys in _of_item(item, bind))
    items = [[bind(key) for key in flattened([item])] for item in node.expressions]
    sizes = range(len(items), -1, -1)
    if name == "ROLLUP":
        return _limited(items[:size] for size in sizes)
    return _limited(chosen for size in sizes for chosen in combinations(items, size))


def _limited(choices: Iterable[Iterable[Sequence[Expr]]]) -> _Sets:
    """Returns a set of all the keys in each choice."""
    sets = [list(chain.from_iterable(choice)) for choice in islice(choices, _MOST_SETS + 1)]
    if len(sets) > _MOST_SETS:
        raise Error(f"GROUP BY has more than {_MOST_SETS:,} grouping sets")
    return sets
