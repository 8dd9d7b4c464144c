"""Reads a scan as a partition per split."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, InputPartition
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructField, StructType

from ostraca.commands import Column, present
from ostraca.spark.options import SCAN_NUMBERS, Options

_CELL_FIELDS = ["row_key", "family", "qualifier", "timestamp_micros", "value"]
_TYPES = {
    "binary": "binary",
    "string": "string",
    "tinyint": "int8",
    "smallint": "int16",
    "int": "int32",
    "bigint": "int64",
    "float": "float32",
    "double": "float64",
    "boolean": "boolean",
    "date": "date",
    "timestamp": "timestamp",
}


def infer_schema(options: Options) -> StructType:
    schema = options.connect().schema(
        options.table,
        shape=options.shape(default="cells"),
        columns=options.columns(),
        key=options.text("key"),
        key_type=options.text("key_type"),
    )
    return from_arrow_schema(schema)


class Reader(DataSourceReader):
    """It has no `pushFilters`: with Spark's default settings, having one fails every read."""

    def __init__(self, options: Options, schema: StructType) -> None:
        self._options = options
        self._schema = to_arrow_schema(schema, timezone="UTC")
        shape = options.shape("cells" if schema.names == _CELL_FIELDS else "rows")
        self._layout = (
            _rows_layout(options, schema)
            if shape == "rows"
            else {"columns": options.columns()}
        )

    def partitions(self) -> list[InputPartition]:
        options = self._options
        scan = options.connect().scan(
            options.table,
            prefix=options.bound("prefix"),
            start=options.bound("start"),
            end=options.bound("end"),
            **self._layout,
            **present(**{name: options.number(name) for name in SCAN_NUMBERS}),
        )
        # Spark does not say when it is done with a plan.
        return [InputPartition(split) for split in scan.detach()]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        # Spark makes up a partition when there is none.
        if partition.value is not None:
            for batch in partition.value.batches():
                yield batch.select(self._schema.names).cast(self._schema)


def _rows_layout(options: Options, schema: StructType) -> dict[str, Any]:
    key, key_type = options.text("key") or "row_key", options.text("key_type")
    family = options.text("family")
    # Listed columns that the schema lacks stay, because they decide which rows appear.
    columns = {c.name or c.path: c for c in options.columns() or []}
    for field in schema:
        if field.name == key:
            key_type = key_type or _type_of(field)
            continue
        path = f"{family}:{field.name}" if family else field.name
        column = columns.get(field.name, Column(path))
        kind = column.type or _type_of(field)
        columns[field.name] = replace(column, name=field.name, type=kind)
    return {
        "shape": "rows",
        "columns": list(columns.values()),
        "key": key,
        "key_type": key_type,
    }


def _type_of(field: StructField) -> str:
    name = field.dataType.simpleString()
    if name not in _TYPES:
        raise ValueError(f"{field.name} is {name}, not one of {', '.join(_TYPES)}")
    return _TYPES[name]
