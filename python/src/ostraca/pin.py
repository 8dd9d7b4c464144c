"""Keeps the snapshot that a scan pinned from expiring."""

import contextlib
import threading

from ostraca.errors import Error
from ostraca.nodes import Nodes


class Pin:
    """Its failures are not raised: a read reports a lost snapshot, and a kept one expires."""

    def __init__(self, nodes: Nodes, snapshot: str, keep_seconds: int) -> None:
        self._nodes, self._snapshot = nodes, snapshot
        self._is_dropped = threading.Event()
        threading.Thread(
            target=self._renew, args=[keep_seconds / 3], name="ostraca-pin", daemon=True
        ).start()

    def abandon(self) -> None:
        self._is_dropped.set()

    def release(self) -> None:
        if not self._is_dropped.is_set():
            self.abandon()
            self._try("release")

    def _renew(self, interval: float) -> None:
        while not self._is_dropped.wait(interval):
            self._try("renew")

    def _try(self, action: str) -> None:
        with contextlib.suppress(Error):
            self._nodes.call(
                lambda node: node.act(action, table=self._snapshot), patience=0
            )
