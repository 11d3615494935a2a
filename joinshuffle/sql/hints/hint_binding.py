"""Put the hints of one query block on its joins and tables."""

from collections.abc import Collection
from dataclasses import replace

from joinshuffle.common.spelling import suggestion
from joinshuffle.plan.hints import Hint, HintLog
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Hinted, Join, Scan
from joinshuffle.sql.hints.leading import IllegalOrderError, rearranged
from joinshuffle.sql.parse.block_hints import BlockHints, Leading

_NO_JOIN = "its query block has no join"
_NO_NAME = "(a derived table with no alias)"


class HintBinder:
    """Attaches a query block's hints to each table and join of FROM as it is bound."""

    def __init__(self, block: BlockHints, log: HintLog) -> None:
        self._block, self._log = block, log
        self._tables: list[tuple[str, Node]] = []
        self._join_ids: set[int] = set()
        self._written: list[Hint] = []  # These hints are written on the joins themselves.
        self._found: set[Hint] = set()  # These hints name a table that is in FROM.

    @property
    def tables(self) -> list[tuple[str, Node]]:
        """Returns the name and the plan of each table that has been recorded."""
        return self._tables

    def table(self, name: str | None, plan: Node) -> Node:
        """Records a table of FROM, and returns its plan with the hints that name it.

        An alias for joins in parentheses takes the place of their tables.
        """
        inside = set(plan.walk()) if self._block.leading else set()
        hints = tuple(hint for table, hint in self._block.of_tables if name and table.lower() == name.lower())
        self._found.update(hints)
        plan = Hinted(plan, hints) if hints else plan
        self._tables = [*(table for table in self._tables if table[1] not in inside), (name or _NO_NAME, plan)]
        return plan

    def join(self, join: Join, own: tuple[Hint, ...] = ()) -> Join:
        """Records a join, and returns it with its hints. `own` holds the hints that are written on the join itself."""
        self._join_ids.add(join.id)
        self._written += own
        return replace(join, hints=(self._block.ordered, *own) if self._block.ordered else own)

    def ordered(self, plan: Node) -> Node:
        """Returns the plan of all of FROM, in the order of its LEADING hint if that can be followed."""
        ordered, leading = self._block.ordered, self._block.leading
        if ordered and not self._join_ids:
            self._log.refuse(ordered, _NO_JOIN)
        if leading is None:
            return plan
        if mistake := self._mistake_in(leading):
            self._log.reject(leading.hint, mistake)
        elif ordered or isinstance(leading.tree, str):
            self._log.refuse(leading.hint, "ORDERED beats LEADING" if ordered else _NO_JOIN)
        else:
            tables = {name.lower(): table for name, table in self._tables}
            try:
                bare = self._without_brackets(plan)
                return self._noting_losses(rearranged(bare, tables, self._join_ids, leading.tree, leading.hint))
            except IllegalOrderError as why:
                self._log.refuse(leading.hint, str(why))
        return plan

    def _mistake_in(self, leading: Leading) -> str | None:
        missing = list(names := [name for name, _ in self._tables])
        for name in leading.tables:
            if name.lower() not in map(str.lower, names):
                return _cannot_find(name, names)
            if (found := next((other for other in missing if other.lower() == name.lower()), None)) is None:
                return f"duplicated table:{name}"
            missing.remove(found)
        if len({name.lower() for name in names}) < len(names) and not missing:
            return "give each table of the query block its own alias"
        return (
            f"leading should have all tables in query block, missing tables: {' '.join(missing)}" if missing else None
        )

    def _without_brackets(self, node: Node) -> Node:
        if not isinstance(node, Join) or node.id not in self._join_ids or any(node is t for _, t in self._tables):
            return node
        words = tuple(hint for hint in node.hints if not hint.strategy)
        return replace(node.map_children(self._without_brackets), hints=words)

    def _noting_losses(self, plan: Node) -> Node:
        kept = {hint for node in plan.walk() if isinstance(node, Join) for hint in node.hints}
        for hint in self._written:
            if hint not in kept:
                why = "LEADING beats bracket hints" if hint.strategy else "LEADING does not join these two sides"
                self._log.refuse(hint, why)
        return plan

    def finished(self, plan: Node) -> Node:
        """Returns the plan of the whole block, with the remaining table hints attached.

        A name that is not an alias in the block's FROM is sought among the aliases of inner blocks, then among table
        names.
        """
        own = [name for name, _ in self._tables]
        for name, hint in self._block.of_tables:
            if hint in self._found:
                continue
            scans = [node for node in plan.walk() if isinstance(node, Scan)]
            named = {scan for scan in scans if scan.alias.lower() == name.lower()}
            if named := named or {scan for scan in scans if scan.table.lower() == name.lower()}:
                plan = _marked(plan, named, hint)
            else:
                self._log.reject(hint, _cannot_find(name, own + [n for s in scans for n in (s.alias, s.table)]))
        return plan


def _marked(node: Node, scans: Collection[Node], hint: Hint) -> Node:
    return Hinted(node, (hint,)) if node in scans else node.map_children(lambda child: _marked(child, scans, hint))


def _cannot_find(name: str, known: Collection[str]) -> str:
    return f"can not find table: {name}{suggestion(name, known)}"
