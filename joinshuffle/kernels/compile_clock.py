"""Times how long threads are held up by compiling, so that the time is not charged to whatever called a kernel.

numba holds one lock while it compiles a kernel or loads it from disk. It announces each request for that lock before
it waits, so a thread that waits for another's compiling is timed too.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from numba.core import event

Span = tuple[float, float]  # a start and an end, in seconds since 1970
_Value = TypeVar("_Value")


class _Stopwatch:
    """This watch runs from a start until every start has had its stop."""

    def __init__(self) -> None:
        self._starts = 0
        self._since = self._total = 0.0

    def start(self) -> None:
        if not self._starts:
            self._since = time.perf_counter()
        self._starts += 1

    def stop(self) -> float:
        """Returns the seconds of the run that this ends, or 0 if it ends none."""
        if not self._starts:  # The lock was taken before this module was imported.
            return 0.0
        self._starts -= 1
        elapsed = 0.0 if self._starts else time.perf_counter() - self._since
        self._total += elapsed
        return elapsed

    def read(self) -> float:
        return self._total + (time.perf_counter() - self._since if self._starts else 0.0)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.watch = _Stopwatch()
        self.seconds = 0.0
        self.spans: list[Span] | None = None


_thread, _process, _process_lock = _ThreadState(), _Stopwatch(), threading.Lock()


class _Listener(event.Listener):  # type: ignore[misc]
    def on_start(self, _: Any) -> None:
        _thread.watch.start()
        with _process_lock:
            _process.start()

    def on_end(self, _: Any) -> None:
        with _process_lock:
            _process.stop()
        if elapsed := _thread.watch.stop():
            _thread.seconds += elapsed
            if _thread.spans is not None:
                _thread.spans.append((time.time() - elapsed, time.time()))


event.register("numba:compiler_lock", _Listener())


def thread_seconds() -> float:
    """Returns how long this thread has been held up so far."""
    return _thread.seconds


@contextlib.contextmanager
def recording(spans: list[Span]) -> Iterator[None]:
    """Adds to `spans` each time that this thread is held up."""
    outer, _thread.spans = _thread.spans, spans
    try:
        yield
    finally:
        _thread.spans = outer


def shared(once: Callable[[Any, Callable[[], _Value]], _Value], key: Any, make: Callable[[], _Value]) -> _Value:
    """Returns `once(key, make)`, which may wait for another thread. The compiling meanwhile has held this one up."""
    before = _process_seconds()
    after: float | None = None

    def made() -> _Value:
        nonlocal after
        after = _process_seconds()
        return make()

    value = once(key, made)
    _thread.seconds += (_process_seconds() if after is None else after) - before
    return value


def _process_seconds() -> float:
    with _process_lock:
        return _process.read()
