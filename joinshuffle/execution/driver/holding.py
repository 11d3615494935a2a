"""Run a query, and leave its rows on the cluster as Dask values."""

from joinshuffle.execution.driver.collect import read_parts
from joinshuffle.execution.driver.graph import Graph
from joinshuffle.execution.driver.held_tables import Holding
from joinshuffle.execution.driver.run import Run
from joinshuffle.optimizer.physical.derived_distributions import Distributions
from joinshuffle.plan.distribution import Hashed
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Query
from joinshuffle.plan.source import ColumnStatistics


def hold(run: Run, query: Query) -> Holding:
    """Run the query, and leave one Dask value for each partition.

    A task loads its partition whole, so one that is too large is cut up. The table is then not bucketed.
    """
    columns = dict(query.outputs)

    def last_stage(graph: Graph, plan: Node) -> Holding:
        estimate, placed = graph.transport.estimator.of(plan), Distributions().of(plan)
        materialized = graph.add_materialized(plan)
        senders = run.keep(graph, materialized, plan)
        counts = {task.partition: task.sent_bytes // run.sizing.block_bytes + 1 for task in senders}
        parts = [(partition, part, count) for partition, count in counts.items() for part in range(count)]
        graph = run.new_graph()
        futures = run.detach(graph, read_parts(graph, materialized, parts))
        rows = sum(task.sent_rows for task in senders)

        keys = placed.keys if isinstance(placed, Hashed) and not placed.is_spread and len(parts) == len(senders) else ()
        fields = [next((field for field, column in columns.items() if column in equals), None) for equals in keys]
        bucket_fields = () if None in fields else tuple(map(str, fields))
        statistics = {
            field: ColumnStatistics(known.width, min(known.domain, rows), known.null_fraction)
            for field, known in ((field, estimate.columns[column]) for field, column in columns.items())
        }
        return Holding(futures, columns, rows, bucket_fields, statistics)

    return run.drive(last_stage)
