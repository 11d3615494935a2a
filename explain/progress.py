"""Show a progress bar for slow runs, in a terminal or a notebook."""

from __future__ import annotations

import sys
from typing import Any, TextIO

from tqdm import tqdm

_QUIET_SECONDS = 2.0


class ProgressBar:
    """Shows the finished tasks of one run.

    The total grows, because later stages are planned when earlier ones have been measured.
    """

    def __init__(self) -> None:
        self._bar: tqdm[Any] | None = None

    def show(self, seconds: float, done: int, total: int, trouble: str) -> None:
        """Draws or updates the bar. `trouble` says which workers the query waits for, or does without."""
        if seconds < _QUIET_SECONDS or (stream := _watched_stream()) is None:
            return
        label = f"Running for {seconds:.0f} s" + f", {trouble}" * bool(trouble)
        layout = "{desc} |{bar:30}| {n}/{total} tasks" if total else "{desc}"
        if self._bar is None:
            self._bar = tqdm(desc=label, initial=done, total=total, file=stream, leave=False, bar_format=layout)
        else:
            self._bar.n, self._bar.total, self._bar.bar_format = done, total, layout
            self._bar.set_description_str(label)

    def close(self) -> None:
        """Wipes the bar."""
        if self._bar is not None:
            self._bar.close()
        self._bar = None


def _watched_stream() -> TextIO | None:
    """Returns the stream to draw the bar on, or None outside a terminal or a notebook.

    In a notebook the bar is text too, which needs no widgets. It goes to stdout there, as stderr is shown in red.
    """
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return sys.stdout
    return sys.stderr if sys.stderr and sys.stderr.isatty() else None
