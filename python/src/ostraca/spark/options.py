"""Parses Spark's options, which are all text."""

import base64
import re
from collections.abc import Mapping
from typing import Self

from ostraca.client import Client
from ostraca.commands import Column, Shape

SCAN_NUMBERS = ("start_micros", "end_micros", "versions", "splits", "keep_seconds")

_CONNECTION = ("endpoint", "project", "instance", "token", "ca_file")
_SHARED = {*_CONNECTION, "path", "key", "family", "columns"}
_BOUNDS = {b + form for b in ("prefix", "start", "end") for form in ("", "_base64")}
_COLUMN = re.compile(r"(?:(?P<name>[^=:]+)=)?(?P<path>\S+)(?:\s+(?P<type>\w+))?")


class Options:
    def __init__(self, given: Mapping[str, str], known: set[str]) -> None:
        # A misspelt bound would otherwise read the whole table.
        if unknown := sorted(given.keys() - known):
            raise ValueError(
                f"unknown option {unknown[0]}; there are {', '.join(sorted(known))}"
            )
        if "path" not in given:
            raise ValueError('name the table, as in load("TABLE") or save("TABLE")')
        self._given = given
        self.table = given["path"]

    @classmethod
    def for_reading(cls, given: Mapping[str, str]) -> Self:
        return cls(given, {*_SHARED, *_BOUNDS, *SCAN_NUMBERS, "shape", "key_type"})

    @classmethod
    def for_writing(cls, given: Mapping[str, str]) -> Self:
        return cls(given, {*_SHARED, "timestamp_micros"})

    def connect(self) -> Client:
        return Client(**{n: self._given[n] for n in _CONNECTION if n in self._given})

    def text(self, name: str) -> str | None:
        return self._given.get(name)

    def number(self, name: str) -> int | None:
        text = self.text(name)
        try:
            return None if text is None else int(text)
        except ValueError:
            raise ValueError(f"{name} is a whole number, not {text!r}") from None

    def bound(self, name: str) -> str | bytes | None:
        encoded = self.text(f"{name}_base64")
        if encoded is None:
            return self.text(name)
        if name in self._given:
            raise ValueError(f"give only one of {name} and {name}_base64")
        return base64.b64decode(encoded, validate=True)

    def shape(self, default: Shape) -> Shape:
        match self._given.get("shape", "rows" if "columns" in self._given else default):
            case "cells":
                return "cells"
            case "rows":
                return "rows"
            case other:
                raise ValueError(f"shape is cells or rows, not {other!r}")

    def columns(self) -> list[Column] | None:
        text = self.text("columns")
        return None if text is None else [_column(c.strip()) for c in text.split(",")]


def _column(text: str) -> Column:
    parts = _COLUMN.fullmatch(text)
    if parts is None:
        raise ValueError(f"a column is [NAME=]FAMILY[:QUALIFIER] [TYPE], not {text!r}")
    return Column(parts["path"], parts["type"], parts["name"])
