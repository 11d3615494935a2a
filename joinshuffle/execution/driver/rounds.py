"""Run the rounds of a recursive CTE. Each is a query of its own, planned from the measured size of the round before.

The rows of each round stay on the cluster as a *piece*. Pieces are merged as they gather, so that a query which reads
all of them has few inputs, and a row is copied only a logarithmic number of times.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from joinshuffle.errors import Error
from joinshuffle.execution.driver.graph import Output
from joinshuffle.execution.driver.stages import Stage
from joinshuffle.execution.driver.transport import Transport
from joinshuffle.optimizer.physical.derived_distributions import Distributions
from joinshuffle.optimizer.physical.sizing import Sizing
from joinshuffle.plan.distribution import Hashed
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Scan, Staged
from joinshuffle.plan.recursion import Recursion, RecursionPart, Role, StoredRounds, WorkTable, work_table_of
from joinshuffle.plan.types import is_comparable

_LIMIT = "exec.max_recursion_rounds"
_MERGED_PIECES = 8
_ROWS_FOR_ALL_THREADS = 200_000  # A round of this size is spread over the cluster, even if its anchor was one row.


@dataclass(frozen=True)
class Computed:
    """This describes a plan that has run apart from the query's own."""

    rows: Staged  # Its origin is the plan as it ran.
    output: Output
    stages: Sequence[Stage]

    @property
    def tasks(self) -> int:
        return sum(len(stage.metrics) for stage in self.stages)


class Driver(Protocol):
    """`Run` implements this, and documents it."""

    sizing: Sizing

    def output_of(self, staged: Staged) -> Output: ...

    def offer(self, staged: Staged, output: Output) -> None: ...

    def record(self, computed: Computed) -> None: ...

    def compute_apart(self, plan: Node, placement: Hashed | None, spared: Sequence[Output]) -> Computed: ...


def next_step(plan: Node, transport: Transport) -> Node | None:
    """Returns the next stage to run alone, or a recursion that is ready for its rounds, or None if there is neither.

    Recursions go before the rest of the query, since nothing can be estimated of their size.
    """
    recursions = _outermost(plan, lambda node: isinstance(node, Recursion))
    if not recursions:
        return transport.next_stage(plan)
    recursion = min(recursions, key=lambda node: node.id)  # Planning again may swap two uses of one CTE.
    parts = _outermost(recursion.children[0], lambda node: isinstance(node, Recursion) or _runs_once(node))
    part = next(filter(_runs_once, parts), None)
    return recursion if part is None else next_step(part, transport) or part


def _runs_once(node: Node) -> bool:
    return isinstance(node, RecursionPart) and node.role is not Role.TERM


def _outermost(node: Node, is_wanted: Callable[[Node], bool]) -> list[Node]:
    return [node] if is_wanted(node) else [found for child in node.children for found in _outermost(child, is_wanted)]


@dataclass(frozen=True)
class _Piece:
    """A piece holds no plan, or each round would be planned over all those before it."""

    columns: tuple[Column, ...]  # as stored, for each of the CTE's columns
    rows: int
    nbytes: int
    partitions: int
    output: Output
    merges: int = 0  # the times that its rows have been merged

    @staticmethod
    def of(staged: Staged, columns: tuple[Column, ...], output: Output, merges: int = 0) -> _Piece:
        return _Piece(columns, staged.rows, staged.nbytes, Distributions().of(staged).partitions, output, merges)


class Rounds:
    def __init__(self, driver: Driver, recursion: Recursion) -> None:
        """The anchor and the invariant parts of the recursion must have run."""
        self._driver, self._recursion = driver, recursion
        self._anchor, self._term = recursion.union.inputs
        assert isinstance(self._anchor, Staged)
        self._last = _Piece.of(self._anchor, recursion.union.sources[0], driver.output_of(self._anchor))
        self._pieces = [self._last]
        self._tasks = 0

    def finished(self, plan: Node) -> Node:
        """Run the rounds, and return the plan with their rows in place of every use of the CTE."""
        ran = self._run()

        def replaced(node: Node) -> Node:
            if isinstance(node, Recursion) and node.key == ran.key:
                shown = ran if node is self._recursion else node
                return self._read(self._pieces, shown, dict(enumerate(node.columns)))
            return node.map_children(replaced)

        return replaced(plan)

    def _run(self) -> Recursion:
        """Returns the recursion as it ran, with the plan of the round that read and gave the most rows."""
        recursion, most = self._recursion, self._driver.sizing.settings[_LIMIT]
        counts, total = [self._last.rows], self._last.rows
        busiest: tuple[int, int, Computed] | None = None
        # As in DuckDB, the term runs once even if the anchor is empty.
        while busiest is None or (counts[-1] and (recursion.enough_rows is None or total < recursion.enough_rows)):
            computed = self._round()
            counts.append(computed.rows.rows)
            total += counts[-1]
            if counts[-1] and len(counts) - 1 > most:
                raise Error(
                    f'The recursive CTE "{recursion.name}" still gave new rows after {most:,} rounds, the limit that '
                    f"{_LIMIT} sets. If the data has a cycle, write UNION in place of UNION ALL, or bound the depth "
                    "in WHERE. Otherwise raise the setting."
                )
            if busiest is None or sum(counts[-2:]) > busiest[0]:
                busiest = sum(counts[-2:]), len(counts) - 1, computed
        _, number, shown = busiest
        self._driver.record(shown)
        return replace(
            recursion,
            child=recursion.union.with_children([self._anchor, shown.rows]),
            round_rows=tuple(counts),
            shown_round=number,
            other_tasks=self._tasks - shown.tasks,
        )

    def _round(self) -> Computed:
        columns, threads = self._recursion.union.sources[1], self._driver.sizing.cluster.threads
        keys = [column for column in dict.fromkeys(columns) if is_comparable(column.type)]
        is_cramped = self._last.rows >= _ROWS_FOR_ALL_THREADS and self._last.partitions < threads
        placement = Hashed.on(keys, threads) if keys and is_cramped else None
        computed = self._compute(self._with_found_rows(self._term), placement)
        self._last = _Piece.of(computed.rows, columns, computed.output)
        if self._last.rows:
            self._pieces.append(self._last)
            self._merge_pieces()
        return computed

    def _with_found_rows(self, node: Node) -> Node:
        table = work_table_of(node)
        if isinstance(node, Scan) and table and table.key == self._recursion.key:
            pieces = self._pieces if table.is_cumulative else [self._last]
            return self._read(pieces, node, {int(field): column for column, field in node.fields})
        return node.map_children(self._with_found_rows)

    def _merge_pieces(self) -> None:
        while len(tail := self._pieces[-_MERGED_PIECES:]) == _MERGED_PIECES and tail[0].merges == tail[-1].merges:
            columns = self._recursion.columns
            rows = self._read(tail, self._recursion, dict(enumerate(columns)))
            computed = self._compute(rows, None)
            self._pieces[-_MERGED_PIECES:] = [_Piece.of(computed.rows, columns, computed.output, tail[0].merges + 1)]

    def _compute(self, plan: Node, placement: Hashed | None) -> Computed:
        spared = [piece.output for piece in (*self._pieces, self._last)]
        computed = self._driver.compute_apart(plan, placement, spared)
        computed.output.stage.forget_inputs()  # Otherwise the rows of every step of every round would stay.
        self._tasks += computed.tasks
        return computed

    def _read(self, pieces: Sequence[_Piece], replaces: Node, wanted: dict[int, Column]) -> StoredRounds:
        """Returns a node that gives the pieces' rows. `wanted` has its columns, by their positions in the CTE."""
        sources = tuple(tuple(piece.columns[position] for position in wanted) for piece in pieces)
        return StoredRounds(tuple(map(self._leaf, pieces)), tuple(wanted.values()), sources, replaces, id=replaces.id)

    def _leaf(self, piece: _Piece) -> Staged:
        scan = WorkTable.scan(self._recursion.name, self._recursion.key, list(dict.fromkeys(piece.columns)))
        assert isinstance(scan.source, WorkTable)
        source = replace(scan.source, rows=piece.rows, width=piece.nbytes / max(piece.rows, 1) / len(scan.fields))
        leaf = Staged(replace(scan, source=source, partitions=piece.partitions), piece.rows, piece.nbytes)
        self._driver.offer(leaf, piece.output)
        return leaf
