"""Starts Ostraca and MinIO on loopback, and records the S3 requests between them."""

import contextlib
import http.client
import http.server
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
OSTRACA = ROOT / "target/debug/ostraca"
STRICT_NODE = ROOT / "target/debug/strict-node"
MINIO = ROOT / "target/minio/bin/minio"
KEY, SECRET = "testkey", "testsecret"
BUCKETS = ("data", "logs")


class Node:
    """A server process. Leaving a `with` block kills it with SIGKILL."""

    def __init__(self, command, environment=None):
        self.process = subprocess.Popen(
            command, env=environment or {}, stdout=subprocess.PIPE, text=True
        )
        _, _, self.address = self.process.stdout.readline().strip().partition("=")
        assert self.address, "the server did not start"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def run(self, *arguments):
        command = [OSTRACA, *arguments, "--endpoint", self.address]
        return subprocess.check_output(command, env={}, text=True, timeout=120)

    def assert_acceptance_suite_passes(self):
        subprocess.run(
            [sys.executable, "-B", "-m", "pytest", "--quiet"],
            cwd=ROOT / "tests/acceptance",
            env={**os.environ, "BIGTABLE_EMULATOR_HOST": self.address},
            check=True,
        )
        assert self.process.poll() is None


def serve_command(*flags):
    return [OSTRACA, "serve", "--listen", "127.0.0.1:0", *flags]


class Request(NamedTuple):
    method: str
    path: str
    is_copy: bool


class Recorder(http.server.BaseHTTPRequestHandler):
    """Passes a request on unchanged, so that its signature still holds."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        is_copy = "x-amz-copy-source" in self.headers
        self.server.requests.append(Request(self.command, self.path, is_copy))
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.minio_port)
        with contextlib.closing(upstream):
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            content = response.read()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


class Proxy(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, minio_port):
        super().__init__(("127.0.0.1", 0), Recorder)
        self.minio_port, self.requests = minio_port, []
        self.environment = {
            "AWS_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }

    def handle_error(self, request, client_address):
        # A killed server drops its connections.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until_ready(port):
    for _ in range(600):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
        with contextlib.suppress(OSError), contextlib.closing(connection):
            connection.request("GET", "/minio/health/cluster")
            if connection.getresponse().status == 200:
                return
        time.sleep(0.1)
    raise TimeoutError("MinIO did not start")


@contextlib.contextmanager
def minio_behind_proxy(folder):
    for bucket in BUCKETS:
        (folder / "drive" / bucket).mkdir(parents=True)
    port = free_port()
    environment = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    command = [MINIO, "server", folder / "drive", "--address", f"127.0.0.1:{port}"]
    with subprocess.Popen([*command, "--quiet"], env=environment) as minio:
        try:
            wait_until_ready(port)
            with Proxy(port) as proxy:
                threading.Thread(target=proxy.serve_forever, daemon=True).start()
                yield proxy
                proxy.shutdown()
        finally:
            minio.kill()
