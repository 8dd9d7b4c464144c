"""The real binary on each kind of store."""

import json
import shutil

import pytest

from rig import STRICT_NODE, Node, refusal, serve_command


def assert_no_list_or_copy(requests):
    assert {"GET", "PUT"} <= {request.method for request in requests}
    for method, path, is_copy in requests:
        bucket, _, key = path.lstrip("/").partition("/")
        is_bulk_delete = method == "POST" and bucket.endswith("?delete")
        assert is_bulk_delete or (key and "?" not in path), (method, path)
        assert not is_copy


def values(node):
    lines = node.run("scan", "t", "--format", "jsonl").splitlines()
    return {cell["row_key"]: cell["value"] for cell in map(json.loads, lines)}


def test_acceptance_suite_on_a_directory(tmp_path):
    with Node(serve_command("--store", tmp_path)) as node:
        node.assert_acceptance_suite_passes()


def test_acceptance_suite_on_a_store_that_cannot_list_copy_or_rename():
    with Node([STRICT_NODE]) as node:
        node.assert_acceptance_suite_passes()


def test_acceptance_suite_on_minio(s3):
    with Node(serve_command("--store", "s3://data/suite"), s3.environment) as node:
        node.assert_acceptance_suite_passes()
    assert_no_list_or_copy(s3.requests)


@pytest.mark.parametrize("log_flags", [[], ["--log-store", "s3://logs/a/b"]])
def test_every_row_survives_a_kill_and_an_empty_disk(s3, tmp_path, log_flags):
    cache = tmp_path / "cache"
    store = f"s3://data/kill/{len(log_flags)}"
    flags = ["--cache-dir", cache, "--lease", "2s", *log_flags]
    command = serve_command("--store", store, *flags)
    expected = {}
    with Node(command, s3.environment) as node:
        node.run("table", "create", "t", "-f", "f:versions=1", "--split", "5")
        steps = [["flush", "t"], ["flush", "t"], ["compact", "t", "--major"], ["gc"]]
        for number, step in enumerate([*steps, ["status"]]):
            for row in map(str, range(number, 30, 2)):
                expected[row] = f"{number}/{row}" * 2000
                node.run("put", "t", row, f"f:q={expected[row]}")
            node.run(*step)
    shutil.rmtree(cache)
    with Node(command, s3.environment) as node:
        assert values(node) == expected
    assert any(request.method == "POST" for request in s3.requests), "nothing deleted"
    assert_no_list_or_copy(s3.requests)


def test_the_log_can_move_only_after_a_clean_stop(s3, tmp_path):
    main, logs = ["--store", tmp_path], ["--log-store", "s3://logs/moving"]
    with Node(serve_command(*main, *logs), s3.environment) as node:
        node.run("table", "create", "t", "-f", "f")
        node.run("put", "t", "row", "f:q=kept")
    assert "with --log-store s3://logs/moving" in refusal({}, *main)
    assert "in use" in refusal(s3.environment, "--store", "memory://", *logs)
    with Node(serve_command(*main, *logs), s3.environment) as node:
        node.process.terminate()
        assert node.process.wait(60) == 0
    with Node(serve_command(*main)) as node:
        assert values(node) == {"row": "kept"}


@pytest.mark.parametrize(
    ("store", "changes", "cause"),
    [
        ("s3://no-such-bucket/x", {}, "the bucket does not exist"),
        ("s3://data/x", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "access was denied"),
        ("s3://data/x", {"AWS_ALLOW_HTTP": "false"}, "set AWS_ALLOW_HTTP=true"),
        ("s3://", {}, "names no bucket"),
    ],
)
def test_a_wrong_setting_gives_one_clear_message(s3, store, changes, cause):
    assert cause in refusal({**s3.environment, **changes}, "--store", store)


def test_missing_credentials_are_named(s3):
    # Should the check ever fail, the search for credentials must still stay on loopback.
    environment = {
        name: s3.environment[name] for name in ("AWS_ENDPOINT", "AWS_ALLOW_HTTP")
    }
    environment["AWS_METADATA_ENDPOINT"] = environment["AWS_ENDPOINT"]
    assert "set AWS_ACCESS_KEY_ID" in refusal(environment, "--store", "s3://data/x")
