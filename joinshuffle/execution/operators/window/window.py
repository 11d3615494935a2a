"""Add a window's columns to its sorted rows."""

from collections.abc import Callable, Iterable, Iterator

from joinshuffle.columns.batch import Batch, coalesced
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.execution.operators.window.frame_bounds import Places
from joinshuffle.execution.operators.window.functions import Beyond, computed
from joinshuffle.execution.operators.window.stretches import stretches
from joinshuffle.plan.windows import Window

Around = Callable[[Batch], tuple[Beyond, Beyond]]  # Given a row, it says what other tasks have of its partition.


def windowed(node: Window, batches: Iterable[Batch], work: Workspace, around: Around | None = None) -> Iterator[Batch]:
    def blocks() -> Iterator[Batch]:
        for stretch in stretches(batches, node.partition, work):
            beyond = around(stretch.block(0).slice(0, 1)) if around else (Beyond(), Beyond())
            for number in range(stretch.blocks):
                places = Places(stretch, number, node.order)
                arrays = {call.column.id: computed(call, places, *beyond) for call in node.calls}
                yield places.batch.beside(Batch(arrays, places.batch.rows))

    return coalesced(blocks(), work.batch_bytes)
