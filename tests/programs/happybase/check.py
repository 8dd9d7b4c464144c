"""google-cloud-happybase, which gives HBase programs their HappyBase API."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from google.api_core.exceptions import AlreadyExists
from google.cloud import bigtable, happybase
from google.cloud.bigtable.row_filters import ValueRegexFilter

INSTANCE = bigtable.Client(project="local", admin=True).instance("local")
CONNECTION = happybase.Connection(instance=INSTANCE, table_prefix="library")
BOOKS, TALLIES = CONNECTION.table("books"), CONNECTION.table("tallies")
FAMILIES = {
    "about": {"max_versions": 3},
    "loan": {"max_versions": 1, "time_to_live": 86_400},
    "raw": {},
}
SHELF = {
    b"book-%04d" % number: {
        b"about:title": f"Tome № {number}".encode(),
        b"about:year": b"%d" % (1900 + number % 100),
        b"loan:reader": b"reader-%d" % (number % 7),
        b"raw:cover": bytes(range(number % 257)),
    }
    for number in range(2000)
}
BINARY = {b"\xff\x00\n": {b"raw:cover": b"\x00"}, b"\xff\xff": {b"raw:cover": b""}}
EDITIONS = [(b"third", 3000), (b"second", 2000), (b"first", 1000)]
EVERYTHING = SHELF | {b"edited": {b"about:title": b"third"}} | BINARY


def shelf(start, stop):
    return list(SHELF.items())[start:stop]


def only(row, *prefixes):
    return {name: value for name, value in row.items() if name.startswith(prefixes)}


def count_visits(pool):
    with pool.connection(timeout=60) as connection:
        tallies = connection.table("tallies")
        return [tallies.counter_inc(b"door", b"n:visits") for _ in range(50)]


def write():
    CONNECTION.create_table("books", FAMILIES)
    CONNECTION.create_table("tallies", {"n:": {"max_versions": 1}})
    with BOOKS.batch(batch_size=1000) as batch:
        for key, row in SHELF.items():
            batch.put(key, row)
    for key, row in BINARY.items():
        BOOKS.put(key, row)
    for title, timestamp in EDITIONS:
        BOOKS.put(b"edited", {b"about:title": title}, timestamp=timestamp)
    with suppress(InterruptedError), BOOKS.batch(transaction=True) as batch:
        batch.put(b"abandoned", {b"about:title": b"never sent"})
        raise InterruptedError

    pool = happybase.ConnectionPool(4, instance=INSTANCE, table_prefix="library")
    with ThreadPoolExecutor(4) as threads:
        counts = [n for seen in threads.map(count_visits, [pool] * 4) for n in seen]
    assert sorted(counts) == list(range(1, 201))
    TALLIES.counter_set(b"till", b"n:cents", 10)
    assert TALLIES.counter_dec(b"till", b"n:cents", 25) == -15

    # Given no instance, HappyBase takes the only one that the default project lists.
    instance = bigtable.Client(admin=True).instance("branch")
    cluster = instance.cluster("branch-c1", location_id="us-east1-b", serve_nodes=1)
    instance.create(clusters=[cluster]).result(60)
    happybase.Connection().create_table("annex", {"about": {}})


def check_tables():
    assert sorted(CONNECTION.tables()) == ["books", "tallies"]
    assert happybase.Connection().tables() == ["annex"]
    assert BOOKS.families() == FAMILIES
    with suppress(AlreadyExists):
        CONNECTION.create_table("books", FAMILIES)
        raise AssertionError("the table was created twice")


def check_lookups():
    key, row = b"book-0300", SHELF[b"book-0300"]
    assert BOOKS.row(key) == row
    assert BOOKS.row(key, [b"about:year", b"raw"]) == only(row, b"about:year", b"raw:")
    assert BOOKS.row(b"abandoned") == {}
    assert BOOKS.rows([b"book-0002", b"absent", b"book-0001"]) == shelf(1, 3)
    assert BOOKS.rows(list(EVERYTHING)) == list(EVERYTHING.items())

    title = (b"edited", b"about:title")
    assert BOOKS.cells(*title, include_timestamp=True) == EDITIONS
    assert BOOKS.cells(*title, versions=2) == [b"third", b"second"]
    assert BOOKS.cells(*title, timestamp=3000) == [b"second", b"first"]


def check_scans():
    assert list(BOOKS.scan()) == list(EVERYTHING.items())
    assert list(BOOKS.scan(b"book-0010", b"book-0020")) == shelf(10, 20)
    assert list(BOOKS.scan(row_stop=b"book-0003")) == shelf(0, 3)
    assert list(BOOKS.scan(row_start=b"book-1500", limit=5)) == shelf(1500, 1505)
    assert list(BOOKS.scan(row_prefix=b"book-01")) == shelf(100, 200)
    # This prefix has no successor, so the range has an empty end.
    assert list(BOOKS.scan(row_prefix=b"\xff")) == list(BINARY.items())
    assert list(BOOKS.scan(columns=[b"loan"])) == [
        (key, only(row, b"loan:")) for key, row in SHELF.items()
    ]
    assert list(BOOKS.scan(filter=ValueRegexFilter(b"1984"))) == [
        (key, {b"about:year": b"1984"}) for key in list(SHELF)[84::100]
    ]


def read_and_remove():
    check_tables()
    check_lookups()
    check_scans()
    assert TALLIES.counter_get(b"till", b"n:cents") == -15
    assert TALLIES.counter_get(b"till", b"n:unset") == 0
    assert TALLIES.counter_inc(b"door", b"n:visits", 5) == 205

    BOOKS.delete(b"book-0000")
    BOOKS.delete(b"book-0001", [b"about:year"])
    BOOKS.delete(b"book-0002", [b"about", b"loan"])
    BOOKS.delete(b"edited", [b"about:title"], timestamp=2000)
    with BOOKS.batch() as batch:
        for key, _ in shelf(1000, 2000):
            batch.delete(key)
        batch.put(b"book-1999", {b"about:title": b"replaced"})
    CONNECTION.delete_table("tallies")


def stay_removed():
    assert CONNECTION.tables() == ["books"]
    assert BOOKS.cells(b"edited", b"about:title") == [b"third"]
    assert list(BOOKS.scan()) == [
        (b"book-0001", only(SHELF[b"book-0001"], b"about:title", b"loan:", b"raw:")),
        (b"book-0002", only(SHELF[b"book-0002"], b"raw:")),
        *shelf(3, 1000),
        (b"book-1999", {b"about:title": b"replaced"}),
        (b"edited", {b"about:title": b"third"}),
        *BINARY.items(),
    ]
