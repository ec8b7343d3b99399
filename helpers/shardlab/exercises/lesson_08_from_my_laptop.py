"""The checks of lesson 08: How do I reach it from my laptop?"""

import contextlib
import json
import re
import sys
import time
from typing import Any

from shardlab import InputError, serving
from shardlab.cluster import Cluster, Job, for_labs
from shardlab.exercises.answers import parts, text
from shardlab.exercises.exercise import Exercise, in_any_order
from shardlab.exercises.runners import shell
from shardlab.exercises.verdicts import CannotCheck, NotYet


def _sorted_letters(answer: object) -> object:
    """The letters may be in a list, or in one text such as "a, b and c"."""
    if isinstance(answer, str):
        return sorted(character for character in answer.replace(" and ", "") if character.isalpha())
    return in_any_order(answer)


EXERCISES = {
    "who-gets-in": Exercise(
        right=["a", "b", "c"],
        praise=(
            "Only the socket's private folder keeps other users away from every path of the API."
        ),
        mistakes=[
            (["d"], "That choice keeps the other user out. Which choices let them in?"),
            (
                ["a"],
                "Loopback keeps out other machines. It does not keep out other users of this one.",
            ),
            (
                ["a", "b"],
                "--api-key guards /v1 and a few more paths. "
                "/invocations runs the model without it.",
            ),
            (
                ["a", "b", "c", "d"],
                "To use a socket you must enter its folder, and only its owner can.",
            ),
            (
                ["a", "c"],
                "Loopback keeps out other machines. It does not keep out other users of this one.",
            ),
        ],
        hint=(
            "List every letter that lets the other user in. "
            "For each, ask what they could connect to."
        ),
        tidy=_sorted_letters,
    ),
}


# The lab: the tunnel and the request, typed on the practice cluster's pretend laptop.

LAB = "own-tunnel"
TAKEN_PORT = 8000
_OTHER_PROGRAM = f"""
import socket
listeners = [socket.create_server(("127.0.0.1", {TAKEN_PORT}))]
if socket.has_dualstack_ipv6():
    listeners += [socket.create_server(("::", {TAKEN_PORT}), family=socket.AF_INET6)]
while True:
    listeners[0].accept()[0].close()
"""
_TIMEOUT_S = 20
_ANSWER_TIMEOUT_S = 300
_SSH_LOG = shell.LOGS / "lab-08-ssh.log"
_CURL_LOG = shell.LOGS / "lab-08-curl.log"
# A part of what ssh says, and our reply.
_SSH_FAULTS = {
    "Address already in use": f"Port {TAKEN_PORT} of the laptop is taken. Which port is free?",
    "Could not resolve|Network is unreachable|No route to host": (
        "The laptop can reach only the login node. How does ssh get from there to the compute node?"
    ),
    "Connection refused": "Nothing listens on that SSH port. Which port does each machine use?",
    "Permission denied": "The cluster does not know that user. Which name did the lab give you?",
    "Bad local forwarding": "ssh cannot read what follows -L. Is it ADDRESS:PORT:SOCKET?",
}


def _listeners(site: Cluster) -> list[str]:
    """The laptop's listening addresses, apart from those of the other program."""
    lines = for_labs.run_on_laptop(site, ["ss", "-Hltn"]).splitlines()
    addresses = [line.split()[3] for line in lines]
    return [address for address in addresses if not address.endswith(f":{TAKEN_PORT}")]


def _ssh_fault() -> NotYet | None:
    for pattern, reply in _SSH_FAULTS.items():
        lines = serving.log_lines(_SSH_LOG, pattern)
        if lines:
            return NotYet(f"ssh says: {lines[0].strip()}\n{reply}")
    return None


def _await_tunnel(site: Cluster, ssh: serving.Server) -> None:
    deadline = time.monotonic() + _TIMEOUT_S
    while not _listeners(site):
        fault = _ssh_fault()
        if fault:
            raise fault
        if not ssh.running:
            raise NotYet(
                f"ssh ended, after printing: {shell.last_line(_SSH_LOG)}\n"
                "Do its options, the jump host and the node stand in the right order?"
            )
        if time.monotonic() > deadline:
            raise NotYet("ssh runs, but no port is open on the laptop. Which option opens one?")
        time.sleep(0.2)
    for address in _listeners(site):
        if not address.startswith(("127.", "[::1]")):
            raise NotYet(
                f"The tunnel listens on {address}, so anyone on the laptop's network could use "
                "your server. Which address means this machine alone?"
            )


def _reply_in(output: str) -> dict[str, Any] | None:
    """The first JSON object in what curl printed, which may also hold its progress meter."""
    for opening in re.finditer(r"\{", output):
        with contextlib.suppress(ValueError):
            return dict(json.JSONDecoder().raw_decode(output, opening.start())[0])
    return None


def _without_reply() -> NotYet:
    if serving.log_lines(_SSH_LOG, "open failed"):
        return NotYet(
            "The tunnel is open, but its far end finds no socket. "
            "Does ssh end on the node that has the socket, and is the path right?"
        )
    return NotYet(
        f"Your request printed no JSON. It ended with: {shell.last_line(_CURL_LOG)}\n"
        "Does it use http, 127.0.0.1 and the tunnel's port, and no proxy?"
    )


def _answer_in(output: str) -> str:
    reply = _reply_in(output)
    if reply is None:
        raise _without_reply()
    if reply.get("object") == "text_completion":
        raise NotYet("The server only continued your text. Which path applies the chat template?")
    if reply.get("object") == "chat.completion.chunk":
        return "(a stream of tokens)"
    if reply.get("object") != "chat.completion":
        raise NotYet(
            f"The tunnel works, but the server replied {json.dumps(reply)[:200]}\n"
            "Do the path, the Content-Type header and the `messages` suit a chat request?"
        )
    return str(reply["choices"][0]["message"]["content"])


def judge_lab(answer: object, site: Cluster, job: Job) -> str:
    tunnel, request = parts(answer, "tunnel", "request")
    if not job.running:
        raise InputError(f"Job {job.id} has ended. Run the cell that submits it again.")
    if not site.has_laptop:
        raise CannotCheck(
            "There is no pretend laptop here. If your job runs on a real cluster, type your two "
            "commands on your own laptop: you are done when curl prints an answer. "
            "Otherwise compare them with the solution."
        )
    with contextlib.ExitStack() as stack:

        def start(command: list[str], log: str) -> serving.Server:
            process = for_labs.start_on_laptop(site, command, shell.LOGS / log)
            stack.callback(process.stop)
            return process

        other = start([sys.executable, "-c", _OTHER_PROGRAM], "lab-08-other.log")
        while other.running and not for_labs.run_on_laptop(site, ["ss", "-Hltn"]):
            time.sleep(0.1)
        # As in a terminal, ssh's input stays open, and so does a shell that ssh -f has left.
        keep_open = f"set -e\nexec < <(sleep 600)\n{text(tunnel, 'the tunnel')}\nsleep 600"
        _await_tunnel(site, start(["bash", "-c", keep_open], _SSH_LOG.name))
        curl = start(["bash", "-c", text(request, "the request")], _CURL_LOG.name)
        shell.wait(curl, _ANSWER_TIMEOUT_S, "Your request did not end. Does it set `max_tokens`?")
        content = _answer_in(_CURL_LOG.read_text(errors="replace"))
    return f"Through your tunnel, the model says: {content!r}"
