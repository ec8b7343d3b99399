"""Where there is no Slurm, a lesson's jobs are local processes. vLLM is the stand-in."""

import json
import os
from pathlib import Path

import pytest

from shardlab import InputError, cluster
from shardlab.cluster.local_jobs import LocalJob


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_server_is_two_ranks_that_meet_on_loopback(stand_in_env, eventually):
    site = cluster.Cluster("local", "a/b", [], os.environ | stand_in_env)
    job = site.submit(["sbatch", "--nodes=2", "serve.sbatch", "a/b", "--dtype", "float32"])
    try:
        with pytest.raises(InputError, match="not ready"):
            _ = job.on_head
        job.wait_until_ready()
        eventually(Path("rank1.json").exists)
        head = json.loads(Path("rank0.json").read_text())["arguments"]
        worker = json.loads(Path("rank1.json").read_text())["arguments"]
        port = head[head.index("--master-port") + 1]
        common = "serve a/b --dtype float32 --pipeline-parallel-size 2"
        common += " --distributed-executor-backend mp --nnodes 2"
        meeting = f"--master-addr 127.0.0.1 --master-port {port}"
        assert " ".join(head) == f"{common} --node-rank 0 {meeting} --uds {job.socket}"
        assert " ".join(worker) == f"{common} --node-rank 1 {meeting} --headless"
        assert (job.on_head, job.tunnel, job.connect()) == ([], "", Path(job.socket))
    finally:
        site.close()
    assert not job.running


def test_no_other_script_is_mistaken_for_the_server():
    site = cluster.Cluster("local", "a/b", [], os.environ)
    with pytest.raises(InputError, match="no Slurm"):
        site.submit(["sbatch", "batch.sbatch", "in.csv", "out.csv"])
    with pytest.raises(InputError, match="real cluster"):
        site.script()


@pytest.mark.parametrize(("program", "state"), [("true", "COMPLETED"), ("false", "FAILED")])
def test_a_job_ends_with_its_first_command_to_end(program, state):
    job = LocalJob({"first.log": [program], "second.log": ["sleep", "600"]}, os.environ)
    assert job.wait(poll_s=0.1) == state
    assert job.seconds > 0
    assert [part.running for part in job._parts] == [False, False]
