"""Walk through sorted streams of batches."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from joinshuffle.columns.batch import Batch, concat
from joinshuffle.keys.ordering import compare, sort_order
from joinshuffle.plan.expressions import SortKey


class Cursor:
    """A cursor reads a sorted stream up to a bound, which is one row with the key columns.

    `head` holds the next rows, or is None at the stream's end.
    """

    def __init__(self, batches: Iterable[Batch], keys: Sequence[SortKey]) -> None:
        self._rest, self._keys = iter(batches), keys
        self.head = next(self._rest, None)
        self._full_rows = self.head.rows if self.head else 0

    def top_up(self) -> None:
        """Extend a head that is mostly used, so that each round of a merge gets far."""
        if self.head is not None and 2 * self.head.rows < self._full_rows and (more := next(self._rest, None)):
            self.head, self._full_rows = concat([self.head, more]), more.rows

    def last_key(self) -> Batch:
        assert self.head is not None
        return self.head.select(key.column for key in self._keys).slice(self.head.rows - 1)

    def take_from_head(self, bound: Batch, inclusive: bool) -> Batch:
        assert self.head is not None
        head, order = self.head, compare(self.head, bound, self._keys)
        count = int(np.count_nonzero(order <= 0 if inclusive else order < 0))
        self.head = head.slice(count) if count < head.rows else next(self._rest, None)
        return head.slice(0, count)

    def take(self, bound: Batch, inclusive: bool) -> Iterator[Batch]:
        while self.head is not None and (taken := self.take_from_head(bound, inclusive)).rows:
            yield taken

    def take_all(self) -> Iterator[Batch]:
        while self.head is not None:
            head, self.head = self.head, next(self._rest, None)
            yield head


def merged(streams: Iterable[Iterable[Batch]], keys: Sequence[SortKey]) -> Iterator[Batch]:
    """Merges several sorted streams into one.

    Each round emits the rows up to the least of the heads' last keys, since no unread row sorts before that.
    """
    cursors = [Cursor(stream, keys) for stream in streams]
    while cursors := [cursor for cursor in cursors if cursor.head is not None]:
        for cursor in cursors:
            cursor.top_up()
        lasts = concat([cursor.last_key() for cursor in cursors])
        bound = lasts.take(sort_order(lasts, keys).slice(0, 1))
        ready = concat([cursor.take_from_head(bound, inclusive=True) for cursor in cursors])
        yield ready.take(sort_order(ready, keys))
