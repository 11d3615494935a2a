"""Group values that are known to be equal."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

_Value = TypeVar("_Value", bound=Hashable)


def equivalence_classes(pairs: Iterable[tuple[_Value, _Value]]) -> list[list[_Value]]:
    """Groups equal pairs into classes: (a, b) and (b, c) give [a, b, c]. The order depends on no hash."""
    classes: dict[int, list[_Value]] = {}
    class_of: dict[_Value, int] = {}
    for number, (a, b) in enumerate(pairs):
        if a in class_of and class_of[a] == class_of.get(b):
            continue
        met = sorted({class_of[value] for value in (a, b) if value in class_of})
        members = [member for earlier in met for member in classes.pop(earlier)]
        classes[number] = members + [value for value in dict.fromkeys((a, b)) if value not in class_of]
        class_of.update(dict.fromkeys(classes[number], number))
    return list(classes.values())
