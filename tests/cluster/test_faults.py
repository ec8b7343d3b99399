"""Faults in a running job. Each one ends it, with the cause as the last line of its log."""

import json
import re
from pathlib import Path

import httpx
import pytest

from shardlab.cluster import job_log
from shardlab_dev import running

pytestmark = pytest.mark.slow


def cause(job):
    return job_log.ending_of(job.log).state.cause


def ask(job):
    with httpx.Client(transport=httpx.HTTPTransport(uds=job.socket), trust_env=False) as client:
        return client.post("http://localhost/v1/completions", json={}).text


@pytest.mark.parametrize("serving", [False, True])
def test_a_killed_worker(launch, last_line, eventually, serving):
    _, job = launch(variables={"STAND_IN": "" if serving else "hangs"})
    eventually(Path("rank1.json").exists)
    if serving:
        job.wait_until_ready(poll_s=0.2)
    Path("rank1.kill").touch()
    assert last_line(job).startswith("FAILED: rank 1 on node2 ended with status 137 (killed")
    assert cause(job) == "rank-ended"


def test_a_rank_that_ends_with_status_0(launch, last_line):
    _, job = launch()
    job.wait_until_ready(poll_s=0.2)
    Path("rank1.quit").touch()
    assert last_line(job) == "FAILED: rank 1 on node2 ended with status 0."


def test_a_worker_that_never_starts(launch, last_line):
    stuck = {"on_each_node": ["[[ $SLURMD_NODENAME == node1 ]] || sleep 600"]}
    _, job = launch(site=stuck, variables={"STAND_IN": "hangs", "JOIN_TIMEOUT_S": "4"})
    assert last_line(job).startswith("FAILED: node2 has not started its rank in 4 s")
    assert cause(job) == "node-missing"


def test_a_module_that_does_not_load(launch, last_line):
    _, job = launch(site={"setup": ["false", "true"]})
    assert "set_up" in last_line(job)
    assert cause(job) == "set-up"


def test_the_node_whose_set_up_fails_is_named_with_all_its_lines(launch, last_line):
    """The other node is still in its own set-up when Slurm stops it."""
    commands = [
        "[[ $SLURMD_NODENAME == node2 ]] || sleep 600",
        "sleep 1",
        "seq 40",
        "echo no such module",
        "false",
    ]
    _, job = launch(site={"on_each_node": commands})
    assert "on_each_node" in last_line(job)
    assert cause(job) == "set-up"
    log = job.log.read_text()
    assert "1: no such module" in log
    assert re.findall(r"on_each_node failed on (\w+)", log) == ["node2"]
    assert "0: One of the commands" not in log


def test_a_rank_that_ends_is_not_blamed_on_another_nodes_set_up(launch, last_line):
    slow = {"on_each_node": ["[[ $SLURMD_NODENAME == node2 ]] || sleep 600"]}
    _, job = launch(site=slow, variables={"STAND_IN": "rank1-fails"})
    assert last_line(job).startswith("FAILED: rank 1 on node2 ended with status 1. First error:")
    assert "on_each_node failed" not in job.log.read_text()


def test_a_taken_port_is_passed_over(launch):
    take = """python3 -c "import os, socket, time
held = socket.create_server(('', $((20000 + SLURM_JOB_ID % 5000 * 2))))
os.fork() or time.sleep(600)" """
    Path("take.sh").write_text(take)
    _, job = launch(site={"also": ["bash take.sh"]})
    job.wait_until_ready(poll_s=0.2)
    port = int(re.findall(r"--master-port (\d+)", job.log.read_text())[0])
    assert port != 20000 + int(job.id) % 5000 * 2


def test_scancel(launch, last_line):
    site, job = launch()
    job.wait_until_ready(poll_s=0.2)
    site.run(["scancel", job.id])
    assert last_line(job) == "STOPPED: the job was cancelled."
    assert cause(job) == "cancelled"


def test_the_time_limit(launch, last_line):
    _, job = launch(time="1")
    job.wait_until_ready(poll_s=0.2)
    assert last_line(job).startswith("STOPPED: the job reached its time limit")
    assert cause(job) == "time-limit"


@pytest.mark.parametrize("backend", ["native", pytest.param("ray", marks=pytest.mark.full)])
def test_two_jobs_on_the_same_nodes(launch, backend):
    _, first = launch(backend=backend)
    site, second = launch(backend=backend)
    for job in (first, second):
        job.wait_until_ready(poll_s=0.2)
    for job in (first, second):
        nodes = site.run(["squeue", "--noheader", "--format=%N", f"--jobs={job.id}"])
        assert nodes.strip() == "node[1-2]"
        assert ask(job) == "hello"
    first.cancel()
    assert ask(second) == "hello"
    assert second.queue_entry().state == "RUNNING"


def ray_accepts(site, job, address, token):
    """`token` is shell text, so that the real one is on no command line."""
    check = f"timeout 60 ray health-check --address {address} >/dev/null 2>&1"
    line = f"RAY_AUTH_MODE=token RAY_AUTH_TOKEN={token} {check}; echo $?"
    return site.run([*job.on_head, "bash", "-c", line]).strip() == "0"


def test_ray_waits_for_every_node_and_wants_a_token_that_is_written_nowhere(launch, last_line):
    late = {"on_each_node": ["[[ $SLURMD_NODENAME == node1 ]] || sleep 8"]}
    site, job = launch(backend="ray", site=late)
    job.wait_until_ready(poll_s=0.2)
    head = json.loads(Path("rank0.json").read_text())
    log = job.log.read_text()
    joined = log.index("All nodes have joined")
    assert log.index("rank 1 is on node2") < joined < log.index("Starting to load")
    assert "ray" in head["arguments"]
    assert "--nnodes" not in head["arguments"]

    token = head["env"]["RAY_AUTH_TOKEN"]
    address = head["env"]["RAY_ADDRESS"]
    Path("token").write_text(token)
    assert not ray_accepts(site, job, address, "wrong")
    assert ray_accepts(site, job, address, "$(cat token)")

    commands = site.run([*job.on_head, "sh", "-c", "cat /proc/[0-9]*/cmdline; true"])
    assert token not in log + commands
    files = [path for path in Path(head["env"]["TMPDIR"]).rglob("*") if path.is_file()]
    assert files
    for path in files:
        assert token not in path.read_text(errors="replace")

    for process in running.marked(head["env"][running.MARK]):
        if process.name() == "raylet" and "--node_ip_address=10.77.0.12" in process.cmdline():
            process.kill()
            break
    assert last_line(job).startswith("FAILED: rank 1 on node2 ended")


def test_a_node_that_never_joins_ray(launch, last_line):
    Path("broken").mkdir()
    Path("broken/ray").write_text("#!/bin/sh\nsleep 600")
    Path("broken/ray").chmod(0o755)
    stuck = {"on_each_node": ['[[ $SLURMD_NODENAME == node1 ]] || PATH="$PWD/broken:$PATH"']}
    _, job = launch(backend="ray", site=stuck, variables={"JOIN_TIMEOUT_S": "20"})
    assert last_line(job).startswith("FAILED: not every node has joined Ray")
    assert not Path("rank0.json").exists()
