"""A notebook shows a plan as a tree, with a line for each operator."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Line:
    depth: int
    exchange: str  # The kind of an exchange is shown as a badge. It is empty for any other operator.
    label: str
    note: str
    figures: Mapping[str, Any]  # The template makes the line's cells of these.
    weight: float  # The lines with a large share of the total stand out.

    @property
    def title(self) -> str:
        """The title is the label, without the brackets that a badge replaces."""
        return self.label.partition("[")[0] if self.exchange else self.label
