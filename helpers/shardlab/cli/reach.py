"""`shardlab tunnel`, `chat` and `share`."""

import select
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from shardlab import InputError, ShardlabError
from shardlab.cli.common import Commands, tokens
from shardlab.plumbing.paths import state_folder

if TYPE_CHECKING:
    from shardlab.cluster import Job
    from shardlab.cluster.reaching import SharedPort

LARGEST_PORT = 65535
RELAY_POLL_MS = 500


@contextmanager
def address_of(server: str | None) -> Iterator[str]:
    """A URL or a socket as it is. For `job` or a job's number, a socket that leads to that job."""
    if server and server != "job" and not server.isdecimal():
        yield server
        return
    from shardlab import cluster

    job = cluster.find(None if server == "job" else server)
    try:
        yield str(job.connect())
    finally:
        job.disconnect()


@contextmanager
def _explaining_missing_libraries() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ShardlabError(
            f"This needs {error.name}, which comes with: pip install gradio"
        ) from error


def _exit_on_signals() -> None:
    """Turn a request to end into an exception, so that keys and sockets are removed."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))


def _print_tunnel(job: "Job", port: int, through_slurm: bool) -> None:
    from shardlab.cluster import reaching

    print(reaching.ssh_command(job, port, through_slurm))
    if reaching.pretend_laptop(job):
        print(
            "That runs on the practice cluster's pretend laptop. Put the same prefix before curl.",
            file=sys.stderr,
        )
    api = f"http://127.0.0.1:{port}/v1"
    print(f"Paste that on your laptop and leave it running. The API is then {api}", file=sys.stderr)


def _run_relay(job: "Job") -> None:
    """Be the login node's end of a tunnel, until ssh or the job ends."""
    from shardlab.cluster import reaching

    relay = reaching.open_relay(job)
    try:
        print(f"The tunnel to job {job.id} is open. Ctrl-C closes it.", flush=True)
        output_closed = select.poll()  # our output closes when ssh ends
        output_closed.register(sys.stdout, select.POLLERR | select.POLLHUP)
        while relay.running:
            if output_closed.poll(RELAY_POLL_MS):
                return
    finally:
        relay.stop()
    print(f"Job {job.id} has ended, so the tunnel is closed.")


def _tunnel(job: str | None, port: int, relay: bool, through_slurm: bool) -> None:
    from shardlab import cluster

    if not 1 <= port <= LARGEST_PORT:
        raise InputError(f"--port must be from 1 to {LARGEST_PORT}, not {port}.")
    server = cluster.find(job)
    if relay:
        _run_relay(server)
    else:
        _print_tunnel(server, port, through_slurm)


def _chat(job: str | None, server: str | None, web: bool, port: int, **settings: Any) -> None:
    from shardlab import chat
    from shardlab.chat import terminal

    if job and server:
        print(f"Warning: the chat is with --server, and not with job {job}.", file=sys.stderr)
    _exit_on_signals()
    with address_of(server or job) as address:
        conversation = chat.Conversation(address, **settings)
        if web:
            with _explaining_missing_libraries():
                from shardlab.chat import page  # only this needs the web libraries

                page.serve(conversation, port)
        else:
            terminal.talk(conversation)


def _instructions_for_others(shared: "SharedPort") -> str:
    return (
        f"Shared at {shared.url}/v1\n"
        "With the key in VLLM_API_KEY, they run\n"
        f"  on the cluster:  shardlab chat --server {shared.url}\n"
        f"  on a laptop:     {shared.ssh_command}\n"
        "                   shardlab chat --server http://127.0.0.1:8000"
    )


def _share(job: str | None, port: int) -> None:
    from shardlab.cluster import find, reaching
    from shardlab.endpoint import guard

    server = find(job)
    key_file = state_folder() / f"share-{server.id}.key"
    _exit_on_signals()
    try:
        guard.new_key(key_file)
        with reaching.shared_port(server, port, key_file) as shared:
            print(
                f"The key is in {shlex.quote(str(key_file))}. "
                "Hand it out: whoever has it can use the whole API.\n"
                "Traffic is not encrypted. "
                "Leave this running; Ctrl-C ends the sharing, and the key with it."
            )
            print(_instructions_for_others(shared), flush=True)
            shared.wait()
        print(f"Job {server.id} has ended, and so has the sharing.")
    finally:
        key_file.unlink(missing_ok=True)


def add_to(commands: Commands) -> None:
    tunnel = commands.add_parser(
        "tunnel", help="print the ssh command that brings a server to your laptop"
    )
    tunnel.set_defaults(run=_tunnel)
    tunnel.add_argument("--port", type=int, default=8000, help="on the laptop (default: 8000)")
    tunnel.add_argument(
        "--through-slurm", action="store_true", help="if the compute node refuses your ssh"
    )
    tunnel.add_argument(
        "--relay", action="store_true", help="be the login node's end of such a tunnel"
    )

    chat = commands.add_parser("chat", help="talk to a server, in the terminal or on a web page")
    chat.set_defaults(run=_chat)
    add = chat.add_argument
    add(
        "--server",
        metavar="ADDRESS",
        help="a URL or socket, in place of a job; its key goes in VLLM_API_KEY",
    )
    add("--web", action="store_true", help="serve a Gradio page on this machine")
    add("--port", type=int, default=7860, help="of that page (default: 7860; 0: any)")
    add("--model", help="default: ask the server")
    add("--system", metavar="TEXT", help="a system prompt")
    add("--max-new-tokens", type=tokens, metavar="N", help="default: the server's")
    add("--temperature", type=float, metavar="T", help="default: the server's")

    share = commands.add_parser(
        "share", help="let others on the cluster use your server, with a key"
    )
    share.set_defaults(run=_share)
    share.add_argument(
        "--port", type=int, default=0, help="on the server's node (default: any that is free)"
    )
    for parser in (tunnel, chat, share):
        parser.add_argument(
            "job", nargs="?", metavar="JOB", help="its number, if you have several servers"
        )
