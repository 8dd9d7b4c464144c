"""Table views, splits, schema changes and undeletion."""

import os

import pytest
from google.cloud import bigtable_admin_v2 as admin_v2

import btkit as bt
from btkit import Code, rejected

ONE_VERSION = {"gc_rule": {"max_num_versions": 1}}


@pytest.fixture
def admin(server):
    transport = bt.BigtableTableAdminGrpcTransport(
        host=os.environ["BIGTABLE_EMULATOR_HOST"], channel=server.channel
    )
    return admin_v2.BigtableTableAdminClient(transport=transport)


def samples(table, **fields):
    return [sample.row_key for sample in table.data("SampleRowKeys", **fields)]


@pytest.mark.parametrize(
    ("view", "schema", "states"),
    [
        ("VIEW_UNSPECIFIED", True, 0),
        ("NAME_ONLY", False, 0),
        ("SCHEMA_VIEW", True, 0),
        ("REPLICATION_VIEW", False, 1),
        ("ENCRYPTION_VIEW", False, 1),
        ("FULL", True, 1),
    ],
)
def test_view_chooses_the_fields(table, view, schema, states):
    found = table.admin("GetTable", view=view)
    assert found.name == table.name
    assert bool(found.column_families) == bool(found.granularity) == schema
    ready = admin_v2.Table.ClusterState.ReplicationState.READY
    assert [s.replication_state for s in found.cluster_states.values()] == [
        ready
    ] * states


def test_listing_shows_names_only_and_checks_the_page_size(server, table):
    (found,) = server.admin("ListTables", parent=server.instance).tables
    assert [field.name for field, _ in found.ListFields()] == ["name"]
    with rejected(Code.INVALID_ARGUMENT):
        server.admin("ListTables", parent=server.instance, page_size=-1)


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        (None, [b"c", b"m", b"t", b""]),
        ({"start_key_closed": b"d"}, [b"m", b"t", b""]),
        ({"start_key_open": b"c", "end_key_open": b"p"}, [b"m", b"p"]),
        ({"end_key_open": b"m"}, [b"c", b"m"]),
        ({"end_key_closed": b"m"}, [b"c", b"m"]),
        ({"start_key_closed": b"d", "end_key_closed": b"e"}, [b"e"]),
    ],
)
def test_initial_splits_are_sampled_at_once(make_table, bounds, expected):
    table = make_table(splits=[b"t", b"c", b"", b"m", b"c"])
    assert samples(table, row_range=bounds) == expected


def test_empty_table_with_no_families_has_one_sample(make_table):
    (only,) = make_table({}).data("SampleRowKeys")
    assert (only.row_key, only.offset_bytes) == (b"", 0)


def test_dropping_rows_keeps_splits_and_later_writes(make_table):
    table = make_table(splits=[b"\xff\xff\x01"], deletion_protection=True)
    table.seed([b"a", b"\xff", b"\xff\xff", b"\xff\xff\xff"])
    table.admin("DropRowRange", delete_all_data_from_table=False)
    table.admin("DropRowRange", row_key_prefix=b"\xff\xff")
    assert table.scan() == [b"a", b"\xff"]
    table.admin("DropRowRange", delete_all_data_from_table=True)
    table.seed([b"\xff\xff"])
    assert table.scan() == [b"\xff\xff"]
    assert samples(table) == [b"\xff\xff\x01", b""]


@pytest.mark.parametrize("together", [True, False])
def test_recreated_family_is_empty(table, together):
    table.write(b"r", bt.put("f", b"q", 0, b"f"), bt.put("g", b"q", 0, b"g"))
    steps = [{"id": "f", "drop": True}, {"id": "f", "create": {}}]
    for request in [steps] if together else [steps[:1], steps[1:]]:
        table.alter(*request)
    assert bt.values(table.row(b"r")) == [b"g"]
    table.write(b"r", bt.put("f", b"new", 0, b"new"))
    assert bt.values(table.row(b"r")) == [b"new", b"g"]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"id": "f", "create": {}}, Code.ALREADY_EXISTS),
        ({"id": "x", "update": ONE_VERSION}, Code.NOT_FOUND),
        ({"id": "x", "drop": True}, Code.NOT_FOUND),
    ],
)
def test_family_change_codes(table, change, code):
    with rejected(code):
        table.alter(change)


@pytest.mark.parametrize(
    ("paths", "code"),
    [
        ([], Code.INVALID_ARGUMENT),
        (["*"], Code.INVALID_ARGUMENT),
        (["column_families"], Code.UNIMPLEMENTED),
    ],
)
def test_update_table_checks_its_mask(server, table, paths, code):
    with rejected(code):
        server.admin(
            "UpdateTable", table={"name": table.name}, update_mask={"paths": paths}
        )


def test_update_table_changes_only_what_is_masked(admin, table):
    field = {"field_name": "id", "type_": {"bytes_type": {"encoding": {"raw": {}}}}}
    schema = {"fields": [field], "encoding": {"ordered_code_bytes": {}}}
    wanted = {"name": table.name, "row_key_schema": schema, "deletion_protection": True}
    operation = admin.update_table(
        table=wanted, update_mask={"paths": ["row_key_schema"]}
    )
    updated = operation.result(5)
    assert operation.metadata.name == table.name
    assert updated == admin.get_table(name=table.name)
    assert updated.row_key_schema.fields[0].field_name == "id"
    assert not updated.deletion_protection


def test_undelete_brings_back_the_rows(admin, table):
    table.seed([b"r"])
    table.admin("DeleteTable")
    operation = admin.undelete_table(name=table.name)
    assert operation.result(5).name == operation.metadata.name == table.name
    assert table.scan() == [b"r"]
    with rejected():
        table.admin("UndeleteTable")
    with rejected(Code.NOT_FOUND):
        table.server.admin("UndeleteTable", name=table.name + "x")


def test_consistency_token_is_tied_to_its_table(table, make_table):
    token = make_table().admin("GenerateConsistencyToken").consistency_token
    with rejected(Code.INVALID_ARGUMENT):
        table.admin("CheckConsistency", consistency_token=token)
