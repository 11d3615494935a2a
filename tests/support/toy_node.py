"""COUNT(*) OVER (PARTITION BY key) as a plan node and its operator, defined outside the package."""

from collections import Counter
from dataclasses import dataclass, replace

import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.execution.worker import pipeline
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.node_base import Traits, Unary


@dataclass(frozen=True, eq=False)
class GroupSize(Unary):
    key: Column
    size: Column

    @property
    def columns(self):
        return (*self.child.columns, self.size)

    @property
    def expressions(self):
        return (self.key,)

    def renamed(self, new):
        return replace(self, key=new[self.key], size=new[self.size])

    @property
    def traits(self):
        return Traits(
            groups=(self.key,),
            filterable=(self.key,),
            keeps_empty=True,
            keeps_values=True,
            keeps_order=False,
            adds_rows=False,
            holds_rows=True,
            varies=False,
        )


@pipeline._run.register(GroupSize)
def _group_size(node, needed, task):
    batches = list(pipeline.stream(node.child, needed | node.reads, task))
    sizes = Counter(key for batch in batches for key in batch[node.key].to_pylist())
    for batch in batches:
        column = pa.array([sizes[key] for key in batch[node.key].to_pylist()], pa.int64())
        yield batch.beside(Batch({node.size.id: column}, batch.rows))
