"""Row sets, the shape of the ReadRows stream, and garbage collection."""

import random
import time

import pytest

import btkit as bt
from btkit import MIB, Code, put, rejected

KEYS = [b"a", b"b", b"b\0", b"c", b"d", b"\xff"]
HOUR = 3600 * 10**6


def span(brackets, start, end):
    kind = {"[": "closed", "]": "closed", "(": "open", ")": "open"}
    return {
        f"start_key_{kind[brackets[0]]}": start,
        f"end_key_{kind[brackets[1]]}": end,
    }


@pytest.mark.parametrize(
    ("keys", "ranges", "expected"),
    [
        ([], [], KEYS),
        ([], [{}], KEYS),
        ([], [span("()", b"", b"")], KEYS),
        ([], [span("[]", b"c", b"")], KEYS[3:]),
        ([], [span("[]", b"b", b"b")], [b"b"]),
        ([], [span("(]", b"b", b"b\0")], [b"b\0"]),
        ([], [span("()", b"b", b"b\0")], []),
        ([], [span("()", b"b", b"d"), span("[)", b"a", b"b")], [b"a", b"b\0", b"c"]),
        ([b"d", b"b"], [span("[]", b"b", b"c"), span("[)", b"a", b"c")], KEYS[:5]),
        ([b"\xff", b"absent", b"a", b"a"], [], [b"a", b"\xff"]),
    ],
)
def test_row_set_is_a_union_in_either_direction(make_table, keys, ranges, expected):
    table = make_table(splits=[b"b", b"cc"])
    table.seed(KEYS)
    responses = table.data("ReadRows", rows={"row_keys": keys, "row_ranges": ranges})
    assert list(bt.assemble(responses)) == expected
    chosen = {"keys": keys, "ranges": ranges}
    assert table.scan(**chosen, limit=3) == expected[:3]
    assert table.scan(**chosen, reverse=True) == expected[::-1]
    assert table.scan(**chosen, reverse=True, limit=3) == expected[::-1][:3]


@pytest.mark.parametrize(
    "options",
    [
        {"keys": [b"a", b""]},
        {"limit": -1},
        *({"ranges": [span(brackets, b"k", b"k")]} for brackets in ("(]", "[)", "()")),
    ],
)
def test_bad_row_choice_is_invalid(table, options):
    with rejected(Code.INVALID_ARGUMENT):
        table.read(**options)


@pytest.mark.parametrize("reverse", [False, True])
def test_cells_arrive_in_one_order_whatever_the_direction(table, reverse):
    cells = [(f, q, t, b"v") for f in "fg" for q in (b"", b"q") for t in (1000, 0)]
    table.load({key: bt.puts(cells[::-1]) for key in KEYS})
    for count in (1, 3, 5):
        rows = table.read(bt.first_cells(count), reverse=reverse)
        assert [[c[:4] for c in row] for row in rows.values()] == [cells[:count]] * 6


@pytest.mark.parametrize(
    ("count", "size"), [(1, 5 * MIB), (80, 64 << 10), (3, 2 * MIB), (600, 0)]
)
def test_clients_read_a_large_row_between_small_ones(
    table, data_table, legacy_instance, count, size
):
    # With empty values, the qualifiers alone take the row past 4 MiB.
    padding, value = b"" if size else b"q" * 8000, random.Random(1).randbytes(size)
    cells = [("f", b"%03d" % n + padding, 1000, value) for n in range(count)]
    table.seed([b"a", b"z"])
    table.write(b"m", *bt.puts(cells))
    expected = {key: [(b"q", key)] for key in (b"a", b"z")}
    expected[b"m"] = [(cell[1], value) for cell in cells]
    modern = {
        row.row_key: [(cell.qualifier, cell.value) for cell in row]
        for row in data_table.read_rows({}, operation_timeout=20)
    }
    legacy = {
        row.row_key: [(q, cell.value) for q, (cell,) in row.cells["f"].items()]
        for row in legacy_instance.table(table.id).read_rows()
    }
    # Compared outside the assertion, so that a failure prints no megabytes.
    intact = (modern == expected, legacy == expected)
    assert intact == (True, True)


def test_messages_hold_whole_rows_and_stay_small(table):
    sizes = [200_000] * 12 + [3 * MIB] + [200_000] * 12
    table.load(
        {b"%02d" % n: [put("f", b"q", 0, bytes(s))] for n, s in enumerate(sizes)}
    )
    responses = table.data("ReadRows")
    assert len(bt.assemble(responses)) == len(sizes)
    for response in responses:
        rows = len(bt.assemble([response]))
        limit = 4 * MIB if rows == 1 else 1.25 * MIB
        size = response.ByteSize()
        assert size < limit
        assert not any(c.value_size or c.reset_row for c in response.chunks)


@pytest.mark.parametrize("keys", [[], [b"absent"]])
def test_stats_come_once_when_nothing_matches(table, keys):
    table.seed(KEYS)
    (only,) = table.data(
        "ReadRows",
        rows={"row_keys": keys},
        filter=bt.value_regex(b"nothing"),
        request_stats_view="REQUEST_STATS_FULL",
    )
    view = only.request_stats.full_read_stats_view
    assert view.request_latency_stats.HasField("frontend_server_latency")
    stats = view.read_iteration_stats
    assert (stats.rows_returned_count, stats.cells_returned_count) == (0, 0)
    assert not any(r.HasField("request_stats") for r in table.data("ReadRows"))


def versions(count):
    return {"max_num_versions": count}


def hours(count):
    return {"max_age": {"seconds": count * 3600}}


def union(*rules):
    return {"union": {"rules": rules}}


def intersection(*rules):
    return {"intersection": {"rules": rules}}


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        (versions(2), 2),
        (hours(4), 2),
        (union(versions(3), hours(2)), 1),
        (intersection(versions(3), hours(2)), 3),
        (union(versions(3), intersection(versions(1), hours(4))), 2),
        (union(), 4),
        (intersection(), 4),
    ],
)
def test_condemned_cells_are_hidden_under_a_new_or_changed_rule(make_table, rule, kept):
    table = make_table({"f": {"gc_rule": rule}, "g": {}})
    now = int(time.time()) * 10**6
    stamps = [now - age * HOUR for age in (1, 3, 5, 7)]
    table.write(b"r", *(put(f, b"q", stamp, b"v") for f in "fg" for stamp in stamps))
    table.alter({"id": "g", "update": {"gc_rule": rule}})
    assert [cell.timestamp for cell in table.row(b"r")] == stamps[:kept] * 2
    assert table.scan(bt.timestamps(0, stamps[kept - 1])) == []


def test_expired_cell_is_absent_for_every_kind_of_read(make_table):
    table = make_table({"f": {"gc_rule": hours(1)}})
    table.write(b"r", put("f", b"q", 0, bt.int64(40)))
    assert table.scan() == []
    assert not table.check_and_mutate(b"r", then=[bt.delete_row()])
    assert bt.values(table.modify(b"r", bt.increment("f", b"q", 2))) == [bt.int64(2)]


@pytest.mark.parametrize(
    "rule",
    [versions(-1), {"max_age": {"nanos": 999_000}}, union(*[versions(1)] * 130)],
    ids=["negative", "under-a-millisecond", "over-500-bytes"],
)
def test_bad_gc_rule_is_invalid(make_table, rule):
    with rejected(Code.INVALID_ARGUMENT):
        make_table({"f": {"gc_rule": rule}})
