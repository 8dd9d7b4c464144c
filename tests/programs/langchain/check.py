"""LangChain's chat history, through the example and directly, and its byte store."""

import asyncio
import os
import random
import subprocess
from pathlib import Path

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_google_bigtable import (
    BigtableByteStore,
    BigtableChatMessageHistory,
    init_key_value_store_table,
)

CHAT = Path(os.environ["EXAMPLES"], "chat-history/chat.py")
FIRST_TURN = ["human: My engine weaves patterns.", "ai: We have not met before."]
# The library escapes a session id into a regular expression over row keys.
SESSION = "zoë (v1.2) + guest@example.org"
MESSAGES = [
    SystemMessage("Be brief."),
    AIMessage("", tool_calls=[{"name": "add", "args": {"a": 1, "b": 2}, "id": "c1"}]),
    ToolMessage("3", tool_call_id="c1"),
    *(HumanMessage(f"Line {number}\n陶片 🏺") for number in range(250)),
]
VALUES = {f"page/{n:04}": random.Random(n).randbytes(n) for n in range(1000)} | {
    "scan/large": random.Random(0).randbytes(5 << 20),
    "陶片": b"\x00\xff",
}
REMOVED = [key for key in VALUES if key.endswith(("0", "large"))]


def say(session, text):
    command = ["python", CHAT, session, text]
    return subprocess.check_output(command, text=True).splitlines()


def history(session):
    return BigtableChatMessageHistory("local", "chats", session)


def byte_store():
    return BigtableByteStore.create_sync("local", "bytes", project_id="local")


def assert_store_holds(store, values):
    keys = ["absent", *reversed(VALUES)]
    assert store.mget(keys) == [values.get(key) for key in keys]
    assert list(store.yield_keys()) == sorted(values)
    assert list(store.yield_keys(prefix="page/01")) == [
        key for key in values if key.startswith("page/01")
    ]


def write():
    assert say("ada", "My engine weaves patterns.") == FIRST_TURN
    history(SESSION).add_message(MESSAGES[0])
    history(SESSION).add_messages(MESSAGES[1:])

    init_key_value_store_table("local", "bytes", project_id="local")
    store = byte_store()
    asyncio.run(store.amset([(key, b"stale") for key in VALUES]))
    store.mset(list(VALUES.items()))


def read_and_remove():
    assert say("ada", "What did I say?") == [
        *FIRST_TURN,
        "human: What did I say?",
        "ai: You began with: My engine weaves patterns.",
    ]
    assert history("ad").messages == []
    assert history(SESSION).messages == MESSAGES
    history("ada").clear()

    store = byte_store()
    assert_store_holds(store, VALUES)
    assert asyncio.run(store.amget(["陶片", "absent"])) == [VALUES["陶片"], None]
    store.mdelete([*REMOVED, "absent"])


def stay_removed():
    assert say("ada", "My engine weaves patterns.") == FIRST_TURN
    assert history(SESSION).messages == MESSAGES
    kept = {key: value for key, value in VALUES.items() if key not in REMOVED}
    assert_store_holds(byte_store(), kept)
