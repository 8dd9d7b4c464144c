"""Where scans and loads begin."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from ostraca.commands import (
    Columns,
    Prefix,
    Range,
    Shape,
    columns_json,
    descriptor,
    present,
    ranges_json,
)
from ostraca.errors import Error
from ostraca.load import Load, Totals
from ostraca.nodes import Nodes
from ostraca.scan import Scan
from ostraca.upload import ArrowStream


class Client:
    """A connection to one instance. Threads can share it, and it can be pickled.

    `endpoint` is `HOST:PORT`, or `https://HOST:PORT` for TLS. Several, as a list or with
    commas, share the work and stand in for each other.
    """

    def __init__(
        self,
        endpoint: str | Iterable[str] | None = None,
        project: str = "local",
        instance: str = "local",
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if endpoint is None:
            endpoint = os.environ.get("BIGTABLE_EMULATOR_HOST") or "127.0.0.1:8086"
        listed = endpoint.split(",") if isinstance(endpoint, str) else endpoint
        endpoints = [address.strip() for address in listed if address.strip()]
        if not endpoints:
            raise ValueError("endpoint names no node")
        token = token or os.environ.get("OSTRACA_TOKEN")
        ca_file = ca_file or os.environ.get("OSTRACA_CA_FILE")
        authorities = Path(ca_file).read_bytes() if ca_file else None
        self._nodes = Nodes(endpoints, token, authorities)
        self._instance = f"projects/{project}/instances/{instance}"

    def __repr__(self) -> str:
        return (
            f"<ostraca.Client of {self._instance} at {','.join(self._nodes.endpoints)}>"
        )

    def scan(
        self,
        table: str,
        *,
        shape: Shape = "cells",
        columns: Columns | None = None,
        key: str | None = None,
        key_type: str | None = None,
        prefix: str | bytes | None = None,
        start: str | bytes | None = None,
        end: str | bytes | None = None,
        ranges: Iterable[Range | Prefix] | None = None,
        start_micros: int | None = None,
        end_micros: int | None = None,
        versions: int | None = None,
        splits: int | None = None,
        keep_seconds: int = 3600,
    ) -> Scan:
        """Plans a read of `table` as it is now, or of `TABLE@SNAPSHOT`."""
        command = descriptor(
            table=self._full_name(table),
            shape=shape,
            columns=columns_json(columns),
            key=present(name=key, type=key_type) or None,
            ranges=ranges_json(prefix, Range(start, end), ranges),
            start_micros=start_micros,
            end_micros=end_micros,
            versions=versions,
            splits=splits,
            keep_seconds=keep_seconds,
        )
        plan = self._nodes.call(
            lambda node: node.client.get_flight_info(command, node.options)
        )
        return Scan(self._nodes, plan, keep_seconds)

    def schema(
        self,
        table: str,
        *,
        shape: Shape = "cells",
        columns: Columns | None = None,
        key: str | None = None,
        key_type: str | None = None,
    ) -> pa.Schema:
        """The schema that such a scan would have. It pins nothing."""
        command = descriptor(
            table=self._full_name(table),
            shape=shape,
            columns=columns_json(columns),
            key=present(name=key, type=key_type) or None,
        )
        return self._nodes.call(
            lambda node: node.client.get_schema(command, node.options).schema
        )

    def load(
        self,
        table: str,
        data: ArrowStream,
        *,
        key: str | None = None,
        family: str | None = None,
        columns: Columns | None = None,
        timestamp_micros: int | None = None,
        replace: bool = False,
    ) -> Totals:
        """Loads all of `data` or none of it, as one `Load.write_part` and a commit."""
        load = self.begin_load(table)
        try:
            part = load.write_part(
                data,
                key=key,
                family=family,
                columns=columns,
                timestamp_micros=timestamp_micros,
            )
            return load.commit([part], replace=replace)
        except BaseException:
            # The first failure is the one to report, and an idle load aborts itself.
            with contextlib.suppress(Error):
                load.abort()
            raise

    def begin_load(self, table: str) -> Load:
        name = self._full_name(table)
        return Load(
            name, self._nodes.act("begin_load", table=name)["load"], self._nodes
        )

    def _full_name(self, table: str) -> str:
        return table if "/" in table else f"{self._instance}/tables/{table}"
