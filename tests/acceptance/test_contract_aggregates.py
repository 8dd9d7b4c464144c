"""Aggregate families and idempotency tokens."""

import time

import pytest

import btkit as bt
from btkit import Code, add, int64, rejected

MAX = 2**63 - 1
TOKEN = {"token": b"12345678"}
ADD_ONE = add("sum", b"q", 1000, 1)


def merge(family, state):
    return {
        "merge_to_cell": {
            **ADD_ONE["add_to_cell"],
            "family_name": family,
            "input": state,
        }
    }


def total(table, key=b"r"):
    (cell,) = table.row(key)
    assert len(cell.value) == 8
    return int.from_bytes(cell.value, "big", signed=True)


@pytest.fixture
def counters(make_table):
    return make_table({k: bt.aggregate_family(k) for k in ("sum", "min_", "max_")})


@pytest.mark.parametrize(
    ("family", "inputs", "expected"),
    [
        ("min_", [7, 3, 9], 3),
        ("min_", [1, -1], -1),
        ("max_", [-7, -3, -9], -3),
        ("max_", [1, -1], 1),
        ("sum", [MAX, 1], -MAX - 1),
        ("sum", [0], 0),
    ],
)
def test_inputs_fold_in_one_request_or_many(counters, family, inputs, expected):
    additions = [add(family, b"q", 1000, number) for number in inputs]
    counters.write(b"together", *additions)
    for addition in additions:
        counters.write(b"r", addition)
    assert total(counters) == total(counters, b"together") == expected


@pytest.mark.parametrize(
    "state", [{"raw_value": int64(4)}, {"bytes_value": int64(4)}, {"int_value": 4}]
)
def test_merge_folds_in_a_state(counters, state):
    for family in ("max_", "min_", "sum"):
        counters.write(b"r", add(family, b"q", 1000, 10), merge(family, state))
    assert bt.values(counters.row(b"r")) == [int64(10), int64(4), int64(14)]


def test_merging_null_does_nothing(counters):
    counters.write(b"r", merge("sum", {}))
    assert counters.scan() == []
    counters.write(b"r", ADD_ONE, merge("sum", None))
    assert total(counters) == 1


@pytest.mark.parametrize(
    "deletion",
    [bt.delete_column("sum", b"q", end=2000), bt.delete_family("sum"), bt.delete_row()],
)
def test_delete_resets_the_accumulator(counters, deletion):
    counters.write(b"r", add("sum", b"q", 1000, 50))
    counters.write(b"r", ADD_ONE, deletion, ADD_ONE)
    assert total(counters) == 1


@pytest.mark.parametrize(
    "mutation",
    [
        bt.put("sum", b"q", 1000, int64(1)),
        add("sum", b"q", -1, 1),
        add("sum", b"q", 1500, 1),
        merge("sum", {"raw_value": b"short"}),
    ],
    ids=["set-cell", "server-time", "micros", "short-state"],
)
def test_bad_aggregate_write_is_invalid(counters, mutation):
    with rejected(Code.INVALID_ARGUMENT):
        counters.write(b"r", ADD_ONE, mutation)
    assert counters.scan() == []


def test_aggregate_family_refuses_read_modify_write(counters):
    with rejected(Code.INVALID_ARGUMENT):
        counters.modify(b"r", bt.increment("sum", b"q", 1))


def test_value_type_is_completed_and_never_changes(counters):
    counters.alter({"id": "sum", "update": {"gc_rule": {"max_num_versions": 1}}})
    change = {"id": "sum", "update": bt.aggregate_family("max_")}
    with rejected():
        counters.alter({**change, "update_mask": {"paths": ["value_type"]}})
    aggregate = counters.families()["sum"].value_type.aggregate_type
    assert aggregate.WhichOneof("aggregator") == "sum"
    assert aggregate.state_type.HasField("int64_type")


def test_hll_family_is_refused(make_table):
    with rejected(Code.INVALID_ARGUMENT, Code.UNIMPLEMENTED):
        make_table({"f": bt.aggregate_family("hllpp_unique_count")})


def test_repeated_token_counts_once(counters):
    entry = {"row_key": b"r", "mutations": [ADD_ONE], "idempotency": TOKEN}
    (response,) = counters.data("MutateRows", entries=[entry, entry])
    assert [result.status.code for result in response.entries] == [0, 0]
    counters.write(b"r", ADD_ONE, idempotency=TOKEN)
    assert total(counters) == 1
    fresh = {"token": b"87654321", "start_time": {"seconds": int(time.time())}}
    counters.write(b"r", ADD_ONE, idempotency=fresh)
    assert total(counters) == 2


def test_refused_write_does_not_use_up_its_token(counters):
    with rejected(Code.NOT_FOUND):
        counters.write(b"r", ADD_ONE, bt.delete_family("absent"), idempotency=TOKEN)
    counters.write(b"r", ADD_ONE, idempotency=TOKEN)
    assert total(counters) == 1


def test_short_or_lapsed_token_is_refused(counters):
    with rejected(Code.INVALID_ARGUMENT):
        counters.write(b"r", ADD_ONE, idempotency={"token": b"1234567"})
    lapsed = {**TOKEN, "start_time": {"seconds": int(time.time()) - 16 * 60}}
    with rejected(Code.FAILED_PRECONDITION):
        counters.write(b"r", ADD_ONE, idempotency=lapsed)
    assert counters.scan() == []
