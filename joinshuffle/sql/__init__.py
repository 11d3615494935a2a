"""From SQL text to a logical plan. This is the only package that imports sqlglot.

`parse` reads the text once:

    lexer        splits it into tokens
    hints        lifts the hints out; `block_hints` reads those after SELECT
    commands     reads SET and its kin
    dialect      marks and rewords what sqlglot would misread
    grammar      refuses what sqlglot would let pass
    parentheses  unnests long chains of AND and OR
    parser       has sqlglot build the tree

`bind` runs before each execution, against the tables as they are then:

    binder       queries and their CTEs; `sets` has set operations and VALUES
    joins        FROM: tables and joins, and the `scope` of names that they give
    hint_binding puts hints on joins and tables; `leading` reorders the joins for LEADING
    block        the other clauses of a query block
    scalars      expressions, with `comparisons` and `keyword_calls`
    grouping     aggregates, and what may be used after them; `measures` plans them

A subquery is bound to a plan that reads the outer row through parameters (`correlation`), and then becomes a join:

    subqueries   EXISTS, IN, ANY and ALL
    single_rows  scalar subqueries
    flattening   moves correlated conditions up into the join
    domain       where they cannot move, joins the distinct outer values in

The methods of a Frame parse only their expressions, and use the same parts:

    methods      filter, select, sort, limit and join
    row_order    keeps a sort through the steps above it, or drops it

`limits` bounds the size of all this.
"""

from joinshuffle.sql.bind.binder import bind
from joinshuffle.sql.hints.hint_text import bare_hint, with_block_hint, without_hint_text
from joinshuffle.sql.parse.commands import Alter, ShowSettings
from joinshuffle.sql.parse.parser import Explain, Select, Statement, parse
from joinshuffle.sql.scope import Resolver, View

__all__ = [
    "Alter",
    "Explain",
    "Resolver",
    "Select",
    "ShowSettings",
    "Statement",
    "View",
    "bare_hint",
    "bind",
    "parse",
    "with_block_hint",
    "without_hint_text",
]
