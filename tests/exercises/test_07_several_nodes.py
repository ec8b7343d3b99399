"""The checks of lesson 07."""

import re

import nbformat
import pytest

from shardlab import ShardlabError
from shardlab.cluster import for_labs


def test_gpu_hours(tries):
    gpus = 20
    exercise = tries("gpu-hours")
    exercise.right(30)  # each of the 20 GPUs is held for an hour and a half
    exercise.wrong(gpus * 30 / 60, "whether or not it uses them")
    exercise.wrong(gpus * 4, "not for its limit")
    exercise.wrong(gpus * 90, "GPU-minutes")
    exercise.wrong(5 * 90 / 60, "node-hours")


# The lab.

on_both_kinds = pytest.mark.parametrize("site", ["namespaces", "loopback"], indirect=True)

# Another way than that of slurm/short.sbatch: one srun for each node, and no quoted script.
WITH_A_LOOP = """#!/bin/bash
#SBATCH -N 2 --gres=gpu:1 -c 4 --mem-per-cpu=2G
nodes=($(scontrol show hostnames))
roles=("--uds $(mktemp -d)/a.sock" --headless)
for rank in 1 0; do
    VLLM_HOST_IP=$(getent hosts ${nodes[rank]} | cut -d' ' -f1) srun -N1 -n1 -w ${nodes[rank]} \\
        vllm serve $MODEL -pp 2 --nnodes=2 --node-rank $rank --master-addr=${nodes[0]} \\
        ${roles[rank]} $FLAGS &
done
wait
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "site", ["namespaces", pytest.param("loopback", marks=pytest.mark.full)], indirect=True
)
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('--node-rank "$SLURM_PROCID"', "--node-rank '$SLURM_PROCID'", "first node filled in"),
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
        ("export HEAD=", "HEAD=", "for --master-addr.*not exported"),
        ('--master-addr "$HEAD"', "--master-addr $(hostname)", "its own node"),
        ("export VLLM_HOST_IP", "unused", "cannot guess its own address"),
        ('--master-addr "$HEAD"', "--master-addr $VLLM_HOST_IP", r"\.12, which is its own"),
        ("    vllm serve", "    VLLM_HOST_IP=$HEAD vllm serve", r"Both nodes have \S+\.11 "),
        ("    vllm serve", "    VLLM_HOST_IP=127.0.1.1 vllm serve", "no other node can reach"),
        (" $FLAGS $role", " $role", r"Is \$FLAGS"),
        ('--pipeline-parallel-size "$SLURM_NNODES"', "", "TP 1 x PP 1"),
        ('--pipeline-parallel-size "$SLURM_NNODES"', "-tp 2", "9 attention heads"),
        ("--gpus-per-node=1", "--partition=gpu", "Slurm refused"),
        ("--time=00:15:00", "--time=15:00:00", "for ever, with the reason Partition"),
        ('"$PORT"\'', '"$PORT"', "bash cannot read"),
        ("    vllm serve", "    vlm serve", "vlm: command not found"),
    ],
)
def test_usual_mistakes_on_two_nodes(old, new, words, with_stand_in, tries, root, saved):
    script = (root / "slurm/short.sbatch").read_text()
    assert old in script
    tries("two-nodes", site=with_stand_in).wrong(saved(script.replace(old, new)), words)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "words", "never"),
    [
        ("#SBATCH --cpus-per-task=8", "", 'Invalid numeric value "" for --cpus-per', "cause"),
        (" $role", ' "$role"', "--uds and the text after it as one word", "network port"),
        ('--node-rank "$SLURM_PROCID"', "--node-rank 0", "its own --node-rank", "[Qq]uotes"),
        ("export SOCKET=", "SOCKET=", "no path for --uds.*not exported", "network port"),
        ("role=--headless", "echo my own words; sleep 60", "only on node1.*my own words", "alone"),
        ("--mem=32G", "--mem=32GiB", "Invalid --mem specification", "sinfo"),
        ('"--uds $SOCKET"', "--uds $SOCKET", "has --uds, but.*No such file", "network port"),
        ('"$SLURM_PROCID" = 0', "0 = 0", "has --headless, but vLLM on node2", "Which flag"),
        ('"$SLURM_GPUS_ON_NODE"', "4", "need 8 GPUs, but the job has 2", "heads"),
        ("#!/bin/bash", "", "must start with #!", "sinfo|SBATCH"),
        ("trap 'rm", "fi; trap 'rm", "unexpected token `fi'", "closed"),
        ("#SBATCH --mem=32G", "", "default amount of main memory", None),
        ("--mem=32G", "--mem=32", "only 32 MiB", "default"),
        ("--cpus-per-task=8", "--cpus-per-task=1", "2 cores for 2 GPUs", None),
        ("#SBATCH --gpus-per-node=1", "", "asks for no GPU", "variable"),
    ],
)
def test_only_a_cause_that_the_job_shows_is_named(
    old, new, words, never, with_stand_in, tries, root, saved
):
    script = (root / "slurm/short.sbatch").read_text()
    assert old in script
    tries("two-nodes", site=with_stand_in).wrong(saved(script.replace(old, new)), words, never)


@pytest.mark.slow
def test_the_request_is_judged_by_what_slurm_gives(with_stand_in, tries, root, saved):
    lab = tries("two-nodes", site=with_stand_in)
    lab.wrong(saved(WITH_A_LOOP.replace("gpu:1", "gpu:2")), "has 4 GPUs.* only 2")
    script = (root / "slurm/short.sbatch").read_text().replace("--gpus-per-node=1", "--gpus=2")
    lab.right(saved(script.replace("--mem=32G", "--mem-per-gpu=8G")))


@pytest.mark.slow
def test_a_refused_step_is_not_taken_for_a_slow_start(with_stand_in, tries, saved, monkeypatch):
    message = "srun: error: Unable to create step for job 7: Invalid generic resource (gres)"

    def refuse(*_):
        raise ShardlabError(f"srun failed (status 1): {message}")

    monkeypatch.setattr(for_labs, "run_on_node", refuse)
    tries("two-nodes", site=with_stand_in).not_checked(saved(WITH_A_LOOP), message)


@pytest.mark.slow
@on_both_kinds
def test_the_hints_complete_the_labs_script(with_stand_in, tries, root, saved):
    cells = nbformat.read(root / "notebooks/07_several_nodes.ipynb", 4).cells
    lesson = "\n\n\n".join(cell.source for cell in cells)
    given = re.search(r"(?s)%%writefile my_job.sbatch\n(.*?)\n\n\n", lesson)[1]
    srun = re.search(r"(?s)(srun --label --export=ALL bash -c '.*?)echo", lesson)[1]
    first_role, other_role = re.search(r"`(role=.*?)` for task 0, and `(.*?)`", lesson).groups()
    command = re.search(r"The command is `(.*?)`", lesson)[1]
    requests = re.findall(r"\| `#SBATCH` \| `(.*?)`", lesson)
    options = re.findall(r"\| `srun` \| `(.*?)`", lesson)
    assert len(requests + options) == 4

    given = re.sub("# 1. .*", " ".join(["#SBATCH", *requests]), given)
    srun = srun.replace("srun", " ".join(["srun", *options]))
    srun = srun.replace("role=leader", first_role).replace("role=worker", other_role)
    script = f"{given}\n{srun}{command}'\n"
    tries("two-nodes", site=with_stand_in).right(saved(script), "node1 and node2")


@pytest.mark.slow
@on_both_kinds
def test_a_script_that_does_not_wait_is_told_so(with_stand_in, tries, saved):
    lab = tries("two-nodes", site=with_stand_in)
    lab.not_tried(...)
    lab.wrong("no such file", "no file of that name")
    lab.right(saved(WITH_A_LOOP), "node1 and node2")
    lab.wrong(saved("#!/bin/bash\n#SBATCH -N 2\nsrun hostname\n"), "without starting")
    slow_start = WITH_A_LOOP.replace("nodes=(", "export STAND_IN=hangs\nnodes=(")
    lab.wrong(saved(slow_start.replace("wait", "sleep 3")), "wait for the server")


@pytest.mark.slow
def test_a_server_with_a_key_is_told_so_at_once(with_stand_in, tries, saved):
    script = WITH_A_LOOP.replace("$FLAGS", "$FLAGS --api-key dummy")
    tries("two-nodes", site=with_stand_in).wrong(saved(script), "401.*needs no key")


@pytest.mark.slow
def test_flags_are_read_as_vllm_reads_them(with_stand_in, tries, saved):
    flags = "--tensor_parallel=2 --kv-cache-memory 1G"
    script = WITH_A_LOOP.replace("-pp 2", flags).replace("$FLAGS", "")
    tries("two-nodes", site=with_stand_in).wrong(saved(script), "TP 2 cannot work")


@pytest.mark.full
@on_both_kinds
def test_another_right_script_with_the_real_vllm(site, tries, saved):
    tries("two-nodes", site=site).right(saved(WITH_A_LOOP), "node1 and node2.*Paris")


@pytest.mark.slow
def test_without_slurm_the_lab_names_a_way_out(tries, without_slurm, root):
    tries("two-nodes", site=without_slurm).not_checked(root / "slurm/short.sbatch", "SUBMIT = True")
