"""`shardlab chat`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from shardlab import ShardlabError
from shardlab.cli import shared_options as shared
from shardlab.cli.server_address import address_of
from shardlab.cli.signals import exit_on_signals
from shardlab.plumbing.options import tokens


class Conversation:
    """The conversation."""

    model: Annotated[str, "default: ask the server", "MODEL"]
    system: Annotated[str, "a system prompt", "TEXT"]
    max_new_tokens: Annotated[int, "default: the server's", tokens]
    temperature: Annotated[float, "default: the server's", "T"]


GROUPS = (Conversation,)


def run(
    job: shared.Job = None,
    *,
    server: Annotated[
        str | None, "a URL or socket, in place of a job; its key goes in VLLM_API_KEY", "ADDRESS"
    ] = None,
    web: Annotated[bool, "serve a Gradio page on this machine"] = False,
    port: Annotated[int, "of that page; 0 takes any that is free", "PORT"] = 7860,
    **settings: Any,
) -> None:
    from shardlab import chat
    from shardlab.chat import terminal

    if job and server:
        print(f"Warning: the chat is with --server, and not with job {job}.", file=sys.stderr)
    exit_on_signals()
    with address_of(server or job) as address:
        conversation = chat.Conversation(address, **settings)
        if web:
            with _explaining_missing_libraries():
                from shardlab.chat import page  # only this needs the web libraries

                page.serve(conversation, port)
        else:
            terminal.talk(conversation)


@contextmanager
def _explaining_missing_libraries() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ShardlabError(
            f"This needs {error.name}, which comes with: pip install gradio"
        ) from error
