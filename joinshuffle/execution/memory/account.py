"""One memory account per worker, shared by its threads and by all queries."""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

from joinshuffle.cluster.dask_internals.worker_state import memory_limit
from joinshuffle.cluster.worker_memory import worker_limit
from joinshuffle.plan.resources import query_memory

_accounts: weakref.WeakKeyDictionary[Any, Account] = weakref.WeakKeyDictionary()
_accounts_lock = threading.Lock()

Quota = tuple[str, int]  # a part of the account, and the most that it may hold


class Account:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._by_quota: Counter[str] = Counter()
        self._lock = threading.RLock()  # a reservation may be finalized while its thread is in `change`

    @staticmethod
    def of(worker: Any) -> Account:
        with _accounts_lock:
            if worker not in _accounts:
                _accounts[worker] = Account(query_memory(worker_limit(memory_limit(worker))))
            return _accounts[worker]

    def hold(self, size: int) -> Reservation:
        """Count memory that is in use whether or not there is room."""
        held = Reservation(self)
        held.resize(size, force=True)
        return held

    def change(self, amount: int, quotas: Sequence[Quota], force: bool) -> bool:
        with self._lock:
            over = self.used + amount > self.limit or any(self._by_quota[name] + amount > most for name, most in quotas)
            if over and amount > 0 and not force:
                return False
            self.used += amount
            for name, _ in quotas:
                self._by_quota[name] += amount
                if not self._by_quota[name]:
                    del self._by_quota[name]
            return True


class Reservation:
    """What one holder has of an account. It is given back when released, or when the holder is gone."""

    def __init__(self, account: Account, quotas: Sequence[Quota] = (), least: int = 0, most: int = 2**62) -> None:
        """Up to `least` is always granted, so that no operator waits or fails; more than `most` never is."""
        self.least, self.most = least, most
        self.size = self.peak = 0
        self._account, self._quotas = account, quotas

    def resize(self, size: float, force: bool = False) -> bool:
        size, force = int(size), force or size <= self.least
        if (size > self.most and not force) or not self._account.change(size - self.size, self._quotas, force):
            return False
        self.size, self.peak = size, max(self.peak, size)
        return True

    def release(self) -> None:
        self.resize(0)

    close = __del__ = release
