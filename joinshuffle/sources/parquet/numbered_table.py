"""A Parquet table can be read with the number of each row."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from joinshuffle.plan.source import ColumnStatistics, Sample
from joinshuffle.plan.types import BIGINT
from joinshuffle.sources.parquet.parquet_table import ParquetTable
from joinshuffle.sources.table import ROW_NUMBER, ClientTable, Split


class NumberedTable(ClientTable):
    """This table has the field `ROW_NUMBER` beside those of the files."""

    local = False

    def __init__(self, table: ParquetTable) -> None:
        self.table, self.rows, self.bucket_fields = table, table.rows, table.bucket_fields
        self.schema = table.schema.append(pa.field(ROW_NUMBER, BIGINT))

    def statistics(self, field: str) -> ColumnStatistics:
        return ColumnStatistics(8, self.rows) if field == ROW_NUMBER else self.table.statistics(field)

    def distinct(self, field: str) -> float | None:
        return self.rows if field == ROW_NUMBER else self.table.distinct(field)

    def sample(self, fields: Sequence[str]) -> Sample | None:
        return None if ROW_NUMBER in fields else self.table.sample(fields)

    def categories(self, field: str) -> pa.Array | None:
        return self.table.categories(field)

    def partitions(self, threads: int) -> int:
        return self.table.partitions(threads)

    def splits(self, partitions: int) -> Sequence[Split]:
        return self.table.splits(partitions)

    def refreshed(self) -> NumberedTable:
        return self
