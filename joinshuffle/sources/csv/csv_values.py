"""Convert the texts of a CSV column to its values."""

import contextlib
import functools
import re
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.library_versions import if_else
from joinshuffle.plan.types import TEXT, is_numeric

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N")  # NULL, except in a column of text

_GROUP_MARKS = "\u00a0\u202f\u2009'\u2019"  # no-break and thin spaces, and apostrophes
_MINUS = "\u2212"
_NUMBER_OUTLINE = re.compile(r"(?i)\W?(nan|inf|infinity)|[\W\de]+")
_ISO_OUTLINE = re.compile(r"\d{4}-|\d\d:")
_CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p")
_TIMES = ("", *(gap + clock for gap in (" ", "T", ", ") for clock in _CLOCKS))


class Spelling(NamedTuple):
    """A spelling is a type, and the notation in which its values are written."""

    kind: pa.DataType
    notation: str = ""  # a number's decimal mark or a date's format; "" for bare digits and ISO 8601


def present(texts: pa.Array) -> pa.Array:
    """Returns the texts trimmed, with NULL for those that stand for a missing value."""
    trimmed = pc.utf8_trim_whitespace(texts)
    missing = pc.is_in(trimmed, pa.array(MISSING, TEXT))
    return if_else(missing, None, trimmed) if missing.true_count else trimmed


def values_of(texts: pa.Array, spelling: Spelling) -> pa.Array:
    """Returns the values of texts that are already known to have this spelling."""
    kind = spelling.kind
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return texts
    if is_numeric(kind) and spelling.notation != ",":
        with contextlib.suppress(pa.ArrowInvalid):  # most numbers need no cleaning
            return texts.cast(kind)
    return parsed(present(texts), spelling)


def parsed(texts: pa.Array, spelling: Spelling) -> pa.Array:
    """Returns the values of texts that `present` has cleaned. It raises ValueError unless all have this spelling."""
    kind, notation = spelling
    if texts.null_count == len(texts):
        return pa.nulls(len(texts), kind)
    if is_numeric(kind):
        return _bare_numbers(texts, spelling).cast(kind)
    if pa.types.is_time(kind):
        _require(texts, r"\d\d:\d\d:\d\d(\.\d+)?")
        return pc.utf8_replace_slice(texts, 0, 0, "1970-01-01 ").cast(pa.timestamp(kind.unit)).cast(kind)
    if notation:
        return _formatted_times(texts, spelling)
    if pa.types.is_temporal(kind):
        _require(texts, r"\d{4}-\d\d-\d\d.*")
    return texts.cast(kind)


def _require(texts: pa.Array, pattern: str) -> None:
    if pc.match_substring_regex(texts, f"^(?:{pattern})$").false_count:
        raise ValueError("a text is spelled otherwise")


def _bare_numbers(texts: pa.Array, spelling: Spelling) -> pa.Array:
    """Returns the texts rewritten with a decimal point, a leading minus and no marks between thousands."""
    kind, mark = spelling
    if not mark:
        _require(texts, r"-?\d+")
        return texts
    groups = _GROUP_MARKS + ("," if mark == "." else ".")
    plain, point = r"\d+", re.escape(mark)
    grouped = rf"[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+"
    fraction = "" if pa.types.is_integer(kind) else rf"(?:{point}\d+)?"
    exponent = r"(?:[eE][-+]?\d{1,3})?" if pa.types.is_floating(kind) else ""
    bare = rf"{plain}{fraction}{exponent}" + (rf"|{point}\d+{exponent}" if fraction else "")
    bare += "|(?i:nan|inf|infinity)" if exponent else ""
    if pc.match_substring_regex(texts, rf"^-?(?:{bare})$").false_count:
        # Only an amount with a fraction may be negative as accountants write it: (12) and 12- could be anything.
        amount = rf"(?:{plain}|{grouped}){point}\d+"
        accounting = rf"|\({amount}\)|{amount}-" if fraction else ""
        _require(texts, rf"[-+{_MINUS}]?(?:{bare}|{grouped}{fraction}){accounting}")
        texts = pc.replace_substring_regex(texts, rf"^\((.*)\)$|^(.*)-$|^{_MINUS}(.*)", r"-\1\2\3")
        texts = pc.replace_substring_regex(texts, rf"^\+|[{groups}]", "")
    return pc.replace_substring(texts, ",", ".") if mark == "," else texts


def _formatted_times(texts: pa.Array, spelling: Spelling) -> pa.Array:
    """Reads dates in a `strptime` format, after which any time of day may follow.

    pandas reads them, since Arrow's strptime has no %f and takes 24 for a year of four digits.
    """
    import pandas as pd  # slow to import, and most files have no need of it

    kind, date_format = spelling
    _require(texts, r".*\d.*")  # pandas reads "now" and "today" in any format
    formats = [date_format + time for time in (_TIMES if pa.types.is_timestamp(kind) else [""])]
    remaining, untried, known, values = texts.unique().drop_null(), list(formats), [], []
    while len(remaining):
        first = remaining[0].as_py()
        if whole := next((whole for whole in untried if _time_in(first, whole)), None):
            untried.remove(whole)
            times = pa.array(pd.to_datetime(remaining.to_pandas(), format=whole, errors="coerce", utc="%z" in whole))
        else:  # Python reads what pandas cannot, such as a year beyond the reach of nanoseconds.
            zone = "UTC" if "%z" in date_format else None
            times = pa.array([_time_in_any(text.as_py(), formats) for text in remaining], pa.timestamp("us", zone))
        known.append(remaining.filter(times.is_valid()))
        values.append(times.drop_null().cast(kind))
        remaining = remaining.filter(times.is_null())
    return pa.concat_arrays(values).take(pc.index_in(texts, pa.concat_arrays(known)))


def _time_in_any(text: str, formats: list[str]) -> datetime:
    for whole in formats:
        if time := _time_in(text, whole):
            return time
    raise ValueError("a text is spelled otherwise")


@functools.lru_cache(maxsize=1024)
def _outline(time_format: str) -> re.Pattern[str]:
    """Returns a pattern for the start of all that `strptime` reads in this format, and of some other texts.

    It rules a format out quickly. `strptime` remembers only five formats, and compiles the others anew each time.
    """
    known = {"%Y": r"\d{4}", **dict.fromkeys(("%d", "%m", "%y", "%H", "%I", "%M", "%S"), r" ?\d\d?")}
    tokens = re.findall(r"%:?.|\s+|.", time_format)
    loose = (".*" if token[0] == "%" else r"\s+" if token.isspace() else re.escape(token) for token in tokens)
    return re.compile("".join(map(known.get, tokens, loose)), re.IGNORECASE | re.DOTALL)


def may_have(text: str, spelling: Spelling) -> bool:
    """Tells cheaply whether a spelling is worth a trial. Each file starts with them all, and most fail at once."""
    kind, notation = spelling
    if is_numeric(kind):
        return bool(_NUMBER_OUTLINE.fullmatch(text))
    if notation:
        return bool(_outline(notation).match(text))
    return bool(_ISO_OUTLINE.match(text)) if pa.types.is_temporal(kind) else True


def _time_in(text: str, whole_format: str) -> datetime | None:
    if not _outline(whole_format).match(text):
        return None
    try:
        return datetime.strptime(text, whole_format)
    except (ValueError, re.error):  # The latter is raised if the format has a time of day twice.
        return None
