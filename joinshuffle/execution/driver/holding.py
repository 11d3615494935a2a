"""Run a query, and leave its rows on the cluster as Dask values."""

from joinshuffle.execution.driver.collect import shares_of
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
        output = graph.add_blocks(plan)
        sizes = [task.sent_bytes for task in run.complete(graph, output.stage).metrics]
        parts = [part for at, size in enumerate(sizes) for part in shares_of(at, size, run.sizing.block_bytes)]
        graph = run.new_graph()
        reading = graph.add_reading(output, parts)
        reading.keeps_results = True
        futures, senders = run.runner.detach(run.complete(graph, reading)), output.stage.metrics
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
