"""Google's clients, and ours, over TLS with tokens."""

import http.client
import json
import shutil
import ssl
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

import ostraca
from manual import blocks
from rig import OSTRACA, ROOT, Node, free_port, refusal, serve_command

# In a process of its own, since gRPC reads its trusted certificates once.
OFFICIAL_CLIENT = """
import sys
from google.api_core.exceptions import GoogleAPICallError
from google.cloud.bigtable.data import BigtableDataClient, ReadRowsQuery, SetCell
from google.oauth2.credentials import Credentials

endpoint, token = sys.argv[1:]
client = BigtableDataClient(
    project="local", credentials=Credentials(token), client_options={"api_endpoint": endpoint}
)
with client, client.get_table("local", "people") as table:
    try:
        table.mutate_row("ada", SetCell("open", "via", "python", 1000))
        for row in table.read_rows(ReadRowsQuery()):
            print(*sorted({cell.family for cell in row}))
    except GoogleAPICallError as error:
        print(type(error).__name__)
"""


def run(*command, env=None, cwd=None):
    return subprocess.check_output(command, env=env, cwd=cwd, text=True, timeout=60)


def certify(folder):
    """Follows the manual, so that its commands are known to work."""
    (_, commands), *_ = blocks("docs/security.md", "sh")
    run("sh", "-ec", commands, cwd=folder)
    names = {"cert": "node.pem", "key": "node.key", "ca": "ca.pem"}
    return [f"--tls-{flag}={folder / name}" for flag, name in names.items()]


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured")
    tls, store, port = certify(folder), f"--store={folder / 'store'}", free_port()
    root = run(OSTRACA, "token", "create", "root", "--cluster-admin", store).strip()
    flags = ["--roles=gateway", f"--http=127.0.0.1:{port}"]
    logging = ["--log-format=json", "--slow-call=0s"]
    with (
        Node(serve_command(store, *tls, "--http=off")),
        (folder / "log").open("w") as log,
        Node(
            serve_command(store, *tls, *flags, *logging), {"OSTRACA_LOG": "trace"}, log
        ) as node,
    ):
        settings = {"OSTRACA_TOKEN": root, "OSTRACA_CA_FILE": str(folder / "ca.pem")}
        settings["BIGTABLE_EMULATOR_HOST"] = node.address

        def command(*arguments):
            return run(OSTRACA, *arguments, env=settings).strip()

        command("table", "create", "people", "-f", "open", "-f", "secret")
        command("put", "people", "ada", "open:name=Ada", "secret:pay=1")
        grants = ["--grant=read:people:open", "--grant=write:people:open"]
        yield SimpleNamespace(
            address=node.address.removeprefix("https://"),
            ca=str(folder / "ca.pem"),
            command=command,
            folder=folder,
            http_port=port,
            limited=command("token", "create", "limited", *grants),
            root=root,
            tls=tls,
        )


def test_googles_python_client_sees_what_its_token_may(secured):
    environment = {
        "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": secured.ca,
        "NO_GCE_CHECK": "true",
    }
    script = [sys.executable, "-c", OFFICIAL_CLIENT, secured.address]
    assert run(*script, secured.root, env=environment) == "open secret\n"
    assert run(*script, secured.limited, env=environment) == "open\n"
    assert run(*script, "wrong", env=environment) == "Unauthenticated\n"


def test_cbt_sees_what_its_token_may(secured):
    def cbt(token, *arguments):
        endpoints = [
            f"-{kind}-endpoint={secured.address}" for kind in ("data", "admin")
        ]
        flags = ["-project=local", "-instance=local", f"-cert-file={secured.ca}"]
        program = shutil.which("cbt")
        command = [program, *endpoints, *flags, f"-access-token={token}", *arguments]
        return run(*command, env={"HOME": str(secured.folder), "NO_GCE_CHECK": "true"})

    cbt(secured.limited, "set", "people", "ada", "open:via=cbt")
    assert "secret:pay" in cbt(secured.root, "read", "people")
    for arguments in (["read", "people"], ["ls", "people"]):
        seen = cbt(secured.limited, *arguments)
        assert "open" in seen and "secret" not in seen
    with pytest.raises(subprocess.CalledProcessError):
        cbt(secured.limited, "deleterow", "people", "ada")


def test_flight_sees_what_its_token_may(secured):
    def families(token):
        client = ostraca.Client(
            f"https://{secured.address}", token=token, ca_file=secured.ca
        )
        with client.scan("people") as scan:
            return set(scan.to_table()["family"].to_pylist())

    assert families(secured.root) == {"open", "secret"}
    assert families(secured.limited) == {"open"}


def test_metrics_are_served_over_tls_and_each_has_a_place_in_the_manual(secured):
    def get(path):
        trust = ssl.create_default_context(cafile=secured.ca)
        connection = http.client.HTTPSConnection(
            "127.0.0.1", secured.http_port, context=trust
        )
        connection.request(
            "GET", path, headers={"Authorization": f"Bearer {secured.root}"}
        )
        return connection.getresponse().read().decode()

    assert get("/healthz") == "ok\n"
    lines = get("/metrics").splitlines()
    names = [line.split()[2] for line in lines if line.startswith("# TYPE")]
    manual = (ROOT / "docs/operations.md").read_text()
    assert len(names) > 10
    for name in names:
        assert name.startswith("ostraca_") and name.removeprefix("ostraca_") in manual


def test_slow_calls_are_logged_as_json_and_tokens_never(secured):
    secured.command("get", "people", "ada", "--token", secured.limited)
    time.sleep(0.1)
    text = (secured.folder / "log").read_text()
    slow = [
        e for e in map(json.loads, text.splitlines()) if e["target"] == "ostraca::slow"
    ]
    assert (slow[-1]["method"], slow[-1]["caller"]) == ("Bigtable/ReadRows", "limited")
    assert "people" in slow[-1]["subject"]
    assert "ost_" not in text


def test_a_certificate_that_others_would_refuse_stops_the_start(secured):
    flags = ["--store=memory://", *secured.tls]
    assert "--tls-ca" in refusal({}, *flags[:-1])
    assert "not valid for name" in refusal({}, *flags, "--advertise=127.0.0.2:1")
