"""A Frame is a chain: a table or a query, and the methods that were called on it in turn.

Each run binds the whole chain again, so that it sees the files as they are then. A new step is checked against the
columns before it alone, so that building a chain takes linear time.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace

import pyarrow as pa

from joinshuffle.api.bound_statement import Binding, Inputs
from joinshuffle.api.key_queries import repeated_keys
from joinshuffle.errors import Error, deep_recursion
from joinshuffle.execution.driver.engine import Engine
from joinshuffle.explain.advice.calls import Code, FrameQuery, call_text, chain_text
from joinshuffle.optimizer import without_hints
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Query
from joinshuffle.sql import BoundQuery, FromItem, Resolver, without_hint_text
from joinshuffle.sql.bind import methods
from joinshuffle.sql.bind.asof_method import AsofSpec, joined_asof
from joinshuffle.sql.bind.binder import PlanBinder
from joinshuffle.sql.bind.from_clause import find_table, read_table
from joinshuffle.sql.bind.methods import JoinSpec, Reader, Rows
from joinshuffle.sql.catalog import Entry
from joinshuffle.sql.decorrelate.correlation import Context
from joinshuffle.sql.hints.hint_binding import HintBinder
from joinshuffle.sql.limits import check_plan, check_table_count
from joinshuffle.sql.parse.block_hints import BlockHints
from joinshuffle.sql.parse.hint_lifting import Hints
from joinshuffle.sql.parse.parser import Parsed

_STEPS_BETWEEN_CHECKS = 500  # These checks refuse a plan before it is too deep to walk.


@dataclass(frozen=True, eq=False)
class _Link:
    # A link keeps the tables that it names, by lower-case name, whatever is registered under those names later.
    tables: dict[str, Entry] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True, eq=False)
class _Table(_Link):
    name: str


@dataclass(frozen=True, eq=False)
class _Result(_Link):
    bind: Callable[[], Query]
    text: str


@dataclass(frozen=True, eq=False)
class Step(_Link):
    """A step is a call of a method that reads one Frame."""

    text: str
    bind: Callable[[Rows, Reader], Rows]
    alias: str | None = None


@dataclass(frozen=True, eq=False)
class JoinStep(_Link):
    other: Chain
    spec: JoinSpec | AsofSpec

    def without_hint(self) -> JoinStep:
        return replace(self, spec=replace(self.spec, hint=None)) if isinstance(self.spec, JoinSpec) else self

    def call(self, other: Code) -> str:
        """Returns the call with the arguments that differ from their defaults, as a user would write it."""
        options = {}
        for one in fields(self.spec):
            if (value := getattr(self.spec, one.name)) is not None and value != one.default:
                value = value[0] if isinstance(value, tuple) and len(value) == 1 else value
                options[one.name] = value if isinstance(value, str | tuple) else Code(repr(value))
        return call_text("join" if isinstance(self.spec, JoinSpec) else "join_asof", other, **options)


@dataclass(frozen=True, eq=False)
class HintStep(_Link):
    hint: str


_Start = _Table | _Result | Binding
_AnyStep = Step | JoinStep | HintStep


@dataclass(frozen=True, eq=False, repr=False)
class Chain:
    engine: Engine
    start: _Start
    outline: Rows  # This has the chain's column names and types, and no rows.
    last: tuple[Chain, _AnyStep] | None = None  # the last step, and the chain before that
    table_count: int = 1

    @staticmethod
    def of_table(engine: Engine, name: str) -> Chain:
        if not isinstance(name, str):
            raise Error(f"A table's name must be text, not {name!r}.")
        start = _Table(name)
        return Chain(engine, start, _ChainBinder(engine).start(start, None).outline())

    @staticmethod
    def of_statement(engine: Engine, statement: Binding) -> Chain:
        return Chain(engine, statement, Rows.of(statement.preview()).outline())

    @staticmethod
    def of_result(engine: Engine, bind: Callable[[], Query], text: str, like: Query | None = None) -> Chain:
        """Returns a chain that starts from the query that `bind` makes.

        If that query takes work to bind, `like` can supply one with the same columns.
        """
        return Chain(engine, _Result(bind, text), Rows.of(like or bind()).outline())

    def then(self, step: _AnyStep) -> Chain:
        count = self.table_count + (step.other.table_count if isinstance(step, JoinStep) else 0)
        check_table_count(count)
        with deep_recursion():
            rows = _ChainBinder(self.engine, checks_only=True).block(self.outline, [step])
        return Chain(self.engine, self.start, rows.outline(), (self, step), count)

    @property
    def schema(self) -> pa.Schema:
        return self.outline.query().schema

    @property
    def text(self) -> str:
        """Returns the chain's SQL, or else its calls."""
        if self.last is None and isinstance(self.start, Binding):
            return self.start.text
        return chain_text(tuple(self._calls(hinted=True)))

    @property
    def steps(self) -> list[_AnyStep]:
        steps, chain = [], self
        while chain.last:
            chain, step = chain.last
            steps.append(step)
        return steps[::-1]

    @property
    def tables(self) -> dict[str, Entry]:
        """Returns all the tables that the chain names. Of two under one name, the first counts."""
        tables: dict[str, Entry] = {}
        for step in reversed(self.steps):
            tables |= (step.tables | step.other.tables) if isinstance(step, JoinStep) else step.tables
        return tables | self.start.tables

    def bind(self) -> Query:
        if self.last is None and isinstance(self.start, Binding):
            return self.start()
        with deep_recursion():
            query = _ChainBinder(self.engine).query(self)
            calls, unhinted = tuple(self._calls(hinted=True)), tuple(self._calls(hinted=False))
        text = chain_text(calls)
        return FrameQuery(
            query.plan,
            query.outputs,
            query.hint_log,
            text=text,
            settings=query.settings,
            checks=query.checks,
            from_items=query.from_items,
            views=query.views,
            view_hints=query.view_hints,
            calls=calls,
            unhinted_calls=unhinted,
        )

    def with_only_hint(self, hint: str) -> Query:
        """Returns the query with this hint, which may be empty, in place of its own hints."""
        if self.last is None and isinstance(self.start, Binding):
            return self.start.with_only_hint(hint)()
        with deep_recursion():
            chain = self._without_hints()
        return (chain.then(HintStep(hint)) if hint else chain).bind()

    def _without_hints(self) -> Chain:
        start = self.start.with_only_hint("") if isinstance(self.start, Binding) else self.start
        chain = replace(self, start=start, last=None)  # Only the last link's outline is ever read.
        for step in self.steps:
            if isinstance(step, JoinStep):
                step = replace(step.without_hint(), other=step.other._without_hints())
            if not isinstance(step, HintStep):
                chain = replace(chain, last=(chain, step))
        return chain

    def _calls(self, *, hinted: bool) -> Iterator[str]:
        if isinstance(self.start, Binding):
            text = self.start.text if hinted else without_hint_text(self.start.text)
            yield call_text("session.sql", text, *([Code("params")] if self.start.params else []))
        else:
            yield call_text("session.table", self.start.name) if isinstance(self.start, _Table) else self.start.text
        for step in self.steps:
            if isinstance(step, JoinStep):
                yield (step if hinted else step.without_hint()).call(Code(".".join(step.other._calls(hinted=hinted))))
            elif isinstance(step, Step):
                yield step.text
            elif hinted:
                yield call_text("hint", step.hint)


class _ChainBinder:
    """Binds a chain into one plan. With `checks_only`, the right side of a join has its columns but no rows."""

    def __init__(self, engine: Engine, checks_only: bool = False) -> None:
        self._catalog, self._checks_only = engine.catalog, checks_only
        self._inputs = Inputs(engine.catalog)
        self._settings: dict[str, object] = {}  # `Frame.hint` has set these so far.
        self._plan = PlanBinder(engine.catalog.names, functools.partial(engine.placement_partitions, self._settings))
        self._join_hints = Hints()  # All joins share this, so that the log numbers them in turn.
        self._joins, self._steps = itertools.count(), itertools.count(1)
        self._checks: list[tuple[str, Query]] = []
        self._sides: list[tuple[str, Node]] = []  # of the last run of joins, to which a further hint would apply

    def query(self, chain: Chain) -> BoundQuery:
        query = replace(self._rows(chain, None).query(), checks=tuple(self._checks))
        self._plan.add_hints(self._join_hints)
        sides = tuple(FromItem.of(name, plan) for name, plan in self._sides)
        return self._inputs.with_hints_of_views(replace(self._plan.finished(query), from_items=sides))

    def start(self, start: _Start, alias: str | None) -> Rows:
        """Binds the table or query that starts a chain. `alias` is what plans and hints call a table."""
        if not isinstance(start, _Table):
            return Rows.of(self._inputs.view(start if isinstance(start, Binding) else start.bind))
        name, source = find_table(self._inputs.resolver(start.tables), start.name, self._catalog.names)
        return methods.aliased(Rows.of(read_table(name, source, alias or name)), name)

    def _rows(self, chain: Chain, side: str | None) -> Rows:
        """Binds a whole chain. `side` is the chain's name in the join that reads it."""
        steps = chain.steps
        alone = list(itertools.takewhile(lambda step: not isinstance(step, JoinStep), steps))
        names = [step.alias for step in alone if isinstance(step, Step)] + [side if len(alone) == len(steps) else None]
        rows = self.start(chain.start, next(filter(None, reversed(names)), None))
        for block in _blocks(steps):
            rows = self.block(rows, block)
        return rows

    def block(self, rows: Rows, steps: Sequence[_AnyStep]) -> Rows:
        """Binds steps as one query block. They have at most one run of joins, to which their hints apply."""
        written = Hints({0: BlockHints()})
        for step in steps:
            if isinstance(step, HintStep):
                written.of_block[0].read(step.hint)
        self._plan.add_hints(written)
        self._settings |= written.settings
        hints = HintBinder(written.of_block[0], self._plan.hint_log)
        end = max((at + 1 for at, step in enumerate(steps) if isinstance(step, JoinStep)), default=0)
        rows = self._run(rows, steps[:end], hints)
        rows = self._run(replace(rows, plan=hints.ordered(rows.plan)), steps[end:], hints)
        self._sides = hints.tables
        self._plan.settings |= written.settings  # They override the settings of the joins' sides.
        return replace(rows, plan=hints.finished(rows.plan))

    def _run(self, rows: Rows, steps: Sequence[_AnyStep], hints: HintBinder) -> Rows:
        for step in steps:
            read = functools.partial(self._context, resolve=self._inputs.resolver(step.tables))
            if isinstance(step, JoinStep):
                rows = self._joined(rows, step, hints, read)
            elif isinstance(step, Step):
                rows = step.bind(rows, read)
            if next(self._steps) % _STEPS_BETWEEN_CHECKS == 0:
                check_plan(rows.plan)
        return rows

    def _context(self, parsed: Parsed, resolve: Resolver) -> Context:
        self._inputs.note_view_hints(parsed.hints.new_log().hints, "a subquery")
        return self._plan.context(parsed, resolve)

    def _joined(self, left: Rows, step: JoinStep, hints: HintBinder, read: Reader) -> Rows:
        name = methods.right_name(left, step.other.outline)
        right = step.other.outline.outline() if self._checks_only else self._rows(step.other, name)
        if isinstance(step.spec, AsofSpec):
            return joined_asof(left, right, step.spec, hints)
        number = next(self._joins)
        if step.spec.hint is not None:
            self._join_hints.read_join_hint(number, step.spec.hint, name)
        joined = methods.joined(left, right, step.spec, hints, self._join_hints.at(number), read)
        self._checks += _uniqueness_checks(left, right, step.spec, read)
        return joined


def _uniqueness_checks(left: Rows, right: Rows, spec: JoinSpec, read: Reader) -> Iterator[tuple[str, Query]]:
    """Yields a check for each side whose keys `validate` says are unique."""
    sides = ("left", left, spec.on or spec.left_on), ("right", right, spec.on or spec.right_on)
    for (side, rows, keys), count in zip(sides, spec.relationship.split("_to_"), strict=True):
        if count == "one":
            complaint = f"The join is not {spec.relationship}, as the {side} side repeats keys of {', '.join(keys)}"
            check = replace(repeated_keys(methods.join_keys(rows, keys, read)), text=f"-- validate the {side} side")
            yield complaint, without_hints(check)


def _blocks(steps: Sequence[_AnyStep]) -> list[list[_AnyStep]]:
    """Splits the steps into query blocks. Each run of joins after the first starts a new block."""
    blocks: list[list[_AnyStep]] = [[]]
    has_joins = has_ended = False
    for step in steps:
        if isinstance(step, JoinStep):
            blocks += [[]] if has_ended else []
            has_joins, has_ended = True, False
        elif isinstance(step, Step):
            has_ended = has_joins
        blocks[-1].append(step)
    return blocks
