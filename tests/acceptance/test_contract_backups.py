"""Backups and the long-running operations they return."""

import datetime
import os

import pytest
from google.api_core import exceptions
from google.cloud import bigtable_admin_v2 as admin_v2

import btkit as bt


@pytest.fixture
def admin(server):
    transport = bt.BigtableTableAdminGrpcTransport(
        host=os.environ["BIGTABLE_EMULATOR_HOST"], channel=server.channel
    )
    return admin_v2.BigtableTableAdminClient(transport=transport)


@pytest.fixture
def cluster(server, admin):
    yield f"{server.instance}/clusters/c1"
    for backup in list(admin.list_backups(parent=f"{server.instance}/clusters/-")):
        admin.delete_backup(name=backup.name)


def after(**delay):
    now = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
    return now + datetime.timedelta(**delay)


def back_up(admin, cluster, table, backup_id="b", hours=24):
    backup = {"source_table": table.name, "expire_time": after(hours=hours)}
    return admin.create_backup(parent=cluster, backup_id=backup_id, backup=backup)


def restore(admin, server, backup, table_id):
    request = {"parent": server.instance, "table_id": table_id, "backup": backup.name}
    return admin.restore_table(request)


def test_backup_outlives_its_table_and_restores_without_gc_rules(
    server, admin, cluster, make_table
):
    table = make_table({"f": {"gc_rule": {"max_num_versions": 1}}})
    table.seed([b"before"])
    operation = back_up(admin, cluster, table)
    backup = operation.result(5)
    assert backup.name == operation.metadata.name == f"{cluster}/backups/b"
    assert backup.state == admin_v2.Backup.State.READY
    assert backup.start_time <= backup.end_time
    table.seed([b"after"])
    with pytest.raises(exceptions.AlreadyExists):
        back_up(admin, cluster, table)
    with pytest.raises(exceptions.AlreadyExists):
        restore(admin, server, backup, table.id)
    table.admin("DeleteTable")
    assert admin.get_backup(name=backup.name) == backup

    operation = restore(admin, server, backup, table.id)
    info = operation.result(5).restore_info.backup_info
    assert (info.backup, info.source_table) == (backup.name, table.name)
    assert operation.metadata.optimize_table_operation_name == ""
    admin.delete_backup(name=backup.name)
    assert table.scan() == [b"before"]
    assert table.families()["f"].gc_rule.WhichOneof("rule") is None
    for call in (admin.get_backup, admin.delete_backup):
        with pytest.raises(exceptions.NotFound):
            call(name=backup.name)


@pytest.mark.parametrize("hours", [5, 91 * 24])
def test_backup_expiry_is_bounded(admin, cluster, table, hours):
    with pytest.raises(exceptions.InvalidArgument):
        back_up(admin, cluster, table, hours=hours)
    name, mask = (
        back_up(admin, cluster, table).result(5).name,
        {"paths": ["expire_time"]},
    )
    good, bad = ({"name": name, "expire_time": after(hours=h)} for h in (48, hours))
    admin.update_backup(backup=good, update_mask=mask)
    with pytest.raises(exceptions.InvalidArgument):
        admin.update_backup(backup=bad, update_mask=mask)
    assert admin.get_backup(name=name).expire_time == good["expire_time"]


def test_backups_list_newest_first_across_pages(server, admin, cluster, table):
    names = [back_up(admin, cluster, table, id_).result(5).name for id_ in "bca"]
    request = {"parent": f"{server.instance}/clusters/-", "page_size": 2}
    assert [backup.name for backup in admin.list_backups(request)] == names[::-1]
    assert not list(admin.list_backups(parent=f"{server.instance}/clusters/other"))


def test_copy_stands_alone_lasts_30_days_and_is_not_copied(
    server, admin, cluster, table
):
    def copy_of(source, backup_id, days):
        return admin.copy_backup(
            parent=cluster,
            backup_id=backup_id,
            source_backup=source.name,
            expire_time=after(days=days),
        ).result(5)

    table.seed([b"r"])
    original = back_up(admin, cluster, table).result(5)
    with pytest.raises(exceptions.InvalidArgument):
        copy_of(original, "copy", 31)
    copy = copy_of(original, "copy", 29)
    assert (copy.source_backup, copy.source_table) == (original.name, table.name)
    with pytest.raises(exceptions.BadRequest):
        copy_of(copy, "again", 1)
    admin.delete_backup(name=original.name)
    table.admin("DeleteTable")
    restore(admin, server, copy, table.id).result(5)
    assert table.scan() == [b"r"]


def test_copy_cannot_be_extended_past_30_days(admin, cluster, table):
    source = back_up(admin, cluster, table).result(5).name
    copy = admin.copy_backup(
        parent=cluster, backup_id="c", source_backup=source, expire_time=after(days=1)
    ).result(5)
    wanted = {"name": copy.name, "expire_time": after(days=31)}
    with pytest.raises(exceptions.InvalidArgument):
        admin.update_backup(backup=wanted, update_mask={"paths": ["expire_time"]})


def test_backup_id_is_unique_across_clusters(server, admin, cluster, table):
    # Unlike on Cloud Bigtable: a backup is a snapshot, which belongs to the instance.
    back_up(admin, cluster, table).result(5)
    with pytest.raises(exceptions.AlreadyExists):
        back_up(admin, f"{server.instance}/clusters/c2", table)


def test_finished_operation_can_be_polled(admin, cluster, table):
    first, second = (back_up(admin, cluster, table, id_).operation for id_ in "ab")
    assert first.done
    assert first.name != second.name
    operations = admin.transport.operations_client
    assert operations.get_operation(first.name) == first
    operations.cancel_operation(first.name)
    operations.delete_operation(first.name)
    with pytest.raises(exceptions.NotFound):
        operations.get_operation(first.name)
    assert list(operations.list_operations(f"operations/{cluster}", "")) == [second]
