"""Reads and loads Ostraca tables as Arrow, through its Flight service."""

from ostraca.client import Client
from ostraca.commands import Column, Prefix, Range
from ostraca.errors import Error
from ostraca.load import Load, Part, Totals
from ostraca.scan import Scan
from ostraca.split import Split

__all__ = [
    "Client",
    "Column",
    "Error",
    "Load",
    "Part",
    "Prefix",
    "Range",
    "Scan",
    "Split",
    "Totals",
]
