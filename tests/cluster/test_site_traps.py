"""The scripts that we hand out, on a cluster with three settings that real ones often have.

A node's own name is 127.0.1.1, SBATCH_EXPORT is NONE, and a partition gives out whole nodes.
"""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import nbformat
import pytest

from shardlab import cluster
from shardlab.cluster import slurm
from shardlab_dev import running

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_name_is_loopback")]
ADDRESSES = ["10.77.0.11", "10.77.0.12"]


def cell_of(lesson, words):
    cells = nbformat.read(running.LESSONS[lesson], 4).cells
    (source,) = [
        cell.source for cell in cells if cell.cell_type != "markdown" and words in cell.source
    ]
    return re.sub("^%%writefile .*\n", "", source)


def recipe(lesson):
    return cell_of(lesson, "Ask it: srun")


def option(rank, flag):
    return rank["arguments"][rank["arguments"].index(flag) + 1]


@pytest.fixture
def submit(sbatch, exclusive, root):
    """Submit a script under all three traps. Its first command loads vLLM, as a module would."""
    path = shlex.quote(f"{root / 'tests/cluster/stand_in'}:{os.environ['PATH']}")

    def go(text, *options, **variables):
        text = text.replace("\n\n", f"\nexport PATH={path} TP=1\n", 1)
        return sbatch(text, exclusive, *options, SBATCH_EXPORT="NONE", **variables)[1]

    return go


@pytest.fixture
def started_ranks(eventually):
    def wait():
        records = [Path("rank0.json"), Path("rank1.json")]
        eventually(lambda: all(record.exists() for record in records))
        return [json.loads(record.read_text()) for record in records]

    return wait


@pytest.fixture
def answer_of(practice_env, eventually):
    """What the line that a recipe prints gets from its server."""

    def ask(job):
        line = re.search("Ask it: (.*)", job.log.read_text())[1]
        run = {"shell": True, "env": practice_env, "capture_output": True, "text": True}
        return eventually(lambda: subprocess.run(line, **run).stdout)

    return ask


def test_the_traps_catch_the_usual_lines(submit, last_line):
    job = submit(
        "#!/bin/bash\n#SBATCH --nodes=2 --gpus-per-node=2 --output=serve-%j.log\n\n"
        "export SHARED=kept\n"
        'echo "script: ${MODEL:-lost} $SLURM_GPUS_ON_NODE"\n'
        "srun /bin/bash -c 'echo task: $(hostname -i) ${SHARED:-lost} $SLURM_GPUS_ON_NODE'\n",
        MODEL="kept",
    )
    last_line(job)
    assert job.log.read_text().splitlines() == ["script: lost 4", *["task: 127.0.1.1 lost 2"] * 2]


@pytest.mark.parametrize(
    ("lesson", "sizes"),
    [
        (7, {"--tensor-parallel-size": "2", "--pipeline-parallel-size": "2"}),
        (12, {"--tensor-parallel-size": "1", "--data-parallel-size": "4"}),
    ],
)
def test_a_recipe_serves(lesson, sizes, submit, started_ranks, answer_of, eventually):
    job = submit(recipe(lesson), "--gpus-per-node=2")
    ranks = started_ranks()
    assert [rank["env"]["VLLM_HOST_IP"] for rank in ranks] == ADDRESSES
    for rank in ranks:
        assert option(rank, "--master-addr") == ADDRESSES[0]
        assert {flag: option(rank, flag) for flag in sizes} == sizes
        assert rank["env"]["GLOO_SOCKET_IFNAME"] == "eth0"
        assert rank["env"]["HF_HUB_OFFLINE"] == "1"
        assert rank["env"]["VLLM_USE_DEEP_GEMM"] == "0"
    assert ranks[0]["arguments"][1] in answer_of(job)

    caches = {Path(rank["env"]["TRITON_CACHE_DIR"]) for rank in ranks}
    assert len(caches) == 2
    assert {(cache.parent, cache.stat().st_mode & 0o777) for cache in caches} == {
        (Path("/tmp"), 0o700)
    }
    job.cancel()
    eventually(lambda: not any(cache.exists() for cache in caches))


@pytest.mark.parametrize("lesson", [7, 12])
def test_a_recipes_own_submit_line_brings_the_users_variables(lesson, submit, started_ranks):
    options = re.search("Submit: sbatch (.*) --account", recipe(lesson))[1].split()
    submit(recipe(lesson), *options, MODEL="my/model")
    assert [rank["arguments"][1] for rank in started_ranks()] == ["my/model"] * 2


def test_the_short_script_serves_on_one_node(submit, answer_of, eventually):
    job = submit(recipe(7), "--nodes=1")
    eventually(Path("rank0.json").exists)
    assert "SmolLM2" in answer_of(job)


def test_lesson_07_teaches_lines_that_find_the_addresses(submit, last_line):
    job = submit(cell_of(7, "%%writefile roles.sbatch"))
    last_line(job)
    for address in ADDRESSES:
        assert f"at {address} (eth0). The first node is at {ADDRESSES[0]}." in job.log.read_text()


def test_a_sites_job_serves(sbatch, site_file, exclusive, started_ranks):
    text = cluster.script("model", site_file(gpu_request="gres"), nodes=2, gpus_per_node=2, tp=2)
    _, job = sbatch(text, exclusive, SBATCH_EXPORT="NONE")
    job.wait_until_ready(poll_s=0.2)
    ranks = started_ranks()
    assert [rank["env"]["VLLM_HOST_IP"] for rank in ranks] == ADDRESSES
    assert option(ranks[1], "--pipeline-parallel-size") == "2"


def test_the_long_script_counts_the_gpus_that_its_tasks_get(sbatch, exclusive, root, started_ranks):
    text = (root / "slurm/serve.sbatch").read_text()
    text = re.sub("^#SBATCH --gpus-per-node.*\n", "", text, flags=re.MULTILINE)
    request = ["--export=ALL", "--nodes=2", "--gres=gpu:2", "--cpus-per-task=1", "--mem=1G"]
    activate = f"    export PATH={shlex.quote(str(root / 'tests/cluster/stand_in'))}:$PATH\n"
    text = text.replace("    :\n", activate, 1)  # the place for a site's settings
    _, job = sbatch(text, exclusive, *request, arguments=["model"])
    job.wait_until_ready(poll_s=0.2)
    assert [option(rank, "--tensor-parallel-size") for rank in started_ranks()] == ["2", "2"]


def test_a_job_that_we_submit_gets_its_variables(practice_env, site_file, last_line):
    env = slurm.clean_environment(practice_env | {"SBATCH_EXPORT": "NONE", "MODEL": "kept"})
    Path("job.sbatch").write_text("#!/bin/bash\n#SBATCH -o serve-%j.log\nsrun printenv MODEL\n")
    job = cluster.Cluster("slurm", "", [], env).submit(["sbatch", "job.sbatch"])
    assert last_line(job) == "kept"
