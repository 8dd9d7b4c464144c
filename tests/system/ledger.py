"""Writers that remember what they were told, and check it against what is read."""

import collections
import os
import random
import threading
import time

os.environ["NO_GCE_CHECK"] = "true"  # read when google.auth is first imported

import grpc
from google.cloud.bigtable_v2.services.bigtable.transports import BigtableGrpcTransport
from google.cloud.bigtable_v2.types import (
    MutateRowRequest,
    ReadModifyWriteRowRequest,
    ReadRowsRequest,
)

TABLE = "projects/local/instances/local/tables/t"
FAMILIES = ["-f", "a:versions=1", "-f", "b:versions=1"]
DEADLINE_SECONDS = 8
REWRITTEN_ROWS = 150
REWRITTEN_BYTES = 4000
Code = grpc.StatusCode
PASSING_FAILURES = {Code.UNAVAILABLE, Code.UNKNOWN, Code.DEADLINE_EXCEEDED}


class Api:
    """Google's stubs, with no retries."""

    def __init__(self, address):
        options = [("grpc.max_reconnect_backoff_ms", 500)]
        channel = grpc.insecure_channel(address, options)
        self.calls = BigtableGrpcTransport(channel=channel)

    def write(self, key, version, value):
        cell = {"timestamp_micros": version * 1000, "value": value}
        cells = [{"set_cell": {"family_name": name, **cell}} for name in "ab"]
        request = MutateRowRequest(table_name=TABLE, row_key=key, mutations=cells)
        self.calls.mutate_row(request, timeout=DEADLINE_SECONDS)

    def increment(self, key, amount):
        rules = [{"family_name": "a", "increment_amount": amount}]
        request = ReadModifyWriteRowRequest(table_name=TABLE, row_key=key, rules=rules)
        row = self.calls.read_modify_write_row(request, timeout=DEADLINE_SECONDS).row
        return int.from_bytes(row.families[0].columns[0].cells[0].value, "big")

    def versions(self, rows, timeout=DEADLINE_SECONDS):
        """Each row's version, after checking that the row is whole."""
        cells, key = collections.defaultdict(list), b""
        request = ReadRowsRequest(table_name=TABLE, rows=rows)
        for message in self.calls.read_rows(request, timeout=timeout):
            for chunk in message._pb.chunks:
                key = chunk.row_key or key
                cells[key].append((chunk.timestamp_micros // 1000, chunk.value))
        for key, found in cells.items():
            version = found[0][0]
            assert found == [(version, content(key, version))] * 2, f"{key} is torn"
        return {key: found[0][0] for key, found in cells.items()}


def content(key, version):
    size = REWRITTEN_BYTES if b"rewritten" in key else 20
    return random.Random(b"%s %d" % (key, version)).randbytes(size)


class Writer:
    """Adds rows, rewrites others and counts, each call through a node chosen at random."""

    def __init__(self, number, apis):
        self.prefix, self.apis = b"%d/" % number, apis
        self.random = random.Random(number)
        # For each row: the version that was acknowledged or read, and the last one sent.
        self.promised, self.sent = {}, {}
        # The least and the most that each counter may hold. One in doubt is left alone.
        self.counters, self.count = {}, 0
        self.outcomes, self.last_round = collections.Counter(), 0.0

    def run(self, done: threading.Event):
        while not done.wait(0.02):
            began, row = time.monotonic(), self.random.randrange(REWRITTEN_ROWS)
            steps = [
                (self.write, b"row/added/%07d" % len(self.sent)),
                (self.read, b"row/rewritten/%03d" % row),
                (self.write, b"row/rewritten/%03d" % row),
                (self.increment, b"counter/%d" % len(self.counters)),
            ]
            if all([self.attempt(step, self.prefix + key) for step, key in steps]):  # noqa: C419
                self.last_round = began

    def attempt(self, step, key):
        try:
            step(self.random.choice(self.apis), key)
        except grpc.RpcError as error:
            assert error.code() in PASSING_FAILURES, error
            self.outcomes[f"calls that failed as {error.code().name}"] += 1
            return False
        self.outcomes[f"{step.__name__}s answered"] += 1
        return True

    def write(self, api, key):
        version = self.sent[key] = self.sent.get(key, 0) + 1
        api.write(key, version, content(key, version))
        self.promised[key] = version

    def read(self, api, key):
        self.check(key, api.versions({"row_keys": [key]}).get(key, 0))

    def check(self, key, version):
        promised, sent = self.promised.get(key, 0), self.sent.get(key, 0)
        assert promised <= version <= sent, f"{key} is at {version}, after {promised}"
        self.promised[key] = version

    def increment(self, api, key):
        try:
            count = api.increment(key, 1)
        except grpc.RpcError as error:
            # gRPC itself says UNAVAILABLE when a connection breaks.
            was_refused = error.code() == Code.UNAVAILABLE and any(
                words in error.details() for words in ("lease", "failed to connect")
            )
            if not was_refused:
                self.counters[key], self.count = (self.count, self.count + 1), 0
            raise
        self.count += 1
        assert count == self.count, f"{key} is {count}, not {self.count}"

    def check_everything(self, api):
        start, end = self.prefix + b"row/", self.prefix + b"row0"
        span = {"start_key_closed": start, "end_key_open": end}
        found = api.versions({"row_ranges": [span]}, timeout=300)
        for key in self.sent.keys() | found.keys():
            self.check(key, found.get(key, 0))
        last = self.prefix + b"counter/%d" % len(self.counters)
        for key, allowed in {**self.counters, last: [self.count]}.items():
            assert api.increment(key, 0) in allowed, key
