"""Timestamps, write validation and read-modify-write rules."""

import re
import time

import grpc
import pytest

import btkit as bt
from btkit import Cell, Code, append, delete_column, increment, int64, put, rejected

IA, NF = Code.INVALID_ARGUMENT, Code.NOT_FOUND
MAX = 2**63 - 1
LAST = MAX // 1000 * 1000
GOOD = put("f", b"q", 1000, b"v")
BAD = {
    "below-minus-one": (put("f", b"q", -1000, b"v"), IA),
    "i64-max": (put("f", b"q", MAX, b"v"), IA),
    "user-micros": (
        {**put("f", b"q", 1500, b"v"), "timestamp_origin": "USER_SPECIFIED"},
        IA,
    ),
    "no-kind": ({}, IA),
    "inverted-delete": (delete_column("f", b"q", start=2000, end=1000), IA),
    "empty-delete": (delete_column("f", b"q", start=1000, end=1000), IA),
    "negative-delete": (delete_column("f", b"q", start=-1000), IA),
    "micros-delete-start": (delete_column("f", b"q", start=1500), IA),
    "micros-delete-end": (delete_column("f", b"q", end=1500), IA),
    "add-to-plain-family": (bt.add("f", b"q", 1000, 1), IA),
    "delete-column-of-no-family": (delete_column("absent", b"q"), NF),
    "delete-no-family": (bt.delete_family("absent"), NF),
}


def stamps(table):
    return [cell.timestamp for cell in table.row(b"r")]


@pytest.mark.parametrize("case", BAD)
def test_bad_mutation_writes_nothing_by_any_route(table, case):
    bad, code = BAD[case]
    with rejected(code):
        table.write(b"r", GOOD, bad)
    with rejected(code):  # though its branch is not the one taken
        table.check_and_mutate(b"r", then=[bad], otherwise=[GOOD])
    codes = table.bulk({b"a": [GOOD], b"b": [GOOD, bad], b"c": [GOOD]})
    assert set(codes.values()) == {code}
    assert table.scan() == []


@pytest.mark.parametrize("entry", [{b"": [GOOD]}, {b"b": []}], ids=["key", "list"])
def test_empty_part_of_an_entry_fails_the_batch(table, entry):
    assert set(table.bulk({b"a": [GOOD], **entry}).values()) == {IA}
    assert table.scan() == []


@pytest.mark.parametrize(
    ("key", "mutations", "text"),
    [
        (b"", [GOOD], "Row keys must be non-empty"),
        (b"r", [], "No mutations provided"),
        (b"r", [put("f", b"q", 1, b"")], "^Timestamp granularity mismatch"),
        (b"r", [put("x", b"q", 0, b"")], "Requested column family not found"),
    ],
)
def test_errors_use_the_words_of_the_service(table, key, mutations, text):
    with pytest.raises(grpc.RpcError) as caught:
        table.write(key, *mutations)
    assert re.search(text, caught.value.details()), caught.value.details()


@pytest.mark.parametrize(("unit", "kept"), [("MILLIS", 1000), ("MICROS", 1999)])
def test_client_clock_is_cut_to_the_granularity(make_table, unit, kept):
    table = make_table(granularity=unit)
    origin = {"timestamp_origin": "CLIENT_AUTO_GENERATED"}
    table.write(b"r", {**put("f", b"q", 1999, b"v"), **origin})
    assert stamps(table) == [kept]


@pytest.mark.parametrize(("unit", "last"), [("MILLIS", LAST), ("MICROS", MAX)])
def test_largest_timestamp_is_within_an_open_range(make_table, unit, last):
    table = make_table(granularity=unit)
    table.write(b"r", put("f", b"q", last, b"v"), put("f", b"q", 0, b"v"))
    assert stamps(table) == [last, 0]
    assert [cell.timestamp for cell in table.row(b"r", bt.timestamps(1))] == [last]
    table.write(b"r", delete_column("f", b"q", start=1000))
    assert stamps(table) == [0]


def test_one_server_time_serves_the_whole_row(make_table):
    table = make_table(granularity="MICROS")
    table.write(b"r", *(put("f", b"%d" % n, -1, b"v") for n in range(500)))
    assert len(set(stamps(table))) == 1


@pytest.mark.parametrize(
    ("start", "end", "left"),
    [
        (0, 0, []),
        (0, 1000, [2000, 1000]),
        (1000, 2000, [2000, 0]),
        (2000, 0, [1000, 0]),
    ],
)
def test_delete_range_includes_its_start_only(table, start, end, left):
    table.write(b"r", *(put("f", b"q", stamp, b"v") for stamp in (0, 1000, 2000)))
    table.write(b"r", delete_column("f", b"q", start=start, end=end))
    assert stamps(table) == left


@pytest.mark.parametrize(
    "deletion",
    [delete_column("f", b"q", end=9000), bt.delete_family("f"), bt.delete_row()],
)
def test_delete_does_not_hide_a_later_write_of_an_older_cell(table, deletion):
    table.write(b"r", put("f", b"q", 5000, b"old"))
    table.write(b"r", deletion)
    table.write(b"r", GOOD)
    assert stamps(table) == [1000]


def test_batch_entries_for_one_row_apply_in_request_order(table):
    steps = [put("g", b"q", 0, b""), bt.delete_row(), put("f", b"q", 1000, b"x"), GOOD]
    entries = [{"row_key": b"r", "mutations": [step]} for step in steps]
    responses = table.data("MutateRows", entries=entries)
    assert all(e.HasField("status") for r in responses for e in r.entries)
    assert not any(r.HasField("rate_limit_info") for r in responses)
    assert table.row(b"r") == [Cell("f", b"q", 1000, b"v")]


@pytest.mark.parametrize(
    ("before", "amount", "after"),
    [(b"", 5, 5), (int64(3), -5, -2), (int64(MAX), 1, -MAX - 1), (int64(3), 0, 3)],
)
def test_increment_adds_a_version(table, before, amount, after):
    table.write(b"r", put("f", b"q", 1000, before))
    (cell,) = table.modify(b"r", increment("f", b"q", amount))
    assert cell.value == int64(after)
    assert cell.timestamp % 1000 == 0
    assert abs(cell.timestamp / 1e6 - time.time()) < 60
    assert table.row(b"r") == [cell, Cell("f", b"q", 1000, before)]


def test_append_replaces_a_cell_from_the_future(table):
    table.write(b"r", put("f", b"q", LAST, b"a"))
    reply = table.modify(b"r", append("f", b"q", b"b"), append("f", b"q", b""))
    assert reply == table.row(b"r") == [Cell("f", b"q", LAST, b"ab")]


@pytest.mark.parametrize(
    ("rules", "code"),
    [
        ([], IA),
        ([append("f", b"q", b"x"), {"family_name": "f"}], IA),
        ([append("f", b"q", b"x"), append("absent", b"q", b"x")], NF),
        ([append("f", b"q" * 16385, b"x")], IA),
        ([append("f", b"q", b"x"), increment("f", b"q", 1)], Code.FAILED_PRECONDITION),
    ],
)
def test_bad_rules_change_nothing(table, rules, code):
    with rejected(code):
        table.modify(b"r", *rules)
    assert table.scan() == []


@pytest.mark.parametrize("key", [b"", b"k" * 4097], ids=["empty", "long"])
def test_atomic_calls_check_the_row_key(table, key):
    with rejected(IA):
        table.modify(key, append("f", b"q", b"x"))
    with rejected(IA):
        table.check_and_mutate(key, then=[GOOD])


def test_predicate_counts_output_cells_not_values(table):
    table.write(b"r", GOOD)
    assert table.check_and_mutate(b"r", bt.STRIP_VALUE, then=[GOOD])
    assert table.check_and_mutate(b"r", bt.chain(bt.SINK, bt.BLOCK_ALL), then=[GOOD])
    assert not table.check_and_mutate(b"r", bt.skip_cells(1), then=[GOOD])
