"""This table lists the kinds of step that can be lifted, each with its rule. A rule refuses what it cannot do exactly.

A kind is the name of Dask's class. Add one only together with programs that use it in the property test.
"""

from joinshuffle.dataframes.lifting import (
    group_steps,
    merging,
    nearest,
    order_steps,
    reshaping,
    scans,
    selecting,
    totals,
)
from joinshuffle.dataframes.lifting.elementwise import elementwise
from joinshuffle.dataframes.lifting.lifter import Rule
from joinshuffle.dataframes.lifting.watching import unless_watched

_COMPARISONS = ("EQ", "NE", "LT", "LE", "GT", "GE")
_ELEMENTWISE = (
    *_COMPARISONS,
    *(f"{kind}Series" for kind in _COMPARISONS),
    *("Add", "Sub", "Mul", "Div", "FloorDiv", "Mod", "Pow", "MethodOperator", "Neg", "Pos", "Abs", "UFuncElemwise"),
    *("And", "Or", "XOr", "Invert", "Between", "Isin", "IsNa", "NotNull"),
    *("Where", "Mask", "Fillna", "Replace", "Clip", "Round", "AsType", "ToDatetime", "FunctionMap", "PropertyMap"),
)
_RELABELLING = ("RenameFrame", "ColumnsSetter", "RenameSeries", "RenameAxis", "ToFrame", "AddPrefix", "AddSuffix")
_BY_GROUPS = ("Sum", "Mean", "Min", "Max", "Count", "Size", "NUnique", "GroupbyAggregation")

RULES: dict[str, Rule] = {
    "merge": merging.merge,
    "merge_asof": nearest.merge_asof,
    "repeated_keys": merging.repeated_keys,
    **dict.fromkeys(("ReadParquetFSSpec", "ReadParquetPyarrowFS", "FusedIO", "FusedParquetIO"), scans.read_parquet),
    **dict.fromkeys(("FromPandas", "FromGraph", "tasks"), scans.partitions_in_memory),
    **dict.fromkeys(_ELEMENTWISE, elementwise),
    **dict.fromkeys(_RELABELLING, reshaping.relabelled),
    "Projection": reshaping.projection,
    "Drop": reshaping.drop,
    "Index": reshaping.index,
    "ResetIndex": reshaping.reset_index,
    "Assign": reshaping.assign,
    "Filter": reshaping.filter_rows,
    **dict.fromkeys(("DropnaFrame", "DropnaSeries"), reshaping.drop_missing),
    "Loc": selecting.loc,
    "Query": selecting.query,
    "Concat": unless_watched(reshaping.concat),
    **dict.fromkeys((f"groupby.{kind}" for kind in _BY_GROUPS), unless_watched(group_steps.group_by)),
    "ValueCounts": unless_watched(group_steps.value_counts),
    **dict.fromkeys(("Sum", "Mean", "Min", "Max", "Count", "Len", "Size"), totals.reduction),
    **dict.fromkeys(("DropDuplicates", "Unique"), unless_watched(group_steps.drop_duplicates)),
    "SortValues": unless_watched(order_steps.sort_values),
    **dict.fromkeys(("NLargest", "NSmallest", "NFirst"), order_steps.top_rows),
    "Head": order_steps.head,
    "Repartition": unless_watched(order_steps.repartition),
}
