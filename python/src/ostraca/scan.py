"""A planned read of one snapshot."""

import json
import weakref
from typing import Self

import pyarrow as pa
from pyarrow import flight

from ostraca.nodes import Nodes
from ostraca.pin import Pin
from ostraca.read_ahead import read_ahead
from ostraca.split import Batches, Split


class Scan:
    """Gives the same records, in key order, each time it is read.

    It holds its snapshot until it is closed, or until it and its readers are dropped.
    """

    def __init__(
        self, nodes: Nodes, plan: flight.FlightInfo, keep_seconds: int
    ) -> None:
        source = json.loads(plan.app_metadata)
        self.snapshot: str = source["table"]
        self.schema: pa.Schema = plan.schema
        self.total_bytes: int = plan.total_bytes
        self.splits = [
            Split(index, endpoint.ticket.ticket, nodes)
            for index, endpoint in enumerate(plan.endpoints)
        ]
        self._is_closed = False
        self._pin: Pin | None = None
        if source["pinned"]:
            self._pin = Pin(nodes, self.snapshot, keep_seconds)
            weakref.finalize(self, self._pin.release)

    def __repr__(self) -> str:
        return f"<ostraca.Scan of {self.snapshot} in {len(self.splits)} splits>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_reader().__arrow_c_stream__(requested_schema)

    def to_reader(self) -> pa.RecordBatchReader:
        """Streams the records. Nothing is fetched until the first batch is asked for."""
        self._require_open()
        return pa.RecordBatchReader.from_batches(self.schema, self._batches())

    def to_table(self) -> pa.Table:
        return self.to_reader().read_all()

    def detach(self) -> list[Split]:
        """Leaves the snapshot to expire, for splits that will outlive this object."""
        if self._pin:
            self._pin.abandon()
        return self.splits

    def close(self) -> None:
        """Releases the snapshot, if this scan pinned it."""
        self._is_closed = True
        if self._pin:
            self._pin.release()

    def _batches(self) -> Batches:
        # Being a method, this keeps the scan, and so its snapshot, alive for a reader.
        self._require_open()
        for batch in read_ahead(self.splits):
            yield batch
            self._require_open()

    def _require_open(self) -> None:
        if self._is_closed:
            raise ValueError("the scan is closed")
