"""Rewrite a bound query into a cheaper one with the same rows, then decide where each part of it runs."""

from dataclasses import replace

from joinshuffle.optimizer.join_order import order_joins
from joinshuffle.optimizer.prune_columns import prune_columns
from joinshuffle.optimizer.push_filters import push_filters
from joinshuffle.optimizer.shared_ctes import choose_shared_ctes
from joinshuffle.optimizer.top_n import fuse_top_n
from joinshuffle.plan.nodes import Query

RULES = (
    choose_shared_ctes,  # first: nothing moves through those that stay
    push_filters,  # it turns WHERE into join conditions, and tells the next rule how large each table is
    order_joins,
    fuse_top_n,
    prune_columns,  # last: every rule before it may leave columns that nothing reads
)


def optimize(query: Query) -> Query:
    for rule in RULES:
        query = replace(query, plan=rule(query))
    return query
