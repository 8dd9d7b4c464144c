"""Adds a turn to a conversation that is kept in Bigtable, and prints all of it."""

import argparse

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_google_bigtable import (
    BigtableChatMessageHistory,
    init_chat_history_table,
)

INSTANCE, TABLE = "local", "chats"


def model(messages: list[BaseMessage]) -> AIMessage:
    """Stands in for a chat model, and shows that it is given the earlier turns."""
    if len(messages) == 1:
        return AIMessage("We have not met before.")
    return AIMessage(f"You began with: {messages[0].content}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("session")
    parser.add_argument("text")
    arguments = parser.parse_args()

    init_chat_history_table(INSTANCE, TABLE)
    history = BigtableChatMessageHistory(INSTANCE, TABLE, arguments.session)
    question = HumanMessage(arguments.text)
    history.add_messages([question, model([*history.messages, question])])
    for message in history.messages:
        print(f"{message.type}: {message.content}")


if __name__ == "__main__":
    main()
