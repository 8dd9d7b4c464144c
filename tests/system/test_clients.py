"""Google's clients against three nodes. The programs are in tests/clients."""

import contextlib
import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import ROOT, Node, load_balancer, serve_command

CLIENTS = ROOT / "tests/clients"
PROGRAMS = ["python-data", "python-classic", "go", "java", "node"]
HBASE = pytest.param("hbase", marks=pytest.mark.thorough)
MAVEN = ["mvn", "--quiet", "--batch-mode"]
JAVA_FLAGS = [
    "-XX:TieredStopAtLevel=1",
    "--enable-native-access=ALL-UNNAMED",
    "--sun-misc-unsafe-memory-access=allow",
]
SPLITS = ["row0250", "row0500", "row0750"]

# 128 MiB. A stalled Node client buffers about 40 MiB, and the others 16 or less.
ARCHIVE_KEYS = [f"row{n:04}" for n in range(8192)]
ROW_BYTES = 16 << 10


def tool(name):
    path = shutil.which(name)
    assert path, f"{name} is not on PATH"
    return path


def build(client):
    """Returns the command that runs a client's scenario."""
    folder = CLIENTS / client
    run = functools.partial(subprocess.check_call, cwd=folder)
    match client.split("-"):
        case ["python", api]:
            return [sys.executable, CLIENTS / f"python/{api}_api.py"]
        case ["go"]:
            run(["go", "build", "-o", "target/scenario"])
            return [folder / "target/scenario"]
        case ["node"]:
            run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"])
            return [tool("node"), folder / "scenario.js"]
        case ["java" | "hbase"]:
            run(MAVEN)
            jars = (folder / "target/classpath").read_text()
            path = f"--class-path={folder / 'target/classes'}:{jars}"
            return [tool("java"), *JAVA_FLAGS, path, "Scenario"]
        case ["spark"]:
            run(MAVEN)
            return [sys.executable, folder / "scenario.py"]
        case ["cbt"]:
            # Without a file of credentials, even an empty one, it runs gcloud.
            credentials = f"-creds={folder / 'no-credentials.json'}"
            return [tool("cbt"), "-project=local", "-instance=local", credentials]


@pytest.fixture(scope="module")
def builds(request):
    """Builds the chosen tests' clients together, so downloads overlap compiles."""
    tests = [test for test in request.session.items if test.module is request.module]
    clients = {test.callspec.params["client"] for test in tests}
    with ThreadPoolExecutor() as pool:
        return {client: pool.submit(build, client) for client in clients}


@pytest.fixture
def program(client, builds):
    return builds[client].result()


class Cluster:
    """Nodes on one store, a load balancer, and the programs that call it."""

    def __init__(self, folder):
        self.folder, self.stack = folder, contextlib.ExitStack()
        self.nodes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stack.close()

    def start_node(self):
        flags = ["--store", self.folder / "store", "--http=off", "--balance=false"]
        self.nodes.append(self.stack.enter_context(Node(serve_command(*flags))))
        return self.nodes[-1]

    def balance(self, *nodes):
        """Sends clients to the first of these nodes that is alive."""
        ports = [int(node.address.rpartition(":")[2]) for node in nodes]
        self.address = self.stack.enter_context(load_balancer(ports))

    def owners(self, table):
        status = json.loads(self.nodes[-1].run("status", "--json", "--tablets"))
        return {t["server"] for t in status["tablets"] if t["table"].endswith(table)}

    def launch(self, *command):
        # Nothing else is inherited, so no client finds credentials or a proxy.
        environment = {
            "BIGTABLE_EMULATOR_HOST": self.address,
            "CBT_ENABLE_DIRECTPATH": "false",
            "NO_GCE_CHECK": "true",
            "HOME": str(self.folder),
            "PATH": os.environ["PATH"],
        }
        process = subprocess.Popen(
            command, cwd=self.folder, env=environment, stdout=subprocess.PIPE, text=True
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def run(self, *command):
        process = self.launch(*command)
        output, _ = process.communicate(timeout=180)
        assert process.returncode == 0
        return output


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.balance(*(cluster.start_node() for _ in range(3)))
        yield cluster


@pytest.mark.parametrize("client", [*PROGRAMS, HBASE])
def test_tour(program, cluster):
    cluster.run(*program, "tour")
    assert len(cluster.owners("sensors")) == 3


@pytest.mark.thorough
@pytest.mark.parametrize("client", ["spark"])
def test_tour_of_spark(program, cluster):
    splits = [f"--split={key}" for key in SPLITS]
    cluster.nodes[0].run("table", "create", "sensors", "-f", "data", *splits)
    cluster.run(*program)
    assert len(cluster.owners("sensors")) == 3


def cbt_cells(lines):
    """Yields (key, column, value) from what `cbt read` prints. Values stay escaped."""
    key = column = None
    for line in lines:
        if line.startswith("    "):
            yield key, column, line.strip()[1:-1]
        elif line.startswith("  "):
            column = line.split()[0]
        elif line.strip("-\n"):
            key = line.strip()


@pytest.mark.parametrize("client", ["cbt"])
def test_tour_of_cbt(program, cluster, tmp_path):
    def cbt(*arguments):
        return cluster.run(*program, *arguments).splitlines()

    def read(*options):
        return list(cbt_cells(cbt("read", "sensors", *options)))

    def written(rows):
        return [
            (f"row{n:04}", column, value)
            for n in rows
            for column, value in [("data:n", f"{n}"), ("data:square", f"{n * n}")]
        ]

    families = "families=data:maxversions=5,plain,scratch,totals:never:intsum"
    cbt("createtable", "sensors", families, f"splits={','.join(SPLITS)}")
    cbt("createfamily", "sensors", "stats")
    cbt("setgcpolicy", "sensors", "stats", "maxage=1d", "or", "maxversions=1")
    cbt("setgcpolicy", "sensors", "data", "maxversions=2")
    cbt("deletefamily", "sensors", "scratch")
    assert cbt("ls") == ["sensors"]
    assert [re.split(r"\t+", line)[:2] for line in cbt("ls", "sensors")[2:]] == [
        ["data", "versions() > 2"],
        ["plain", "<never>"],
        ["stats", "(age() > 1d || versions() > 1)"],
        ["totals", "<never>"],
    ]
    assert len(cluster.owners("sensors")) == 3

    records = [f"row{n:04},{n},{n * n}\n" for n in range(1000)]
    (tmp_path / "rows.csv").write_text("".join([",n,square\n", *records]))
    cbt("import", "sensors", "rows.csv", "column-family=data", "workers=2")
    assert cbt("count", "sensors") == ["1000"]
    assert read() == written(range(1000))
    assert read("reversed=true") == written(reversed(range(1000)))
    assert read("end=row0502", "reversed=true", "count=3") == written([501, 500, 499])
    assert read("start=row0248", "end=row0252", "regex=.*[09]") == written([249, 250])
    assert read("prefix=row075", "columns=data:n") == written(range(750, 760))[::2]

    cbt("set", "sensors", "versions", "data:v=a@1000", "data:v=b@2000", "data:v=c@3000")
    kept = [("versions", "data:v", value) for value in "cb"]
    assert list(cbt_cells(cbt("lookup", "sensors", "versions"))) == kept
    assert read("prefix=versions", "cells-per-column=1") == kept[:1]

    for amount in (9, -7):
        cbt("addtocell", "sensors", "counters", f"totals:sum={amount}@1000")
    assert read("prefix=counters") == [
        ("counters", "totals:sum", r"\x00" * 7 + r"\x02")
    ]

    cbt("deletecolumn", "sensors", "row0000", "data", "n")
    cbt("deleterow", "sensors", "row0001")
    assert read("start=row", "end=row0003") == written([0, 2])[1:]
    cbt("waitforreplication", "sensors")
    cbt("deleteallrows", "sensors")
    assert cbt("count", "sensors") == ["0"]
    cbt("deletetable", "sensors")
    assert cbt("ls") == []


def archived(key):
    return hashlib.sha256(key.encode()).hexdigest() * (ROW_BYTES // 64)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """A store that no node is using, with one large table in eight tablets."""
    folder = tmp_path_factory.mktemp("archive")
    records = folder / "rows.csv"
    with records.open("w") as file:
        file.write("key,text\n")
        file.writelines(f"{key},{archived(key)}\n" for key in ARCHIVE_KEYS)
    with Cluster(folder) as cluster:
        node = cluster.start_node()
        splits = [f"--split={key}" for key in ARCHIVE_KEYS[1024::1024]]
        node.run("table", "create", "archive", "-f", "data:versions=1", *splits)
        node.run("import", "archive", records, "--key=key", "--family=data")
        node.process.terminate()
        assert node.process.wait(60) == 0
    records.unlink()
    return folder / "store"


def scan(cluster, client, program, reverse):
    """Yields rows as a client prints them. While none is taken, the client stalls."""
    if client == "cbt":
        order = f"reversed={json.dumps(reverse)}"
        process = cluster.launch(*program, "read", "archive", order)
        yield from ((key, value) for key, _, value in cbt_cells(process.stdout))
    else:
        order = ["reversed"] if reverse else []
        process = cluster.launch(*program, "scan", *order)
        yield from (tuple(line.split()) for line in process.stdout)
    assert process.wait(60) == 0


@pytest.mark.parametrize("victim", ["owner", "gateway"])
@pytest.mark.parametrize(
    ("client", "order"),
    [
        *((client, "forward") for client in [*PROGRAMS, "cbt"]),
        *((client, "reverse") for client in ["go", "java", "cbt"]),
        pytest.param("hbase", "forward", marks=pytest.mark.thorough),
        pytest.param("hbase", "reverse", marks=pytest.mark.thorough),
    ],
)
def test_a_scan_outlives_a_node(client, order, victim, program, archive, tmp_path):
    """The node that dies owns every tablet. As "gateway", it also has the client."""
    keys = sorted(ARCHIVE_KEYS, reverse=order == "reverse")
    shutil.copytree(archive, tmp_path / "store")
    with Cluster(tmp_path) as cluster:
        doomed = cluster.start_node()
        assert doomed.run("count", "archive") == f"{len(keys)}\n"
        survivors = [cluster.start_node(), cluster.start_node()]
        cluster.balance(*([doomed] if victim == "gateway" else []), *survivors)

        rows = scan(cluster, client, program, order == "reverse")
        for key in keys[:100]:
            assert next(rows) == (key, archived(key))
        assert cluster.owners("archive") == {doomed.address}
        doomed.kill()
        # A client that sees this cannot have had the rest of the table in a buffer.
        witness = keys[len(keys) * 3 // 4]
        survivors[0].run("put", "archive", witness, "data:text=changed")
        for key, row in zip(keys[100:], rows, strict=True):
            assert row == (key, "changed" if key == witness else archived(key))
