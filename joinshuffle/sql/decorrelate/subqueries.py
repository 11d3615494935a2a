"""Make joins of the subqueries in expressions.

EXISTS or IN as a whole condition is a semi or anti join. Elsewhere it is a mark join. A mark is only true or false,
so where IN may be NULL and that matters, the subquery is read once more to find out.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from joinshuffle.expressions import call, literal, needs_guard
from joinshuffle.plan.expressions import FALSE, TRUE, Call, Column, Expr, columns_of, conjuncts
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Filter, Join, Limit, Measure, Project
from joinshuffle.plan.types import BIGINT, BOOLEAN
from joinshuffle.sql.decorrelate.correlation import Subquery, Use, inlined, parameters_in, row_columns, subqueries_in
from joinshuffle.sql.decorrelate.flattening import flatten
from joinshuffle.sql.decorrelate.projection import Projection, require_comparable
from joinshuffle.sql.decorrelate.sharing import repeatable
from joinshuffle.sql.decorrelate.single_rows import Peeled, join_scalar, join_single_row
from joinshuffle.sql.limits import check_expression, check_plan

_Test = Callable[[Subquery], Expr]  # A test is a condition on a subquery's subjects and one row of its outputs.
_EXTREMES = {"<": ("max",), "<=": ("max",), ">": ("min",), ">=": ("min",), "<>": ("min", "max")}


def filtered(plan: Node, condition: Expr) -> Node:
    """Returns the plan filtered by a condition that may hold subqueries.

    The plain conditions come first, then the joins that only drop rows, and then the rest.
    """
    parts = conjuncts(condition)
    plan = _filter(plan, [part for part in parts if not subqueries_in([part])])
    others = []
    for part in parts:
        negated = part.args[0] if isinstance(part, Call) and part.name == "not" else None
        tested = negated or part
        if isinstance(tested, Subquery) and _is_searched(tested):
            plan, answers = answered(plan, subqueries_in(tested.inputs))
            plan = _semi_or_anti(plan, tested.map_inputs(partial(inlined, replacements=answers)), bool(negated))
            check_plan(plan)
        elif subqueries_in([part]):
            others.append(part)
    for part in others:
        plan, answers = answered(plan, subqueries_in([part]), _only_true_matters(part))
        plan = _filter(plan, conjuncts(inlined(part, answers)))
    return plan


def projected(plan: Node, projection: Projection) -> Node:
    plan, answers = answered(plan, subqueries_in(projection.columns))
    if not answers:
        return projection.over(plan)
    return Project(plan, tuple((column, inlined(value, answers)) for value, column in projection.columns.items()))


def answered(
    plan: Node, subqueries: Sequence[Subquery], null_as_false: Collection[Column] = ()
) -> tuple[Node, dict[Column, Expr]]:
    """Joins subqueries to a plan, and returns the same rows with more columns, and each result in terms of those."""
    answers: dict[Column, Expr] = {}
    for written in subqueries:
        subquery = written.map_inputs(partial(inlined, replacements=answers))
        plan, answers[written] = _answer(plan, subquery, written in null_as_false)
        check_plan(plan)
        check_expression(answers[written])
    return plan, answers


def _filter(plan: Node, conditions: Sequence[Expr]) -> Node:
    return Filter(plan, tuple(conditions)) if conditions else plan


def _only_true_matters(condition: Expr) -> set[Column]:
    """Returns the subqueries that only ANDs and ORs stand above, for which NULL filters rows as FALSE does."""

    def terms(part: Expr) -> Iterator[Expr]:
        if isinstance(part, Call) and part.name in ("and", "or"):
            for arg in part.args:
                yield from terms(arg)
        else:
            yield part

    direct = {term for term in terms(condition) if isinstance(term, Subquery)}
    elsewhere = columns_of(term for term in terms(condition) if not isinstance(term, Subquery))
    return set[Column](direct).difference(elsewhere, *(subquery.inputs for subquery in direct))


def _is_single_row(subquery: Subquery) -> bool:
    peeled = Peeled.of(subquery.plan, ())
    return peeled.has_no_table or (peeled.is_one_group and bool(subquery.arguments))


def _is_searched(subquery: Subquery) -> bool:
    """Tells whether a join must look for matching rows. Other subqueries come down to one row of values."""
    by_extremes = not subquery.arguments and subquery.operator != "="
    return subquery.use != Use.SCALAR and not by_extremes and not _is_single_row(subquery)


def _semi_or_anti(plan: Node, subquery: Subquery, negated: bool) -> Node:
    if not negated or subquery.use == Use.EXISTS:
        return _search(plan, subquery, JoinKind.LEFT_ANTI if negated else JoinKind.LEFT_SEMI, _matches)
    if _is_plain_key(subquery):
        return _search(plan, subquery, JoinKind.LEFT_NULL_AWARE_ANTI, _matches)
    if subquery.arguments or len(subquery.subjects) == 1:
        return _search(plan, subquery, JoinKind.LEFT_ANTI, _may_match)
    subquery = _to_read_again(subquery)
    for test in (_matches, *_ROW_NULL_TESTS):
        plan = _search(plan, subquery, JoinKind.LEFT_ANTI, test)
    return plan


def _is_plain_key(subquery: Subquery) -> bool:
    """Tells whether the test is one equality between the outer rows and an uncorrelated subquery."""
    test = _matches(subquery)
    if not isinstance(test, Call) or test.name != "=" or parameters_in(subquery.plan):
        return False
    return all(side.columns and side.columns == row_columns(side) for side in test.args)


def _answer(plan: Node, subquery: Subquery, null_as_false: bool) -> tuple[Node, Expr]:
    if subquery.use == Use.SCALAR:
        return join_scalar(plan, subquery)
    if _is_single_row(subquery):
        subquery = subquery.copy()
        plan, values, is_kept = join_single_row(plan, Peeled.of(subquery.plan, subquery.outputs), subquery.arguments)
        test = inlined(_matches(subquery), dict(zip(subquery.outputs, values, strict=True)))
        return plan, call("case", is_kept, test, FALSE)
    if not _is_searched(subquery):
        return _by_summary(plan, subquery, FALSE)
    if subquery.use == Use.EXISTS or null_as_false:
        return _marked(plan, subquery, [_matches])
    subquery = _to_read_again(subquery)
    plan, found = _marked(plan, subquery, [_matches])
    if not subquery.arguments and len(subquery.subjects) == 1:
        return _by_summary(plan, subquery, found)
    plan, possible = _marked(plan, subquery, [_may_match] if subquery.arguments else _ROW_NULL_TESTS)
    return plan, _three_valued(found, possible)


def _to_read_again(subquery: Subquery) -> Subquery:
    return subquery if subquery.arguments else replace(subquery, plan=repeatable(subquery.plan))


def _three_valued(found: Expr, possible: Expr) -> Expr:
    return call("or", found, call("and", possible, literal(None, BOOLEAN)))


def _by_summary(plan: Node, subquery: Subquery, found: Expr) -> tuple[Node, Expr]:
    """Computes an uncorrelated ANY from counts, MIN and MAX: apart from NULLs, `x > ANY (ys)` is `x > MIN(ys)`."""
    subquery = subquery.copy()
    (subject,), (output,) = subquery.subjects, subquery.outputs
    rows, values = Column("count(*)", BIGINT), Column(f"count({output.name})", BIGINT)
    measures = [Measure(rows, "count", None), Measure(values, "count", output)]
    for function in _EXTREMES.get(subquery.operator, ()):
        require_comparable(output, "ANY or ALL over")
        extreme = Column(f"{function}({output.name})", output.type)
        measures.append(Measure(extreme, function, output))
        found = call("or", found, call(subquery.operator, subject, extreme))
    joined = Join(JoinKind.INNER, plan, Aggregate(subquery.plan, (), tuple(measures)), ())
    meets_null = call("or", call("is_null", subject), call("<", values, rows))
    return joined, call("and", call(">", rows, literal(0)), _three_valued(found, meets_null))


def _marked(plan: Node, subquery: Subquery, tests: Sequence[_Test]) -> tuple[Node, Expr]:
    """Adds a mark join for each test, and returns the plan and a condition that holds if any row passes any test."""
    marks = [Column(subquery.name, BOOLEAN) for _ in tests]
    for test, mark in zip(tests, marks, strict=True):
        plan = _search(plan, subquery, JoinKind.LEFT_MARK, test, mark)
    return plan, call("or", *marks)


def _search(plan: Node, subquery: Subquery, kind: JoinKind, test: _Test, mark: Column | None = None) -> Node:
    subquery = subquery.copy()
    rows, condition = subquery.plan, test(subquery)
    if subquery.use == Use.EXISTS and not parameters_in(rows):
        rows = Limit(Project(rows, ()), 1)
    elif subquery.use == Use.EXISTS:
        rows = _without_limit(rows)
    if subquery.arguments:
        peeled = Peeled.of(rows, subquery.outputs)
        if not needs_guard(peeled.values + peeled.conditions):
            # The select list moves into the join's condition, where it is free to read the outer row.
            rows = _filter(peeled.core, peeled.conditions)
            values = [inlined(value, subquery.arguments) for value in peeled.values]
            condition = inlined(condition, dict(zip(subquery.outputs, values, strict=True)))
        elif subquery.use == Use.EXISTS and isinstance(rows, Project):
            rows = rows.child  # Nothing reads the select list.
    return flatten(plan, rows, subquery.arguments).join(kind, [condition], mark)


def _without_limit(plan: Node) -> Node:
    """Returns the plan without its LIMIT where possible. The result is empty exactly when the plan is."""
    peeled = Peeled.of(plan, ())
    if isinstance(limit := peeled.core, Limit) and not limit.offset and not peeled.conditions:
        return Filter(limit.child, (FALSE,)) if limit.count == 0 else limit.child
    return plan


def _pairs(subquery: Subquery) -> list[tuple[Expr, Expr]]:
    return list(zip(subquery.subjects, subquery.outputs, strict=True))


def _has_null(values: Sequence[Expr]) -> Expr:
    return call("or", *(call("is_null", value) for value in values))


def _matches(subquery: Subquery) -> Expr:
    return call("and", TRUE, *(call(subquery.operator, *pair) for pair in _pairs(subquery)))


def _may_match(subquery: Subquery) -> Expr:
    """Returns a condition that holds where the comparison is true or NULL."""
    return call("and", *(call("or", call(subquery.operator, *pair), _has_null(pair)) for pair in _pairs(subquery)))


def _may_match_with_null_outputs(subquery: Subquery) -> Expr:
    return call("and", _has_null(subquery.outputs), _may_match(subquery))


def _may_match_with_null_subjects(subquery: Subquery) -> Expr:
    """Returns `_may_match` for the pairs in which only one side has a NULL, which covers NULLs in the subjects.

    It is written as an equality, so that an outer row without NULLs is not compared with every inner row.
    """
    one_side_has_null = call("=", _has_null(subquery.subjects), call("not", _has_null(subquery.outputs)))
    return call("and", one_side_has_null, _may_match(subquery))


# Between them, these tests cover every way in which the comparison of two rows can be NULL.
_ROW_NULL_TESTS = (_may_match_with_null_outputs, _may_match_with_null_subjects)
