"""The labs of lessons 07, 08 and 10, on a practice cluster."""

import getpass
import os
from pathlib import Path

import pytest

from shardlab import InputError, cluster, hub
from shardlab.cluster import Cluster
from shardlab.vllm import engine_options

pytestmark = pytest.mark.slow

# Another way than that of slurm/short.sbatch: one srun for each node, and no quoted script.
WITH_A_LOOP = """#!/bin/bash
#SBATCH -N 2 --gres=gpu:1
nodes=($(scontrol show hostnames))
roles=("--uds $(mktemp -d)/a.sock" --headless)
for rank in 1 0; do
    VLLM_HOST_IP=$(getent hosts ${nodes[rank]} | cut -d' ' -f1) srun -N1 -n1 -w ${nodes[rank]} \\
        vllm serve $MODEL -pp 2 --nnodes=2 --node-rank $rank --master-addr=${nodes[0]} \\
        ${roles[rank]} $FLAGS &
done
wait
"""
ONE_NODE = """#!/bin/bash
#SBATCH --partition=practice
vllm serve $MODEL $FLAGS --uds "$(mktemp -d)/api.sock"
"""


@pytest.fixture(scope="module")
def site(settings, unavailable, vllm_installed):
    connection = cluster.connect(settings)
    if not connection.has_laptop:
        unavailable("the practice cluster or its sshd cannot start here")
    yield connection
    connection.close()


@pytest.fixture
def with_stand_in(site, root):
    """The same cluster, where vLLM is a stand-in that starts at once."""
    stand_in = str(root / "tests/cluster/stand_in")
    path = f"{stand_in}{os.pathsep}{site._env['PATH']}"
    env = {**site._env, "PATH": path, "SHARDLAB_FIRST_ON_PATH": stand_in}
    yield Cluster("practice", site.model, site.flags, env, site._practice)
    assert site.run(["squeue", "--noheader"]) == ""


def saved(text):
    Path("job.sbatch").write_text(text)
    return "job.sbatch"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('--node-rank "$SLURM_PROCID"', "--node-rank '$SLURM_PROCID'", "Which quotes"),
        ('--node-rank "$SLURM_PROCID"', "", "No node was told its number"),
        (
            'srun --label --export=ALL --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK"',
            "",
            "Only node1",
        ),
        ("--ntasks-per-node=1", "--ntasks-per-node=2", "started 4 times"),
        ("role=--headless", "role=", "only to compute"),
        ('"$SLURM_PROCID" = 0', '"$SLURM_PROCID" = 1', "Rank 0 is --headless"),
        ("--uds $SOCKET", "--port 8000", "network port"),
        ('--nnodes "$SLURM_NNODES"', "", "not told that there are two nodes"),
        ("export HEAD=", "HEAD=", "is that variable exported"),
        ('--master-addr "$HEAD"', "--master-addr $(hostname)", "its own node"),
        ("export VLLM_HOST_IP", "unused", "cannot guess their addresses"),
        ('--master-addr "$HEAD"', "--master-addr $VLLM_HOST_IP", "10.77.0.12, which is its own"),
        ("    vllm serve", "    VLLM_HOST_IP=$HEAD vllm serve", "Both nodes have 10.77.0.11"),
        ("    vllm serve", "    VLLM_HOST_IP=127.0.1.1 vllm serve", "no other node can reach"),
        (" $FLAGS $role", " $role", r"Is \$FLAGS"),
        ('--pipeline-parallel-size "$SLURM_NNODES"', "", "TP 1 x PP 1"),
        ('--pipeline-parallel-size "$SLURM_NNODES"', "-tp 2", "9 attention heads"),
        ("--gpus-per-node=1", "--partition=gpu", "Slurm refused"),
        ('"$PORT"\'', '"$PORT"', "bash cannot read"),
        ("    vllm serve", "    vlm serve", "Which line"),
    ],
)
def test_usual_mistakes_on_two_nodes(old, new, words, with_stand_in, tries, root):
    script = (root / "slurm/short.sbatch").read_text()
    assert old in script
    tries("two-nodes", site=with_stand_in).wrong(saved(script.replace(old, new)), words)


def test_a_script_that_does_not_wait_is_told_so(with_stand_in, tries):
    lab = tries("two-nodes", site=with_stand_in)
    lab.not_tried(...)
    lab.wrong("no such file", "no file of that name")
    lab.right(saved(WITH_A_LOOP), "node1 and node2")
    lab.wrong(saved("#!/bin/bash\n#SBATCH -N 2\nsrun hostname\n"), "without starting")


def test_a_server_with_a_key_is_told_so_at_once(with_stand_in, tries):
    script = WITH_A_LOOP.replace("$FLAGS", "$FLAGS --api-key dummy")
    tries("two-nodes", site=with_stand_in).wrong(saved(script), "refuses a plain request")


@pytest.mark.full
def test_another_right_script_with_the_real_vllm(site, tries):
    tries("two-nodes", site=site).right(saved(WITH_A_LOOP), "node1 and node2.*Paris")


@pytest.mark.full
def test_a_broken_job_is_repaired_fault_by_fault(site, tries):
    lab = tries("broken-job", site=site)
    lab.wrong(saved(ONE_NODE.replace("$MODEL", "HuggingFaceTB/SmolLM2-135M-instruct")), "cache")
    lab.wrong(saved(ONE_NODE.replace("$FLAGS", "$FLAGS -tp 2")), "9 attention heads")
    lab.right(saved(ONE_NODE.replace("$FLAGS", "$FLAGS -pp 2")), "Paris")


def test_a_broken_job_without_vllms_own_start(with_stand_in, tries):
    lab = tries("broken-job", site=with_stand_in)
    lab.wrong(saved(ONE_NODE.replace("practice", "gpu")), "Slurm refused")
    lab.wrong(saved(ONE_NODE.replace("$FLAGS", "")), r"Is \$FLAGS")
    lab.right(saved(ONE_NODE))


def test_without_slurm_each_lab_offers_what_it_can(tries, stand_in_env, root):
    flags = engine_options.cpu_options().flags()
    local = Cluster("local", hub.SMALL_MODEL, flags, os.environ | stand_in_env)
    tries("two-nodes", site=local).not_checked(root / "slurm/short.sbatch", "SUBMIT = True")
    tries("broken-job", site=local).right(saved(ONE_NODE))


def test_tunnels_and_requests(with_stand_in, tries, root):
    site = with_stand_in
    job = site.submit(["sbatch", str(root / "slurm/serve.sbatch"), site.model])
    job.wait_until_ready(120, poll_s=0.5)
    lab = tries("own-tunnel", site=site, job=job)
    user = getpass.getuser()
    tunnel = f"ssh -N -J {user}@login:2222 -L 9000:{job.socket} {user}@node1"
    request = (
        "curl --noproxy '*' localhost:9000/v1/chat/completions -H 'Content-Type: application/json' "
        """-d '{"messages": [{"role": "user", "content": "Hi"}]}'"""
    )
    lab.not_tried(("...", "..."))
    lab.right((tunnel, request))
    lab.right((tunnel.replace("-N -J ", "-fN -o ProxyJump="), request))
    lab.right((tunnel.replace("-N", ""), request))
    lab.wrong((job.tunnel, request), "8000 of the laptop is taken")
    lab.wrong((tunnel.replace(f"-J {user}@login:2222", ""), request), "only the login node")
    lab.wrong((tunnel.replace(":2222", ""), request), "Which port does each machine use")
    lab.wrong((tunnel.replace("-L ", "-L 0.0.0.0:"), request), "anyone on the laptop's network")
    lab.wrong((tunnel.replace("api.sock", "other.sock"), request), "finds no socket")
    lab.wrong((tunnel, request.replace("9000", "9001")), "the tunnel's port")
    lab.wrong((tunnel, request.replace("Hi", "refuse")), "The tunnel works")
    job.cancel()
    with pytest.raises(InputError, match="Run the cell that submits it again"):
        lab.judge((tunnel, request))
