"""From SQL text to a logical plan. This is the only package that imports sqlglot.

`parse` reads the text once:

    lexer      splits it into tokens
    hints      lifts the hints out
    commands   reads SET and its kin
    dialect    respells what sqlglot would misread
    grammar    refuses what sqlglot would let pass
    parser     has sqlglot build the tree

`bind` runs before each execution, against the tables as they are then:

    binder     queries and their CTEs
    joins      FROM: tables and joins, and the `scope` of names that they give
    block      the other clauses of a query block
    scalars    expressions
    grouping   aggregates, and what may be used after them
"""

from joinshuffle.sql.binder import bind
from joinshuffle.sql.commands import Alter, ShowSettings
from joinshuffle.sql.parser import Explain, Select, Statement, parse
from joinshuffle.sql.scope import Resolver

__all__ = ["Alter", "Explain", "Resolver", "Select", "ShowSettings", "Statement", "bind", "parse"]
