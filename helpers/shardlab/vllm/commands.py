"""The parts of a `vllm serve` command that place the model on GPUs and nodes."""

import re
import shlex
from collections.abc import Sequence


def parallel_flags(tp: int | None = None, pp: int | None = None, replicas: int = 1) -> list[str]:
    """The flags for a layout. A size of None is left to vLLM, which takes 1."""
    flags = []
    if tp:
        flags += ["--tensor-parallel-size", str(tp)]
    if pp:
        flags += ["--pipeline-parallel-size", str(pp)]
    if replicas > 1:
        flags += ["--data-parallel-size", str(replicas)]
    return flags


def parallel_keywords(tp: int, pp: int) -> dict[str, int]:
    """The layout as keyword arguments for `vllm.LLM`."""
    return {"tensor_parallel_size": tp, "pipeline_parallel_size": pp}


def node_flags(
    nodes: int, rank: int | str, head_address: str, head_port: int | None = None
) -> list[str]:
    """The flags for one node of an engine that spans several. Only rank 0 serves the API.

    A `rank` given as text is a placeholder that the platform fills in with a worker's rank.
    """
    flags = ["--distributed-executor-backend", "mp", "--nnodes", str(nodes)]
    flags += ["--node-rank", str(rank), "--master-addr", head_address]
    if head_port:
        flags += ["--master-port", str(head_port)]
    if rank != 0:
        flags.append("--headless")
    return flags


def serve_on_private_socket(model: str, flags: Sequence[str]) -> str:
    """A line to paste into a shell. Only the user can enter the socket's folder."""
    return shlex.join(["vllm", "serve", model, *flags]) + ' --uds "$(mktemp -d)/api.sock"'


def grouped(words: Sequence[str]) -> list[list[str]]:
    """One list for each flag and its values. A negative number is a value."""
    groups: list[list[str]] = []
    for word in words:
        if not groups or re.match(r"--?[A-Za-z]", word):
            groups.append([])
        groups[-1].append(word)
    return groups
