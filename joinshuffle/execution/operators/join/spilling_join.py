"""Join two streams within a memory budget. It degrades by measured bytes, and never fails for want of memory:

1. in memory: the build side fits;
2. grace: both sides are split by a hash, the parts that fit stay, and the rest go to disk to be joined in pairs;
3. recursive: a pair that is still too large is split again, with another seed;
4. bailout: when splitting does not help, or there is no key to split on, each block of one side meets all of the other.
   Under inequalities, both sides are sorted first, and a block meets only the rows near it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from joinshuffle.columns.batch import Batch, coalesced
from joinshuffle.execution.memory.spill import Spool
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.execution.operators.join.build_side import BuildSide
from joinshuffle.execution.operators.join.hybrid import HybridJoin
from joinshuffle.execution.operators.join.matching import JoinSpec, Prober, probe_all
from joinshuffle.execution.operators.join.payload import Payload
from joinshuffle.execution.operators.join.range_blocks import Envelopes, in_range_order
from joinshuffle.kernels.compiler import Array
from joinshuffle.plan.estimate import needed_bytes
from joinshuffle.plan.metrics import Mode

_LEAST_SHRINKING = 0.8  # a part that is more than this share of the whole is mostly one key
_FEWEST_PARTS, _MOST_PARTS = 8, 64
_FEW_BLOCKS = 4  # Reading the probe side so many times is faster than sorting it.


def join(
    spec: JoinSpec, probe: Iterable[Batch], build: Iterable[Batch], work: Workspace, expected_bytes: float = 0.0
) -> Iterator[Batch]:
    """Yields the joined rows. `expected_bytes` estimates the build side's memory, and only sets the number of parts."""
    return _join(spec, probe, build, work, expected_bytes, depth=1, may_split=bool(spec.keys))


def _join(
    spec: JoinSpec,
    probe: Iterable[Batch],
    build: Iterable[Batch],
    work: Workspace,
    expected_bytes: float,
    depth: int,
    may_split: bool,
) -> Iterator[Batch]:
    pieces = work.pieces(build)
    with work.memory() as memory:
        side = BuildSide(spec, memory, work.max_entries)
        excess = side.fill(pieces)
        if excess is None:
            matcher = side.matcher()
            yield from probe_all(spec, matcher, probe, work.checkpoint, Payload(matcher.rows, is_whole=depth == 1))
            return
        everything = itertools.chain(side.drain(), [excess], pieces)
    if not may_split:
        with work.disk() as spool:
            built = spool(everything)
            if spec.bounds:  # A key with many rows is one entry of a table, so only memory limits such a block.
                work = replace(work, max_entries=built.rows)
            if spec.bounds and _needed(built) > _FEW_BLOCKS * work.budget:
                built = spool(in_range_order(spec, built, work))
                probed = spool(in_range_order(spec.mirrored(), probe, work))
                yield from _block_by_block(spec, probed, built, work, Envelopes(spec, probed))
            else:
                yield from _block_by_block(spec, spool(coalesced(probe)), built, work)
        return

    work.note_partitioning(depth)
    parts = min(max(math.ceil(3 * expected_bytes / work.budget), _FEWEST_PARTS), _MOST_PARTS)
    with work.disk() as spool:
        with work.memory() as memory:
            hybrid = HybridJoin(spec, work, memory, spool, parts, seed=depth)
            yield from hybrid.build(everything)
            yield from hybrid.probe(probe)
        for ours, theirs in hybrid.spilled_pairs():
            pair = spec
            if spec.kind.is_pairwise and _needed(ours) < _needed(theirs):
                pair, ours, theirs = spec.mirrored(), theirs, ours
                work.metrics.reversals += 1
            helped = theirs.rows <= _LEAST_SHRINKING * (hybrid.build_rows if pair is spec else hybrid.probe_rows)
            streams = coalesced(ours), coalesced(theirs, work.batch_bytes)
            yield from _join(pair, *streams, work, _needed(theirs), depth + 1, may_split=helped)


def _needed(spool: Spool) -> float:
    return needed_bytes(spool.rows, spool.nbytes)


def _block_by_block(
    spec: JoinSpec, probe: Spool, build: Spool, work: Workspace, envelopes: Envelopes | None = None
) -> Iterator[Batch]:
    """Joins each block of the build side that fits in memory with the probe side, or with what `envelopes` picks of it.

    Whether a build row matched is known when its block is done. A probe row keeps two bits until all blocks are done.
    """
    work.note(Mode.BAILOUT)
    packed: dict[int, Array] = {}

    def counts_of(position: int, batch: Batch) -> Array:
        bits = np.unpackbits(packed.get(position, np.zeros((2, 1), np.uint8)), axis=1, count=batch.rows)
        return np.asarray(bits[0] + bits[1])

    pieces: Iterator[Batch] = iter(build)
    excess = next(pieces, None)
    while excess is not None:
        with work.memory() as memory:
            side = BuildSide(spec, memory, work.max_entries)
            excess = side.fill(itertools.chain([excess], pieces))
            matcher = side.matcher()
            prober = Prober(spec, matcher, work.checkpoint, is_block=True)
            met = envelopes.met_by(matcher.rows) if envelopes else None
            for position, batch in enumerate(probe) if met is None else ((at, probe.read(at)) for at in met):
                counts = counts_of(position, batch) if spec.counts_probe else None
                yield from prober.match(batch, counts)
                if counts is not None:
                    packed[position] = np.packbits([counts > 0, counts > 1], axis=1)
            yield from prober.finish()
            del prober, matcher
    for position, batch in enumerate(probe if spec.counts_probe else ()):
        yield from spec.finish_probe(batch, counts_of(position, batch))
