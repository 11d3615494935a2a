"""A notebook shows a plan as a tree, with a line for each operator."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from joinshuffle.explain.shape import exchange_kind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange


@dataclass(frozen=True)
class Line:
    depth: int
    node: Node
    label: str
    note: str
    figures: Mapping[str, Any]  # The template makes the line's cells of these.
    weight: float  # The lines with a large share of the total stand out.

    @property
    def exchange(self) -> str:
        """Returns the kind of an exchange, which is shown as a badge, or an empty string for any other operator."""
        return exchange_kind(self.node) if isinstance(self.node, Exchange) else ""

    @property
    def title(self) -> str:
        """The title is the label, without the brackets that a badge replaces."""
        return self.label.partition("[")[0] if self.exchange else self.label
