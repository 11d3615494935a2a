"""This folder turns SQL text, or a Frame's methods, into a logical plan. No other folder imports sqlglot.

    parse        reads the text once, and lifts out its hints
    bind         resolves names against the `catalog`, before each run; `scope` has the names that a clause can see
    hints        puts the hints on the plan's joins
    decorrelate  turns subqueries into joins

`limits` bounds the size of all this. It may import `strategies`, `sources` and the layers below them.
"""

from joinshuffle.sql.bound_query import BoundQuery, FromItem, ViewText
from joinshuffle.sql.hints.hint_text import bare_hint, with_block_hint, without_hint_text
from joinshuffle.sql.parse.commands import Alter, ShowSettings
from joinshuffle.sql.parse.parser import Explain, Select, Statement
from joinshuffle.sql.scope import Resolver, View

__all__ = [
    "Alter",
    "BoundQuery",
    "Explain",
    "FromItem",
    "Resolver",
    "Select",
    "ShowSettings",
    "Statement",
    "View",
    "ViewText",
    "bare_hint",
    "with_block_hint",
    "without_hint_text",
]
