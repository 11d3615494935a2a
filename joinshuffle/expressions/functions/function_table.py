"""Lists every scalar function and operator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.expressions.casts import conversion
from joinshuffle.expressions.functions import categories, hashing, internal
from joinshuffle.expressions.functions.logical import comparison, conditionals, extremes, logic
from joinshuffle.expressions.functions.nested import lists, series, structs, text_lists
from joinshuffle.expressions.functions.numeric import arithmetic, mathematics, rounding
from joinshuffle.expressions.functions.signatures import Binder, takes
from joinshuffle.expressions.functions.temporal import date_formats, date_parts, dates, time_arithmetic, time_zones
from joinshuffle.expressions.functions.textual import (
    concat_and_like,
    digests,
    regular_expressions,
    rewriting,
    substrings,
)
from joinshuffle.expressions.values import intervals
from joinshuffle.expressions.values.vectors import Scope, Value
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.types import BIGINT, BLOB, BOOLEAN, DOUBLE, INTEGER, INTERVAL, MOMENTS, TEXT

MANY = 2**31
Runner = Callable[[Call, Sequence[Value]], pa.Array]


@dataclass(frozen=True)
class Function:
    """Declares how a scalar function is bound and computed.

    `bind` checks and casts the arguments. It may return a call of another function, and then needs no implementation.

    `run` gets the arguments' values, none a dictionary and at least one an array with rows; if the function is strict,
    no constant among them is NULL. It may raise OverflowError and ZeroDivisionError. A function that must not
    compute every argument for every row has `run_lazily` instead.
    """

    arity: tuple[int, int]  # least and most
    bind: Callable[[str, Sequence[Expr]], Expr]
    run: Runner | None = None
    run_lazily: Callable[[Call, Scope], Value] | None = None
    strict: bool = True  # A strict function gives NULL if any argument is NULL.
    can_fail: Callable[[Call], bool] = lambda call: False
    costly: bool = False  # A costly function takes longer than copying its arguments.


def _always(call: Call) -> bool:
    return True


def _arrow(kernel: Callable[..., pa.Array]) -> Runner:
    return lambda call, args: kernel(*args)


def _text(
    run: Runner,
    *others: pa.DataType,
    gives: pa.DataType = TEXT,
    optional: int = 0,
    can_fail: Callable[[Call], bool] = lambda call: False,
) -> Function:
    """Declares a function of text and of other parameters, of which the last `optional` may be left out."""
    most = 1 + len(others)
    return Function((most - optional, most), takes(TEXT, *others, gives=gives), run, can_fail=can_fail, costly=True)


def _or_of_lists(of_text: Function, name: str, bind: Binder) -> Function:
    """Declares a function of text that means the function `name` if its first argument is a list."""
    return replace(
        of_text,
        bind=lambda own, args: bind(name, args) if pa.types.is_large_list(args[0].type) else of_text.bind(own, args),
    )


def _regexp(least: int, most: int) -> Function:
    return Function((least, most), regular_expressions.bind, regular_expressions.run, costly=True)


_OF_DOUBLES = takes(DOUBLE, DOUBLE, gives=DOUBLE)
_COMPARISON = Function((2, 2), comparison.bind, comparison.run)
_CONNECTIVE = Function((0, MANY), logic.bind_connective, run_lazily=logic.run_connective, strict=False)
_ARITHMETIC = Function((2, 2), arithmetic.bind, arithmetic.run, can_fail=arithmetic.can_fail)
_LIKE = Function(
    (2, 3), concat_and_like.bind_like, concat_and_like.run_like, can_fail=concat_and_like.like_can_fail, costly=True
)

FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(("=", "<>", "<", "<=", ">", ">="), _COMPARISON),
    "<=>": Function((2, 2), comparison.bind, comparison.run_null_safe, strict=False),
    "in": Function((1, MANY), comparison.bind_in, run_lazily=comparison.run_in, strict=False),
    **dict.fromkeys(("and", "or"), _CONNECTIVE),
    "not": Function((1, 1), logic.bind_not, logic.run_not),
    "is_null": Function((1, 1), logic.bind_is_null, run_lazily=logic.run_is_null, strict=False),
    "case": Function((2, MANY), conditionals.bind_case, run_lazily=conditionals.run_case, strict=False),
    "coalesce": Function((1, MANY), conditionals.bind_coalesce, run_lazily=conditionals.run_coalesce, strict=False),
    "nullif": Function((2, 2), conditionals.bind_nullif),
    **dict.fromkeys(("+", "-", "*", "/", "//", "%"), _ARITHMETIC),
    "negate": Function((1, 1), arithmetic.bind_negate, arithmetic.run_negate, can_fail=arithmetic.can_fail),
    **dict.fromkeys(
        ("cast", "try_cast"), Function((0, MANY), conversion.bind, conversion.run, can_fail=conversion.can_fail)
    ),
    "||": _or_of_lists(
        Function((2, MANY), concat_and_like.bind_concat, concat_and_like.run_concat, costly=True),
        "strict_list_concat",
        lists.bind_concat,
    ),
    **dict.fromkeys(("like", "ilike"), _LIKE),
    # Dates and times
    "interval": Function((2, 2), time_arithmetic.bind_interval, time_arithmetic.run_interval, can_fail=_always),
    "date_part": Function((2, 2), date_parts.bind, date_parts.run),
    **dict.fromkeys(date_parts.NAMES, Function((1, 1), date_parts.bind, date_parts.run)),
    "date_trunc": Function((2, 2), dates.bind_trunc, dates.run_trunc, can_fail=_always),
    "date_diff": Function((3, 3), dates.bind_diff, dates.run_diff, can_fail=dates.diff_can_fail),
    "date_add": Function((2, 2), lambda _, args: arithmetic.bind("+", args)),
    "make_date": Function((1, 3), dates.bind_make_date, dates.run_make_date, can_fail=_always),
    "last_day": Function((1, 1), dates.bind_last_day, dates.run_last_day, can_fail=_always),
    "strftime": Function((2, 2), date_formats.bind_strftime, date_formats.run_strftime, costly=True),
    "strptime": Function((2, 2), date_formats.bind_strptime, date_formats.run_strptime, can_fail=_always, costly=True),
    "timezone": Function((2, 2), time_zones.bind, time_zones.run, can_fail=_always, costly=True),
    # Choices
    "if": Function((3, 3), conditionals.bind_case),
    "ifnull": Function((2, 2), lambda _, args: conditionals.bind_coalesce("coalesce", args)),
    **dict.fromkeys(("greatest", "least"), Function((1, MANY), extremes.bind, extremes.run, strict=False)),
    # Numbers
    "abs": Function((1, 1), mathematics.bind_abs, mathematics.run_abs, can_fail=mathematics.abs_can_fail),
    "sign": Function((1, 1), mathematics.bind_sign, mathematics.run_sign),
    "mod": Function((2, 2), lambda _, args: arithmetic.bind("%", args)),
    **dict.fromkeys(("round", "trunc"), Function((1, 2), rounding.bind, rounding.run, can_fail=rounding.can_fail)),
    **dict.fromkeys(("floor", "ceil"), Function((1, 1), rounding.bind, rounding.run)),
    **dict.fromkeys(mathematics.OF_ONE_DOUBLE, Function((1, 1), _OF_DOUBLES, mathematics.run_of_one_double)),
    **dict.fromkeys(mathematics.TESTS, Function((1, 1), mathematics.bind_test, mathematics.run_test)),
    "power": Function((2, 2), _OF_DOUBLES, _arrow(pc.power)),
    "div0": Function((2, 2), _OF_DOUBLES, mathematics.run_div0),
    "to_number": Function((1, 3), mathematics.bind_to_number),
    "atan2": Function((2, 2), _OF_DOUBLES, _arrow(pc.atan2)),
    "log": Function((1, 2), _OF_DOUBLES, mathematics.run_log),
    "pi": Function((0, 0), mathematics.bind_pi),
    # Text
    "lower": _text(_arrow(pc.utf8_lower)),
    "upper": _text(_arrow(pc.utf8_upper)),
    "length": _or_of_lists(_text(_arrow(pc.utf8_length), gives=BIGINT), "array_length", lists.bind_length),
    "strlen": Function((1, 1), takes(TEXT, gives=BIGINT), _arrow(pc.binary_length)),
    "ascii": _text(substrings.run_ascii, gives=INTEGER),
    "substring": _text(substrings.run_substring, BIGINT, BIGINT, optional=1),
    "left": _text(substrings.run_left, BIGINT),
    "right": _text(substrings.run_right, BIGINT),
    **dict.fromkeys(("trim", "ltrim", "rtrim"), _text(substrings.run_trim, TEXT, optional=1)),
    "split_part": _text(substrings.run_split_part, TEXT, BIGINT),
    "strpos": _text(substrings.run_strpos, TEXT, gives=BIGINT),
    "contains": _or_of_lists(_text(substrings.run_contains, TEXT, gives=BOOLEAN), "list_contains", lists.bind_contains),
    **dict.fromkeys(("starts_with", "ends_with"), _text(substrings.run_has_affix, TEXT, gives=BOOLEAN)),
    **dict.fromkeys(("lpad", "rpad"), _text(rewriting.run_pad, BIGINT, TEXT, can_fail=_always)),
    "repeat": _text(rewriting.run_repeat, BIGINT, can_fail=_always),
    "replace": _text(rewriting.run_replace, TEXT, TEXT, can_fail=rewriting.replace_can_grow),
    "reverse": _text(rewriting.run_reverse, can_fail=_always),
    "concat": Function((1, MANY), rewriting.bind_concat, rewriting.run_concat, strict=False, costly=True),
    "concat_ws": Function((2, MANY), rewriting.bind_concat, rewriting.run_concat_ws, strict=False, costly=True),
    **dict.fromkeys(("regexp_matches", "regexp_full_match"), _regexp(2, 3)),
    "regexp_replace": _regexp(3, 4),
    "regexp_extract": _regexp(2, 4),
    **dict.fromkeys(digests.NAMES, Function((1, 1), digests.bind, digests.run, costly=True)),
    # Structs, lists and maps
    "struct_pack": Function((2, MANY), structs.bind_pack, structs.run_pack, strict=False),
    "struct_extract": Function((2, 2), structs.bind_extract, structs.run_extract),
    "list_value": Function((0, MANY), lists.bind_value, lists.run_value, strict=False),
    "list_extract": Function((2, 2), lists.bind_extract, lists.run_extract),
    "map_extract_value": Function((2, 2), lists.bind_extract, lists.run_map_extract, costly=True),
    "list_slice": Function((3, 3), lists.bind_slice, lists.run_slice),
    "list_concat": Function((1, MANY), lists.bind_concat, lists.run_concat, strict=False),
    "list_contains": Function((2, 2), lists.bind_contains, lists.run_contains, strict=False, costly=True),
    "array_length": Function((1, 2), lists.bind_length, lists.run_length),
    "array_to_string": Function((2, 2), text_lists.bind_join, text_lists.run_join, costly=True),
    "string_split": Function(
        (2, 2), takes(TEXT, TEXT, gives=text_lists.TEXTS), text_lists.run_split, strict=False, costly=True
    ),
    **dict.fromkeys(series.NAMES, Function((1, 3), series.bind, series.run, can_fail=_always, costly=True)),
    # Placement
    "hash": Function((1, MANY), hashing.bind_hash, run_lazily=hashing.run_hash, strict=False),
    "hashrow": Function((0, MANY), hashing.bind_hash, run_lazily=hashing.run_hash, strict=False),
    "hashbucket": Function((0, 1), hashing.bind_bucket, hashing.run_bucket, can_fail=_always),
    **dict.fromkeys(
        ("hashamp", "hashbakamp"), Function((1, MANY), hashing.bind_amp, hashing.run_amp, can_fail=_always)
    ),
    # The planner's internal functions
    "single_row": Function(
        (2, 2), internal.bind_single_row, run_lazily=internal.run_single_row, strict=False, can_fail=_always
    ),
    "procedure": Function((2, MANY), internal.bind_procedure, internal.run_procedure, strict=False, costly=True),
    "nan_to_null": Function((1, 1), internal.bind_nan_to_null, internal.run_nan_to_null),
    "strict_list_concat": Function((2, MANY), lists.bind_concat, lists.run_concat),
    "round_even": Function((1, 1), takes(DOUBLE, gives=DOUBLE), _arrow(pc.round)),
    "squared_deviations": Function((1, 1), takes(MOMENTS, gives=DOUBLE), internal.run_squared_deviations),
    "category_position": Function((2, 2), categories.bind, categories.run_position, can_fail=_always),
    "by_value": Function((1, 1), categories.bind_by_value, run_lazily=lambda call, scope: scope.value(call.args[0])),
    "category_at": Function((2, 2), categories.bind, categories.run_at),
    "sortable_interval": Function((1, 1), takes(INTERVAL, gives=BLOB), _arrow(intervals.to_sortable)),
    "sorted_interval": Function((1, 1), takes(BLOB, gives=INTERVAL), _arrow(intervals.from_sortable), can_fail=_always),
}

ALIASES = {
    "ceiling": "ceil",
    "pow": "power",
    "nvl": "ifnull",
    "lcase": "lower",
    "ucase": "upper",
    **dict.fromkeys(("len", "char_length", "character_length"), "length"),
    "substr": "substring",
    **dict.fromkeys(("instr", "position"), "strpos"),
    "prefix": "starts_with",
    "suffix": "ends_with",
    "datepart": "date_part",
    "datetrunc": "date_trunc",
    "datediff": "date_diff",
    "dayofmonth": "day",
    "weekofyear": "week",
    "list_pack": "list_value",
    **dict.fromkeys(("array_extract", "list_element"), "list_extract"),
    "array_slice": "list_slice",
    **dict.fromkeys(("array_concat", "list_cat", "array_cat"), "list_concat"),
    **dict.fromkeys(("array_contains", "list_has", "array_has"), "list_contains"),
    **dict.fromkeys(("str_split", "split", "string_to_array"), "string_split"),
}

_NOT_CALLED_BY_NAME = ("and", "or", "not", "in", "is_null", "case", "negate", "like", "ilike", "interval")
INTERNAL_NAMES = (
    *("single_row", "procedure", "nan_to_null", "round_even", "squared_deviations"),
    *("sortable_interval", "sorted_interval", "category_position", "category_at", "by_value", "strict_list_concat"),
)
PUBLIC_NAMES = frozenset(filter(str.isidentifier, [*FUNCTIONS, *ALIASES])).difference(
    _NOT_CALLED_BY_NAME, INTERNAL_NAMES
)
