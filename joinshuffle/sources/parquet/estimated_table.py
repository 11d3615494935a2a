"""Answer the planner's questions about a Parquet table's columns, from the footers of some or all of its files."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import pyarrow as pa

from joinshuffle.common.caching import cached_property
from joinshuffle.plan.source import ColumnStatistics, Sample
from joinshuffle.plan.types import engine_type, is_scalar_key
from joinshuffle.sources.files.hive import Constants, constant_statistics
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.parquet.parquet_footer import Footer
from joinshuffle.sources.parquet.parquet_sample import ParquetSampler, is_sorted
from joinshuffle.sources.parquet.parquet_statistics import column_statistics
from joinshuffle.sources.sampling import MAX_SAMPLED_WIDTH, unless_unreadable
from joinshuffle.sources.table import ClientTable


class EstimatedTable(ClientTable):
    """This is the base of the tables of Parquet files. Each column is measured once, when it is first asked about."""

    local = False
    schema: pa.Schema
    _location: Location
    _footers: Mapping[File, Footer]
    _constants: Mapping[File, Constants]

    def __init__(self) -> None:
        self._statistics: dict[str, ColumnStatistics] = {}
        self._distinct: dict[str, float | None] = {}
        self._samples: dict[str, pa.Array | None] = {}
        self._clustered: set[str] = set()

    @property
    @abstractmethod
    def rows(self) -> int: ...

    @cached_property
    def _sampler(self) -> ParquetSampler:
        return ParquetSampler(self._location, self._footers, self._constants, self.rows)

    def statistics(self, field: str) -> ColumnStatistics:
        if field not in self._statistics:
            self._statistics[field] = self._measured(field)
        return self._statistics[field]

    def _measured(self, field: str) -> ColumnStatistics:
        if not self._is_in_folder_names(field):
            return column_statistics(self._location, self._footers, field, self._kind(field))
        null = pa.scalar(None, self._kind(field))
        values = ((self._constants[file].get(field, null), footer.rows) for file, footer in self._footers.items())
        return constant_statistics(list(values))

    def _is_in_folder_names(self, field: str) -> bool:
        return not any(field in footer.leaves for footer in self._footers.values())

    def distinct(self, field: str) -> float | None:
        if field not in self._distinct:
            counts = [self.statistics(field).distinct]
            if self._can_sample(field) and not self._is_in_folder_names(field):
                counts.append(unless_unreadable(lambda: self._sampler.distinct(field, self._kind(field))))
            self._distinct[field] = min((count for count in counts if count is not None), default=None)
        return self._distinct[field]

    def sample(self, fields: Sequence[str]) -> Sample | None:
        arrays = tuple(map(self._sample_of, fields))
        if any(array is None for array in arrays):
            return None
        return Sample(arrays, self._sampler.rows, frozenset(self._clustered.intersection(fields)))

    def _sample_of(self, field: str) -> pa.Array | None:
        if field not in self._samples:
            self._samples[field] = unless_unreadable(lambda: self._draw(field)) if self._can_sample(field) else None
        return self._samples[field]

    def _draw(self, field: str) -> pa.Array:
        array = self._sampler.sample(field, self._kind(field))
        is_clustered = self._is_in_folder_names(field) or self.statistics(field).steps
        if not self._sampler.covers_table and (is_clustered or is_sorted(array)):
            self._clustered.add(field)
        return array

    def _can_sample(self, field: str) -> bool:
        return is_scalar_key(self._kind(field)) and self.statistics(field).width <= MAX_SAMPLED_WIDTH

    def _kind(self, field: str) -> pa.DataType:
        return engine_type(self.schema.field(field).type)
