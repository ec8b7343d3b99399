"""Talking to a running server. notebook.py, page.py and terminal.py are the three windows."""

from typing import Any

from shardlab.chat.conversation import Conversation

__all__ = ["Conversation", "widget"]


def widget(conversation: Conversation) -> Any:
    """A chat window for a notebook. Make the call a cell's last line.

    Args:
        conversation: The chat that the window shows and continues.
    """
    from shardlab.chat.notebook import NotebookWindow  # only this needs ipywidgets

    return NotebookWindow(conversation).widget
