"""This package supplies rows. A `Table` describes itself to the planner, and cuts itself into `Split`s to read.

`opening` lists the kinds of source. This package may import `expressions`, `cluster` and the layers below them.
"""

from joinshuffle.sources.opening import open_table
from joinshuffle.sources.ranges import Range
from joinshuffle.sources.table import Split, Table

__all__ = ["Range", "Split", "Table", "open_table"]
