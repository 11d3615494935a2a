"""The optimizer rewrites a bound query into a cheaper one with the same rows, and decides where each part runs.

`optimize` applies the `rules` and chooses the `join_order`. `physical` then adds strategies and exchanges. All three
go by the `estimates`. It may import `strategies`, `sources` and the layers below them.
"""

from dataclasses import replace

from joinshuffle.optimizer.join_order.enumeration import order_joins
from joinshuffle.optimizer.rules.anti_joins import find_anti_joins
from joinshuffle.optimizer.rules.early_aggregates import aggregate_early
from joinshuffle.optimizer.rules.empty_relations import propagate_empty_relations
from joinshuffle.optimizer.rules.factor_ors import factor_ors
from joinshuffle.optimizer.rules.filter_shared_ctes import filter_shared_ctes
from joinshuffle.optimizer.rules.fold_scans import fold_scans
from joinshuffle.optimizer.rules.guard_keys import guard_keys
from joinshuffle.optimizer.rules.implied_keys import imply_keys
from joinshuffle.optimizer.rules.infer_filters import infer_filters
from joinshuffle.optimizer.rules.join_hints import attach_table_hints, judge_join_hints
from joinshuffle.optimizer.rules.linking_subqueries import join_through_links
from joinshuffle.optimizer.rules.narrow_scans import narrow_scans
from joinshuffle.optimizer.rules.one_row_joins import drop_one_row_joins
from joinshuffle.optimizer.rules.or_joins import split_or_joins
from joinshuffle.optimizer.rules.prune_columns import narrow_shared_ctes, prune_columns
from joinshuffle.optimizer.rules.push_filters import push_filters
from joinshuffle.optimizer.rules.recursive_terms import shorten_recursions
from joinshuffle.optimizer.rules.shared_ctes import choose_shared_ctes
from joinshuffle.optimizer.rules.simplify_outer_joins import simplify_outer_joins
from joinshuffle.optimizer.rules.top_n import fuse_top_n
from joinshuffle.optimizer.rules.transfer_keys import transfer_keys
from joinshuffle.optimizer.rules.twin_totals import fold_twin_totals
from joinshuffle.optimizer.rules.window_rules import limit_ranked_rows, settle_window_ties
from joinshuffle.plan.hints import HintLog
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Hinted, Join, Query

__all__ = ["RULES", "optimize", "without_hints"]

RULES = (
    drop_one_row_joins,
    narrow_shared_ctes,
    settle_window_ties,  # It is early, so that no choice of the optimizer changes which columns are used.
    choose_shared_ctes,  # It is early, since nothing moves through a CTE that stays shared.
    factor_ors,
    simplify_outer_joins,  # It runs before filters move, since more can pass an inner join.
    push_filters,  # It turns WHERE into join conditions.
    limit_ranked_rows,
    guard_keys,
    imply_keys,
    judge_join_hints,  # It runs once kinds and keys are final, and before an unused hint could hold a rule back.
    infer_filters,
    filter_shared_ctes,  # Each reader has all its filters by now.
    fold_twin_totals,  # It compares their filters, and needs scans that still have all their columns.
    drop_one_row_joins,
    narrow_scans,  # It follows the last new filter, and comes before the estimates that order the joins.
    propagate_empty_relations,
    join_through_links,
    prune_columns,  # joins are ordered by the width of what they carry, and unused columns need no statistics
    find_anti_joins,
    order_joins,
    attach_table_hints,
    split_or_joins,  # It is late, so that the copies of a side have their order and their hints.
    aggregate_early,  # It goes by the order of the joins, and by their hints.
    transfer_keys,  # It goes by the sides that will build.
    fold_scans,  # It is late, since no filter moves into what it shares.
    fuse_top_n,
    prune_columns,  # It runs again, since every rule may leave columns that nothing reads.
    shorten_recursions,  # It only marks parts of the finished plan.
)


def optimize(query: Query) -> Query:
    query = replace(query, hint_log=query.hint_log.copy())  # rules write to it
    for rule in RULES:
        query = replace(query, plan=rule(query))
    for join in query.plan.walk():
        for hint in join.hints if isinstance(join, Join) else ():
            query.hint_log.use(hint)
    return query


def without_hints(query: Query) -> Query:
    """Returns the bound query with no hint in effect, SET_VAR included."""

    def stripped(node: Node) -> Node:
        node = node.map_children(stripped)
        if isinstance(node, Hinted):
            return node.child
        return replace(node, hints=()) if isinstance(node, Join) else node

    return replace(query, plan=stripped(query.plan), hint_log=HintLog(), settings={}, unhinted=None)
