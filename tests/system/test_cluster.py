"""Clusters of real processes, on each store and with each lock service."""

import contextlib
import json
import os
import shutil
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

from rig import (
    BUILD,
    OSTRACA,
    ROOT,
    Node,
    free_port,
    load_balancer,
    refusal,
    serve_command,
)

os.environ["NO_GCE_CHECK"] = "true"  # read when google.auth is first imported

from google.auth.credentials import AnonymousCredentials
from google.cloud.bigtable import data
from google.cloud.bigtable.data.read_modify_write_rules import IncrementRule

PLAIN, REMOTE = "directory-store", "minio-etcd"
PAIRS = [PLAIN, "directory-etcd", "minio-store", REMOTE]
DRILLS = {
    "kill-master": [PLAIN, REMOTE],
    "kill-server": [PLAIN, REMOTE],
    "masterless": [PLAIN],
    "freeze": [PLAIN, REMOTE],
    "growth": [PLAIN],
    "pauses": [PLAIN],
    "scans": [PLAIN],
    "scale": [],
}


def usual(pair, pairs, *values):
    marks = [] if pair in pairs else [pytest.mark.thorough]
    return pytest.param(*values, pair, marks=marks)


class Site(NamedTuple):
    flags: list
    environment: dict

    def start(self, *flags):
        return Node(serve_command(*self.flags, *flags), self.environment)


@pytest.fixture
def site(request, pair, tmp_path):
    store, environment, locks = tmp_path, {}, "store"
    if pair.startswith("minio"):
        store = f"s3://data/{uuid.uuid4().hex}"
        environment = request.getfixturevalue("s3").unrecorded_environment
    if pair.endswith("etcd"):
        locks = f"etcd://{request.getfixturevalue('etcd')}"
    return Site(["--store", store, "--locks", locks], environment)


def test_etcd_keeps_the_lock_contract(etcd):
    command = ["cargo", "test", "--workspace", "--locked", "--test", "contract"]
    output = subprocess.check_output(
        [*command, "--", "--ignored", "etcd"],
        cwd=ROOT,
        env={**os.environ, "OSTRACA_TEST_ETCD": etcd},
        text=True,
    )
    assert "1 passed" in output


@pytest.mark.parametrize(
    ("drill", "pair"),
    [usual(pair, pairs, drill) for drill, pairs in DRILLS.items() for pair in PAIRS],
)
def test_drill(drill, site):
    command = [BUILD / "ostraca-bench", "drill", drill, "--ostraca", OSTRACA]
    subprocess.run([*command, *site.flags], cwd=ROOT, env=site.environment, check=True)


@pytest.mark.parametrize("pair", [usual(pair, [REMOTE]) for pair in PAIRS])
def test_acceptance_suite_through_a_node_that_owns_no_tablet(site):
    with site.start(), site.start(), site.start("--roles", "gateway") as gateway:
        gateway.assert_acceptance_suite_passes()
        servers = json.loads(gateway.run("status", "--json"))["servers"]
        assert sorted(server["log_commits"] > 0 for server in servers) == [0, 1, 1]


def call_until(done, table, worker):
    """Returns how many rounds of calls it made. Any failure is raised."""
    key, rounds = f"{worker}", 0
    while not done.is_set():
        rounds += 1
        value = str(rounds).encode()
        table.mutate_row(key, data.SetCell("f", "plain", value, 1000))
        entries = [
            data.RowMutationEntry(f"{row}/{key}", data.SetCell("f", "q", value, 1000))
            for row in range(9)
        ]
        table.bulk_mutate_rows(entries)
        # The client retries neither of these.
        row = table.read_modify_write_row(key, IncrementRule("f", "count", 1))
        assert int(row.cells[0]) == rounds
        swap = data.SetCell("f", "checked", value, 1000)
        assert table.check_and_mutate_row(key, None, true_case_mutations=swap)
        query = data.ReadRowsQuery(row_keys=[entry.row_key for entry in entries])
        assert [row.cells[0].value for row in table.read_rows(query)] == [value] * 9
    return rounds


@pytest.mark.parametrize("pair", [usual(pair, [PLAIN, REMOTE]) for pair in PAIRS])
def test_a_rolling_restart_fails_no_call_of_the_python_client(site, monkeypatch):
    ports = [free_port() for _ in range(3)]
    addresses, done = [f"127.0.0.1:{port}" for port in ports], threading.Event()
    with contextlib.ExitStack() as stack:
        balancer = stack.enter_context(load_balancer(ports))
        monkeypatch.setenv("BIGTABLE_EMULATOR_HOST", balancer)
        nodes = [stack.enter_context(site.start("--listen", at)) for at in addresses]
        splits = [f"--split={key}" for key in range(1, 9)]
        nodes[0].run("table", "create", "t", "-f", "f:versions=1", *splits)
        client = data.BigtableDataClient(
            project="local", credentials=AnonymousCredentials()
        )
        table = stack.enter_context(stack.enter_context(client).get_table("local", "t"))
        pool = stack.enter_context(ThreadPoolExecutor(6))
        stack.callback(done.set)
        workers = [pool.submit(call_until, done, table, n) for n in range(6)]
        for at in [0, 1, 2] * 2:
            time.sleep(1.5)
            nodes[at].process.terminate()
            assert nodes[at].process.wait(60) == 0
            nodes[at] = stack.enter_context(site.start("--listen", addresses[at]))
        done.set()
        assert all(worker.result() > 10 for worker in workers)


@pytest.mark.parametrize("pair", [PLAIN])
def test_commands_and_examples(site):
    def layout():
        tablets = json.loads(one.run("status", "--json", "--tablets"))["tablets"]
        return [(tablet["start_key"], tablet["server"]) for tablet in tablets]

    with site.start("--balance=false") as one, site.start() as two:
        one.run("table", "create", "t", "-f", "f")
        two.run("put", "t", "row", "f:q=kept")
        two.run("split", "t", "g", "p")
        two.run("move", "t", "row", two.address)
        assert layout() == [("", one.address), ("g", one.address), ("p", two.address)]
        one.run("merge", "t", "p")
        one.run("drain", one.address)
        assert layout() == [("", two.address), ("g", two.address)]
        assert "draining" in one.run("status")
        assert "no other server" in one.fail("drain", two.address)
        assert "is draining" in one.fail("move", "t", "a", one.address)
        assert 'starts at "x"' in one.fail("merge", "t", "x")
        assert one.address in one.fail("move", "t", "a", "nowhere:1")
        one.run("drain", "--undo", one.address)
        one.run("move", "t", "row", one.address)
        for way in [[], ["--through-gateway"]]:
            assert two.run("get", "t", "row", "--format", "raw", *way) == "kept"
        for example, line in [("webtable", "visits 1"), ("bulk_load", "100000 rows")]:
            command = [BUILD / "examples" / example, one.address]
            assert line in subprocess.check_output(command, text=True)


@pytest.mark.parametrize("pair", [PLAIN])
def test_no_node_keeps_a_collected_file_open(site):
    def deleted_files():
        links = Path(f"/proc/{owner.process.pid}/fd").iterdir()
        return [to for to in map(os.path.realpath, links) if ".sst (deleted)" in to]

    with site.start("--roles", "master"), site.start() as owner:
        owner.run("table", "create", "t", "-f", "f")
        owner.run("put", "t", "row", "f:q=value")
        owner.run("compact", "t", "--major")
        assert owner.run("gc") != "objects deleted: 0\n"
        assert deleted_files() == []


def test_a_node_with_another_lock_service_is_refused(etcd, tmp_path):
    store, locks = ["--store", tmp_path / "store"], ["--locks", f"etcd://{etcd}"]
    with Node(serve_command(*store)) as node:
        node.run("table", "create", "t", "-f", "f")
        assert "uses leases in the store" in refusal({}, *store, *locks)
        node.run("put", "t", "row", "f:q=kept")
    with Node(serve_command(*store, *locks, "--switch-locks")) as node:
        assert "uses etcd cluster" in refusal({}, *store)
        assert node.run("get", "t", "row", "--format", "raw") == "kept"
        shutil.copytree(tmp_path / "store", tmp_path / "copy")
        assert "--switch-locks" in refusal({}, "--store", tmp_path / "copy", *locks)
    nobody = f"etcd://127.0.0.1:{free_port()}"
    assert "cannot use etcd at" in refusal({}, *store, "--locks", nobody)
    assert "etcd://HOST:PORT" in refusal({}, *store, "--locks", "etcd://no-port")


def test_a_copy_of_a_running_store_is_a_cluster_of_its_own(tmp_path):
    with Node(serve_command("--store", tmp_path / "store")) as original:
        original.run("table", "create", "t", "-f", "f")
        shutil.copytree(tmp_path / "store", tmp_path / "copy")
        with Node(serve_command("--store", tmp_path / "copy")) as copy:
            copy.run("put", "t", "row", "f:q=copy")
            assert original.run("scan", "t") == ""
            assert len(json.loads(original.run("status", "--json"))["servers"]) == 1
