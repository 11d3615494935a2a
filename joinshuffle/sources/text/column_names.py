"""Give columns names that SQL can tell apart."""

import itertools
from collections.abc import Sequence


def unique_names(header: Sequence[str]) -> list[str]:
    """Returns a distinct name for each column of a header.

    An unnamed third column becomes column3, and a second `a` becomes a_1, or a_2 if the header has an a_1.
    """
    written = {name.lower() for name in header}
    names: dict[str, str] = {}  # by lower case, since SQL does not tell `a` from `A`
    for at, given in enumerate(header):
        name = stem = given or f"column{at + 1}"
        numbers = itertools.count(1)
        while name.lower() in names or (name != given and name.lower() in written):
            name = f"{stem}_{next(numbers)}"
        names[name.lower()] = name
    return list(names.values())
