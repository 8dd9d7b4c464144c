"""Instance administration, client configuration, and what the server refuses."""

import pytest
from google.api_core import exceptions
from google.cloud.bigtable import enums
from google.protobuf import empty_pb2, unknown_fields

import btkit as bt
from btkit import Code, rejected

DATA = "/google.bigtable.v2.Bigtable/"
TABLES = "/google.bigtable.admin.v2.BigtableTableAdmin/"
INSTANCES = "/google.bigtable.admin.v2.BigtableInstanceAdmin/"
IAM = "GetIamPolicy SetIamPolicy TestIamPermissions"
ABSENT = {
    "sql": (DATA, "PrepareQuery ExecuteQuery"),
    "changes": (DATA, "GenerateInitialChangeStreamPartitions ReadChangeStream"),
    "multiplexing": (DATA, "OpenTable OpenAuthorizedView OpenMaterializedView"),
    "table-iam": (TABLES, IAM),
    "instance-iam": (INSTANCES, IAM),
    "views": (TABLES, "CreateAuthorizedView GetAuthorizedView ListAuthorizedViews"),
    "snapshots": (TABLES, "SnapshotTable CreateTableFromSnapshot ListSnapshots"),
    "sql-views": (INSTANCES, "CreateLogicalView CreateMaterializedView"),
}
WRITE = [bt.put("f", b"q", 0, b"v")]
REQUESTS = {
    "ReadRows": {},
    "SampleRowKeys": {},
    "MutateRow": {"row_key": b"r", "mutations": WRITE},
    "MutateRows": {"entries": [{"row_key": b"r", "mutations": WRITE}]},
    "CheckAndMutateRow": {"row_key": b"r", "false_mutations": WRITE},
    "ReadModifyWriteRow": {"row_key": b"r", "rules": [bt.append("f", b"q", b"v")]},
}


@pytest.mark.parametrize("feature", ABSENT)
def test_absent_feature_is_unimplemented(server, feature):
    service, methods = ABSENT[feature]
    for method in methods.split():
        with rejected(Code.UNIMPLEMENTED):
            list(server.channel.unary_stream(service + method)(b"", timeout=5))


@pytest.mark.parametrize("method", REQUESTS)
def test_request_must_name_a_table_and_no_view(server, table, method):
    fields = REQUESTS[method]
    views = [{"authorized_view_name": f"{table.name}/authorizedViews/v"}]
    if not fields:
        views.append(
            {"materialized_view_name": f"{server.instance}/materializedViews/v"}
        )
    for view in views:
        with rejected(Code.UNIMPLEMENTED, *bt.REQUEST_ERRORS):
            server.data(method, **view, **fields)
        with rejected(Code.INVALID_ARGUMENT):
            table.data(method, **view, **fields)
    with rejected(Code.INVALID_ARGUMENT):
        server.data(method, **fields)
    with rejected(Code.NOT_FOUND):
        server.data(method, table_name=table.name + "x", **fields)
    assert table.scan() == []


def test_client_configuration_turns_multiplexing_off(server):
    # The Python client lacks this message, so its fields are read by number.
    call = server.channel.unary_unary(DATA + "GetClientConfiguration")
    reply = empty_pb2.Empty.FromString(call(b"", timeout=5))
    fields = {f.field_number: f.data for f in unknown_fields.UnknownFieldSet(reply)}
    assert fields == {2: b"", 3: 1}  # an all-zero session_configuration; stop_polling


def test_any_project_instance_and_profile_will_do(server, make_table):
    table = make_table(parent="projects/{{projectId}}/instances/i")
    table.write(b"r", *WRITE, app_profile_id="never-created")
    assert table.scan() == [b"r"]
    server.data("PingAndWarm", name="anything")


def test_instance_never_created_has_a_cluster_and_a_profile(legacy_instance):
    (cluster,), failed = legacy_instance.list_clusters()
    assert (cluster.state, list(failed)) == (enums.Cluster.State.READY, [])
    assert cluster.exists()
    assert [p.app_profile_id for p in legacy_instance.list_app_profiles()] == [
        "default"
    ]


@pytest.fixture
def created(legacy_instance):
    cluster = legacy_instance.cluster("first", location_id="here", serve_nodes=3)
    assert (
        legacy_instance.create(clusters=[cluster]).result(5).name
        == legacy_instance.name
    )
    yield legacy_instance
    legacy_instance.delete()


def test_instance_is_created_once_updated_and_listed(created):
    with pytest.raises(exceptions.AlreadyExists):
        created.create(clusters=[created.cluster("c", "here", serve_nodes=1)])
    created.display_name, created.labels = "Renamed", {"team": "a"}
    assert created.update().result(5).display_name == "Renamed"
    instances, _ = created._client.list_instances()
    (found,) = (each for each in instances if each.name == created.name)
    assert (found.display_name, found.labels) == ("Renamed", {"team": "a"})
    assert found.state == enums.Instance.State.READY


def test_clusters_are_created_resized_and_deleted(created):
    second = created.cluster("second", location_id="there", serve_nodes=1)
    assert second.create().result(5).name == second.name
    second.serve_nodes = 5
    assert second.update().result(5).serve_nodes == 5
    found = {(c.location_id, c.serve_nodes) for c in created.list_clusters()[0]}
    assert found == {("here", 3), ("there", 5)}
    second.delete()
    assert not second.exists()


def test_autoscaling_can_be_turned_on_and_off(created):
    limits = {"min_serve_nodes": 1, "max_serve_nodes": 4, "cpu_utilization_percent": 50}
    cluster = created.cluster("first", **limits)
    cluster.update().result(5)
    cluster.reload()
    assert cluster.max_serve_nodes == 4
    cluster.disable_autoscaling(2).result(5)
    cluster.reload()
    assert (cluster.serve_nodes, cluster.max_serve_nodes) == (2, 0)


def test_app_profile_is_created_updated_and_deleted(created):
    routing = enums.RoutingPolicyType
    profile = created.app_profile("batch", routing.ANY, description="old")
    assert profile.create(ignore_warnings=True).description == "old"
    with pytest.raises(exceptions.AlreadyExists):
        profile.create()
    changed = created.app_profile("batch", routing.SINGLE, "new", cluster_id="first")
    assert changed.update(ignore_warnings=True).result(5).name == profile.name
    profile.reload()
    assert (profile.description, profile.cluster_id) == ("new", "first")
    assert {p.app_profile_id for p in created.list_app_profiles()} == {
        "batch",
        "default",
    }
    profile.delete(ignore_warnings=True)
    assert not profile.exists()


def test_deleting_an_instance_takes_its_tables_unless_protected(
    server, legacy_instance, make_table
):
    plain, guarded = make_table(), make_table(deletion_protection=True)
    with pytest.raises(exceptions.FailedPrecondition):
        legacy_instance.delete()
    assert plain.scan() == []
    mask = {"paths": ["deletion_protection"]}
    server.admin("UpdateTable", table={"name": guarded.name}, update_mask=mask)
    legacy_instance.delete()
    assert legacy_instance.list_tables() == []
    with rejected(Code.NOT_FOUND):
        plain.scan()
