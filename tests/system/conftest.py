"""The servers that the system tests share."""

import pytest

from rig import Etcd, Node, minio_behind_proxy, serve_command


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with minio_behind_proxy(tmp_path_factory.mktemp("minio")) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def etcd(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd")) as server:
        yield server.address


@pytest.fixture
def node(tmp_path):
    """A fresh node, with its store in `tmp_path / "store"`."""
    with Node(serve_command("--store", tmp_path / "store")) as server:
        yield server
