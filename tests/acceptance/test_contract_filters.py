"""Filter validation, sinks, and the places where RE2 differs from other engines."""

import pytest
from google.cloud.bigtable.data import ReadRowsQuery, row_filters

import btkit as bt
from btkit import SINK, Cell, Code, chain, condition, interleave, label, rejected

A2 = Cell("f", b"a", 2000, b"new")
A1 = Cell("f", b"a", 1000, b"old")
B = Cell("f", b"b", 1000, b"")
G = Cell("g", b"a", 1000, b"\x0f\xf0")
ROW = [A2, A1, B, G]
TWICE = interleave(bt.PASS_ALL, bt.PASS_ALL)


def sunk(cell):
    return cell._replace(labels=("sunk",))


INVALID = {
    "pass-all-false": {"pass_all_filter": False},
    "block-all-false": {"block_all_filter": False},
    "sink-false": {"sink": False},
    "strip-false": {"strip_value_transformer": False},
    "sink-in-predicate": condition(SINK, bt.PASS_ALL),
    "sink-deep-in-branch": condition(bt.PASS_ALL, None, chain(bt.PASS_ALL, SINK)),
    "sample-zero": {"row_sample_filter": 0.0},
    "sample-one": {"row_sample_filter": 1.0},
    "sample-nan": {"row_sample_filter": float("nan")},
    "inverted-times": bt.timestamps(2000, 1000),
    "inverted-columns": bt.column_range(
        "f", start_qualifier_closed=b"b", end_qualifier_closed=b"a"
    ),
    "row-limit-zero": bt.first_cells(0),
    "column-limit-zero": bt.latest(0),
    "negative-offset": bt.skip_cells(-1),
    "empty-label": label(""),
    "capital-label": label("A"),
    "two-labels": chain(label("a"), interleave(label("b"), bt.PASS_ALL)),
    "unreachable-regex": chain(bt.BLOCK_ALL, bt.key_regex(b"[")),
    "unbalanced-group": bt.value_regex(b"a)(b"),
    "long-repeat": bt.value_regex(b"a{1001}"),
    "backreference": bt.value_regex(rb"(a)\1"),
    "lookahead": bt.value_regex(b"(?=a)a"),
    "trailing-backslash": bt.value_regex(b"a\\"),
}

OUTPUTS = {
    "unset": ({}, ROW),
    "short-chain": (chain(bt.latest(1)), [A2, B, G]),
    "short-interleave": (interleave(bt.latest(1)), [A2, B, G]),
    "no-predicate": (condition(None, bt.first_cells(1), bt.PASS_ALL), [A2]),
    "offset-zero": (bt.skip_cells(0), ROW),
    "offset-across-families": (bt.skip_cells(3), [G]),
    "row-limit-counts-copies": (chain(TWICE, bt.first_cells(3)), [A2, A2, A1]),
    "column-limit-counts-copies": (chain(TWICE, bt.latest(2)), [A2, A2, B, B, G, G]),
    "micros-range": (bt.timestamps(1001, 2001), [A2]),
    "empty-pattern": (bt.value_regex(b""), [B]),
    "unmatched-family-pattern": (bt.family_regex("x.*"), []),
    "whole-family-range": (bt.column_range("f"), [A2, A1, B]),
    "open-empty-start": (bt.value_range(start_value_open=b""), [A2, A1, G]),
    "stripped-value": (chain(bt.STRIP_VALUE, bt.value_regex(b"new")), []),
    "bitmask": ({"value_bitmask_filter": {"mask": b"\x01\x10"}}, [G]),
    "bitmask-length": ({"value_bitmask_filter": {"mask": b"\x01"}}, []),
    "sink-alone": (SINK, ROW),
    "sink-gives-its-parent-nothing": (chain(SINK, label("late")), ROW),
    "sink-escapes-later-filters": (
        chain(
            bt.family_regex("f"),
            interleave(bt.PASS_ALL, chain(label("sunk"), SINK)),
            bt.qualifier_regex(b"b"),
        ),
        [sunk(A2), sunk(A1), B, sunk(B)],
    ),
}


@pytest.mark.parametrize("case", INVALID)
def test_invalid_filter_fails_even_with_no_data(table, case):
    with rejected(Code.INVALID_ARGUMENT):
        table.read(INVALID[case])
    with rejected(Code.INVALID_ARGUMENT):
        table.check_and_mutate(b"r", INVALID[case], then=[bt.delete_row()])


@pytest.mark.parametrize(
    "where", [bt.family_regex("x"), bt.family_regex(r"x\-y"), bt.column_range("x")]
)
def test_filter_naming_a_missing_family_is_not_found(table, where):
    with rejected(Code.NOT_FOUND):
        table.read(where)


@pytest.mark.parametrize("case", OUTPUTS)
def test_filter_output(table, case):
    where, expected = OUTPUTS[case]
    table.write(b"r", *bt.puts(ROW))
    assert table.row(b"r", where) == expected


def test_literal_filter_of_the_client_matches_exactly(table, data_table):
    texts = [b"<a>", b"a", rb"\C", rb"\Qa\E", b"a|b", b"a{2}", b"aa", b"\x001", b"a\n"]
    texts += ["é".encode(), b"\xe9", b"[a&&b]", b"# a", bytes(range(256))]
    table.seed(texts)
    for text in texts:
        query = ReadRowsQuery(row_filter=row_filters.LiteralValueFilter(text))
        assert [r.row_key for r in data_table.read_rows(query)] == [text]


@pytest.mark.parametrize(
    ("pattern", "matches", "others"),
    [
        (b"a|b", [b"a", b"b"], [b"ax", b"xb", b"a\n"]),
        (b".", [b"\xff", b"\r", b"\0"], [b"\n", "é".encode()]),
        (rb"\C", [b"\n", b"\xff"], [b"ab"]),
        (rb"\\C", [rb"\C"], [rb"\x"]),
        (b"[\x80-\xfe]+", [b"\x80\xfe"], [b"\xff", b"a"]),
        (b"\\\0", [b"\0"], [b"0"]),
        (rb"\Qa.\E+", [b"a.."], [b"ab"]),
        (rb"\Qa)", [b"a)"], [b"a"]),
        (rb"\101\0", [b"A\0"], [b"101"]),
        (b"a{,2}{", [b"a{,2}{"], [b"aa{"]),
        (b"[[a]", [b"[", b"a"], [b"b"]),
        (b"[a&&b~~c]", [b"a", b"&", b"~"], [b"d"]),
        (b"[+--]", [b"+", b",", b"-"], [b"."]),
        (b"[]a]", [b"]", b"a"], [b"["]),
        (rb"\s", [b" ", b"\f"], [b"\v", b"\xa0"]),
        (rb"[\S]", [b"\v", b"\xa0"], [b" "]),
        (b"[[:alpha:]]", [b"a"], [b":", b"\xe9"]),
        (b"(?i)ab", [b"aB"], [b"a"]),
        (b"a{1000}", [b"a" * 1000], [b"a" * 999]),
    ],
    ids=lambda value: ascii(value) if isinstance(value, bytes) else "",
)
def test_regex_is_re2_over_bytes(table, pattern, matches, others):
    table.load({t: [bt.put("f", t, 0, t)] for t in matches + others})
    for where in (bt.key_regex, bt.qualifier_regex, bt.value_regex):
        assert table.scan(where(pattern)) == sorted(matches)
