"""Turns pyarrow's account of a failed call into the server's own."""

import contextlib
import re
from collections.abc import Iterator

import pyarrow as pa

# pyarrow raises one class for several statuses, and tells them apart only in the text.
_REPORT = re.compile(
    r"(?:Flight|gRPC) (?:returned )?(?P<status>[a-zA-Z ]+?)(?: error| call)?,? "
    r"with message: (?P<message>.*?)"
    r"(?:\. gRPC client debug context: .*|\. Client context: .*|\. Detail: \w+)?",
    re.DOTALL,
)
_CODES = {
    "RPC failed": "UNKNOWN",
    "precondition failed": "FAILED_PRECONDITION",
    "timeout": "DEADLINE_EXCEEDED",
    "unauthorized": "PERMISSION_DENIED",
}


class Error(Exception):
    """A failed call. `code` is the name of its gRPC status, such as NOT_FOUND."""

    def __init__(self, message: str, code: str = "UNKNOWN") -> None:
        super().__init__(message)
        self.code = code


@contextlib.contextmanager
def readable_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        report = _REPORT.fullmatch(str(error))
        if report is None:
            raise Error(str(error)) from error
        status = report["status"]
        code = _CODES.get(status, status.upper().replace(" ", "_"))
        raise Error(report["message"], code) from None
