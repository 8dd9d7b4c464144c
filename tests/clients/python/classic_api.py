"""Google's classic Python client against the cluster at BIGTABLE_EMULATOR_HOST.

classic_api.py tour    uses each feature, and checks every answer
classic_api.py scan    prints the table "archive", a row to a line
"""

import os
import random
import sys
from datetime import UTC, datetime, timedelta

from google.cloud import bigtable
from google.cloud.bigtable import row_filters as filters
from google.cloud.bigtable.column_family import (
    GCRuleUnion,
    MaxAgeGCRule,
    MaxVersionsGCRule,
)
from google.cloud.bigtable.row_set import RowSet

ROWS = range(1000)


def second(n):
    return datetime.fromtimestamp(n, UTC)


def key(n):
    return b"row%04d" % n


def number(n):
    return (key(n), "data", b"n", second(1), b"%d" % n)


def parity(n):
    return (key(n), "data", b"parity", second(2), b"odd" if n % 2 else b"even")


def written(rows):
    return [cell(n) for n in rows for cell in (number, parity)]


def read(table, **query):
    return [
        (row.row_key, family, qualifier, cell.timestamp, cell.value)
        for row in table.read_rows(**query)
        for family, columns in row.cells.items()
        for qualifier, cells in columns.items()
        for cell in cells
    ]


def put(table, row_key, qualifier, value, timestamp=None):
    row = table.direct_row(row_key)
    row.set_cell("data", qualifier, value, timestamp)
    assert row.commit().code == 0


def schema(instance, table):
    splits = [key(250), key(500), key(750)]
    assert not table.exists()
    table.create(splits, {"data": MaxVersionsGCRule(5), "scratch": None})
    recent = GCRuleUnion([MaxAgeGCRule(timedelta(days=1)), MaxVersionsGCRule(1)])
    table.column_family("stats", recent).create()
    table.column_family("data", MaxVersionsGCRule(2)).update()
    table.column_family("scratch").delete()

    rules = {name: each.gc_rule for name, each in table.list_column_families().items()}
    assert rules == {"data": MaxVersionsGCRule(2), "stats": recent}
    assert instance.list_tables() == [table]
    assert [sample.row_key for sample in table.sample_row_keys()] == [*splits, b""]


def bulk_writes(table):
    rows = {key(n): table.direct_row(key(n)) for n in ROWS}
    for row_key, family, qualifier, timestamp, value in written(ROWS):
        rows[row_key].set_cell(family, qualifier, value, timestamp)
    statuses = table.mutate_rows(list(rows.values()))
    assert [status.code for status in statuses] == [0] * len(ROWS)
    assert read(table) == written(ROWS)

    chosen = RowSet()
    for row_key in [key(900), b"absent", key(3)]:
        chosen.add_row_key(row_key)
    assert read(table, row_set=chosen) == written([3, 900])


def filtered_reads(table):
    def filtered(row_filter):
        return read(table, start_key=key(248), end_key=key(252), filter_=row_filter)

    column = filters.ColumnQualifierRegexFilter
    odd = filters.RowFilterChain([column("parity"), filters.ValueRegexFilter("odd")])
    assert filtered(filters.RowKeyRegexFilter(".*[09]")) == written([249, 250])
    numbers_of_odd = filters.ConditionalRowFilter(odd, column("n"))
    assert filtered(numbers_of_odd) == [number(249), number(251)]
    either = [filters.ValueRangeFilter(b"250", b"250"), odd]
    expected = [parity(249), number(250), parity(251)]
    assert filtered(filters.RowFilterUnion(either)) == expected
    early = filters.TimestampRangeFilter(filters.TimestampRange(end=second(2)))
    assert filtered(early) == [number(n) for n in range(248, 252)]


def versions(table):
    for n, value in enumerate([b"a", b"b", b"c"], start=1):
        put(table, b"versions", b"v", value, second(n))
    found = list(table.read_row(b"versions").cell_values("data", b"v"))
    assert found == [(b"c", 3_000_000), (b"b", 2_000_000)]


def counters(table):
    for amount, total, trail in [(5, 5, b"x"), (-7, -2, b"xx")]:
        row = table.append_row(b"counters")
        row.increment_cell_value("stats", b"count", amount)
        row.append_cell_value("stats", b"trail", b"x")
        found = {name: value for name, [(value, _)] in row.commit()["stats"].items()}
        assert found == {b"count": total.to_bytes(8, signed=True), b"trail": trail}


def conditional_writes(table):
    def claim(name):
        owned = filters.ColumnQualifierRegexFilter("owner")
        row = table.conditional_row(b"lock", owned)
        row.set_cell("data", b"waiting", name, state=True)
        row.set_cell("data", b"owner", name, state=False)
        return row.commit()

    assert [claim(b"ada"), claim(b"bob")] == [False, True]
    columns = table.read_row(b"lock").cells["data"]
    found = {name: cell.value for name, [cell] in columns.items()}
    assert found == {b"owner": b"ada", b"waiting": b"bob"}


def large_rows(table):
    value = random.Random(0).randbytes(6 << 20)
    put(table, b"large", b"blob", value)
    assert table.read_row(b"large").cell_value("data", b"blob") == value


def backups(instance, table):
    (cluster,), _ = instance.list_clusters()
    expiry = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    table.backup("nightly", cluster.cluster_id, expiry).create().result()
    table.drop_by_prefix(b"row")
    rows = {"start_key": b"row", "end_key": b"rox"}
    assert read(table, **rows) == []

    (backup,) = table.list_backups()
    assert (backup.backup_id, backup.source_table) == ("nightly", table.name)
    assert backup.expire_time.seconds == expiry.timestamp()

    backup.restore("restored").result()
    restored = instance.table("restored")
    assert read(restored, **rows) == written(ROWS)
    backup.delete()
    restored.delete()
    assert not backup.exists() and not restored.exists()


def tour(instance):
    table = instance.table("sensors")
    schema(instance, table)
    bulk_writes(table)
    filtered_reads(table)
    versions(table)
    counters(table)
    conditional_writes(table)
    large_rows(table)
    backups(instance, table)


def scan(instance):
    for row in instance.table("archive").read_rows():
        print(row.row_key.decode(), row.cell_value("data", b"text").decode())


if __name__ == "__main__":
    # Without the variable, the client would look for credentials and call Google.
    if not os.environ.get("BIGTABLE_EMULATOR_HOST"):
        sys.exit("BIGTABLE_EMULATOR_HOST is not set")
    client = bigtable.Client(project="local", admin=True)
    {"tour": tour, "scan": scan}[sys.argv[1]](client.instance("local"))
