"""Implements the REGEXP functions. Arrow, like DuckDB, runs RE2, so matching takes linear time."""

import functools
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.expressions.functions.signatures import constant_text, converted
from joinshuffle.expressions.values.literals import is_null, literal, null
from joinshuffle.expressions.values.vectors import Value
from joinshuffle.plan.expressions import Call, Expr, Literal
from joinshuffle.plan.types import BIGINT, BOOLEAN, TEXT

_SAMPLE = pa.array([""], TEXT)
_LAST_GROUP = 9  # A replacement can name no later group.
_BEFORE = r"\A((?s:.*?))"  # This captures the text before the match as group 1. The whole match is then group 2.
_ADDED_GROUPS = 2


def bind(name: str, args: Sequence[Expr]) -> Expr:
    """Binds a call whose arguments are the text, the pattern, any replacement or group, and any options."""
    parameters = [TEXT] * 4
    if name == "regexp_extract":
        if len(args) == 2 or (len(args) == 3 and args[2].type == TEXT):
            args = [*args[:2], literal(0), *args[2:]]
        parameters[2] = BIGINT
    args = converted(name, args, parameters)
    roles = ["pattern", "options"]
    if name in ("regexp_replace", "regexp_extract"):
        roles.insert(1, "replacement" if name == "regexp_replace" else "group")
    for arg, role in zip(args[1:], roles, strict=False):
        if role in ("group", "options") and (is_null(arg) or not isinstance(arg, Literal)):
            raise UnsupportedError(f"The {role} of {name.upper()} must be a constant other than NULL")
        if role != "group":
            constant_text(arg, f"{role} of {name.upper()}")
    call = Call(name, args, TEXT if len(roles) == 3 else BOOLEAN)
    if any(map(is_null, args[1:])):
        return null(call.type)
    try:  # Whatever can go wrong does so on any text, so a sample finds it.
        run(call, [_SAMPLE, *(arg.scalar for arg in args[1:] if isinstance(arg, Literal))])
    except pa.ArrowInvalid as error:
        raise Error(f"{name.upper()}: {error}") from None
    return call


def run(call: Call, args: Sequence[Value]) -> pa.Array:
    text, (written, *rest) = args[0], (arg.as_py() for arg in args[1:])
    extra = rest.pop(0) if call.type == TEXT else ""
    options = "".join(rest)
    if unknown := set(options) - set("cilmnps " + "g" * (call.name == "regexp_replace")):
        raise Error(f"{call.name.upper()} has no option '{min(unknown)}'")
    pattern = _with_options(written, options)
    match call.name:
        case "regexp_matches":
            return pc.match_substring_regex(text, pattern)
        case "regexp_full_match":
            return pc.match_substring_regex(text, rf"\A{pattern}\z")
        case "regexp_extract":
            return _extract(text, pattern, int(extra))
    if "g" in options:
        return pc.replace_substring_regex(text, pattern, extra)
    return _replace_first(text, pattern, extra)


@functools.lru_cache(maxsize=256)
def _with_options(pattern: str, options: str) -> str:
    """Wraps the pattern and its options in one non-capturing group. Of two options that conflict, the later wins."""
    if "l" in options:
        pattern = re.escape(pattern)
    pc.match_substring_regex(_SAMPLE, pattern)  # The pattern is checked bare, since `a)(b` would pass in parentheses.
    ignores_case = options.rfind("i") > options.rfind("c")
    spans_lines = options.rfind("s") > max(map(options.rfind, "mnp"))
    return f"(?{'i' * ignores_case}{'s' * spans_lines}:{pattern})"


def _replace_first(text: pa.Array, pattern: str, replacement: str) -> pa.Array:
    """Replaces the first match in each text.

    Arrow's own limit on replacements matches again without the context, which changes the meaning of \\b and $.
    """
    # This trial makes an error name the groups as the user wrote them.
    pc.replace_substring_regex(_SAMPLE, pattern, replacement)
    moved = re.sub(r"\\([0-9\\])", lambda name: name[0] if name[1] == "\\" else _group(int(name[1])), replacement)
    return pc.replace_substring_regex(text, f"{_BEFORE}({pattern})", rf"\1{moved}")


def _extract(text: pa.Array, pattern: str, group: int) -> pa.Array:
    if not 0 <= group <= _LAST_GROUP:
        raise Error(f"The group of REGEXP_EXTRACT must be from 0 to {_LAST_GROUP}, not {group}")
    try:
        pc.replace_substring_regex(_SAMPLE, pattern, rf"\{group}")
    except pa.ArrowInvalid:  # The pattern has no such group.
        return pc.utf8_slice_codeunits(text, 0, 0)
    return pc.replace_substring_regex(text, rf"{_BEFORE}({pattern})(?s:.*)|(?s:.+)", _group(group))


def _group(number: int) -> str:
    if number + _ADDED_GROUPS > _LAST_GROUP:
        raise UnsupportedError(f"Group {number} of a regular expression is not supported: the last is 7")
    return rf"\{number + _ADDED_GROUPS}"
