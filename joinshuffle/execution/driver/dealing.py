"""Run a query, and deal its rows into a number of partitions that was fixed beforehand.

The rows are put in a total order, and each partition gets an equal run of them. So the partitions are even, however
skewed the joins were. They also depend neither on the plan, nor on the columns that were asked for, nor on the cluster,
which lets a partition of one run stand beside those of another.
"""

from __future__ import annotations

import bisect
import math
import numbers
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from dask.utils import format_bytes
from distributed import Client

from joinshuffle.cluster.dask_internals.task_clients import running_worker_of
from joinshuffle.cluster.dask_internals.worker_calls import Line
from joinshuffle.cluster.depots import Label
from joinshuffle.columns.batch import Batch, concat
from joinshuffle.columns.parcels import Unpacker
from joinshuffle.columns.wire import Block
from joinshuffle.errors import Error
from joinshuffle.execution.driver.graph import Graph
from joinshuffle.execution.driver.run import Run
from joinshuffle.execution.exchange.depot import Depot
from joinshuffle.execution.exchange.fetching import Fetcher, Receipt
from joinshuffle.execution.worker.sinks import Keep
from joinshuffle.execution.worker.tallying import Tallying
from joinshuffle.keys.ordering import is_in_order, sort_order
from joinshuffle.plan.metrics import Tally
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Sort
from joinshuffle.plan.resources import partition_room
from joinshuffle.settings import MAX_PARTITIONS
from joinshuffle.sources.partitioning import even_cuts

PARTITION_BYTES = 64 << 20  # A partition of about this size suits any worker.
MANY_PARTITIONS = 32  # A result of unknown size gets at least so many.
_CARRIED_BYTES = 16 << 20  # A result up to this size is the driver's own value.


class _Stored(NamedTuple):
    """This is one partition's share of the rows."""

    receipt: Receipt
    starts: list[int]  # the position in the result of each parcel, and of the row after the last


@dataclass(frozen=True)
class Dealt:
    """This says where each partition's rows are. Few rows are `carried` in it, and many wait in workers' depots."""

    cuts: Sequence[int]  # the position of each partition's first row, and then the number of rows
    fingerprint: int
    carried: Block | None = None
    stored: Sequence[_Stored] = ()

    @property
    def exchanges(self) -> list[Label]:
        """Return the exchanges that must be kept for as long as the partitions may be read."""
        return [share.receipt.label for share in self.stored[:1]]

    @property
    def nbytes(self) -> int:
        return self.carried.nbytes if self.carried else 0

    def read(self, partition: int, client: Client) -> Iterator[Batch]:
        """Yield a partition's rows, or raise `Interrupted` if they are lost."""
        start, stop = self.cuts[partition : partition + 2]
        if self.carried and start < stop:
            yield self.carried.batches[0].slice(start, stop - start)
        for receipt, starts in self.stored if start < stop else ():
            first = max(bisect.bisect_right(starts, start) - 1, 0)
            last = min(bisect.bisect_left(starts, stop), len(starts) - 1)
            if first < last:
                worker = running_worker_of(client)
                fetcher = Depot.of(worker).fetcher(receipt.label) if worker else Fetcher(Line(client), None)
                parcels, unpacker = fetcher.parcels([receipt], 0, 1, first), Unpacker()
                for position, (_, parcel) in zip(starts[first:last], parcels, strict=False):
                    yield unpacker.whole(parcel).slice(max(start - position, 0), stop - max(start, position))


def checked_partitions(npartitions: object) -> int | None:
    if npartitions is None:
        return None
    if not isinstance(npartitions, numbers.Integral) or not 1 <= int(npartitions) <= MAX_PARTITIONS:
        raise Error(f"npartitions must be a whole number from 1 to {MAX_PARTITIONS}, not {npartitions!r}.")
    return int(npartitions)


def deal(run: Run, partitions: int, tallying: Tallying) -> Dealt:
    """Run the query and deal its rows, in `tallying.order`. With no order, the plan must give them in a fixed one.

    If `tallying` has a place, which must lead the order, each row goes to the partition that it names.
    """

    def last_stage(graph: Graph, plan: Node) -> Dealt | None:
        most = min(_CARRIED_BYTES, run.sizing.block_bytes)
        if graph.transport.estimator.of(plan).nbytes <= most:
            blocks = run.complete(graph, graph.add_stage(plan, Keep(most)), plan, most).values
            return _carried([batch for block in blocks for batch in block.batches], partitions, tallying)
        output = graph.add_blocks(plan, tallying=tallying)
        senders = run.complete(graph, output.stage).metrics
        tallies = [task.tally for task in senders if task.tally]
        nbytes, limit = sum(task.sent_bytes for task in senders), run.sizing.cluster.worker_limit
        cuts = _cuts(tallies, partitions, tallying)
        if tallying.place_gives_way and _largest_bytes(cuts, nbytes) > partition_room(limit):
            cuts = _cuts(tallies, partitions, replace(tallying, place=None))
        _check_room(cuts, nbytes, limit, tallying)
        if not _are_in_order(tallies, tallying):
            run.go_on_from(plan, output, lambda rows: Sort(rows, tallying.order))
            return None
        return Dealt(cuts, _fingerprint(tallies), stored=_stored(tallies, output.stage.values))

    if dealt := run.drive(last_stage):
        return dealt
    tallying = replace(tallying, order=())
    dealt = run.drive(last_stage)
    assert dealt
    return dealt


def _carried(batches: Sequence[Batch], partitions: int, tallying: Tallying) -> Dealt:
    tally = Tally()
    if not batches:
        return Dealt(_cuts([tally], partitions, tallying), 0)
    rows = concat(batches)
    if tallying.order and not is_in_order(rows, tallying.order):
        rows = rows.take(sort_order(rows, tallying.order))
    replace(tallying, order=()).add(tally, rows)
    return Dealt(_cuts([tally], partitions, tallying), _fingerprint([tally]), Block([rows]))


def _cuts(tallies: Sequence[Tally], partitions: int, tallying: Tallying) -> list[int]:
    if tallying.place is None:
        # The first partitions get the spare rows, since `head` looks only there.
        rows = sum(sum(tally.batch_rows) for tally in tallies)
        return [rows - cut for cut in reversed(even_cuts(rows, partitions))]
    counts = sum((tally.place_rows for tally in tallies), Counter[int]())
    return list(accumulate((counts[partition] for partition in range(partitions)), initial=0))


def _fingerprint(tallies: Sequence[Tally]) -> int:
    return sum(tally.fingerprint for tally in tallies) % 2**64


def _are_in_order(tallies: Sequence[Tally], tallying: Tallying) -> bool:
    ends = [end for tally in tallies if tally.ends for end in tally.ends.batches]
    return all(tally.is_in_order for tally in tallies) and (not ends or is_in_order(concat(ends), tallying.order))


def _stored(tallies: Sequence[Tally], receipts: Sequence[Receipt]) -> list[_Stored]:
    shares, position = [], 0
    for tally, receipt in zip(tallies, receipts, strict=True):
        shares.append(_Stored(receipt, starts := list(accumulate(tally.batch_rows, initial=position))))
        position = starts[-1]
    return shares


def _largest_bytes(cuts: Sequence[int], nbytes: int) -> int:
    return nbytes * max(stop - start for start, stop in pairwise(cuts)) // max(cuts[-1], 1)


def _check_room(cuts: Sequence[int], nbytes: int, worker_limit: int, tallying: Tallying) -> None:
    """Refuse a result whose largest partition would kill the worker that reads it."""
    if (largest := _largest_bytes(cuts, nbytes)) <= partition_room(worker_limit):
        return
    size = (
        f"The result has {cuts[-1]:,} rows and {format_bytes(nbytes)}. A partition of {format_bytes(largest)} "
        f"does not fit a worker with {format_bytes(worker_limit)} of memory"
    )
    enough = f"npartitions={math.ceil(nbytes / PARTITION_BYTES)} to the last merge, or to to_dask()"
    if len(cuts) == 2:
        raise Error(
            f"{size}. compute() brings all the rows to one worker: filter or aggregate them first, or write them with "
            f"to_parquet(). For a frame of one partition, pass {enough}."
        )
    has_divisions = tallying.place and not tallying.place_gives_way
    order = " The rows then keep their order, but not their divisions." if has_divisions else ""
    raise Error(f"{size}. Pass {enough}.{order}")
