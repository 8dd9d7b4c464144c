"""Google's Python data client against the cluster at BIGTABLE_EMULATOR_HOST.

data_api.py tour    uses each feature, and checks every answer
data_api.py scan    prints the table "archive", a row to a line
"""

import os
import random
import sys
from datetime import UTC, datetime, timedelta

import grpc
from google.cloud import bigtable_admin_v2 as admin_api
from google.cloud.bigtable import data
from google.cloud.bigtable.data import row_filters as filters
from google.cloud.bigtable.data.read_modify_write_rules import (
    AppendValueRule,
    IncrementRule,
)
from google.cloud.bigtable_admin_v2.services.bigtable_table_admin.transports import (
    BigtableTableAdminGrpcTransport,
)

ADDRESS = os.environ["BIGTABLE_EMULATOR_HOST"]
INSTANCE = "projects/local/instances/local"
SENSORS = f"{INSTANCE}/tables/sensors"
ROWS = range(1000)


def key(n):
    return b"row%04d" % n


def number(n):
    return (key(n), "data", b"n", 1000, b"%d" % n)


def parity(n):
    return (key(n), "data", b"parity", 2000, b"odd" if n % 2 else b"even")


def written(rows):
    return [cell(n) for n in rows for cell in (number, parity)]


def read(table, **query):
    return [
        (row.row_key, cell.family, cell.qualifier, cell.timestamp_micros, cell.value)
        for row in table.read_rows(data.ReadRowsQuery(**query))
        for cell in row
    ]


def schema(admin, table):
    splits = [key(250), key(500), key(750)]
    int64 = {"int64_type": {"encoding": {"big_endian_bytes": {}}}}
    families = {
        "data": {"gc_rule": {"max_num_versions": 5}},
        "scratch": {},
        "totals": {"value_type": {"aggregate_type": {"input_type": int64, "sum": {}}}},
    }
    admin.create_table(
        {
            "parent": INSTANCE,
            "table_id": "sensors",
            "table": {"column_families": families},
            "initial_splits": [{"key": split} for split in splits],
        }
    )
    either = [{"max_age": timedelta(days=1)}, {"max_num_versions": 1}]
    recent = admin_api.GcRule(union={"rules": either})
    two = admin_api.GcRule(max_num_versions=2)
    changes = [
        {"id": "stats", "create": {"gc_rule": recent}},
        {"id": "data", "update": {"gc_rule": two}},
        {"id": "scratch", "drop": True},
    ]
    admin.modify_column_families(name=SENSORS, modifications=changes)

    found = admin.get_table(name=SENSORS).column_families
    rules = {name: family.gc_rule for name, family in found.items()}
    assert rules == {"data": two, "stats": recent, "totals": admin_api.GcRule()}
    assert "sum" in found["totals"].value_type.aggregate_type
    assert [each.name for each in admin.list_tables(parent=INSTANCE)] == [SENSORS]
    assert [sample for sample, _ in table.sample_row_keys()] == [*splits, b""]


def bulk_writes(table):
    with table.mutations_batcher(flush_limit_mutation_count=300) as batcher:
        for n in ROWS:
            cells = [
                data.SetCell(family, qualifier, value, timestamp)
                for _, family, qualifier, timestamp, value in written([n])
            ]
            batcher.append(data.RowMutationEntry(key(n), cells))
    assert read(table) == written(ROWS)
    assert read(table, row_keys=[key(900), b"absent", key(3)]) == written([3, 900])

    shards = data.ReadRowsQuery().shard(table.sample_row_keys())
    assert len(shards) == 4
    rows = table.read_rows_sharded(shards)
    found = sorted((row.row_key, row[0].value) for row in rows)
    assert found == [(key(n), b"%d" % n) for n in ROWS]


def filtered_reads(table):
    def filtered(row_filter):
        rows = data.RowRange(key(248), key(252))
        return read(table, row_ranges=rows, row_filter=row_filter)

    column = filters.ColumnQualifierRegexFilter
    odd = filters.RowFilterChain([column("parity"), filters.LiteralValueFilter("odd")])
    assert filtered(filters.RowKeyRegexFilter(".*[09]")) == written([249, 250])
    numbers_of_odd = filters.ConditionalRowFilter(odd, column("n"))
    assert filtered(numbers_of_odd) == [number(249), number(251)]
    either = [filters.ValueRangeFilter(b"250", b"250"), odd]
    expected = [parity(249), number(250), parity(251)]
    assert filtered(filters.RowFilterUnion(either)) == expected
    expected = [parity(n) for n in range(248, 252)]
    assert filtered(filters.CellsRowOffsetFilter(1)) == expected


def versions(table):
    for timestamp, value in [(1000, "a"), (2000, "b"), (3000, "c")]:
        table.mutate_row("versions", data.SetCell("data", "v", value, timestamp))
    found = [(cell.timestamp_micros, cell.value) for cell in table.read_row("versions")]
    assert found == [(3000, b"c"), (2000, b"b")]


def counters(table):
    for amount, total, trail in [(5, 5, b"x"), (-7, -2, b"xx")]:
        rules = [
            IncrementRule("stats", "count", amount),
            AppendValueRule("stats", "trail", "x"),
        ]
        count, appended = table.read_modify_write_row("counters", rules)
        assert (int(count), appended.value) == (total, trail)
        table.mutate_row("counters", data.AddToCell("totals", "sum", amount, 1000))
        assert [int(cell) for cell in table.read_row("counters")["totals"]] == [total]


def conditional_writes(table):
    def claim(name):
        return table.check_and_mutate_row(
            "lock",
            filters.ColumnQualifierRegexFilter("owner"),
            true_case_mutations=data.SetCell("data", "waiting", name),
            false_case_mutations=data.SetCell("data", "owner", name),
        )

    assert [claim("ada"), claim("bob")] == [False, True]
    found = [(cell.qualifier, cell.value) for cell in table.read_row("lock")]
    assert found == [(b"owner", b"ada"), (b"waiting", b"bob")]


def large_rows(table):
    value = random.Random(0).randbytes(6 << 20)
    table.mutate_row("large", data.SetCell("data", "blob", value))
    assert [cell.value for cell in table.read_row("large")] == [value]


def backups(admin, client, table):
    states = admin.get_table({"name": SENSORS, "view": "REPLICATION_VIEW"})
    (cluster_id,) = states.cluster_states
    cluster = f"{INSTANCE}/clusters/{cluster_id}"
    expiry = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    wanted = {"source_table": SENSORS, "expire_time": expiry}
    admin.create_backup(parent=cluster, backup_id="nightly", backup=wanted).result()
    admin.drop_row_range({"name": SENSORS, "row_key_prefix": b"row"})
    rows = data.RowRange(b"row", b"rox")
    assert read(table, row_ranges=rows) == []

    (backup,) = admin.list_backups(parent=cluster)
    assert backup.name == f"{cluster}/backups/nightly"
    assert (backup.source_table, backup.expire_time) == (SENSORS, expiry)
    assert backup.state == admin_api.Backup.State.READY

    request = {"parent": INSTANCE, "table_id": "restored", "backup": backup.name}
    restored = admin.restore_table(request).result()
    assert restored.restore_info.backup_info.backup == backup.name
    with client.get_table("local", "restored") as copy:
        assert read(copy, row_ranges=rows) == written(ROWS)
    admin.delete_backup(name=backup.name)
    admin.delete_table(name=restored.name)


def tour(client):
    # The admin client ignores BIGTABLE_EMULATOR_HOST, so it is given a channel.
    transport = BigtableTableAdminGrpcTransport(channel=grpc.insecure_channel(ADDRESS))
    with (
        admin_api.BigtableTableAdminClient(transport=transport) as admin,
        client.get_table("local", "sensors") as table,
    ):
        schema(admin, table)
        bulk_writes(table)
        filtered_reads(table)
        versions(table)
        counters(table)
        conditional_writes(table)
        large_rows(table)
        backups(admin, client, table)


def scan(client):
    with client.get_table("local", "archive") as table:
        for row in table.read_rows_stream(data.ReadRowsQuery()):
            print(row.row_key.decode(), row[0].value.decode())


if __name__ == "__main__":
    with data.BigtableDataClient(project="local") as client:
        {"tour": tour, "scan": scan}[sys.argv[1]](client)
