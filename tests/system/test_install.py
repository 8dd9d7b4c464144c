"""Ostraca as a new user meets it: by the README, and installed outside the checkout.

What comes from the git URL is the last commit, not the working tree.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tty

import pytest

from manual import blocks
from rig import OSTRACA, ROOT, Node, free_port

GIT_URL = ROOT.as_uri()
# In the checkout's own, cargo would take the commit's crates for the working tree's.
CARGO_ENVIRONMENT = {**os.environ, "CARGO_TARGET_DIR": str(ROOT / "target/installs")}
LOAD_AND_SCAN = """
import ostraca, pyarrow
client = ostraca.Client()
client.load("t", pyarrow.table({"id": ["a"], "q": ["stored"]}), key="id", family="f")
print(client.scan("t").to_table()["value"].to_pylist())
"""


def run(*command, **options):
    return subprocess.check_output(command, text=True, timeout=1800, **options)


def shown_on_a_terminal(command, environment):
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as output:
        tty.setraw(output)
        line = f"{command} && echo END"
        subprocess.run(line, shell=True, env=environment, stdout=output, check=True)
        return b"".join(iter(shown.readline, b"END\n")).decode()


def assert_runs_the_readme(binary, folder):
    (_, start), *_ = blocks("README.md", "sh")
    arguments = start.partition("#")[0].partition(" -- ")[2].split()
    ports = {"OSTRACA_LISTEN": "127.0.0.1:0", "OSTRACA_HTTP": "off"}
    with contextlib.chdir(folder), Node([binary, *arguments], ports) as node:
        environment = {
            "PATH": str(binary.parent),
            "BIGTABLE_EMULATOR_HOST": node.address,
            "NO_GCE_CHECK": "true",
        }
        ((_, program),) = blocks("README.md", "python")
        printed = run(sys.executable, "-c", program, env=environment)
        assert printed == program.rpartition("# ")[2]
        ((_, session),) = blocks("README.md", "console")
        for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
            command, _, expected = step.partition("\n")
            assert shown_on_a_terminal(command, environment) == expected
    assert (folder / "ostraca-data/root").exists()


def test_the_readme_runs(tmp_path):
    assert_runs_the_readme(OSTRACA, tmp_path)


@pytest.mark.release
def test_cargo_installs_it_from_git(tmp_path):
    install = ["install", "--locked", "--git", GIT_URL, "ostraca", "--root", tmp_path]
    run("cargo", *install, cwd=tmp_path, env=CARGO_ENVIRONMENT)
    assert os.listdir(tmp_path / "bin") == ["ostraca"]
    assert_runs_the_readme(tmp_path / "bin/ostraca", tmp_path)


@pytest.mark.release
def test_the_archive_holds_a_server_that_runs(tmp_path):
    with tarfile.open(run(ROOT / "packaging/archive").strip()) as archive:
        archive.extractall(tmp_path)
    (unpacked,) = tmp_path.iterdir()
    assert list(unpacked.glob("licenses/tokio-1*/LICENSE"))
    assert_runs_the_readme(unpacked / "ostraca", tmp_path)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_python_package_installs(node, tmp_path, source):
    package = f"git+{GIT_URL}#subdirectory=python"
    if source == "wheel":
        build = ["wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT / "python"]
        run(sys.executable, "-m", "pip", *build)
        (package,) = tmp_path.glob("ostraca-*.whl")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", package)
    node.run("table", "create", "t", "--family", "f")
    python, server = tmp_path / "venv/bin/python", node.address
    environment = {"BIGTABLE_EMULATOR_HOST": server}
    printed = run(python, "-c", LOAD_AND_SCAN, cwd=tmp_path, env=environment)
    assert printed == "[b'stored']\n"


@pytest.mark.release
def test_a_rust_project_gets_the_client_without_the_server(node, tmp_path):
    run("cargo", "new", "--vcs", "none", tmp_path / "app")

    def cargo(*arguments):
        return run("cargo", *arguments, cwd=tmp_path / "app", env=CARGO_ENVIRONMENT)

    cargo("add", "--git", GIT_URL, "ostraca-client")
    cargo("add", "futures", "tokio", "--features", "tokio/macros")
    shutil.copy(ROOT / "client/examples/webtable.rs", tmp_path / "app/src/main.rs")
    assert "visits 1" in cargo("run", "--", node.address)
    crates = {line.split()[0] for line in cargo("tree", "--prefix=none").splitlines()}
    ours = {name.removeprefix("ostraca-") for name in crates if "ostraca" in name}
    assert ours == {"client", "model", "proto", "runtime"}
    assert not crates & {"object_store", "arrow-array", "zstd"}


def test_the_commands_of_the_compose_file_make_a_cluster(tmp_path):
    commands = re.findall(r"command: (.*)", (ROOT / "compose.yaml").read_text())
    with contextlib.ExitStack() as stack:
        for command in commands:
            address = f"127.0.0.1:{free_port()}"
            arguments = re.sub(r"node\d:8086", address, command).split()
            image = {"OSTRACA_STORE": str(tmp_path), "OSTRACA_LISTEN": address}
            node = stack.enter_context(Node([OSTRACA, *arguments], image))
        node.run("table", "create", "t", "--family", "f")
        assert len(json.loads(node.run("status", "--json"))["servers"]) == 3
