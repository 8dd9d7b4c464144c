"""Connections to a cluster's nodes, and the rule for trying another."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pyarrow import flight

from ostraca.commands import Json
from ostraca.errors import Error, readable_errors

_PATIENCE_SECONDS = 60.0
_PAUSE_SECONDS = 0.25
_CHANNEL_OPTIONS = [
    # Calls have no deadline, so only pings notice a node that has gone silent.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_reconnect_backoff_ms", 1000),
]

_log = logging.getLogger("ostraca")


class Node(NamedTuple):
    client: flight.FlightClient
    options: flight.FlightCallOptions

    def act(self, action: str, **body: object) -> Json:
        (result,) = self.client.do_action(
            (action, json.dumps(body).encode()), self.options
        )
        answer: Json = json.loads(result.body.to_pybytes())
        return answer


class Nodes:
    def __init__(
        self,
        endpoints: Sequence[str],
        token: str | None,
        authorities: bytes | None,
        was_reached: bool = False,
    ) -> None:
        self.endpoints = endpoints
        self.was_reached = was_reached
        self._token, self._authorities = token, authorities
        self._nodes = [self._connect(endpoint) for endpoint in endpoints]

    def __reduce__(self) -> tuple[object, ...]:
        settings = self.endpoints, self._token, self._authorities, self.was_reached
        return Nodes, settings

    def __getitem__(self, turn: int) -> Node:
        return self._nodes[turn % len(self._nodes)]

    def call[T](
        self,
        request: Callable[[Node], T],
        first: int = 0,
        patience: float = _PATIENCE_SECONDS,
    ) -> T:
        """Makes a request that is safe to repeat, at one node after another."""
        attempts = Attempts(self, first, patience)
        while True:
            try:
                with readable_errors():
                    answer = request(attempts.node)
            except Error as error:
                attempts.move_on(error)
            else:
                self.was_reached = True
                return answer

    def act(self, action: str, **body: object) -> Json:
        return self.call(lambda node: node.act(action, **body))

    def _connect(self, endpoint: str) -> Node:
        is_secure = endpoint.startswith("https://")
        address = endpoint.removeprefix("https://" if is_secure else "http://")
        address = address.rstrip("/")
        if is_secure and ":" not in address:
            address += ":443"
        client = flight.FlightClient(
            f"grpc+tls://{address}" if is_secure else f"grpc://{address}",
            tls_root_certs=self._authorities,
            generic_options=_CHANNEL_OPTIONS,
        )
        # A token leaves the machine in the clear only if the endpoint asks for that.
        allows_plain = endpoint.startswith(
            ("http://", "localhost:", "127.0.0.1:", "[::1]:")
        )
        sends_token = (is_secure or allows_plain) and self._token
        headers = [("authorization", f"Bearer {self._token}")] if sends_token else []
        return Node(client, flight.FlightCallOptions(headers=headers))


class Attempts:
    """The nodes in turn, until all have been unavailable for `patience` seconds."""

    def __init__(
        self, nodes: Nodes, first: int, patience: float = _PATIENCE_SECONDS
    ) -> None:
        self._nodes, self._turn = nodes, first
        # A cluster that has never answered is more likely a wrong address than an outage.
        self._patience = patience if nodes.was_reached else 0.0
        self._failures, self._deadline = 0, 0.0

    @property
    def node(self) -> Node:
        return self._nodes[self._turn]

    def note_progress(self) -> None:
        self._failures = 0

    def move_on(self, error: Error) -> None:
        """Turns to the next node, or raises `error` if that cannot help."""
        if error.code != "UNAVAILABLE":
            raise error
        if self._failures == 0:
            self._deadline = time.monotonic() + self._patience
        self._failures += 1
        if self._failures % len(self._nodes.endpoints) == 0:
            if time.monotonic() >= self._deadline:
                raise error
            time.sleep(_PAUSE_SECONDS)
        _log.info("trying again after: %s", error)
        self._turn += 1
