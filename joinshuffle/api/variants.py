"""Run a query in several ways, and check that they give the same rows."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from joinshuffle.api.bound_statement import Binding
from joinshuffle.api.chains import Chain
from joinshuffle.errors import Error
from joinshuffle.execution.driver.engine import Engine
from joinshuffle.execution.worker.checksums import Checksum, SumUp
from joinshuffle.execution.worker.sinks import Discard
from joinshuffle.explain.advice import suggestions
from joinshuffle.explain.comparison_view import Comparison, Trial
from joinshuffle.explain.profile import Profile
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Join, Limit, Project, Query, Sort
from joinshuffle.settings import checked
from joinshuffle.sql import Select, bare_hint
from joinshuffle.sql.parse.parser import parse
from joinshuffle.strategies import REQUESTABLE, STRATEGIES

Variants = Sequence[Any] | Mapping[str, Any]

_STRATEGIES = sorted(REQUESTABLE, key=lambda name: not STRATEGIES[name].repartitions)  # the shuffle is tried first
_STRATEGY = "planner.join_strategy"
_AS_WRITTEN, _UNHINTED = "as written", "no hints"
_STATEMENT = re.compile(
    r"(\s|\(|--[^\n]*\n|/\*(?:(?!\*/).)*\*/)*(select|with|values|from)\b", re.IGNORECASE | re.DOTALL
)
# A run shorter than this many seconds is timed this many times, and its best time counts.
_NOISY_SECONDS, _NOISY_RUNS = 0.5, 3
_NAME_WIDTH = 60


@dataclass(frozen=True)
class _Variant:
    query: Query
    hint: str
    name: str = ""  # This name is used if the user gives the variant none.


def compare(chain: Chain, given: Variants | None, query_of: Callable[[object], Query | None]) -> Comparison:
    """Checks that the variants of a query give the same rows, and times each.

    `query_of` returns the query of a Frame, and None for anything else.
    """
    engine, maker = chain.engine, _VariantMaker(chain, query_of)
    variants, skipped = maker.strategies() if given is None else (maker.of_all(given), {})
    # Checking comes first, so that no timed run pays for compiling kernels or for sending tables.
    same_rows, verdict = _check_rows(engine, {name: variant.query for name, variant in variants.items()})
    trials = [Trial(name, _timed(engine, variant.query), variant.hint) for name, variant in variants.items()]
    return Comparison(trials, skipped, same_rows, verdict)


class _VariantMaker:
    def __init__(self, chain: Chain, query_of: Callable[[object], Query | None]) -> None:
        self._chain, self._engine, self._query, self._query_of = chain, chain.engine, chain.bind(), query_of
        self._is_hinted = bool(self._query.hint_log)

    def strategies(self) -> tuple[dict[str, _Variant], dict[str, str]]:
        """Returns the variants that have a plan of their own, and the reason why each other one is left out."""
        plain = self._with_only_hint("") if self._is_hinted else self._query
        candidates = {_AS_WRITTEN: self._as_written()}
        if self._is_hinted:
            candidates[_UNHINTED] = _Variant(plain, plain.text)
        candidates |= {strategy: self._under(plain, {_STRATEGY: strategy}) for strategy in _STRATEGIES}
        variants: dict[str, _Variant] = {}
        skipped: dict[str, str] = {}
        names_by_plan: dict[tuple[str, ...], str] = {}
        for name, variant in candidates.items():
            explanation = self._engine.explain(variant.query)
            methods = [node.method for node in explanation.plan.walk() if isinstance(node, Join) and node.method]
            earlier = names_by_plan.get(plan := tuple(explanation.shape))
            if name in _STRATEGIES and not earlier and all(method.strategy != name for method in methods):
                skipped[name] = "no join of this query can run that way"
            elif earlier:
                skipped[name] = f"it gives the same plan as {earlier!r}"
                if not variants[earlier].hint and any(method.strategy == name for method in methods):
                    variants[earlier] = replace(variants[earlier], hint=variant.hint)
            else:
                variants[name], names_by_plan[plan] = variant, name
        return variants, skipped

    def of_all(self, given: Variants) -> dict[str, _Variant]:
        if isinstance(given, str) or not isinstance(given, Sequence | Mapping) or not given:
            raise Error("compare takes a list or a dict of variants: SQL texts, hints, Frames or dicts of settings.")
        variants = {_AS_WRITTEN: self._as_written()}
        if isinstance(given, Mapping):
            if _AS_WRITTEN in given:
                raise Error(f"{_AS_WRITTEN!r} names the query itself. Give the variant another name.")
            return variants | {str(name): self._of(value) for name, value in given.items()}
        for position, value in enumerate(given, 1):
            variant = self._of(value)
            name = " ".join(variant.name.split())
            is_usable = 0 < len(name) <= _NAME_WIDTH and name not in variants
            variants[name if is_usable else f"variant {position}"] = variant
        return variants

    def _of(self, value: object) -> _Variant:
        if query := self._query_of(value):
            return _Variant(query, query.text)
        if isinstance(value, Mapping):
            return self._under(self._query, dict(checked(name, setting) for name, setting in value.items()))
        if not isinstance(value, str):
            raise Error(f"A variant is SQL text, a hint, a Frame or a dict of settings, not {type(value).__name__}.")
        if _STATEMENT.match(value):
            return _Variant(self._bound(value), value)
        text = bare_hint(value)
        query = self._with_only_hint(text)
        known = self._problems(self._with_only_hint(""))  # Those of a view's hints are not the variant's fault.
        if problems := [problem for problem in self._problems(query) if problem not in known]:
            raise Error(f"The variant {value!r} would not be used. {'; '.join(problems)}")
        return _Variant(query, query.text if self._is_hinted else suggestions.hint(query, text), text)

    def _with_only_hint(self, hint: str) -> Query:
        return self._chain.with_only_hint(suggestions.in_place_of_join_hints(self._query, hint))

    def _problems(self, query: Query) -> list[str]:
        log = self._engine.explain(query).hint_log
        return [*log.syntax_error, *(f"{entry}: {why}" for entry, why in log.reasons.items())]

    def _as_written(self) -> _Variant:
        """Returns the unchanged query as a variant.

        Its hint text is the query itself if that has hints, or else a LEADING that gives the same plan, if there is
        one.
        """
        query = self._query
        if self._is_hinted:
            return _Variant(query, query.text)
        explanation = self._engine.explain(query)
        if (leading := suggestions.leading(query, explanation.plan)) is None:
            return _Variant(query, "")
        pinned = self._engine.explain(self._with_only_hint(leading))
        pins = pinned.hint_log.used and pinned.shape == explanation.shape
        return _Variant(query, suggestions.hint(query, leading) if pins else "")

    def _under(self, query: Query, changes: Mapping[str, Any]) -> _Variant:
        name = suggestions.set_vars(changes)
        # A hint alone would not say which of the query's own hints stay.
        hint = suggestions.with_settings(query, changes) if self._is_hinted else name and suggestions.hint(query, name)
        return _Variant(replace(query, settings={**query.settings, **changes}), hint, name)

    def _bound(self, text: str) -> Query:
        """Binds SQL text against the query's own parameters and tables, whatever has been registered since."""
        start = self._chain.start
        statement = parse(text, start.params if isinstance(start, Binding) else None, may_be_unused=True)
        if not isinstance(statement, Select):
            raise Error(f"A variant must be a query: {textwrap.shorten(text, _NAME_WIDTH)}")
        return Binding(self._engine, statement, text, self._chain.tables)()


def _timed(engine: Engine, query: Query) -> Profile:
    profiles: list[Profile] = []
    while len(profiles) < (_NOISY_RUNS if profiles and profiles[0].seconds < _NOISY_SECONDS else 1):
        profiles.append(engine.run(query, lambda run: run.finish(Discard()))[1])
    return min(profiles, key=lambda profile: profile.seconds)


def _check_rows(engine: Engine, queries: Mapping[str, Query]) -> tuple[bool, str]:
    """Returns whether the rows are known to be the same, and a sentence that says so. Raises if they surely differ."""
    sums = _checksums(engine, queries)
    (first, ours), other = next(iter(sums.items())), _first_to_differ(sums)
    if other is None:
        return True, f"All variants gave the same rows ({ours.rows:,})."
    limited = [queries[first], queries[other]]
    if any(_has_limit(_below_limit(query.plan)) for query in limited):
        return False, f"The rows of {other!r} differ, but a LIMIT in a subquery may keep different rows in each run."
    if ours.rows == sums[other].rows and all(_has_limit(query.plan) for query in limited):
        whole = {name: replace(query, plan=_below_limit(query.plan)) for name, query in queries.items()}
        # A sort has read all its input anyway. Without one, there may be no end to the rows that a LIMIT spares.
        if not all(any(isinstance(node, Sort) for node in query.plan.walk()) for query in queries.values()):
            return False, f"The rows of {other!r} differ, as they may under a LIMIT without ORDER BY: not checked."
        sums = _checksums(engine, whole)
        if (other := _first_to_differ(sums)) is None:
            return True, "All variants gave the same rows before the LIMIT, which kept different ones."
    counts = f"{sums[first].rows:,} and {sums[other].rows:,} rows"
    raise Error(f"The variants {first!r} and {other!r} give different rows ({counts}).")


def _checksums(engine: Engine, queries: Mapping[str, Query]) -> dict[str, Checksum]:
    def checksum(query: Query) -> Checksum:
        sink = SumUp(tuple(column for _, column in query.outputs))
        return sum(engine.run(query, lambda run: run.finish(sink))[0], Checksum())

    return {name: checksum(query) for name, query in queries.items()}


def _first_to_differ(sums: Mapping[str, Checksum]) -> str | None:
    first = next(iter(sums.values()))
    return next((name for name, checksum in sums.items() if not checksum.matches(first)), None)


def _has_limit(plan: Node) -> bool:
    return any(isinstance(node, Limit) for node in plan.walk())


def _below_limit(plan: Node) -> Node:
    """Returns the plan without its outermost LIMIT and the ORDER BY under that."""
    if isinstance(plan, Limit):
        return plan.child.child if isinstance(plan.child, Sort) else plan.child
    return plan.map_children(_below_limit) if isinstance(plan, Project) else plan
