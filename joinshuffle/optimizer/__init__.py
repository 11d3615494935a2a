"""Rewrite a bound query into a cheaper one with the same rows, then decide where each part of it runs."""

from dataclasses import replace

from joinshuffle.optimizer.anti_joins import find_anti_joins
from joinshuffle.optimizer.empty_relations import propagate_empty_relations
from joinshuffle.optimizer.factor_ors import factor_ors
from joinshuffle.optimizer.infer_filters import infer_filters
from joinshuffle.optimizer.join_order import order_joins
from joinshuffle.optimizer.prune_columns import prune_columns
from joinshuffle.optimizer.push_filters import push_filters
from joinshuffle.optimizer.shared_ctes import choose_shared_ctes
from joinshuffle.optimizer.simplify_outer_joins import simplify_outer_joins
from joinshuffle.optimizer.top_n import fuse_top_n
from joinshuffle.plan.nodes import Query

RULES = (
    choose_shared_ctes,  # first: nothing moves through those that stay
    factor_ors,
    simplify_outer_joins,  # before filters move, since more can pass an inner join
    push_filters,  # turns WHERE into join conditions
    infer_filters,
    propagate_empty_relations,
    prune_columns,  # joins are ordered by the width of what they carry, and unused columns need no statistics
    find_anti_joins,
    order_joins,
    fuse_top_n,
    prune_columns,  # last: every rule before it may leave columns that nothing reads
)


def optimize(query: Query) -> Query:
    for rule in RULES:
        query = replace(query, plan=rule(query))
    return query
