"""Apache Beam's WriteToBigTable, on a runner that works inside this process."""

import random
from datetime import UTC, datetime, timedelta

import apache_beam as beam
from apache_beam.io.gcp.bigtableio import WriteToBigTable
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from google.cloud import bigtable
from google.cloud.bigtable.row import DirectRow

TABLE = bigtable.Client(project="local", admin=True).instance("local").table("orders")
ORDERS = range(10_000)
PLACED = datetime(2026, 1, 1, tzinfo=UTC)
SHIPPED = PLACED + timedelta(days=1, milliseconds=1)


def key(order):
    return b"order#%05d" % order


def receipt(order):
    # The large ones make Beam flush by size as well as by count.
    return random.Random(order).randbytes(1 << 20 if order < 8 else order % 300)


def place(order):
    row = DirectRow(key(order))
    row.set_cell("order", b"state", b"placed", PLACED)
    row.set_cell("order", b"cents", order * 7, PLACED)
    row.set_cell("files", b"receipt", receipt(order), PLACED)
    return row


def ship(order):
    row = DirectRow(key(order))
    row.set_cell("order", b"state", b"shipped", SHIPPED)
    return row


def forget(order):
    row = DirectRow(key(order))
    row.delete()
    return row


def cells(order):
    shipped = [(b"shipped", SHIPPED)] if order % 2 else []
    return {
        b"order:state": [*shipped, (b"placed", PLACED)],
        b"order:cents": [((order * 7).to_bytes(8), PLACED)],
        b"files:receipt": [(receipt(order), PLACED)],
    }


def run_pipeline(orders, to_row):
    # DirectRunner would download Prism and start it as a server.
    with beam.Pipeline(FnApiRunner(), PipelineOptions(["--no_auth"])) as pipeline:
        rows = pipeline | beam.Create(orders) | beam.Map(to_row)
        rows | WriteToBigTable("local", "local", TABLE.table_id)


def assert_table_holds(orders):
    for order, row in zip(orders, TABLE.read_rows(), strict=True):
        assert row.row_key == key(order)
        found = {
            column: [(cell.value, cell.timestamp) for cell in versions]
            for column, versions in row.to_dict().items()
        }
        assert found == cells(order), order


def write():
    TABLE.create(column_families={"order": None, "files": None})
    run_pipeline(ORDERS, place)
    run_pipeline(ORDERS[1::2], ship)
    # A runner may repeat a bundle, which must add no versions.
    run_pipeline(ORDERS[:500], place)


def read_and_remove():
    assert_table_holds(ORDERS)
    run_pipeline(ORDERS[::3], forget)


def stay_removed():
    assert_table_holds(order for order in ORDERS if order % 3)
