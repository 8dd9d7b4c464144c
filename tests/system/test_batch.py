"""The Python package against the real binary."""

import datetime
import json
import logging
import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import flight

import ostraca
from ostraca import Column, Prefix, Range
from rig import Node, free_port, serve_command

NUMBER = [Column("f:n", "int64", "n")]
ROWS = {"shape": "rows", "columns": NUMBER, "key": "id", "key_type": "string"}


@pytest.fixture
def client(node):
    node.run("table", "create", "t", "-f", "f", "-f", "g", "--split", "0500")
    return ostraca.Client(node.address)


def numbers(start, end):
    return pa.table(
        {"id": [f"{n:04}" for n in range(start, end)], "n": range(start, end)}
    )


def load_numbers(client, start=0, end=1000, **options):
    return client.load("t", numbers(start, end), key="id", family="f", **options)


def load_noise(client, count):
    """Rows of 16 KiB that do not compress."""
    noise = random.Random(1).randbytes
    rows = numbers(0, count).append_column(
        "v", [[noise(1 << 14) for _ in range(count)]]
    )
    client.load("t", rows.drop_columns("n"), key="id", family="f")
    return rows


def records(scan, *names):
    return list(zip(*scan.to_table().select(names).to_pydict().values(), strict=True))


def is_listed(node, scan):
    return scan.snapshot.partition("@")[2] in node.run("snapshot", "list")


def gateway(tmp_path):
    return Node(serve_command("--store", tmp_path / "store", "--roles", "gateway"))


def test_cells_are_those_that_the_command_line_sees(node, client):
    assert load_numbers(client, timestamp_micros=1000) == (1000, 1000)
    node.run("put", "t", "0007", "f:n=new", "g:=other", "--timestamp", "2000")
    lines = node.run("scan", "t", "--format", "jsonl").splitlines()
    scan = client.scan("t", splits=4)
    assert len(scan.splits) > 1
    assert scan.schema == client.schema("t")
    assert len(lines) == 1002
    assert [
        {name: v.decode() if isinstance(v, bytes) else v for name, v in cell.items()}
        for cell in scan.to_table().to_pylist()
    ] == list(map(json.loads, lines))


def test_every_type_comes_back_as_it_was_loaded(client):
    moment = datetime.datetime(2006, 11, 6, 1, 2, 3, 456789, datetime.UTC)
    values = {
        "binary": pa.array([b"\xff\0", None]),
        "string": pa.array(["ὄστρακα", ""]),
        "int8": pa.array([-128, None], pa.int8()),
        "int16": pa.array([32767, None], pa.int16()),
        "int32": pa.array([-1, None], pa.int32()),
        "int64": pa.array([2**63 - 1, None]),
        "float32": pa.array([0.1, None], pa.float32()),
        "float64": pa.array([1e-300, float("inf")]),
        "boolean": pa.array([True, False]),
        "date": pa.array([moment.date(), None]),
        "timestamp": pa.array([moment, None], pa.timestamp("us", "UTC")),
        "counter": pa.array([-2, None]),
    }
    rows = pa.table({"row_key": [b"a", b"b"], **values})
    counter = Column("f:counter", "counter", "counter")
    client.load("t", rows, key="row_key", family="f", columns=[counter])
    columns = [Column(f"f:{kind}", kind, kind) for kind in values]
    read = client.scan("t", shape="rows", columns=columns).to_table()
    assert read.schema.types == rows.schema.types
    assert read.to_pylist() == rows.to_pylist()
    stored = client.scan("t", columns=["f:counter"])
    assert records(stored, "value") == [((-2).to_bytes(8, signed=True),)]


def test_ranges_columns_times_and_versions_are_pushed_down(node, client):
    load_numbers(client, timestamp_micros=1000)
    node.run("put", "t", "0007", "f:n=70", "g:x=y", "--timestamp", "2000")

    def read(**options):
        return client.scan("t", **ROWS, **options).to_table()["n"].to_pylist()

    def cells(**options):
        return [
            v for (v,) in records(client.scan("t", prefix="0007", **options), "value")
        ]

    assert read(prefix="001") == list(range(10, 20))
    assert read(start="0498", end="0502") == [498, 499, 500, 501]
    assert read(start="0999") == [999]
    assert read(ranges=[Prefix("0900"), Range(end="0002")]) == [0, 1, 900]
    assert read(ranges=[]) == []
    assert read(start_micros=2000) == [70]
    assert cells() == [b"70", b"7", b"y"]
    assert cells(versions=1) == [b"70", b"y"]
    assert cells(end_micros=2000) == [b"7"]
    assert cells(columns=["g"]) == [b"y"]
    assert cells(columns=["g:"]) == []
    with pytest.raises(ValueError, match="only one of"):
        read(prefix="0", end="1")


def test_keys_and_qualifiers_may_be_any_bytes(client):
    keys = [b"\0", b"\xfe\xff", b"\xff", b"\xff\0", b"\xff\xff"]
    cells = {"row_key": keys, "family": ["f"] * 5, "qualifier": keys, "value": keys}
    client.load("t", pa.table(cells))

    def read(**options):
        return client.scan("t", **options).to_table()["row_key"].to_pylist()

    assert read() == keys
    assert read(prefix=b"\xff") == keys[2:]
    assert read(start=b"\xfe", end=b"\xff\0") == keys[1:3]
    assert read(columns=[b"f:\xff\0"]) == [b"\xff\0"]


def test_duckdb_polars_and_pandas_read_one_scan_again_and_again(client):
    load_numbers(client)
    scan = client.scan("t", **ROWS, splits=3)
    load_numbers(client, 1000, 1010)
    join = "select count(*), sum(a.n) from scan a join scan b using (id)"
    assert duckdb.sql(join).fetchall() == [(1000, 499500)]
    assert duckdb.sql("select id from scan limit 1").fetchall() == [("0000",)]
    assert pl.DataFrame(scan)["n"].to_list() == list(range(1000))
    assert pd.DataFrame.from_arrow(scan)["n"].tolist() == list(range(1000))


def test_duckdb_polars_pandas_and_scans_are_loaded(node, client):
    sources = [
        duckdb.sql("select 'a' as id, 1 as n"),
        pl.DataFrame({"id": ["b"], "n": pl.Series(["2"], dtype=pl.Categorical)}),
        pd.DataFrame({"id": ["c"], "n": [3]}, index=["not a column"]),
    ]
    for source in sources:
        assert client.load("t", source, key="id", family="f") == (1, 1)
    assert records(client.scan("t", **ROWS), "id", "n") == [
        ("a", 1),
        ("b", 2),
        ("c", 3),
    ]
    node.run("table", "create", "copy", "-f", "f")
    client.load("copy", client.scan("t"))
    assert client.scan("copy").to_table() == client.scan("t").to_table()


def test_a_snapshot_is_held_for_as_long_as_its_scan_or_a_reader(node, client):
    load_numbers(client)
    with client.scan("t") as scan:
        client.scan(scan.snapshot).close()
        assert is_listed(node, scan)
    assert not is_listed(node, scan)
    with pytest.raises(ValueError, match="closed"):
        scan.to_table()

    none = node.run("snapshot", "list")
    reader = client.scan("t").to_reader()
    assert node.run("snapshot", "list") != none
    assert reader.read_all().num_rows == 1000
    assert node.run("snapshot", "list") == none


def test_an_idle_scan_renews_its_snapshot_and_a_detached_one_expires(node, client):
    load_numbers(client)
    kept, detached = (client.scan("t", keep_seconds=seconds) for seconds in (3, 4))
    detached.detach()
    for _ in range(300):
        node.run("gc")
        if not is_listed(node, detached):
            break
        time.sleep(0.2)
    with pytest.raises(ostraca.Error):
        detached.to_table()
    assert kept.to_table().num_rows == 1000


def test_a_gateway_serves_splits_and_takes_loads(client, tmp_path):
    load_numbers(client, 0, 600)
    with gateway(tmp_path) as other:
        remote = ostraca.Client(other.address)
        load_numbers(remote, 600, 1000)
        with remote.scan("t", **ROWS, splits=4) as scan:
            assert scan.to_table().to_pydict() == numbers(0, 1000).to_pydict()


def test_a_read_resumes_at_another_node_when_its_own_is_killed(node, tmp_path, caplog):
    node.run("table", "create", "t", "-f", "f")
    rows = load_noise(ostraca.Client(node.address), 4000)
    with gateway(tmp_path) as doomed:
        scan = ostraca.Client([doomed.address, node.address]).scan("t", splits=1)
        rest = scan.splits[0].batches()
        first = next(rest)
    with caplog.at_level(logging.INFO, "ostraca"), scan:
        cells = pa.Table.from_batches([first, *rest])
        assert "trying again" in caplog.text, "the read ended before the kill"
        assert cells["value"] == rows["v"]
        assert scan.to_table() == cells


def test_a_reader_that_is_dropped_early_releases_its_snapshot(node, client):
    load_noise(client, 1000)
    none = node.run("snapshot", "list")
    reader = client.scan("t", splits=8).to_reader()
    assert reader.read_next_batch()["row_key"][0].as_py() == b"0000"
    del reader
    assert node.run("snapshot", "list") == none


def test_a_source_that_fails_loads_nothing(client):
    def batches():
        yield from numbers(0, 1000).to_batches(100)
        raise ValueError("the source broke")

    load_numbers(client, 5, 6)
    source = pa.RecordBatchReader.from_batches(numbers(0, 1).schema, batches())
    with pytest.raises(pa.ArrowException, match="the source broke"):
        client.load("t", source, key="id", family="f", replace=True)
    assert records(client.scan("t", **ROWS), "n") == [(5,)]


def test_a_commit_shows_the_parts_that_it_names_and_no_others(client):
    load_numbers(client, 900, 1000)
    load = client.begin_load("t")

    def write(start):
        copy = pickle.loads(pickle.dumps(load))
        return copy.write_part(numbers(start, start + 100), key="id", family="f")

    with ThreadPoolExecutor(6) as pool:
        parts = list(pool.map(write, range(0, 600, 100)))
    assert client.scan("t").to_table().num_rows == 100
    for _ in range(2):
        assert load.commit(parts[:5], replace=True) == (500, 500)
    assert pc.sum(client.scan("t", **ROWS).to_table()["n"]).as_py() == sum(range(500))
    with pytest.raises(ostraca.Error) as refusal:
        load.abort()
    assert refusal.value.code == "FAILED_PRECONDITION"


def test_an_error_is_the_servers_message_and_nothing_else(node, client):
    def complaint(code, call):
        with pytest.raises(ostraca.Error) as caught:
            call()
        assert caught.value.code == code
        for noise in ("Flight returned", "gRPC", "context:", "Detail:"):
            assert noise not in str(caught.value)
        return str(caught.value)

    node.run("put", "t", "odd-row", "f:n=seven")
    nowhere = ostraca.Client(f"127.0.0.1:{free_port()}")
    stray = pa.table({"id": ["a"], "nope:q": [1]})
    assert "absent" in complaint("NOT_FOUND", lambda: client.scan("absent"))
    assert "odd-row" in complaint("INVALID_ARGUMENT", client.scan("t", **ROWS).to_table)
    assert "nope" in complaint("NOT_FOUND", lambda: client.load("t", stray, key="id"))
    assert "refused" in complaint("UNAVAILABLE", lambda: nowhere.schema("t"))


def test_a_token_is_in_no_repr(node, client):
    load_numbers(client)
    secretive = ostraca.Client(node.address, token="hunter2")
    scan = secretive.scan("t")
    assert "hunter2" not in repr(
        [secretive, scan, scan.splits, secretive.begin_load("t")]
    )


def test_one_huge_batch_of_small_cells_is_loaded_whole(node, client):

    rows = 300_000
    words = pa.DictionaryArray.from_arrays(pa.array([0] * rows, pa.int8()), ["x" * 100])
    table = pa.table({"row_key": range(rows), "f:n": range(rows), "f:word": words})
    name = "projects/local/instances/local/tables/t"
    raw = flight.connect(f"grpc://{node.address}")

    def act(action, **body):
        (result,) = raw.do_action(
            (action, json.dumps({"table": name, **body}).encode())
        )
        return json.loads(result.body.to_pybytes())

    begun = act("begin_load")
    put = flight.FlightDescriptor.for_command(json.dumps({"table": name, **begun}))
    writer, results = raw.do_put(put, table.schema)
    writer.write_table(table)
    writer.done_writing()
    part = json.loads(results.read().to_pybytes())["part"]
    assert act("commit_load", parts=[part], **begun) == {
        "records": rows,
        "cells": 2 * rows,
    }
    assert node.run("get", "t", "299999", "-c", "f:n", "--format", "raw") == "299999"
