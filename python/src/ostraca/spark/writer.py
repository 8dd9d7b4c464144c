"""Writes a job as one load, with a part per task attempt."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql.datasource import DataSourceArrowWriter, WriterCommitMessage

from ostraca.load import Part
from ostraca.spark.options import Options


@dataclass
class Uploaded(WriterCommitMessage):
    parts: list[Part]


class Writer(DataSourceArrowWriter):
    def __init__(self, options: Options, overwrite: bool) -> None:
        self._key, self._family = options.text("key"), options.text("family")
        self._columns = options.columns()
        self._timestamp_micros = options.number("timestamp_micros")
        self._overwrite = overwrite
        self._load = options.connect().begin_load(options.table)

    def write(self, iterator: Iterator[pa.RecordBatch]) -> Uploaded:
        # A node takes few uploads at a time, so none is opened before there is data.
        first = next(iterator, None)
        if first is None:
            return Uploaded([])
        batches = itertools.chain([first], iterator)
        part = self._load.write_part(
            pa.RecordBatchReader.from_batches(first.schema, batches),
            key=self._key,
            family=self._family,
            columns=self._columns,
            timestamp_micros=self._timestamp_micros,
        )
        return Uploaded([part])

    def commit(self, messages: list[WriterCommitMessage | None]) -> None:
        # Spark passes on one attempt of each task, so the parts of the others stay unseen.
        parts: list[Part] = []
        for message in messages:
            assert isinstance(message, Uploaded)
            parts += message.parts
        self._load.commit(parts, replace=self._overwrite)

    def abort(self, messages: list[WriterCommitMessage | None]) -> None:
        self._load.abort()
