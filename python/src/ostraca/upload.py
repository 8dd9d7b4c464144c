"""Cuts any Arrow stream into batches that are small enough to send."""

import re
from collections.abc import Iterator
from typing import Protocol

import pyarrow as pa

_BATCH_BYTES = 4 << 20
_UNNAMED_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


class ArrowStream(Protocol):
    """A pyarrow table or reader, a pandas or Polars frame, a DuckDB relation, a scan."""

    def __arrow_c_stream__(self) -> object: ...


class Upload:
    def __init__(self, data: ArrowStream) -> None:
        self._source = pa.RecordBatchReader.from_stream(data)
        self._kept = [
            index
            for index, name in enumerate(self._source.schema.names)
            if not _UNNAMED_PANDAS_INDEX.fullmatch(name)
        ]
        # Every slice of a view or a dictionary would carry all of its values along.
        # pyarrow cannot decode a dictionary of views, so this takes two casts.
        fields = [self._source.schema[index] for index in self._kept]
        self._viewless = pa.schema(map(_without_views, fields))
        self.schema = pa.schema(map(_decoded, self._viewless))

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for batch in self._source:
            viewless = batch.select(self._kept).cast(self._viewless)
            yield from _halves(viewless.cast(self.schema))


def _without_views(field: pa.Field) -> pa.Field:
    kind = field.type
    if pa.types.is_string_view(kind):
        kind = pa.large_string()
    elif pa.types.is_binary_view(kind):
        kind = pa.large_binary()
    elif pa.types.is_dictionary(kind):
        values = _without_views(field.with_type(kind.value_type))
        kind = pa.dictionary(kind.index_type, values.type)
    return field.with_type(kind)


def _decoded(field: pa.Field) -> pa.Field:
    is_encoded = pa.types.is_dictionary(field.type)
    return field.with_type(field.type.value_type) if is_encoded else field


def _halves(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    if batch.nbytes <= _BATCH_BYTES or batch.num_rows <= 1:
        yield batch
    else:
        middle = batch.num_rows // 2
        yield from _halves(batch.slice(0, middle))
        yield from _halves(batch.slice(middle))
