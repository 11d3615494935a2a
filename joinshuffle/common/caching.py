"""This module provides a cached property that takes no lock."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

_Value = TypeVar("_Value", covariant=True)


class cached_property(Generic[_Value]):
    """Computes a property once for each object.

    Threads that ask at the same moment may each compute the value, and all get the one that was stored first.

    On Python 3.11 the one in `functools` holds a lock that all objects of the class share. Properties of plan nodes
    ask each other in any order, so two threads that plan at once would wait for each other for ever.
    """

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> _Value: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else vars(instance).setdefault(self._name, self._compute(instance))
