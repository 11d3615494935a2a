"""Suggest what a misspelt name probably meant."""

from collections.abc import Iterable
from difflib import get_close_matches


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns a "did you mean" ending for an error message, or an empty string if no known name is near."""
    spellings = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), spellings, n=1)
    return f'; did you mean "{spellings[nearest[0]]}"?' if nearest else ""
