"""What a caller may ask for, and its form in the service's JSON."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from pyarrow import flight

type Json = dict[str, Any]
type Shape = Literal["cells", "rows"]


@dataclass(frozen=True)
class Range:
    """The row keys from `start` up to, but without, `end`. None is no bound."""

    start: str | bytes | None = None
    end: str | bytes | None = None

    def to_json(self) -> Json:
        return present(start=_bytes(self.start), end=_bytes(self.end))


@dataclass(frozen=True)
class Prefix:
    """The row keys that begin with `prefix`."""

    prefix: str | bytes

    def to_json(self) -> Json:
        return {"prefix": _bytes(self.prefix)}


@dataclass(frozen=True)
class Column:
    """A `FAMILY[:QUALIFIER]`, the type of its values, and its field's name in Arrow."""

    path: str | bytes
    type: str | None = None
    name: str | None = None

    def to_json(self) -> Json:
        path = self.path.encode() if isinstance(self.path, str) else self.path
        family, colon, qualifier = path.partition(b":")
        return present(
            family=family.decode(),
            qualifier=_bytes(qualifier) if colon else None,
            type=self.type,
            name=self.name,
        )


type Columns = Iterable[Column | str | bytes]


def columns_json(columns: Columns | None) -> list[Json] | None:
    if columns is None:
        return None
    if isinstance(columns, str | bytes):
        raise TypeError(f"columns is a list, such as [{columns!r}]")
    return [(c if isinstance(c, Column) else Column(c)).to_json() for c in columns]


def ranges_json(
    prefix: str | bytes | None, bounds: Range, ranges: Iterable[Range | Prefix] | None
) -> list[Json] | None:
    is_bounded = bounds != Range()
    if (prefix is not None) + is_bounded + (ranges is not None) > 1:
        raise ValueError("give only one of prefix, start and end, or ranges")
    if prefix is not None:
        ranges = [Prefix(prefix)]
    elif is_bounded:
        ranges = [bounds]
    return None if ranges is None else [keys.to_json() for keys in ranges]


def present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def descriptor(**fields: object) -> flight.FlightDescriptor:
    return flight.FlightDescriptor.for_command(json.dumps(present(**fields)))


def _bytes(value: str | bytes | None) -> str | Json | None:
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    return value
