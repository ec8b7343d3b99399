"""Each kind of generated script under real Slurm, and the safeguards of the smallest one."""

import json
import re
import time
from pathlib import Path

import httpx
import pytest

from shardlab import ShardlabError, cluster
from shardlab.cluster import job_log
from shardlab.cluster.launch import prepare
from shardlab.cluster.scripts import job_script
from shardlab_dev import running

pytestmark = pytest.mark.slow

SHIFTER = """#!/bin/bash
while [[ $1 == --* ]]; do
    [[ $1 != --image=* ]] || export SHIFTER_IMAGE=${1#*=}
    shift
done
exec "$@"
"""
CLIENT = """client() {
    curl -sf --noproxy '*' --unix-socket "$SOCKET" localhost/v1/completions -d '{}' >answer
}"""


def cause(job):
    return job_log.ending_of(job.log).state.cause


def first_rank():
    return json.loads(Path("rank0.json").read_text())


def serves_privately_until_cancelled(job):
    job.wait_until_ready(poll_s=0.2)
    with httpx.Client(transport=httpx.HTTPTransport(uds=job.socket), trust_env=False) as client:
        assert client.post("http://localhost/v1/completions", json={}).text == "hello"
    folder = Path(job.socket).parent
    assert folder.stat().st_mode & 0o777 == 0o700
    assert Path(first_rank()["env"]["VLLM_RPC_BASE_PATH"]).stat().st_mode & 0o777 == 0o700
    assert job.tunnel.startswith("ssh ")
    job.cancel()
    assert cause(job) == "cancelled"
    assert not folder.exists()


@pytest.mark.parametrize(
    ("options", "flags", "address"),
    [
        ({"nodes": 1, "gpus_per_node": 2, "tp": 2}, "-size 2 --pipeline-parallel-size 1", "127."),
        ({"nodes": 1, "gpus_per_node": 2, "replicas": 2}, "--data-parallel-size 2", "127."),
        ({"nodes": 1, "backend": "ray"}, "--distributed-executor-backend mp", "127."),
        ({"nodes": 2}, "--nnodes 2", "10.77."),
        ({"nodes": 2, "replicas": 2}, "--data-parallel-size 2", "10.77."),
    ],
    ids=["one node", "replicas", "one node needs no Ray", "two nodes", "replicas on two nodes"],
)
def test_each_layout(launch, options, flags, address):
    _, job = launch(**options)
    serves_privately_until_cancelled(job)
    assert flags in " ".join(first_rank()["arguments"])
    assert first_rank()["env"]["VLLM_HOST_IP"].startswith(address)


def test_one_node_in_apptainer(launch, container, root):
    _, job = launch(nodes=1, site=container(root / "tests/cluster/stand_in"))
    serves_privately_until_cancelled(job)
    assert first_rank()["env"]["APPTAINER_NAME"] == "my image.sif"


def test_one_node_with_a_stand_in_for_shifter(launch, site_file):
    Path("bin").mkdir()
    Path("bin/shifter").write_text(SHIFTER)
    Path("bin/shifter").chmod(0o755)
    keys = {"also": ['PATH="$PWD/bin:$PATH"'], "runtime": "shifter", "image": "vllm:1"}
    _, job = launch(nodes=1, site=keys)
    serves_privately_until_cancelled(job)
    assert first_rank()["env"]["SHIFTER_IMAGE"] == "vllm:1"


def test_the_pinned_vllm_accepts_the_command_of_one_node(launch, engine_configs):
    _, job = launch(nodes=1, gpus_per_node=4, replicas=2)
    job.wait_until_ready(poll_s=0.2)
    layout = first_rank()["arguments"][2:]
    layout = layout[: layout.index("mp") + 1]
    assert engine_configs([["Qwen/Qwen3-8B", *layout]]) == [[2, 1, 1, 2]]


@pytest.mark.parametrize(
    ("options", "expected", "words"),
    [
        ({"variables": {"STAND_IN": "rank0-fails"}}, "rank-ended", "First error: .*real cause"),
        ({"variables": {"STAND_IN": "hangs", "READY_TIMEOUT_S": "2"}}, "not-ready", "after 2 s"),
        ({"model": "a/b"}, "model-missing", "a/b is not a folder"),
        ({"image": "gone.sif"}, "image-missing", "gone.sif"),
        ({"site": {"setup": ["false"]}}, "set-up", "set_up"),
        ({"site": {"on_each_node": ["false && true"]}}, "set-up", "on_each_node"),
        ({"idle_minutes": 0.05}, "idle", "no request for 3 s"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_a_job_on_one_node_ends_with_its_cause(launch, last_line, options, expected, words):
    _, job = launch(nodes=1, **options)
    assert re.search(words, last_line(job))
    assert cause(job) == expected


def test_a_stuck_server_on_one_node_is_ended(launch, last_line):
    _, job = launch(nodes=1, variables={"STUCK_TIMEOUT_S": "3", "STAND_IN": "queue"})
    assert "stuck for 3 s" in last_line(job)
    assert cause(job) == "stuck"


def test_one_node_leaves_nothing_even_if_vllm_must_be_killed(launch):
    _, job = launch(nodes=1, variables={"STAND_IN": "ignores-term"})
    serves_privately_until_cancelled(job)
    assert not running.marked(job.env[running.MARK])


def test_a_script_for_one_node_refuses_two(sbatch, site_file, last_line):
    _, job = sbatch(cluster.script("model", site_file(), nodes=1), "--nodes=2")
    assert "--nodes 2" in last_line(job)
    assert cause(job) == "settings"


def test_a_lessons_job_goes_on_while_its_lease_is_renewed(sbatch, site_file, last_line, eventually):
    lease = Path("lease").absolute()
    text = job_script(prepare("model", site_file(), nodes=1), lease=True)
    _, job = sbatch(text, LEASE_FILE=str(lease), LEASE_TIMEOUT_S="4")

    def is_older_than_its_lease():
        lease.write_text(str(time.time()))
        assert job.running
        return job.queue_entry().time_used >= "0:08"

    eventually(is_older_than_its_lease)
    assert "kernel" in last_line(job)
    assert cause(job) == "owner-ended"


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_client_at_the_place_of_its_comment_gets_an_answer_and_ends_the_job(
    nodes, sbatch, site_file, last_line
):
    text = cluster.script("model", site_file(), nodes=nodes)
    (comment,) = re.findall(r"(?m)^# .*`client` here.*", text)
    _, job = sbatch(text.replace(comment, CLIENT))
    assert "the work is done" in last_line(job)
    assert job.wait() == "COMPLETED"
    assert Path("answer").read_text() == "hello"


def test_a_failure_is_explained_where_errors_have_a_file_of_their_own(sbatch, site_file):
    text = cluster.script("model", site_file(), nodes=1)
    _, job = sbatch(text, "--error=my-%j.err", STAND_IN="rank0-fails")
    with pytest.raises(ShardlabError, match=r"FAILED: rank 0 .*the real cause"):
        job.wait_until_ready(poll_s=0.2)
