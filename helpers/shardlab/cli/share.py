"""`shardlab share`."""

import shlex
from typing import TYPE_CHECKING, Annotated

from shardlab.cli import shared_options as shared
from shardlab.cli.signals import exit_on_signals

if TYPE_CHECKING:
    from shardlab.cluster.reaching import SharedPort

EPILOG = "Every path needs the key, as a bearer token or as a browser's password."


def run(
    job: shared.Job = None,
    *,
    port: Annotated[int, "on the server's node; 0 takes any that is free", "PORT"] = 0,
) -> None:
    from shardlab.cluster import find, reaching

    server = find(job)
    exit_on_signals()
    with (
        reaching.key_for_sharing(server) as key_file,
        reaching.shared_port(server, port, key_file) as shared_port,
    ):
        print(
            f"The key is in {shlex.quote(str(key_file))}. "
            "Hand it out: whoever has it can use the whole API.\n"
            "Traffic is not encrypted. "
            "Leave this running; Ctrl-C ends the sharing, and the key with it."
        )
        print(_instructions_for_others(shared_port), flush=True)
        shared_port.wait()
    print(f"Job {server.id} has ended, and so has the sharing.")


def _instructions_for_others(port: "SharedPort") -> str:
    return (
        f"Shared at {port.url}/v1\n"
        "With the key in VLLM_API_KEY, they run\n"
        f"  on the cluster:  shardlab chat --server {port.url}\n"
        f"  on a laptop:     {port.ssh_command}\n"
        "                   shardlab chat --server http://127.0.0.1:8000"
    )
