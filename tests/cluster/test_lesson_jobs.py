"""A lesson's job with SUBMIT = True. The practice cluster's Slurm poses as a real one."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from huggingface_hub import constants
from jupyter_client.manager import start_new_kernel

from shardlab import InputError, ShardlabError, cluster, hardware, hub, memory
from shardlab.cli import main
from shardlab.cluster import slurm, submitting
from shardlab.models import files
from shardlab.settings import choose

MODEL = hub.GPU_MODEL
LESSON_07 = ["--nodes=2", "--gpus-per-node=2", "--time=15"]


def lesson_settings():
    small = memory.describe(hub.SMALL_MODEL)
    return choose(hardware.inventory(), small, memory.describe(hub.GPU_MODEL))


def put_in_cache(cache, model):
    """A model whose files are all there, and empty."""
    repository = cache / f"models--{model.replace('/', '--')}"
    snapshot = repository / "snapshots" / ("0" * 40)
    snapshot.mkdir(parents=True)
    for name in ("config.json", "model.safetensors", *files.USUAL_FILES):
        (snapshot / name).touch()
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)


def rank(number, eventually):
    path = Path(f"rank{number}.json")
    eventually(path.exists)
    return json.loads(path.read_text())


@pytest.fixture
def real_slurm(practice, root, tmp_path, monkeypatch):
    """A learner's copy of the course on a login node, with the lesson's model and no CUDA build."""
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    shutil.copytree(root / "slurm", "../slurm")
    (tmp_path / "venv").mkdir()
    shutil.copytree(root / "tests/cluster/stand_in", tmp_path / "venv/bin")
    monkeypatch.setenv("PATH", f"{practice.commands}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("SHARDLAB_SITE", raising=False)
    monkeypatch.setattr(hardware, "vllm_folders", lambda: {"cpu": Path(sys.executable).parent})
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "kernel cache"))
    put_in_cache(tmp_path / "kernel cache", MODEL)


@pytest.fixture
def connect(real_slurm, tmp_path, monkeypatch):
    """Names a site with these keys in SHARDLAB_SITE, and connects as a lesson does."""
    connections = []

    def go(lesson=(), **keys):
        keys = {"gpu": "A100-40GB", "partition": "practice", "venv": str(tmp_path / "venv")} | keys
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in keys.items()]
        (tmp_path / "class.toml").write_text("".join(lines))
        monkeypatch.setenv("SHARDLAB_SITE", str(tmp_path / "class.toml"))
        connections.append(
            cluster.connect(lesson_settings(), submit=True, model=MODEL, **dict(lesson))
        )
        return connections[-1]

    yield go
    for connection in connections:
        connection.close()


def details(site, job):
    return site.run(["scontrol", "show", "job", job.id])


def submit_written(site, *options, **request):
    """As lessons 07 and 08 do with a site file."""
    assert site.has_site_file
    Path("my_site.sbatch").write_text(site.script(**request))
    return site.submit(["sbatch", *options, "my_site.sbatch"])


@pytest.mark.slow
def test_the_written_script_has_all_of_the_site(connect, tmp_path, eventually, capsys):
    site = connect(
        gpu_request="gres",
        cpus_per_gpu=3,
        memory_gb_per_gpu=5,
        login="gate.example.org",
        ssh_port=8822,
        node_ssh_port=2200,
        fabric="eth0",
        scratch=str(tmp_path / "scratch"),
        setup=["export FROM_SETUP=yes", f"export HF_HUB_CACHE={tmp_path}/empty"],
        on_each_node=["export FROM_NODE=$SLURMD_NODENAME"],
        vllm_flags=["--max-num-seqs", "7", "--max-model-len", "2048"],
    )
    job = submit_written(site, "--mem=7G", nodes=2, gpus_per_node=2)
    job.wait_until_ready(poll_s=0.2)

    worker = rank(1, eventually)
    arguments = " ".join(worker["arguments"])
    assert arguments.startswith(
        f"serve {MODEL} --tensor-parallel-size 2 --pipeline-parallel-size 2"
    )
    assert re.findall(r"--max-model-len (\d+)", arguments) == ["1024"]
    assert "--max-num-seqs 7" in arguments
    expected = {
        "FROM_SETUP": "yes",
        "FROM_NODE": "node2",
        "FABRIC": "eth0",
        "HF_HUB_CACHE": str(tmp_path / "kernel cache"),
        "VLLM_CACHE_ROOT": str(tmp_path / "scratch/cache/vllm"),
        "SLURM_CPUS_PER_TASK": "6",
        "SLURM_MEM_PER_NODE": str(7 * 1024),
    }
    assert {name: worker["env"].get(name) for name in expected} == expected
    assert "SLURM_GPUS_PER_NODE" not in worker["env"]
    assert re.search(r"(?s)TimeLimit=00:15:00.*TresPerNode=gres.gpu:2", details(site, job))
    assert re.search(r"-J \S+@gate.example.org:8822 .* -p 2200$", job.tunnel)
    assert "for 15 minutes. At most 1 GPU-hour" in capsys.readouterr().out
    assert re.search(r"Command=\S*my_site.sbatch", details(site, job))
    assert not list(Path().glob(".job-*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "log"),
    [
        ("-o my-%j.log", "my-{}.log"),
        ("--output=%x-%j.out --error=%x-%j.err", "vllm-serve-{}.out"),
        ("--error=my.err", "serve-{}.log"),
    ],
)
def test_a_job_with_other_usual_options_is_followed_until_it_is_ready(connect, options, log):
    site = connect()
    job = submit_written(site, *options.split())
    job.wait_until_ready(timeout_s=120, poll_s=0.2)
    assert job.log == Path(log.format(job.id))
    assert job.socket.startswith(f"/tmp/vllm-{job.id}.")


@pytest.mark.slow
def test_a_lesson_and_serve_ask_for_the_same_job(connect, tmp_path):
    site = connect(sbatch=["--hold"], gpu_request="gres", login="gate", scratch=str(tmp_path))
    lesson = site.script(nodes=2, gpus_per_node=2)
    assert main(["serve", MODEL, *LESSON_07, *site.flags, "--no-wait", "--force"]) == 0
    served = cluster.find()
    served.cancel()
    lines = Path(f"serve-{served.id}.sbatch").read_text().splitlines()
    assert set(lines) < set(lesson.splitlines())  # the lesson's has the steps for its lease too
    assert "LEASE_FILE" in lesson


@pytest.mark.slow
def test_the_lessons_account_replaces_the_sites(connect, tmp_path, eventually):
    site = connect({"account": "mine"}, account="class", scratch=f"{tmp_path}/{{account}}")
    assert "--account=mine" in site.options
    submit_written(site).wait_until_ready(poll_s=0.2)
    env = rank(0, eventually)["env"]
    assert env["SLURM_JOB_ACCOUNT"] == "mine"
    assert env["VLLM_CACHE_ROOT"] == str(tmp_path / "mine/cache/vllm")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "asked", "message"),
    [
        ({"max_gpus": 2}, {"nodes": 2, "gpus_per_node": 2}, "allows 2"),
        ({"max_time": "10"}, {"time": "15"}, "site's limit"),
        ({"runtime": "apptainer", "image": "/no/such.sif"}, {}, "(?s)/no/such.sif.*--fetch"),
        ({"gpu_memory": 3}, {}, "would fail"),
    ],
)
def test_a_job_that_cannot_work_gets_no_script(connect, keys, asked, message):
    with pytest.raises(InputError, match=message):
        connect(**keys).script(**asked)


@pytest.mark.slow
def test_a_script_is_submitted_as_the_learner_wrote_it(connect, tmp_path, capsys):
    site = connect(account="class", setup=["export FROM_SETUP=yes"])
    Path("mine.sbatch").write_text(
        '#!/bin/bash\necho "$SLURM_JOB_ACCOUNT|$FROM_SETUP|$HF_HUB_CACHE"'
    )
    job = site.submit(["sbatch", "mine.sbatch"])
    assert job.wait(poll_s=0.2) == "COMPLETED"
    assert job.log.read_text() == f"class||{tmp_path / 'kernel cache'}\n"
    assert "$ sbatch --account=class --partition=practice mine.sbatch" in capsys.readouterr().out


@pytest.mark.slow
def test_the_classs_models_reach_a_job_for_another_site(connect, tmp_path, eventually):
    put_in_cache(tmp_path / "shared", "class/model")
    connect(models=str(tmp_path / "shared"))
    Path("other.toml").write_text(f'venv = "{tmp_path}/venv"\n')
    assert main(["serve", "class/model", "--site", "other.toml", "--no-wait"]) == 0
    try:
        assert rank(0, eventually)["env"]["HF_HUB_CACHE"] == str(tmp_path / "shared")
    finally:
        cluster.find().cancel()


@pytest.mark.slow
def test_a_site_with_no_vllm_of_its_own_needs_the_gpu_build(connect):
    with pytest.raises(InputError, match="CPU build"):
        connect(venv="")


@pytest.mark.slow
def test_a_real_cluster_is_recognised_and_gets_the_gpu_build(real_slurm, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setattr(hardware, "vllm_folders", lambda: {"cuda": tmp_path})
    site = cluster.connect(lesson_settings(), submit=True)
    assert (site.kind, site.model, site.flags) == ("slurm", MODEL, ["--max-model-len", "1024"])
    assert site.run(["sh", "-c", "echo ${PATH%%:*} $CUDA_VISIBLE_DEVICES"]).strip() == str(tmp_path)
    assert "node[1-2]" in site.run(["sinfo"])

    job = site.submit(["sbatch", "--hold", "../slurm/serve.sbatch", site.model])
    assert re.search(r"Command=\S*slurm/serve.sbatch", details(site, job))
    assert not site.has_site_file
    site.close()


@pytest.mark.slow
def test_a_closed_or_dead_practice_cluster_never_falls_through_to_the_real_slurm(
    practice, vllm_installed
):
    site = cluster.connect(lesson_settings())
    assert site.run(["printenv", "SLURM_CONF"]).strip() == str(site._practice.folder / "slurm.conf")
    site.close()
    with pytest.raises(ShardlabError, match="connect again"):
        site.submit(["sbatch", "serve.sbatch", "m"])
    with pytest.raises(ShardlabError, match="connect again"):
        site.start(["true"], log="never.log")


def test_a_folder_of_models_that_only_a_job_can_name_is_left_to_the_job(tmp_path, monkeypatch):
    (tmp_path / "class.toml").write_text('models = "$ONLY_IN_A_JOB/models"')
    monkeypatch.setenv("SHARDLAB_SITE", str(tmp_path / "class.toml"))
    assert "SHARED_MODELS" not in submitting.job_environment(slurm.clean_environment())


SUBMIT_A_SERVER = """
import os
from pathlib import Path
from shardlab import cluster

script = Path("../slurm/serve.sbatch")
script.write_text(script.read_text().replace("    :", "    PATH=$PWD/../venv/bin:$PATH", 1))
env = os.environ | {"HF_HUB_OFFLINE": "0", "LEASE_TIMEOUT_S": "8"}
site = cluster.Cluster("slurm", "", [], env)
job = site.submit(["sbatch", *OPTIONS, "../slurm/serve.sbatch", "a/b"])
Path("job-id").write_text(job.id)
"""


def submitted_job():
    job_id = Path("job-id").read_text()
    return cluster.Job(job_id, Path(f"serve-{job_id}.log"), os.environ)


@pytest.mark.slow
@pytest.mark.parametrize("killed", ["the kernel", "the kernel, while queued", "the whole session"])
def test_a_lessons_server_ends_with_its_kernel(real_slurm, killed, eventually, request):
    manager, client = start_new_kernel()
    request.addfinalizer(client.stop_channels)
    request.addfinalizer(lambda: manager.shutdown_kernel(now=True))
    options = ["--hold"] if "queued" in killed else []
    reply = client.execute_interactive(f"OPTIONS = {options}\n{SUBMIT_A_SERVER}", timeout=120)
    assert reply["content"]["status"] == "ok"
    job = submitted_job()
    request.addfinalizer(job.cancel)
    if killed == "the whole session":
        manager.interrupt_kernel()
        eventually(lambda: job.queue_entry().time_used > "0:12")
        assert job.running
        for process in psutil.Process(manager.provisioner.pid).children(recursive=True):
            process.kill()
    elif not options:
        job.wait_until_ready(poll_s=0.2)

    manager.signal_kernel(signal.SIGKILL)
    eventually(lambda: not job.running)
    if killed == "the whole session":
        assert "kernel that submitted this job has ended" in job.log.read_text()
    eventually(lambda: not list(Path().glob(".lease-*")))


@pytest.mark.slow
def test_a_server_from_a_users_own_script_outlives_it(real_slurm, eventually, request):
    subprocess.run([sys.executable, "-c", f"OPTIONS = []\n{SUBMIT_A_SERVER}"], check=True)
    job = submitted_job()
    request.addfinalizer(job.cancel)
    eventually(lambda: job.queue_entry().time_used > "0:12")
    assert job.queue_entry().state == "RUNNING"


def test_a_job_keeps_your_own_cache_if_the_lessons_model_is_in_the_classs(
    root, tmp_path, monkeypatch
):
    put_in_cache(tmp_path / "class", MODEL)
    put_in_cache(tmp_path / "own", "my/model")
    # This sbatch runs only the script's own checks.
    programs = {
        "sbatch": 'CHECK_ONLY=1 bash "$@" 2>checked\necho Submitted batch job 1',
        "scontrol": "echo Slurmctld is UP",
        "squeue": "",
    }
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "class.toml").write_text(f'models = "{tmp_path}/class"\nvenv = "{tmp_path}"')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    monkeypatch.setenv("SHARDLAB_SITE", str(tmp_path / "class.toml"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "own"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "own"))

    site = cluster.connect(lesson_settings(), submit=True, model=MODEL)
    for model in (MODEL, "my/model"):
        site.submit(["sbatch", str(root / "slurm/serve.sbatch"), model])
        assert 'STATE {"state": "checked"' in Path("checked").read_text()
    site.close()
