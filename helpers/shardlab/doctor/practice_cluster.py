"""Which kind of practice cluster the labs will get on this machine."""

import os
from collections.abc import Iterator

from shardlab import ShardlabError
from shardlab.cluster.practice import programs
from shardlab.doctor.examination import Examination
from shardlab.doctor.installed import may_be_cluster
from shardlab.doctor.report import Result

_NOBODY = "65534"
_WITHOUT_IT = "Labs 07 and 15 are then not checked, and other jobs run as local processes."


def _namespaces_work(examination: Examination, as_root: bool) -> bool:
    found = {name: programs.find(name) for name in (*programs.FOR_NAMESPACES, "ip")}
    if not all(found.values()):
        return False
    command = [str(found["unshare"]), *programs.unshare_options(as_root)]
    command += [str(found["ip"]), "link", "add", "one", "type", "veth", "peer", "name", "other"]
    if os.geteuid() == 0 and not as_root:
        as_nobody = [f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]
        command = ["setpriv", *as_nobody, *command]
    return examination.run(*command).returncode == 0


def kind(examination: Examination, for_a_learner: bool = False) -> Iterator[Result]:
    """A learner is never root, so with `for_a_learner`, root asks as another user."""
    try:
        programs.require(programs.FOR_ANY_CLUSTER)
    except ShardlabError as error:
        if for_a_learner or may_be_cluster():
            yield _cannot_start(str(error).removesuffix(programs.HOW_TO_GET), for_a_learner)
        return
    if _namespaces_work(examination, as_root=os.geteuid() == 0 and not for_a_learner):
        yield Result("ok", "Its nodes get networks of their own, so every lab can be checked.")
    elif programs.nss_wrapper():
        found = "Namespaces do not work here, so its nodes are on loopback."
        fix = "None needed, but lab 08 is not checked, and lab 14 has no slow network."
        yield Result("note", found, fix)
    else:
        reason = "Namespaces do not work here, and without them it needs nss_wrapper."
        yield _cannot_start(reason, for_a_learner)


def _cannot_start(reason: str, for_a_learner: bool) -> Result:
    found = f"It cannot start. {reason} {_WITHOUT_IT}"
    return Result("problem" if for_a_learner else "note", found, programs.HOW_TO_GET)
