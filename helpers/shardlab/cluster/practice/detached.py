"""The user's one practice cluster that outlives the command that started it."""

import shlex
import socket
import sys
from pathlib import Path

import psutil

from shardlab import InputError, ShardlabError
from shardlab.cluster import practice
from shardlab.cluster.practice import Practice
from shardlab.hub import SMALL_MODEL
from shardlab.plumbing.paths import COURSE, state_folder
from shardlab.vllm import engine_options


def _record() -> Path:
    """The file that names the cluster. Nodes share the home folder, so each has its own file."""
    return state_folder() / f"practice-{socket.gethostname()}"


def find() -> Practice | None:
    try:
        pid, folder = _record().read_text().split(" ", 1)
        keeper = psutil.Process(int(pid))
        if folder not in keeper.cmdline():  # the process id now belongs to another program
            return None
    except (OSError, ValueError, psutil.Error):
        return None
    return Practice(Path(folder), keeper)


def start(private_tmp: bool = False) -> Practice:
    """The running cluster, or else a new one."""
    running = find()
    if running and private_tmp and not running.private_tmp:
        raise InputError(
            "A practice cluster with a shared /tmp is running. First run: shardlab practice stop"
        )
    if running:
        return running
    cluster = practice.start(owner_pid=0, private_tmp=private_tmp)
    try:
        _record().write_text(f"{cluster.keeper.pid} {cluster.folder}")
    except OSError as error:
        cluster.stop()
        raise ShardlabError(
            f"Cannot write {_record()}: {error.strerror}. Point XDG_STATE_HOME elsewhere."
        ) from error
    return cluster


def stop() -> bool:
    """Stop the cluster, and return whether one was running."""
    running = find()
    if running:
        running.stop()
    _record().unlink(missing_ok=True)
    return running is not None


def instructions(cluster: Practice) -> str:
    shardlab = shlex.quote(str(Path(sys.executable).with_name("shardlab")))
    script = str(COURSE / "slurm/serve.sbatch")
    flags = engine_options.cpu_options().flags()
    submit = shlex.join(["sbatch", "--nodes=2", script, SMALL_MODEL, *flags])
    kind = f" {practice.ON_LOOPBACK}" if cluster.on_loopback else ""
    return f"""\
{practice.IS_UP}.{kind}
Use it from this shell:
  export PATH="{cluster.commands}:$PATH"
Serve a model across its two nodes:
  {submit}
Watch the job, which takes a minute or two. When it is ready, its log has a command to try:
  squeue --me
  grep -A1 -E '^(READY|FAILED)' serve-*.log
Or let shardlab do all that:
  {shardlab} serve {SMALL_MODEL} --site practice --nodes 2
For a script of your own, such as lesson 07's, set the model and the flags that a CPU needs:
  export MODEL={SMALL_MODEL} FLAGS={shlex.quote(" ".join(flags))}
End the cluster, with all its jobs:
  {shardlab} practice stop"""
