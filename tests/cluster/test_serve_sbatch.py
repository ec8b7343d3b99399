"""slurm/serve.sbatch under real Slurm, with a stand-in. Lesson 07 runs it with the real vLLM."""

import getpass
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from shardlab import ShardlabError, hub
from shardlab.cluster import servers
from shardlab.diagnosis import explain

pytestmark = pytest.mark.slow

LOGIN = {"LOGIN": "login", "SSH_PORT": "2222"}


@pytest.fixture
def submit(sbatch, root):
    """The script as it lies in slurm/, with its place for site settings used as a site would."""
    activate = f"    export PATH={shlex.quote(str(root / 'tests/cluster/stand_in'))}:$PATH\n"
    text = (root / "slurm/serve.sbatch").read_text().replace("    :\n", activate, 1)

    def go(*options, arguments=("a/model",), **variables):
        return sbatch(text, *options, arguments=arguments, **{"HF_HUB_OFFLINE": "0"} | variables)

    return go


def rank(number):
    return json.loads(Path(f"rank{number}.json").read_text())


def states(job):
    return [json.loads(text) for text in re.findall(r"(?m)^STATE (.*)", job.log.read_text())]


def test_two_nodes_get_one_rank_each_and_answer_on_a_private_socket(submit, eventually):
    odd = ["a model; $(touch hacked)", "--api-key", "s3cret", "--x", '{"a": "b c"}']
    site, job = submit("--nodes=2", "--gpus-per-node=2", arguments=odd, **LOGIN)
    job.wait_until_ready(poll_s=0.2)
    eventually(Path("rank1.json").exists)

    head = rank(0)
    worker = rank(1)
    assert (head["host"], worker["host"]) == ("node1", "node2")
    assert [r["env"]["VLLM_HOST_IP"] for r in (head, worker)] == ["10.77.0.11", "10.77.0.12"]
    assert head["arguments"][:-4] == worker["arguments"][:-3]
    assert head["arguments"][-4:] == ["--node-rank", "0", "--uds", job.socket]
    assert worker["arguments"][-3:] == ["--node-rank", "1", "--headless"]
    assert [head["arguments"][1], *head["arguments"][-8:-4]] == odd
    assert not Path("hacked").exists()
    assert "s3cret" not in job.log.read_text()
    assert Path(job.socket).parent.stat().st_mode & 0o777 == 0o700
    assert site.run(shlex.split(re.findall("Try: (.*)", job.log.read_text())[0])) == "hello"

    starting, ready = states(job)
    assert starting == {"state": "starting", "model": odd[0], "nodes": "node1 node2"}
    assert Path(ready.pop("shardlab")).name == "shardlab"
    ssh = {"user": getpass.getuser(), "login": "login", "ssh_port": 2222, "node_ssh_port": 22}
    assert ready.pop("ready_s") >= 0
    start = {"load_s": None, "transport": "unknown", "warning": ""}
    assert ready == {"state": "ready", "node": "node1", "socket": job.socket, **ssh, **start}


NCCL = "node1:7:7 [0] NCCL INFO"


@pytest.mark.parametrize(
    ("lines", "transport"),
    [
        (["Using network IB"], "IB"),
        (["NET/IB : No device found.", "Using network Socket"], "tcp"),
        (["NET/OFI Selected provider is cxi", "Using network AWS Libfabric"], "AWS Libfabric"),
        (["NET/OFI Selected Provider is tcp", "Using network AWS Libfabric"], "tcp"),
    ],
)
def test_the_report_has_the_load_time_and_the_transport(submit, lines, transport, capsys):
    Path("rank0.says").write_text("INFO Model loading took 3.50 GiB memory and 9.612 seconds")
    nccl = [f"{NCCL} {line}" for line in ("Channel 00/02 : 0 1", *lines)]
    Path("rank1.says").write_text("\n".join(["INFO Loading weights took 71.60 seconds", *nccl]))
    _, job = submit("--nodes=2")
    job.wait_until_ready(poll_s=0.2)

    log = job.log.read_text()
    assert rank(1)["env"]["NCCL_DEBUG"] == "INFO"
    assert "read its weights in 72 s" in log
    assert (job.ready().load_s, job.ready().transport) == (72, transport)
    for text in (log, capsys.readouterr().out, servers.report(job)):
        assert ("fallen back to TCP" in text) == (transport == "tcp")
    assert nccl[-1] in log
    assert nccl[0] not in log
    assert explain(job.log) == ()
    assert len(explain(job.log).warnings) == (transport == "tcp")


@pytest.mark.parametrize(("expert_rank", "warns"), [("N/A", False), ("1", True)])
def test_tcp_between_replicas_matters_only_if_they_share_experts(submit, expert_rank, warns):
    lines = [
        f"{NCCL} Using network Socket",
        f"INFO TP rank 0, EP rank {expert_rank}, EPLB rank N/A",
    ]
    Path("rank1.says").write_text("\n".join(lines))
    _, job = submit("--nodes=2", REPLICAS="2")
    job.wait_until_ready(poll_s=0.2)
    assert bool(explain(job.log).warnings) == warns


def test_one_node_stays_on_loopback(submit):
    _, job = submit("--gpus-per-node=4")
    job.wait_until_ready(poll_s=0.2)
    assert rank(0)["env"]["VLLM_HOST_IP"] == "127.0.0.1"
    assert rank(0)["env"]["GLOO_SOCKET_IFNAME"] == "lo"
    assert job.ready().transport == "local"
    assert "--tensor-parallel-size 4 --pipeline-parallel-size 1" in " ".join(rank(0)["arguments"])


def test_the_pinned_vllm_accepts_what_the_script_runs_on_gpus(submit, eventually, engine_configs):
    _, job = submit(
        "--nodes=2",
        "--gpus-per-node=4",
        arguments=[hub.GPU_MODEL, "--max-model-len", "1024"],
        FABRIC="eth0",
    )
    job.wait_until_ready(poll_s=0.2)
    eventually(Path("rank1.json").exists)
    assert engine_configs([rank(n)["arguments"][1:] for n in (0, 1)]) == [[4, 2, 2, 1]] * 2


FIRST_ERROR = "ended with status 1. First error: .*the real cause"


@pytest.mark.parametrize(
    ("variables", "arguments", "cause", "sentence"),
    [
        ({"STAND_IN": "rank0-fails"}, ["m"], "rank-ended", f"rank 0 on node1 {FIRST_ERROR}"),
        ({"STAND_IN": "rank1-fails"}, ["m"], "rank-ended", f"rank 1 on node2 {FIRST_ERROR}"),
        ({"STAND_IN": "hangs", "READY_TIMEOUT_S": "3"}, ["m"], "not-ready", "not ready after 3 s"),
        ({"FABRIC": "ib9"}, ["m"], "network", "Check FABRIC"),
        ({"HF_HUB_OFFLINE": "1"}, ["a/b"], "model-missing", "a/b is not a folder, and is not in"),
        ({"IMAGE": "gone.sif"}, ["m"], "image-missing", "gone.sif does not exist"),
        ({}, [], "settings", "name the model"),
    ],
)
def test_a_failed_start_ends_the_job_with_its_cause(submit, variables, arguments, cause, sentence):
    _, job = submit("--nodes=2", arguments=arguments, **variables)
    with pytest.raises(ShardlabError, match=f"FAILED.*{sentence}"):
        job.wait_until_ready(timeout_s=90, poll_s=0.2)
    state_line, last_line = job.log.read_text().splitlines()[-2:]
    assert state_line == f'STATE {{"state": "failed", "cause": "{cause}"}}'
    assert re.match(f"FAILED.*{sentence}", last_line)


def test_each_node_runs_the_sites_lines_and_a_failure_there_is_one_of_set_up(launch, eventually):
    lines = ["if true; then", "  read -r WHERE <<END", "$SLURMD_NODENAME", "END", "fi"]
    lines += ["true &&", "  export WHERE  # a comment\n"]
    _, job = launch(site={"on_each_node": lines})
    job.wait_until_ready(poll_s=0.2)
    eventually(Path("rank1.json").exists)
    assert [rank(number)["env"]["WHERE"] for number in (0, 1)] == ["node1", "node2"]
    job.cancel()

    _, job = launch(site={"on_each_node": ["test $SLURMD_NODENAME = node1", "true"]})
    with pytest.raises(ShardlabError, match="on_each_node"):
        job.wait_until_ready(poll_s=0.2)
    assert states(job)[-1] == {"state": "failed", "cause": "set-up"}


def test_a_cancelled_job_has_no_socket_and_leaves_no_folder_even_if_vllm_must_be_killed(
    submit, eventually
):
    _, job = submit("--nodes=2", STAND_IN="ignores-term")
    job.wait_until_ready(poll_s=0.2)
    eventually(Path("rank1.json").exists)
    job.cancel()
    assert not list(Path("/tmp").glob(f"vllm-{job.id}.*"))
    assert states(job)[-1] == {"state": "stopped", "cause": "cancelled"}
    assert job.log.read_text().splitlines()[-1] == "STOPPED: the job was cancelled."
    with pytest.raises(ShardlabError, match="submits it again"):
        _ = job.socket


def test_a_job_that_never_leaves_the_queue_is_cancelled(submit):
    _, job = submit("--hold")
    with pytest.raises(ShardlabError, match=r"still queued .JobHeldUser.: held"):
        job.wait_until_ready(timeout_s=0.5, poll_s=0.2)
    assert job.queue_entry()[0] == "CANCELLED"


def test_running_the_script_without_slurm_says_how_to_submit(root):
    done = subprocess.run(
        [shutil.which("bash"), root / "slurm/serve.sbatch", "m"],
        env={},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "Submit it: sbatch" in done.stderr


def test_replicas_share_out_the_gpus_or_are_refused(submit):
    _, job = submit("--nodes=2", "--gpus-per-node=4", REPLICAS="4")
    job.wait_until_ready(poll_s=0.2)
    layout = "--tensor-parallel-size 2 --pipeline-parallel-size 1 --data-parallel-size 4"
    assert layout in " ".join(rank(0)["arguments"])
    job.cancel()
    _, job = submit("--nodes=2", "--gpus-per-node=3", REPLICAS="3")
    with pytest.raises(ShardlabError, match="each within a node"):
        job.wait_until_ready(poll_s=0.2)
