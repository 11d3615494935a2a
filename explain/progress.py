"""Show a progress bar for slow runs, in a terminal or a notebook."""

from __future__ import annotations

import sys
from typing import Any, TextIO

from tqdm import tqdm

from joinshuffle.plan.metrics import RunMetrics

_QUIET_SECONDS = 2.0


class ProgressBar:
    """Shows the finished tasks of one run.

    The total grows, because later stages are planned when earlier ones have been measured.
    """

    def __init__(self) -> None:
        self._bar: tqdm[Any] | None = None

    def show(self, metrics: RunMetrics, is_running: bool) -> None:
        """Draws or updates the bar, and wipes it when the run has ended in whatever way."""
        if not is_running:
            if self._bar is not None:
                self._bar.close()
            return
        if metrics.seconds < _QUIET_SECONDS or (stream := _watched_stream()) is None:
            return
        done, total = sum(stage.done for stage in metrics.stages), sum(stage.tasks for stage in metrics.stages)
        label = f"Running for {metrics.seconds:.0f} s"
        if self._bar is None:
            layout = "{desc} |{bar:30}| {n}/{total} tasks"
            self._bar = tqdm(desc=label, initial=done, total=total, file=stream, leave=False, bar_format=layout)
        else:
            self._bar.n, self._bar.total = done, total
            self._bar.set_description_str(label)


def _watched_stream() -> TextIO | None:
    """Returns the stream to draw the bar on, or None outside a terminal or a notebook.

    In a notebook the bar is text too, which needs no widgets. It goes to stdout there, as stderr is shown in red.
    """
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return sys.stdout
    return sys.stderr if sys.stderr and sys.stderr.isatty() else None
