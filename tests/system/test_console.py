"""The web console, in headless Chromium."""

import contextlib
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pyarrow as pa
import pytest
from playwright.sync_api import expect, sync_playwright

import ostraca
from rig import OSTRACA, Node, free_port, serve_command

KEYS = [f"user{number:05}" for number in range(20_000)]
HOT_KEYS = KEYS[14_000:14_600]
PATIENCE_MILLIS = 60_000

# Without these, Chromium calls its maker's servers.
QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

# The brightness of each pixel of the heat map's newest column, from the top.
NEWEST_COLUMN = """canvas => {
    const {data} = canvas.getContext("2d").getImageData(canvas.width - 2, 0, 1, canvas.height);
    return Array.from({length: canvas.height}, (_, y) =>
        (data[4 * y] + data[4 * y + 1] + data[4 * y + 2]) / 3);
}"""

expect.set_options(timeout=PATIENCE_MILLIS)


class Cluster(NamedTuple):
    nodes: list
    console: str


def start_with_console(store):
    address = f"127.0.0.1:{free_port()}"
    node = Node(serve_command("--store", store, "--http", address))
    return node, f"http://{address}/"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_FLAGS)


@contextlib.contextmanager
def visit(browser, url, tolerated_statuses=()):
    """Fails afterwards if the page logged an error, or asked anything of another origin."""
    requests, errors = [], []
    tolerated = [f"responded with a status of {code}" for code in tolerated_statuses]

    def note(message):
        if message.type == "error" and not any(t in message.text for t in tolerated):
            errors.append(message.text)

    with browser.new_context(color_scheme="light") as context:
        context.on("request", lambda request: requests.append(request.url))
        page = context.new_page()
        page.on("console", note)
        page.on("pageerror", lambda error: errors.append(error.message))
        policy = page.goto(url).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        yield page
    assert errors == []
    assert [other for other in requests if not other.startswith(url)] == []


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    first, console = start_with_console(store)
    with (
        first,
        Node(serve_command("--store", store)) as second,
        Node(serve_command("--store", store)) as third,
    ):
        first.run("table", "create", "archive", "-f", "f")
        splits = [f"--split={key}" for key in KEYS[4000::4000]]
        first.run("table", "create", "users", "-f", "f", *splits)
        rows = pa.table({"id": KEYS, "q": [key * 30 for key in KEYS]})
        ostraca.Client(first.address).load("users", rows, key="id", family="f")
        yield Cluster([first, second, third], console)


@contextlib.contextmanager
def hot_spot(node):
    """Reads the hot keys heavily, and the rest of the table lightly."""
    done = threading.Event()

    def read():
        for _ in range(1000):
            if done.wait(0.2):
                return
            node.run("get", "users", *HOT_KEYS, *KEYS[::400])

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read)
        try:
            yield
        finally:
            done.set()
        reader.result()


def assert_is_hot_range(text):
    start, end = (int(number) for number in re.findall(r"user(\d{5})", text))
    first, last = KEYS.index(HOT_KEYS[0]), KEYS.index(HOT_KEYS[-1])
    assert start <= last and first < end, text
    assert end - start < len(KEYS) / 10, text


def read_rows(page, table, prefix=""):
    page.locator("#rows-table").fill(table)
    page.locator("#rows-prefix").fill(prefix)
    page.get_by_role("button", name="Read").click()


def test_the_hot_range_is_named_and_drawn(browser, cluster):
    with hot_spot(cluster.nodes[1]), visit(browser, cluster.console) as page:
        expect(page.locator("#heat-table")).to_have_value(re.compile("/users$"))
        expect(page.locator("#hottest")).to_contain_text(re.compile(r"user1[34]\d{3}"))
        assert_is_hot_range(page.locator("#hottest").inner_text())

        heat_map = page.locator("#heat-map")
        column = heat_map.evaluate(NEWEST_COLUMN)
        dark = [y for y, brightness in enumerate(column) if brightness < 150]
        assert dark, column
        # Bands hold equal amounts of data, so a key's height follows from its rank.
        assert 0.6 < dark[0] / len(column) <= dark[-1] / len(column) < 0.8
        edge = heat_map.bounding_box()["width"] - 2
        heat_map.hover(position={"x": edge, "y": dark[len(dark) // 2]})
        assert_is_hot_range(page.locator("#heat-readout").inner_text())

        reads = page.locator("#calls tr", has_text="Rows/read")
        expect(reads).to_contain_text(re.compile(r"\d (µs|ms|s)"))
        expect(page.locator("#store")).to_contain_text("not a bucket")
        expect(page.locator("#tables tbody tr")).to_have_count(2)


def test_rows_are_paged_under_a_prefix(browser, cluster):
    with visit(browser, cluster.console) as page:
        keys = page.locator("#rows tbody th")
        read_rows(page, "users", "user001")
        expect(keys).to_have_text(KEYS[100:120])
        page.get_by_role("button", name="Next").click()
        expect(keys).to_have_text(KEYS[120:140])
        page.get_by_role("button", name="Previous").click()
        expect(keys).to_have_text(KEYS[100:120])
        read_rows(page, "users", r"\x75ser0000")
        expect(keys).to_have_text(KEYS[:10])
        expect(page.get_by_role("button", name="Next")).to_be_disabled()


def test_markup_in_a_row_stays_text(browser, cluster):
    key = '<img src="/key" onerror="document.title=1"> +&amp;'
    qualifier, value = "<b>bold</b>", "</td><script>document.title=2</script>"
    cluster.nodes[0].run("put", "archive", key, f"f:{qualifier}={value}")
    cluster.nodes[0].run("split", "archive", key)
    with visit(browser, cluster.console) as page:
        read_rows(page, "archive", key)
        shown = page.locator("#rows tbody .key")
        expect(shown).to_have_text([key, f"f:{qualifier}", value])
        expect(page.locator("#tablets")).to_contain_text(key)
        expect(page.locator("body").locator("img, b, script")).to_have_count(0)
        assert page.title() == "Ostraca"


def test_a_killed_node_stands_out(browser, cluster):
    with visit(browser, cluster.console, tolerated_statuses=[503]) as page:
        states, lost = page.locator("#servers .badge"), page.locator("#servers .lost")
        expect(states).to_have_text(["up"] * 3)
        cluster.nodes[2].kill()
        expect(lost).to_contain_text(cluster.nodes[2].address)
        expect(states).to_have_text(["gone", "up", "up"])
        expect(page.locator("#figures .alarming")).to_contain_text("1 gone")


def test_the_last_status_is_kept_and_marked_as_stale(browser, tmp_path):
    node, console = start_with_console(tmp_path)
    with node, browser.new_page() as page:
        page.goto(console)
        expect(page.locator("#freshness")).to_have_text("Live")
        node.kill()
        expect(page.locator("#status-notice")).to_contain_text("stale")
        expect(page.get_by_role("cell", name=node.address)).to_be_visible()


def test_a_token_sees_only_what_it_was_granted(browser, tmp_path):
    def use_token(token):
        page.get_by_label("Token").fill(token)
        with page.expect_event("load"):
            page.get_by_role("button", name="Use token").click()

    create = [OSTRACA, "token", "create", "root", "--store", tmp_path]
    admin = subprocess.check_output(
        [*create, "--cluster-admin"], env={}, text=True, timeout=60
    ).strip()
    node, console = start_with_console(tmp_path)
    with node, visit(browser, console, tolerated_statuses=[401, 403]) as page:

        def run(*arguments):
            return node.run(*arguments, "--token", admin).strip()

        run("table", "create", "t", "-f", "open", "-f", "secret")
        run("put", "t", "row", "open:q=shown", "secret:q=withheld")
        reader = run("token", "create", "reader", "--grant", "read:t:open")
        monitor = run("token", "create", "monitor", "--monitor")
        shown = page.locator("#rows tbody .key")

        expect(page.locator("#token-form")).to_be_visible()
        use_token(reader)
        expect(page.locator("#status-notice")).to_contain_text("refused")
        read_rows(page, "t")
        expect(shown).to_have_text(["row", "open:q", "shown"])

        use_token(monitor)
        expect(page.locator("#servers")).to_contain_text(node.address)
        expect(page.locator("#token-form")).to_be_hidden()
        read_rows(page, "t")
        expect(page.locator("#rows-notice")).to_contain_text("refused")

        use_token(admin)
        read_rows(page, "t")
        expect(shown).to_have_text(["row", "open:q", "shown", "secret:q", "withheld"])

        page.get_by_role("button", name="Forget token").click()
        expect(page.locator("#token-reason")).to_contain_text("needs a token")
