"""Starts Ostraca, MinIO and etcd on loopback, and records S3 requests."""

import contextlib
import http.client
import http.server
import os
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "target" / os.environ.get("PROFILE", "debug")
OSTRACA = BUILD / "ostraca"
STRICT_NODE = BUILD / "strict-node"
ETCD = ROOT / "target/etcd/usr/bin/etcd"
MINIO = ROOT / "target/minio/bin/minio"
KEY, SECRET = "testkey", "testsecret"
BUCKETS = ("data", "logs")


class Node:
    """A server process. Leaving a `with` block kills it with SIGKILL."""

    def __init__(self, command, environment=None, log=None):
        self.process = subprocess.Popen(
            command,
            env=environment or {},
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )
        _, _, self.address = self.process.stdout.readline().strip().partition("=")
        assert self.address, "the server did not start"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def run(self, *arguments):
        command = [OSTRACA, *arguments, "--endpoint", self.address]
        return subprocess.check_output(command, env={}, text=True, timeout=120)

    def fail(self, *arguments):
        command = [OSTRACA, *arguments, "--endpoint", self.address]
        return only_complaint(command, {})

    def assert_acceptance_suite_passes(self):
        subprocess.run(
            [sys.executable, "-B", "-m", "pytest", "--quiet"],
            cwd=ROOT / "tests/acceptance",
            env={**os.environ, "BIGTABLE_EMULATOR_HOST": self.address},
            check=True,
        )
        assert self.process.poll() is None


def serve_command(*flags):
    anywhere = [] if "--listen" in flags else ["--listen", "127.0.0.1:0"]
    return [OSTRACA, "serve", *anywhere, *flags]


def refusal(environment, *flags):
    return only_complaint(serve_command(*flags), environment)


def only_complaint(command, environment):
    ended = subprocess.run(
        command,
        env=environment,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    assert ended.returncode == 1
    (message,) = ended.stderr.splitlines()
    return message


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


def s3_environment(port):
    return {
        "AWS_ENDPOINT": f"http://127.0.0.1:{port}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
    }


class Proxy(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, minio_port):
        super().__init__(("127.0.0.1", 0), Recorder)
        self.minio_port, self.requests = minio_port, []
        self.environment = s3_environment(self.server_port)
        self.unrecorded_environment = s3_environment(minio_port)

    def handle_error(self, request, client_address):
        # A killed server drops its connections.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


def pour(source, sink):
    with contextlib.suppress(OSError):
        while chunk := source.recv(1 << 16):
            sink.sendall(chunk)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        for port in self.server.ports:
            with (
                contextlib.suppress(ConnectionRefusedError),
                socket.create_connection(("127.0.0.1", port)) as node,
            ):
                for end in (node, self.request):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                answers = threading.Thread(target=pour, args=(node, self.request))
                answers.start()
                pour(self.request, node)
                answers.join()
                return


@contextlib.contextmanager
def load_balancer(ports):
    """Passes each connection to the first port that takes it."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.ports, server.daemon_threads = ports, True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until_ready(port, path):
    for _ in range(600):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
        with contextlib.suppress(OSError), contextlib.closing(connection):
            connection.request("GET", path)
            if connection.getresponse().status == 200:
                return
        time.sleep(0.1)
    raise TimeoutError(f"nothing answers {path}")


class Disk:
    """A small file system in memory, mounted in a namespace of its own."""

    def __init__(self, folder, size):
        folder.mkdir()
        script = 'mount -t tmpfs -o "size=$1" disk "$0" && echo mounted && read -r _'
        self.holder = subprocess.Popen(
            ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder, size],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout.readline() == b"mounted\n"
        self.from_outside = Path(f"/proc/{self.holder.pid}/root{folder}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.holder.communicate()

    def inside(self, command):
        target = ["--target", str(self.holder.pid), "--preserve-credentials"]
        return [shutil.which("nsenter"), *target, "--user", "--mount", *command]

    @contextlib.contextmanager
    def full(self):
        path = self.from_outside / "filler"
        with path.open("wb") as filler:
            for _ in range(1000):
                with contextlib.suppress(OSError):
                    if free := shutil.disk_usage(self.from_outside).free:
                        end = os.fstat(filler.fileno()).st_size
                        os.posix_fallocate(filler.fileno(), end, free // 2 + 1)
        try:
            yield
        finally:
            path.unlink()


class Daemon:
    """A server that can be killed, and started again on the same port and data."""

    def __init__(self, command, environment, port, health_path):
        self.command, self.own_environment = command, environment
        self.port, self.health_path = port, health_path
        self.address = f"127.0.0.1:{port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.process = subprocess.Popen(
            self.command, env=self.own_environment, stderr=subprocess.DEVNULL
        )
        try:
            wait_until_ready(self.port, self.health_path)
        except TimeoutError:
            self.kill()
            raise

    def kill(self):
        self.process.kill()
        self.process.wait()


class Minio(Daemon):
    def __init__(self, folder, disk=None):
        for bucket in BUCKETS:
            top = disk.from_outside if disk else folder
            (top / "drive" / bucket).mkdir(parents=True)
        port = free_port()
        environment = {
            "HOME": str(folder),
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        flags = ["--quiet", "--address", f"127.0.0.1:{port}"]
        command = [MINIO, "server", folder / "drive", *flags]
        command = disk.inside(command) if disk else command
        super().__init__(command, environment, port, "/minio/health/cluster")
        self.environment = s3_environment(port)


class Etcd(Daemon):
    def __init__(self, folder):
        port, peers = free_port(), f"http://127.0.0.1:{free_port()}"
        clients, self.data = f"http://127.0.0.1:{port}", folder / "data"
        settings = {
            "data-dir": self.data,
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        }
        command = [ETCD, *(f"--{name}={value}" for name, value in settings.items())]
        super().__init__(command, {}, port, "/health")


@contextlib.contextmanager
def minio_behind_proxy(folder):
    with Minio(folder) as minio, Proxy(minio.port) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()
