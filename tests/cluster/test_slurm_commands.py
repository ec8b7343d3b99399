"""Which Slurm our commands address, and which of the user's variables reach it."""

import os
from pathlib import Path

import pytest

from shardlab import ShardlabError, cluster, sites
from shardlab.cli import main
from shardlab.cluster import queue, slurm, submitting
from shardlab.cluster.practice import Practice
from shardlab.vllm.variables import local_variables

# A Slurm with two clusters. Job 42 exists on the one named "gpu", which has to be asked for.
PROGRAMS = {
    "sbatch": '[[ $1 == --parsable ]] && echo "42;gpu" || echo batch job 42 on cluster gpu',
    "squeue": """[[ $SLURM_CLUSTERS == gpu && -z $SQUEUE_PARTITION ]] || exit 0
echo "CLUSTER: gpu"
[[ -e cancelled ]] || { [[ $* == *%A* ]] && echo 42 || echo "PENDING|Priority|0:00|15:00"; }""",
    "scontrol": "echo StdOut=serve-42.log",
    "scancel": "[[ $SLURM_CLUSTERS == gpu ]] && touch cancelled",
}


@pytest.fixture
def two_clusters(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, body in PROGRAMS.items():
        Path(name).write_text(f"#!/bin/bash\n{body}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_CONF", "slurm.conf")
    monkeypatch.setenv("SQUEUE_PARTITION", "cpu")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.mark.parametrize("clusters", ["gpu", "cpu,gpu"])
def test_a_server_is_found_on_the_clusters_that_the_user_names(two_clusters, monkeypatch, clusters):
    monkeypatch.setenv("SLURM_CLUSTERS", clusters)
    assert cluster.find().queue_entry().state == "PENDING"


def test_a_job_is_followed_to_the_cluster_that_sbatch_names(two_clusters, capsys):
    Path("site.toml").write_text('sbatch = ["--clusters=gpu"]\nvenv = "/venv"')
    assert main(["serve", "a/b", "--site", "site.toml", "--force", "--no-wait"]) == 0
    assert main(["status"]) == 0
    assert "Job 42: queued (Priority)" in capsys.readouterr().out
    assert main(["stop"]) == 0
    assert Path("cancelled").exists()


def test_a_remembered_cluster_that_fails_hides_no_other(two_clusters, monkeypatch, capsys):
    queue.remember_cluster({"SLURM_CLUSTERS": "retired"})
    failing = "#!/bin/bash\n[[ $SLURM_CLUSTERS == retired ]] && exit 1\n"
    Path("squeue").write_text(failing + PROGRAMS["squeue"])
    monkeypatch.setenv("SLURM_CLUSTERS", "gpu")
    assert main(["status"]) == 0
    printed = capsys.readouterr()
    assert "Job 42: queued" in printed.out

    Path(printed.err.split("To stop asking it, delete ")[1].splitlines()[0]).unlink()
    assert main(["stop"]) == 0
    assert Path("cancelled").exists()
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(("error", "status"), [("Socket timed out", 1), ("Invalid job id", 0)])
def test_only_a_job_that_has_ended_is_passed_over(two_clusters, monkeypatch, error, status):
    monkeypatch.setenv("SLURM_CLUSTERS", "gpu")
    Path("scontrol").write_text(f"#!/bin/bash\necho {error} >&2; exit 1")
    assert main(["stop"]) == status


def test_stop_with_a_number_and_all_cancels_all(two_clusters, monkeypatch):
    monkeypatch.setenv("SLURM_CLUSTERS", "gpu")
    assert main(["stop", "5", "--all"]) == 0
    assert Path("cancelled").exists()


def test_a_lessons_job_is_followed_to_its_cluster(two_clusters):
    site = cluster.Cluster("slurm", "", [], slurm.clean_environment())
    assert site.submit(["sbatch", "-M", "gpu", "serve.sbatch", "a/b"]).running


def test_a_lessons_job_can_be_cancelled_although_scontrol_did_not_answer(two_clusters):
    Path("scontrol").write_text("#!/bin/bash\necho Socket timed out >&2; exit 1")
    site = cluster.Cluster("slurm", "", [], slurm.clean_environment())
    assert site.submit(["sbatch", "-M", "gpu", "serve.sbatch", "a/b"]).log == Path("serve-42.log")
    site.close()
    assert Path("cancelled").exists()


def test_a_job_inherits_the_cluster_but_not_this_hosts_gpus():
    kept = {"SLURM_CLUSTERS": "gpu", "SLURM_JWT": "token", "SLURM_CONF": "/etc/slurm.conf"}
    dropped = {"SLURM_CLUSTER_NAME": "cpu", "HIP_VISIBLE_DEVICES": "3", "SLURM_JOB_ID": "1"}
    assert slurm.clean_environment(kept | dropped) == kept


def test_the_practice_cluster_never_passes_a_job_to_another(tmp_path):
    real = {"PATH": "", "SLURM_CLUSTERS": "gpu", "SBATCH_CLUSTERS": "gpu"}
    assert set(Practice(tmp_path, None).environment(real)) == {
        "PATH",
        "SLURM_CONF",
    }


@pytest.mark.parametrize(("inherited", "expected"), [("0,1,2,3", "2,3"), (None, None)])
def test_hips_list_of_gpus_is_narrowed_with_cudas(monkeypatch, inherited, expected):
    monkeypatch.delenv("HIP_VISIBLE_DEVICES", raising=False)
    if inherited:
        monkeypatch.setenv("HIP_VISIBLE_DEVICES", inherited)
    variables = os.environ | local_variables(["2", "3"])
    assert variables["CUDA_VISIBLE_DEVICES"] == "2,3"
    assert variables.get("HIP_VISIBLE_DEVICES") == expected


def test_only_the_variables_that_contradict_a_script_are_dropped():
    script = "#!/bin/bash\n#SBATCH --time=5 --gpus-per-node=1  # not --qos\n#SBATCH --mem 8G\n"
    names = ("TIMELIMIT", "GPUS_PER_NODE", "GRES", "MEM_PER_NODE", "MEM_PER_CPU", "ACCOUNT", "QOS")
    env = {f"SBATCH_{name}": "1" for name in names}
    assert set(slurm.environment_for(script, env)) == {"SBATCH_ACCOUNT", "SBATCH_QOS"}


def test_script_names_the_variables_that_would_replace_its_lines(monkeypatch, capsys):
    monkeypatch.setenv("SBATCH_ACCOUNT", "other")
    monkeypatch.setenv("SBATCH_WCKEY", "kept")
    assert main(["script", "Qwen3-8B", "--site", "leonardo", "--account", "mine"]) == 0
    assert "run: unset SBATCH_ACCOUNT\n" in capsys.readouterr().err


@pytest.mark.slow
def test_slurm_gets_the_request_whose_cost_was_shown(practice_env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = practice_env | {"SBATCH_TIMELIMIT": "90", "SBATCH_JOB_NAME": "mine"}
    text = "#!/bin/bash\n#SBATCH --time=5\n#SBATCH --job-name=ours\nsleep 60\n"
    Path("job.sbatch").write_text(text)
    of_a_command = submitting.submit_script(text, sites.load("generic"), env, "serve")
    of_a_lesson = cluster.Cluster("practice", "a/b", [], env).submit(["sbatch", "job.sbatch"])
    for job in (of_a_command, of_a_lesson):
        shown = slurm.squeue(["--format=%j %l", f"--jobs={job.id}"], env)
        job.cancel()
        assert shown == ["ours 5:00"]


TIMED_OUT = "echo 'scancel: error: Socket timed out on send/recv operation' >&2; exit 140"


@pytest.mark.parametrize(
    "scancel",
    [
        f"[[ -e tried ]] || {{ touch tried; {TIMED_OUT}; }}; touch cancelled",
        f"touch cancelled; {TIMED_OUT}",
    ],
)
def test_a_job_is_cancelled_although_scancel_times_out(two_clusters, monkeypatch, scancel):
    monkeypatch.setenv("SLURM_CLUSTERS", "gpu")
    Path("scancel").write_text(f"#!/bin/bash\n{scancel}\n")
    cluster.find().cancel()
    assert Path("cancelled").exists()


def test_a_controller_that_never_answers_scancel_is_an_error(two_clusters, monkeypatch):
    monkeypatch.setenv("SLURM_CLUSTERS", "gpu")
    Path("scancel").write_text(f"#!/bin/bash\n{TIMED_OUT}\n")
    with pytest.raises(ShardlabError, match="Socket timed out"):
        cluster.find().cancel()
