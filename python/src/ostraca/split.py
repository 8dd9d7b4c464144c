"""Reads one split of a scan, through the failure of nodes."""

from collections.abc import Generator
from dataclasses import dataclass, field

import pyarrow as pa
from pyarrow import flight

from ostraca.errors import Error, readable_errors
from ostraca.nodes import Attempts, Node, Nodes

type Batches = Generator[pa.RecordBatch]


@dataclass(frozen=True)
class Split:
    """A stretch of a scan's keys. It can be pickled, and read in another process."""

    index: int
    _ticket: bytes = field(repr=False)
    _nodes: Nodes = field(repr=False)

    def batches(self) -> Batches:
        """Gives each record once, in key order."""
        attempts = Attempts(self._nodes, first=self.index)
        given = 0
        while True:
            try:
                for batch in self._read(attempts.node, skip=given):
                    given += batch.num_rows
                    attempts.note_progress()
                    yield batch
                return
            except Error as error:
                attempts.move_on(error)

    def _read(self, node: Node, skip: int) -> Batches:
        with readable_errors():
            stream = node.client.do_get(flight.Ticket(self._ticket), node.options)
            try:
                for batch, _ in stream:
                    if skip < batch.num_rows:
                        yield batch.slice(skip)
                    skip = max(0, skip - batch.num_rows)
            finally:
                # Dropping an unfinished stream would first read it to its end.
                stream.cancel()
