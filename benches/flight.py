"""Times a scan through Arrow Flight and through Google's Python client, and Flight's ceiling.

The table already holds ROWS rows of --columns cells. Prints rows a second as a line of JSON.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.queues import SimpleQueue

os.environ["NO_GCE_CHECK"] = "true"  # read when google.auth is first imported

import pyarrow as pa
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigtable
from google.cloud.bigtable.data import BigtableDataClient, ReadRowsQuery
from pyarrow import flight

import ostraca

OFFICIAL_ROWS = 100_000
NULL_STREAMS, NULL_BATCHES, NULL_BATCH_ROWS = 4, 250, 1000


def rate(read: Callable[[], int], expected: int) -> int:
    began = time.perf_counter()
    rows = read()
    seconds = time.perf_counter() - began
    if rows != expected:
        raise SystemExit(f"read {rows} rows, not {expected}")
    return round(rows / seconds)


def flight_rate(options: argparse.Namespace) -> int:
    client = ostraca.Client(options.endpoint, options.project, options.instance)

    columns: int = options.columns

    def read() -> int:
        with client.scan(options.table) as scan:
            return sum(batch.num_rows for batch in scan.to_reader()) // columns

    # The median, since the first read also pays for imports and fresh memory.
    return sorted(rate(read, options.rows) for _ in range(3))[1]


class NullServer(flight.FlightServerBase):  # type: ignore[misc]
    """pyarrow's own server. It reads nothing, and sends one batch again and again."""

    def do_get(self, context: object, ticket: object) -> flight.GeneratorStream:
        batch = pa.record_batch({"value": [os.urandom(1000)] * NULL_BATCH_ROWS})
        return flight.GeneratorStream(
            batch.schema, itertools.repeat(batch, NULL_BATCHES)
        )


def serve_null(ports: SimpleQueue[int]) -> None:
    server = NullServer("grpc://127.0.0.1:0")
    ports.put(server.port)
    server.serve()


def null_rate() -> int:
    processes = multiprocessing.get_context("spawn")
    ports: SimpleQueue[int] = processes.SimpleQueue()
    server = processes.Process(target=serve_null, args=[ports], daemon=True)
    server.start()
    client = flight.connect(f"grpc://127.0.0.1:{ports.get()}")

    def read_stream(_: int) -> int:
        return sum(batch.num_rows for batch, _ in client.do_get(flight.Ticket(b"")))

    def read() -> int:
        with ThreadPoolExecutor(NULL_STREAMS) as threads:
            return sum(threads.map(read_stream, range(NULL_STREAMS)))

    rows = NULL_STREAMS * NULL_BATCHES * NULL_BATCH_ROWS
    median = sorted(rate(read, rows) for _ in range(3))[1]
    server.kill()
    return median


def official_rate(options: argparse.Namespace) -> int:
    # This also turns off the search for credentials and the export of metrics.
    os.environ["BIGTABLE_EMULATOR_HOST"] = options.endpoint
    credentials = AnonymousCredentials()
    limit = min(options.rows, OFFICIAL_ROWS)
    warnings.filterwarnings("ignore", "Connecting to Bigtable emulator")

    classic = bigtable.Client(options.project, credentials=credentials)
    old = classic.instance(options.instance).table(options.table)
    old_rate = rate(lambda: sum(1 for _ in old.read_rows(limit=limit)), limit)

    with (
        BigtableDataClient(project=options.project, credentials=credentials) as client,
        client.get_table(options.instance, options.table) as new,
    ):
        query = ReadRowsQuery(limit=limit)
        new_rate = rate(lambda: sum(1 for _ in new.read_rows_stream(query)), limit)
    return max(old_rate, new_rate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("endpoint", metavar="ENDPOINT", help="HOST:PORT")
    parser.add_argument("table", metavar="TABLE")
    parser.add_argument("rows", metavar="ROWS", type=int)
    parser.add_argument("--columns", type=int, default=1)
    parser.add_argument("--project", default="local")
    parser.add_argument("--instance", default="local")
    options = parser.parse_args()
    rates = {
        "flight": flight_rate(options),
        "official": official_rate(options),
        "null": null_rate(),
    }
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
