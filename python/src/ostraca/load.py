"""A bulk load: parts are uploaded from anywhere, and one commit shows those it names."""

import contextlib
import json
import random
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ostraca.commands import Columns, columns_json, descriptor
from ostraca.errors import Error, readable_errors
from ostraca.nodes import Nodes
from ostraca.upload import ArrowStream, Upload


class Part(NamedTuple):
    id: int
    records: int
    cells: int


class Totals(NamedTuple):
    records: int
    cells: int


@dataclass(frozen=True)
class Load:
    """It can be pickled, so that other processes write its parts."""

    table: str
    id: int
    _nodes: Nodes = field(repr=False)

    def write_part(
        self,
        data: ArrowStream,
        *,
        key: str | None = None,
        family: str | None = None,
        columns: Columns | None = None,
        timestamp_micros: int | None = None,
    ) -> Part:
        """Uploads `data`: cells, or with `key` a row per record and a column per field.

        A field goes where `columns` says, else into `family`, else where its name says.
        """
        command = descriptor(
            table=self.table,
            load=self.id,
            key=key,
            family=family,
            columns=columns_json(columns),
            timestamp_micros=timestamp_micros,
        )
        upload = Upload(data)
        writer, results = self._nodes.call(
            lambda node: node.client.do_put(command, upload.schema, node.options),
            first=random.randrange(len(self._nodes.endpoints)),
        )
        try:
            for batch in upload:
                with readable_errors():
                    writer.write_batch(batch)
        except BaseException:
            # pyarrow cannot cancel an upload. The part that this leaves is never named.
            with contextlib.suppress(Error), readable_errors():
                writer.close()
            raise
        with readable_errors(), writer:
            writer.done_writing()
            result = results.read()
        part = json.loads(result.to_pybytes())
        return Part(part["part"], part["records"], part["cells"])

    def commit(self, parts: Iterable[Part], *, replace: bool = False) -> Totals:
        """Shows `parts` all at once; with `replace`, in place of the table's rows."""
        totals = self._nodes.act(
            "commit_load",
            table=self.table,
            load=self.id,
            parts=[part.id for part in parts],
            replace=replace,
        )
        return Totals(totals["records"], totals["cells"])

    def abort(self) -> None:
        self._nodes.act("abort_load", table=self.table, load=self.id)
