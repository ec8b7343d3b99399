"""A job's state, from the STATE lines in its log."""

import json
import shlex
import sys

import pytest

from shardlab import InputError, ShardlabError, cluster
from shardlab.cluster import job_log, reaching, servers
from shardlab.cluster.job_progress import ending
from shardlab.cluster.states import Ended

READY = {
    "state": "ready",
    "node": "gpu07",
    "socket": "/tmp/vllm-7.abc/api.sock",
    "user": "ada@uni",
    "login": "login.example.org",
    "ssh_port": 8822,
    "node_ssh_port": 22,
    "shardlab": "/my tools/shardlab",
}
SSH = "ssh -o ExitOnForwardFailure=yes -o ServerAliveInterval=60"


def state_line(fields):
    return f"STATE {json.dumps(fields)}\n"


@pytest.fixture
def job(tmp_path):
    return cluster.Job("7", tmp_path / "serve-7.log", {})


@pytest.fixture
def slurm(monkeypatch):
    """Replaces Slurm's commands. `answers` are those of squeue, of which the last is repeated."""

    class Slurm:
        def __init__(self):
            self.answers = ["RUNNING|None|1:30|13:30"]
            self.programs = []

        def call(self, command, env):
            self.programs.append(command[0])
            if command[0] == "squeue" and len(self.answers) > 1:
                return self.answers.pop(0)
            return self.answers[0]

    fake = Slurm()
    monkeypatch.setattr("shardlab.cluster.slurm.call", fake.call)
    return fake


def test_the_address_and_the_tunnels_come_from_the_state_line_alone(job):
    job.log.write_text(
        state_line({"state": "starting", "model": "m", "nodes": "gpu07"})
        + "READY after 1 s: node=wrong socket=/wrong\n"
        + "On your laptop: ssh -N -J wrong@wrong:1 -L wrong wrong@wrong\n"
        + state_line(READY)
    )
    assert job.socket == "/tmp/vllm-7.abc/api.sock"
    assert job.on_head[-1] == "--nodelist=gpu07"
    assert job.tunnel == (
        f"{SSH} -N -J ada@uni@login.example.org:8822 "
        "-L 127.0.0.1:8000:/tmp/vllm-7.abc/api.sock ada@uni@gpu07"
    )
    *ssh, relay = shlex.split(reaching.ssh_command(job, 9000, through_slurm=True))
    assert " ".join(ssh) == (
        f"{SSH} -p 8822 -L 127.0.0.1:9000:/tmp/vllm-7.abc.login/api.sock ada@uni@login.example.org"
    )
    assert shlex.split(relay) == [sys.executable, "-m", "shardlab", "tunnel", "7", "--relay"]


def test_where_ssh_to_nodes_is_forbidden_the_tunnel_runs_the_jobs_shardlab(job):
    job.log.write_text(state_line(READY | {"node_ssh_port": 0}))
    relay = shlex.split(job.tunnel)[-1]
    assert shlex.split(relay) == ["/my tools/shardlab", "tunnel", "7", "--relay"]


@pytest.mark.parametrize(
    "text",
    [
        "STATE of the cluster: fine\n",
        "STATE [1]\n",
        'STATE {"state": "ready"}\n',
        'STATE {"state": "a later one"}\n',
        f"0: {state_line(READY)}",
        state_line(READY).rstrip("\n"),
    ],
)
def test_other_lines_and_half_a_line_are_no_state(job, text):
    job.log.write_text(text)
    with pytest.raises(InputError, match="not ready"):
        _ = job.socket


def test_each_line_is_read_once_and_none_after_ready(job, monkeypatch):
    lines_read = []
    take = job_log.StartUp._take

    def counting(start_up, line):
        lines_read.append(line)
        take(start_up, line)

    monkeypatch.setattr(job_log.StartUp, "_take", counting)
    ready = state_line(READY)
    job.log.write_text(f"one\ntwo\n{ready[:20]}")
    job.start_up.update()
    with job.log.open("a") as log:
        log.write(ready[20:] + "0: POST /v1/completions\n" * 1000)
    assert job.socket == job.socket == READY["socket"]
    assert lines_read == ["one", "two", ready.rstrip()]


def test_the_cause_of_an_end_is_the_state_lines_whatever_the_sentence(job):
    memory_error = "1: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
    for cause, explained in (("rank-ended", True), ("network", False)):
        failed = state_line({"state": "failed", "cause": cause})
        job.log.write_text(f"{state_line(READY)}{memory_error}{failed}FAILED: other words\n")
        assert job_log.ending_of(job.log).state == Ended(cause)
        assert ending(job.log).startswith("FAILED: other words\n")
        assert ("\nFix: " in ending(job.log)) == explained


def test_squeue_is_asked_once_for_a_report_and_once_for_each_poll(job, slurm):
    job.log.write_text(state_line(READY))
    assert "ready on gpu07\n  time used 1:30, left 13:30" in servers.report(job)
    assert slurm.programs == ["squeue"]

    slurm.programs.clear()
    slurm.answers = ["RUNNING|None|1:30|13:30", "COMPLETED|None|2:00|13:00"]
    assert job.wait(poll_s=0) == "COMPLETED"
    job.cancel()
    assert job.seconds == 120
    assert slurm.programs == ["squeue", "squeue"]


def test_an_array_is_cancelled_while_slurm_still_lists_a_task_that_has_ended(job, slurm):
    done = "COMPLETED|None|2:00|13:00\n"
    slurm.answers = [f"{done}RUNNING|None|1:30|13:30", f"{done}CANCELLED|None|1:31|13:29"]
    job.cancel()
    assert slurm.programs == ["squeue", "scancel", "squeue"]


def test_an_array_has_failed_if_any_task_has(job, slurm):
    slurm.answers = ["COMPLETED|None|2:00|13:00\nFAILED|None|1:30|13:30"]
    assert job.wait() == "FAILED"


def test_a_waiting_job_reads_its_log_between_two_polls(job, slurm):
    job.log.write_text("0: Starting to load model\n")
    with pytest.raises(ShardlabError, match="still loading the model"):
        job.follow(timeout_s=0.7, poll_s=60)
    assert slurm.programs == ["squeue"]


def test_a_job_without_a_tunnel_still_gives_its_socket(job):
    job.log.write_text(state_line({"state": "ready", "node": "n1", "socket": "/tmp/a/api.sock"}))
    assert job.socket == "/tmp/a/api.sock"
    with pytest.raises(ShardlabError, match="has not reported its login node"):
        reaching.ssh_command(job)
