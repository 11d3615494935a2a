"""What a misspelt name probably meant."""

from collections.abc import Iterable
from difflib import get_close_matches


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of an error message, or nothing if no known name is near."""
    spellings = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), spellings, n=1)
    return f'; did you mean "{spellings[nearest[0]]}"?' if nearest else ""
