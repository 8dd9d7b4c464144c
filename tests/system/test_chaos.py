"""Real processes under faults. CHAOS_SECONDS sets how long; every fault comes at least once."""

import collections
import contextlib
import itertools
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from ledger import FAMILIES, Api, Writer, content
from rig import OSTRACA, Disk, Etcd, Minio, Node, free_port, serve_command

NODES, WRITERS = 3, 6
RECOVERY_SECONDS = 180


class Cluster:
    """Each fault lasts for `seconds`, and is then undone."""

    def __init__(self, stack, folder, dice):
        self.stack, self.dice = stack, dice
        self.disk = stack.enter_context(Disk(folder / "disk", "3g"))
        self.minio = stack.enter_context(Minio(folder / "disk", self.disk))
        self.etcd = stack.enter_context(Etcd(folder))
        self.store = ["--store", "s3://data/chaos"]
        self.addresses = [f"127.0.0.1:{free_port()}" for _ in range(NODES)]
        self.nodes = [self.start(address) for address in self.addresses]

    def start(self, address):
        small = ["--memory", "64MiB", "--split-size", "1MiB"]
        locks = ["--locks", f"etcd://{self.etcd.address}"]
        command = serve_command(*self.store, *locks, *small, "--listen", address)
        return self.stack.enter_context(Node(command, self.minio.environment))

    def kill_nodes(self, seconds, count):
        victims = self.dice.sample(range(NODES), count)
        for at in victims:
            self.nodes[at].kill()
        time.sleep(seconds)
        for at in victims:
            self.nodes[at] = self.start(self.addresses[at])

    def kill_a_node(self, seconds):
        self.kill_nodes(seconds, 1)

    def kill_every_node(self, seconds):
        self.kill_nodes(seconds, NODES)

    def freeze_a_node(self, seconds):
        freeze(self.dice.choice(self.nodes).process, seconds)

    def freeze_the_store(self, seconds):
        freeze(self.minio.process, seconds)

    def kill_the_store(self, seconds):
        self.minio.kill()
        time.sleep(seconds)
        self.minio.start()

    def kill_etcd(self, seconds):
        self.etcd.kill()
        time.sleep(seconds)
        self.etcd.start()

    def lose_etcd_and_its_data(self, seconds):
        self.etcd.kill()
        shutil.rmtree(self.etcd.data)
        time.sleep(seconds)
        self.etcd.start()

    def fill_the_disk(self, seconds):
        with self.disk.full():
            time.sleep(seconds)

    def fsck(self):
        return fsck([OSTRACA, "fsck", *self.store], self.minio.environment)


FAULTS = [
    Cluster.kill_a_node,
    Cluster.kill_every_node,
    Cluster.freeze_a_node,
    Cluster.freeze_the_store,
    Cluster.kill_the_store,
    Cluster.kill_etcd,
    Cluster.lose_etcd_and_its_data,
    Cluster.fill_the_disk,
]


def freeze(process, seconds):
    process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    process.send_signal(signal.SIGCONT)


def fsck(command, environment):
    report = subprocess.check_output(command, env=environment, text=True, timeout=300)
    assert "the store is whole" in report
    return report


def wait_for_service(writers, running):
    """Until each writer has had a round in which every call succeeded."""
    began = time.monotonic()
    while any(writer.last_round < began for writer in writers):
        assert time.monotonic() < began + RECOVERY_SECONDS, "service did not resume"
        for future in filter(lambda future: future.done(), running):
            future.result()
        time.sleep(0.1)
    return time.monotonic() - began


def keep_busy(done, address):
    """These may fail during a fault. They keep files and tablets changing."""
    commands, succeeded = [["flush", "t"], ["compact", "t"], ["gc"]], set()
    for arguments in itertools.cycle(commands):
        if done.wait(1):
            break
        with contextlib.suppress(subprocess.TimeoutExpired):
            command = [OSTRACA, *arguments, "--endpoint", address]
            if subprocess.call(command, stdout=subprocess.DEVNULL, timeout=20) == 0:
                succeeded.add(arguments[0])
    assert len(succeeded) == len(commands)


@pytest.mark.timeout(7200)
def test_nothing_acknowledged_is_lost_in_chaos(tmp_path):
    end = time.monotonic() + float(os.environ.get("CHAOS_SECONDS", "0"))
    dice, done, counts = random.Random(0), threading.Event(), collections.Counter()
    with contextlib.ExitStack() as stack:
        cluster = Cluster(stack, tmp_path, dice)
        cluster.nodes[0].run("table", "create", "t", *FAMILIES)
        apis = [Api(address) for address in cluster.addresses]
        writers = [Writer(number, apis) for number in range(WRITERS)]
        pool = stack.enter_context(ThreadPoolExecutor(WRITERS + 1))
        stack.callback(done.set)
        running = [pool.submit(writer.run, done) for writer in writers]
        running.append(pool.submit(keep_busy, done, cluster.addresses[0]))
        faults, slowest = [], 0.0
        while not counts or faults or time.monotonic() < end:
            faults = faults or dice.sample(FAULTS, len(FAULTS))
            fault, seconds = faults.pop(), dice.choice([1, 4, 4, 12])
            time.sleep(dice.uniform(0, 3))
            print(f"{fault.__name__} for {seconds} s", flush=True)
            fault(cluster, seconds)
            counts[fault.__name__] += 1
            slowest = max(slowest, wait_for_service(writers, running))
            assert [node.process.poll() for node in cluster.nodes] == [None] * NODES
        done.set()
        for future in running:
            future.result()
        for writer in writers:
            writer.check_everything(apis[0])
            counts += writer.outcomes
        print(*(f"{count} {what}" for what, count in sorted(counts.items())), sep="\n")
        print(f"service resumed within {slowest:.1f} s", cluster.fsck(), sep="\n")


def test_a_full_disk_fails_writes_clearly_and_service_resumes(tmp_path):
    store = ["--store", tmp_path / "disk/store"]
    with (
        Disk(tmp_path / "disk", "64m") as disk,
        Node(disk.inside(serve_command(*store))) as node,
    ):
        node.run("table", "create", "t", *FAMILIES)
        api = Api(node.address)
        writer = Writer(0, [api])
        keys = (b"0/row/rewritten/%d" % number for number in itertools.count())
        with disk.full():
            with pytest.raises(grpc.RpcError) as failure:
                for key in itertools.islice(keys, 1000):
                    writer.write(api, key)
            assert failure.value.code() == grpc.StatusCode.UNAVAILABLE
            assert "No space left on device" in failure.value.details()
        key = next(keys)
        writer.write(api, key)
        assert api.versions({"row_keys": [key]}) == {key: 1}
        node.kill()
        with Node(disk.inside(serve_command(*store))) as restarted:
            writer.check_everything(Api(restarted.address))
        fsck(disk.inside([OSTRACA, "fsck", *store]), {})


def test_a_store_outage_fails_writes_clearly_and_service_resumes(tmp_path):
    command = serve_command("--store", "s3://data/outage")
    with Minio(tmp_path) as minio, Node(command, minio.environment) as node:
        node.run("table", "create", "t", *FAMILIES)
        api, key = Api(node.address), b"row"
        api.write(key, 1, content(key, 1))
        minio.kill()
        # The second comes after the lease has lapsed.
        for _ in range(2):
            with pytest.raises(grpc.RpcError) as failure:
                api.write(key, 1, content(key, 1))
            assert failure.value.code() == grpc.StatusCode.UNAVAILABLE
            assert "Connection refused" in failure.value.details()
        minio.start()
        api.write(key, 2, content(key, 2))
        assert api.versions({"row_keys": [key]}) == {key: 2}
