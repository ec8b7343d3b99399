"""Reading the log of a serve.sbatch that writes no STATE lines, as that of release 6cb2f68.

Learners' copies of the course still hold that script, so its sentences are a stored format. No
other module reads a job script's sentences.
"""

import re
from dataclasses import replace

from shardlab.cluster.states import Ended, Ready, Starting, State
from shardlab.cluster.tunnel import SSH_FORBIDDEN, USUAL_SSH_PORT, Tunnel

_SERVING = re.compile(r"serving (?P<model>.+?) on (?P<nodes>[\w.\- ]+): ")
_READY = re.compile(r"READY.*node=(?P<node>\S+) socket=(?P<socket>\S+)")
_ON_YOUR_LAPTOP = "On your laptop: "
_TO_COMPUTE_NODE = re.compile(
    r"-J (?P<user>\S+)@(?P<login>\S*):(?P<port>\d+) .*?(?: -p (?P<node_port>\d+))?$"
)
_TO_LOGIN_NODE = re.compile(
    r"-p (?P<port>\d+) .*? (?P<user>\S+)@(?P<login>\S*) \"'(?P<shardlab>.+)' tunnel "
)
# The first pattern that matches gives the cause. Only vLLM's own failures need telling apart.
_CAUSES = {
    r"FAILED: (a )?rank": "rank-ended",
    r"FAILED: not ready": "not-ready",
    r"(FAILED|STOPPED): ": "other",
}


def _tunnel(ssh_command: str, ready: Ready, job_id: str) -> Tunnel | None:
    direct = _TO_COMPUTE_NODE.search(ssh_command)
    route = direct or _TO_LOGIN_NODE.search(ssh_command)
    if not route:
        return None
    tunnel = Tunnel(
        job_id=job_id,
        node=ready.node,
        socket=ready.socket,
        user=route["user"],
        login=route["login"],
        ssh_port=int(route["port"]),
    )
    if direct:
        return replace(tunnel, node_ssh_port=int(route["node_port"] or USUAL_SSH_PORT))
    return replace(tunnel, node_ssh_port=SSH_FORBIDDEN, shardlab=(route["shardlab"],))


def start_from_line(line: str, ready: Ready | None, job_id: str) -> State | None:
    """The state that this line of a starting job reports. `ready` is from its earlier lines."""
    serving = _SERVING.match(line)
    if serving:
        return Starting(serving["model"], serving["nodes"])
    address = _READY.match(line)
    if address:
        return Ready(address["node"], address["socket"])
    if ready and line.startswith(_ON_YOUR_LAPTOP):
        return replace(ready, tunnel=_tunnel(line, ready, job_id))
    return None


def end_from_line(line: str) -> Ended | None:
    for pattern, cause in _CAUSES.items():
        if re.match(pattern, line):
            return Ended(cause)
    return None
