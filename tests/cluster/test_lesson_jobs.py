"""A lesson's job with SUBMIT = True. The practice cluster's Slurm poses as a real one."""

import json
import os
import re
import shlex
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
from shardlab.cluster import sbatch_command, script_copies, slurm, submitting
from shardlab.models import files
from shardlab.settings import choose
from shardlab.teaching import course_copy

MODEL = hub.GPU_MODEL
RELEASED = Path(__file__).with_name("released")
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
    shutil.copytree(RELEASED, "../released")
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

    def go(**keys):
        keys = {"gpu": "A100-40GB", "partition": "practice", "venv": str(tmp_path / "venv")} | keys
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in keys.items()]
        (tmp_path / "class.toml").write_text("".join(lines))
        monkeypatch.setenv("SHARDLAB_SITE", str(tmp_path / "class.toml"))
        connections.append(cluster.connect(lesson_settings(), submit=True, model=MODEL))
        return connections[-1]

    yield go
    for connection in connections:
        connection.close()


def details(site, job):
    return site.run(["scontrol", "show", "job", job.id])


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["slurm", "released"])
def test_an_unchanged_script_gets_all_of_the_site(connect, folder, tmp_path, eventually, capsys):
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
    script = f"../{folder}/serve.sbatch"
    job = site.submit(["sbatch", *LESSON_07, "--mem=7G", script, site.model, *site.flags])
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
    assert f"kept as serve-{job.id}.sbatch" in capsys.readouterr().out
    assert not list(Path().glob(".job-*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "log"),
    [
        ("-o my-%j.log", "my-{}.log"),
        ("--output=%x-%j.out --error=%x-%j.err", "vllm-serve-{}.out"),
        ("--error=my.err", "serve-{}.log"),
        ("--nodes=2 --gpus=2", "serve-{}.log"),
    ],
)
def test_a_job_with_other_usual_options_is_followed_until_it_is_ready(connect, options, log):
    site = connect()
    job = site.submit(["sbatch", *options.split(), "../slurm/serve.sbatch", site.model])
    job.wait_until_ready(timeout_s=120, poll_s=0.2)
    assert job.log.name == log.format(job.id)
    assert job.socket.startswith(f"/tmp/vllm-{job.id}.")


@pytest.mark.slow
def test_a_lesson_and_serve_submit_the_same_script(connect, tmp_path):
    site = connect(sbatch=["--hold"], gpu_request="gres", login="gate", scratch=str(tmp_path))
    job = site.submit(["sbatch", *LESSON_07, "../slurm/serve.sbatch", site.model, *site.flags])
    job.cancel()
    assert main(["serve", MODEL, *LESSON_07, *site.flags, "--no-wait", "--force"]) == 0
    served = cluster.find()
    served.cancel()
    scripts = [Path(f"serve-{each.id}.sbatch").read_text() for each in (job, served)]
    assert scripts[0] == scripts[1]


@pytest.mark.slow
def test_the_learners_exported_settings_and_gres_win(connect):
    site = connect(sbatch=["--hold"], fabric="ib0")
    options = ["-N", "2", "--gres=gpu:4", "--export=ALL,BACKEND=ray,FABRIC=eth0,IDLE_TIMEOUT_S=90"]
    job = site.submit(["sbatch", *options, "../slurm/serve.sbatch", site.model])
    text = Path(f"serve-{job.id}.sbatch").read_text()
    settings = re.findall(r"(?m)^ +(?:BACKEND|FABRIC|IDLE_TIMEOUT_S|GPUS)=(\w+) +#", text)
    assert settings == ["4", "ray", "eth0", "90"]
    assert "#SBATCH --gpus-per-node" not in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "command", "message"),
    [
        ({"max_gpus": 2}, f"-N2 --gpus-per-node=2 serve.sbatch {MODEL}", "site file allows 2"),
        ({"max_time": "10"}, f"--time=15 serve.sbatch {MODEL}", "over the site's limit"),
        ({}, "serve.sbatch nobody/nothing", "(?s)nobody/nothing is not a folder.*--fetch"),
        (
            {"runtime": "apptainer", "image": "/no/such.sif"},
            f"serve.sbatch {MODEL}",
            "(?s)/no/such.sif does not exist.*--fetch",
        ),
        ({}, "serve.sbatch Llama-3.1-70B", "would fail after its wait"),
        ({}, "serve.sbatch --max-model-len 8", "Name the model"),
        ({}, f"--nodes=1-2 serve.sbatch {MODEL}", "--nodes must be one whole number"),
        ({}, f"--gpus=4 serve.sbatch {MODEL}", "--gpus-per-node=N"),
        ({}, "gone.sbatch", "Cannot read gone.sbatch"),
        ({}, "batch.sbatch in out --model nobody/nothing", "shardlab fetch nobody/nothing"),
        ({}, "batch.sbatch in out --model a/b --revision v2", "shardlab fetch a/b --revision v2"),
        ({}, "serve.sbatch a/b --revision v2", "shardlab script a/b --revision v2 --site"),
        ({"max_gpus": 1}, "--gpus-per-node=2 batch.sbatch in out", "site file allows 1"),
        ({"runtime": "apptainer"}, "batch.sbatch in out", "cannot use the site's image"),
    ],
)
def test_a_job_that_cannot_work_is_refused_before_the_queue(connect, keys, command, message):
    site = connect(**keys)
    os.chdir("../slurm")
    with pytest.raises(InputError, match=message):
        site.submit(["sbatch", *command.split()])
    assert site.run(["squeue", "--noheader"]) == ""


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["slurm", "released"])
def test_a_batch_job_gets_the_site_and_finds_the_model(connect, folder, tmp_path):
    shardlab = tmp_path / "venv/bin/shardlab"
    shardlab.write_text('#!/bin/sh\necho "$*|$FROM_SETUP|$HF_HUB_CACHE|$SLURM_CPUS_PER_TASK"\n')
    shardlab.chmod(0o755)
    site = connect(
        gpu_request="gres", cpus_per_gpu=3, scratch=str(tmp_path), setup=["export FROM_SETUP=yes"]
    )
    arguments = ["in.csv", "out.jsonl", "--model", MODEL, "--template", "-- {note}"]
    script = f"../{folder}/batch.sbatch"
    job = site.submit(["sbatch", "--gpus-per-node=2", "--time=5", script, *arguments])
    assert job.wait(poll_s=0.2) == "COMPLETED"
    last_line = job.log.read_text().splitlines()[-1]
    assert last_line == f"batch {' '.join(arguments)}|yes|{tmp_path / 'kernel cache'}|6"
    assert "#SBATCH --gres=gpu:2" in Path(f"batch-{job.id}.sbatch").read_text()


@pytest.mark.slow
def test_an_edited_script_is_submitted_as_it_is(connect, tmp_path, eventually, capsys, monkeypatch):
    # The practice cluster's sbatch puts its own vLLM first on PATH, which a real one does not.
    set_up = f"    export EDITED=yes PATH={shlex.quote(str(tmp_path / 'venv/bin'))}:$PATH\n"
    script = Path("../released/serve.sbatch")
    script.write_text(script.read_text().replace("    :\n", set_up, 1))
    monkeypatch.setenv("MY_SCRATCH", str(tmp_path))
    site = connect(
        account="class",
        login="gate",
        node_ssh_port=2200,
        scratch="$MY_SCRATCH/{account}",
        setup=["export FROM_SETUP=yes"],
        vllm_flags=["--max-num-seqs", "7"],
    )
    job = site.submit(["sbatch", str(script), site.model])
    job.wait_until_ready(poll_s=0.2)

    env = rank(0, eventually)["env"]
    assert (env["EDITED"], env.get("FROM_SETUP")) == ("yes", None)
    assert env["SLURM_JOB_ACCOUNT"] == "class"
    assert env["VLLM_CACHE_ROOT"] == str(tmp_path / "class/cache/vllm")
    assert env["HF_HUB_CACHE"] == str(tmp_path / "kernel cache")
    assert job.tunnel.endswith(" -p 2200")
    note = capsys.readouterr().out
    assert "for it: LOGIN, NODE_SSH_PORT, SCRATCH_DIR, PATH." in note
    assert "are left out: setup, vllm_flags." in note
    assert not list(Path().glob("*.sbatch"))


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
    assert re.search(
        r"Command=\S*slurm/serve.sbatch", details(site, job)
    )  # with no site, not a copy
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


def test_an_unchanged_script_of_any_release_is_known_by_its_copys_record(tmp_path):
    script = tmp_path / "slurm/serve.sbatch"
    script.parent.mkdir()
    script.write_text("# as another release wrote it\n")
    assert script_copies.original_of(script) is None
    record = {"slurm/serve.new2.sbatch": course_copy.digest(script)}
    (tmp_path / ".shardlab-copy.json").write_text(json.dumps(record))
    assert script_copies.original_of(script) == script_copies.SERVE


@pytest.mark.parametrize("name", [script_copies.SERVE, script_copies.BATCH])
def test_unchanged_copies_are_recognised_under_any_name(name, root, tmp_path):
    ours = (root / "slurm" / name).read_bytes()
    assert script_copies.block_digest(ours) == script_copies.BLOCK_DIGESTS[name], (
        f"The template blocks of {name} have changed. Update BLOCK_DIGESTS in script_copies.py."
    )
    copy = tmp_path / "mine.sbatch"
    for text in (ours, (RELEASED / name).read_bytes()):
        copy.write_bytes(text)
        assert script_copies.original_of(copy) == name
        copy.write_bytes(text + b"# edited\n")
        assert script_copies.original_of(copy) is None


def test_a_set_up_edited_in_the_checkout_itself_counts_as_an_edit(root, tmp_path, monkeypatch):
    script = tmp_path / "slurm/serve.sbatch"
    shutil.copytree(root / "slurm", script.parent)
    monkeypatch.setattr(script_copies, "COURSE", tmp_path)
    script.write_text(script.read_text().replace("    :\n", "    module load CUDA\n", 1))
    assert script_copies.original_of(script) is None


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-J a --gpus-per-node 2 --hold", "-J a --hold --gres=gpu:2"),
        ("--gpus-per-node=a100:2 --gres=nvme:9", "--gres=nvme:9,gpu:a100:2"),
        ("--gres=gpu:2", "--gres=gpu:2"),
    ],
)
def test_gpus_are_asked_for_with_gres(options, expected):
    assert sbatch_command.with_gres(options.split()) == tuple(expected.split())
    assert sbatch_command.request_in(options.split()).gpus_per_node == 2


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
