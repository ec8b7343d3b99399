"""The scripts that are made from a site and a model."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from shardlab import InputError, cluster, memory, sites
from shardlab.cli import main
from shardlab.cluster import site_draft
from shardlab.cluster.launch import prepare
from shardlab.sites import overrides
from shardlab.sites.keys import Site
from shardlab.vllm import releases
from shardlab.vllm.releases import RELEASE

REAL = ["isambard", "juwels", "leonardo", "lumi", "meluxina", "perlmutter", "snellius"]
EXAMPLES = {
    "llama-405b-fp8": (
        "Llama-3.1-405B-FP8-dynamic --site meluxina --nodes 5 --max-model-len 32768 --time 02:00:00"
    ),
    "mixtral-8x7b": "Mixtral-8x7B --site leonardo",
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))


def values(text, *names, **variables):
    """What bash makes of the script's settings."""
    program = "module() { :; }\n" + text.removesuffix('main "$@"\n') + "load_site\n"
    for name in names:
        program += f'printf "%s\\0" "${{{name}[@]}}"\n'
    env = {"USER": "me", "HOME": "/h", "SLURM_JOB_ACCOUNT": "p", "CINECA_SCRATCH": "/s"} | variables
    done = subprocess.run(["bash"], input=program, env=env, capture_output=True, text=True)
    return done.stdout.split("\0")[:-1]


def request(text):
    return re.findall(r"(?m)^#SBATCH (\S+)", text)


def nodes_of(text):
    return int(re.findall(r"SBATCH --nodes=(\d+)", text)[0])


def shellcheck(text):
    done = subprocess.run(["shellcheck", "-"], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("site", [*REAL, "generic", "practice"])
def test_each_site_gives_scripts_that_shellcheck_accepts(site, root, capsys):
    for extra in ([], ["--fetch"]):
        assert main(["script", "Llama-3.1-70B", "--site", site, "--account=p1", *extra]) == 0
        text = capsys.readouterr().out
        shellcheck(text)
        assert not re.search("#%|@@", text)
    if site in REAL:
        assert "NOT RUN" in sites.find(site).read_text()
        assert (root / "docs/sites.md").read_text().count(f"\n| `{site}` |") == 2
        assert memory.plan("Llama-3.1-70B", site=site).gpu == sites.load(site).gpu


def test_fetch_sh_names_the_default_image_once_and_no_site_names_it(root):
    text = (root / "slurm/fetch.sh").read_text()
    assert values(text, "IMAGE_SOURCE") == [f"docker://{releases.image()}"]
    assert text.count(RELEASE) == 1
    for path in (root / "slurm/sites").iterdir():
        assert RELEASE not in path.read_text()


def test_the_released_lesson_can_still_cut_out_the_request_and_the_settings():
    filled = cluster.script("Qwen3-8B", "meluxina", nodes=1, account="mine")
    shown = filled.split("# --- 3.")[0].split("# ---", 1)[1]
    for expected in ("#SBATCH --account=mine", "module load Apptainer", "MODEL=Qwen/Qwen3-8B"):
        assert expected in shown
    assert "print_state" not in shown


def test_a_job_gets_the_sites_request_and_folders():
    Path("own.toml").write_text('based_on = "leonardo"\nmodels = "/class/{account}"')
    text = cluster.script("Qwen3-8B", "own.toml", gpus_per_node=2, account="p1", venv="~/v")
    assert request(text)[4:] == [
        "--time=01:00:00",
        "--nodes=1",
        "--gres=gpu:2",
        "--cpus-per-task=16",
        "--mem=220G",
        "--account=p1",
        "--partition=boost_usr_prod",
        "--qos=normal",
    ]
    found = values(text, "SCRATCH_DIR", "SHARED_MODELS", "PATH", PATH="/bin")
    assert found == ["/s", "/class/p1", "/h/v/bin:/bin"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("${SCRATCH:-/tmp}/models", "/tmp/models"),
        ("${work:-/tmp}/models", "/my work/models"),
        ("$work/{account}/${USER}", "/my work/p/me"),
        ('${SCRATCH:-~/it\'s "here"}', '/h/it\'s "here"'),
        ("${SCRATCH:-${work}/{account}}/a", "/my work/p/a"),
        ("/a/${SCRATCH:-}b", "/a/b"),
        ("/a/\\$work", "/a/$work"),
        ("/a/$(touch hacked)/${SCRATCH:-`id`}", "/a/$(touch hacked)/`id`"),
    ],
)
def test_a_path_means_the_same_in_the_job_and_here(written, expected, monkeypatch):
    Path("own.toml").write_text(f"models = {json.dumps(written)}")
    text = cluster.script("a/b", "own.toml", nodes=1)
    assert values(text, "SHARED_MODELS", work="/my work") == [expected]
    shellcheck(text.replace("work", "WORK"))  # it takes a lower-case name for a misspelling

    monkeypatch.delenv("SCRATCH", raising=False)
    for name, value in {"work": "/my work", "USER": "me", "HOME": "/h"}.items():
        monkeypatch.setenv(name, value)
    assert overrides.shared_models(Site(models=written, account="p")) == Path(expected)


@pytest.mark.slow
def test_the_worked_examples_build_an_engine_config(root, capsys, engine_configs):
    commands = []
    documented = (root / "docs/slurm.md").read_text().replace(" --account ACCOUNT", "")
    for example in EXAMPLES.values():
        assert example in documented
        assert main(["script", *example.split()]) == 0
        text, warnings = capsys.readouterr()
        assert not warnings
        model, gpus, tp, *flags = values(text, "MODEL", "GPUS", "TP", "FLAGS")
        nodes = nodes_of(text)
        pp = nodes * int(gpus) // int(tp)
        layout = ["--tensor-parallel-size", tp, "--pipeline-parallel-size", str(pp)]
        commands.append(
            [model, *layout, "--distributed-executor-backend=mp", f"--nnodes={nodes}", *flags]
        )
    assert engine_configs(commands) == [[4, 5, 5, 1], [2, 1, 1, 1]]


@pytest.mark.slow
def test_vllm_accepts_the_flags_that_a_site_adds(engine_configs):
    flags = {sites.load(site).vllm_flags for site in REAL} - {()}
    commands = [["Qwen/Qwen3-8B", *words] for words in flags]
    assert commands
    assert engine_configs(commands) == [[1, 1, 1, 1]] * len(commands)


@pytest.mark.parametrize(
    "odd", ["my models/a b", "a'; touch hacked; '", '$(touch hacked) `x` "y" \\1 é', "~x,*"]
)
def test_odd_text_stays_text(odd):
    text = cluster.script(
        odd, "meluxina", nodes=1, image=f"/i/{odd}", flags=["--served-model-name", odd]
    )
    assert values(text, "MODEL", "IMAGE", "FLAGS") == [odd, f"/i/{odd}", "--served-model-name", odd]
    assert not Path("hacked").exists()
    shellcheck(text)


def test_a_workshops_own_file(tmp_path):
    folder = tmp_path / "shardlab/sites"
    folder.mkdir(parents=True)
    own = (
        'based_on = "meluxina"\r\nreservation = "class"\r\n'
        "max_time = 30\r\nmax_gpus = 4\r\naccount = 123 # é\r\n"
    )
    (folder / "meluxina.toml").write_bytes(own.encode("utf-8-sig"))
    launch = prepare("Llama-3.1-8B", "MeluXina")
    assert launch.layout.gpus_per_node == 1
    assert launch.gpu_hours == 2  # a whole node, for half an hour
    assert re.search(
        "(?s)--time=30\n.*--account=123\n.*--reservation=class",
        cluster.script("Qwen3-8B", "meluxina"),
    )
    assert "--reservation" not in cluster.script("Qwen3-8B", "meluxina", reservation="")
    with pytest.raises(InputError, match="allows 4"):
        cluster.script("Llama-3.1-405B-FP8", "meluxina")
    with pytest.raises(InputError, match="over the site's limit"):
        cluster.script("Qwen3-8B", "meluxina", time="1:00:00")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("serve Llama-3.1-405B-FP8 --site meluxina --nodes 3", "DOES NOT FIT"),
        ("script Qwen3-8B --site lumi -- --api-key=s3cret", "shardlab share"),
        ("script Qwen3-8B --site lumi --hf-token s3cret", "two dashes"),
        ("script Qwen3-8B --site lumi --tp 3", "impossible"),
        ("script Qwen3-8B --site lumi --nodes 0", "from 1"),
        ("script Qwen3-8B --site lumi --fetch", "--account"),
        ("script Qwen3-8B --site juwels --gpus-per-node 8 --nodes 1", "4 GPUs each"),
        ("script Llama-3.1-405B-FP8 --site meluxina --replicas 2", "Submit a job for each"),
        ("script Qwen3-8B --site meluxina --replicas 3 --nodes 2", "multiple of --nodes"),
        ("script Qwen3-8B --site meluxina --replicas 3 --nodes 1", "cannot share a node's 4 GPUs"),
        ("script Qwen3-8B --site meluxina --replicas 2 --backend ray", "Leave out --backend"),
        ("script Qwen3-8B --site meluxina -- -dp 2", "--replicas"),
        ("script Qwen3-8B --site lumi --gpu-memory 0", "above 0"),
        ("serve Qwen3-8B --site lumi --gpu-memory nan", "above 0"),
        ("script Qwen3-8B --site lumi --gpu-memory 1e9", "at most 4,096"),
        ("script Qwen3-8B --gpu-memory 20", "Add --gpu"),
        ("script someone/unknown --site lumi", "give --nodes"),
    ],
)
def test_refusals(arguments, cause, capsys):
    assert main(arguments.split()) == 2
    output, error = capsys.readouterr()
    assert output == ""
    assert cause in error
    assert "s3cret" not in error


def test_the_cost_is_shown_before_anything_is_submitted(capsys):
    assert main(["serve", *EXAMPLES["llama-405b-fp8"].split(), "--dry-run"]) == 0
    assert (
        "5 nodes x 4 A100-40GB (TP 4, PP 5) for 02:00:00. At most 40 GPU-hours."
        in capsys.readouterr().out
    )


@pytest.mark.parametrize(
    ("job", "cost"),
    [
        # The first two are the worked examples on LUMI's billing page.
        ("lumi --nodes 4 --time 24:00:00", "384 GPU-hours."),
        ("lumi --partition small-g --gpus-per-node 2 --time 24:00:00", "24 GPU-hours."),
        ("lumi", "4 GPU-hours, as whole nodes are charged."),
        ("lumi --gpu mi250x --nodes 1", "4 GPU-hours."),
        ("isambard", "1 GPU-hour. The site bills that as 0.25 node-hours."),
        ("leonardo --nodes 1", "4 GPU-hours. The site bills that as 32 core-hours."),
        ("juwels --nodes 1", "4 GPU-hours. The site bills that as 48 core-hours."),
        ("meluxina --nodes 1", "4 GPU-hours. The site bills that as 1 node-hour."),
        ("perlmutter --nodes 2", "8 GPU-hours. The site bills that as 2 node-hours."),
        ("perlmutter --qos shared", "1 GPU-hour. The site bills that as 0.25 node-hours."),
        ("snellius --nodes 2 --time 5-0", "960 GPU-hours. The site bills that as 122,880 SBUs."),
        ("snellius --partition gpu_h100 --gpu H100", "1 GPU-hour."),  # at another rate
    ],
)
def test_each_site_bills_in_its_own_way(job, cost, capsys):
    assert main(["serve", "Qwen3-8B", "--dry-run", "--site", *job.split()]) == 0
    assert f". At most {cost}\n" in capsys.readouterr().out


@pytest.mark.parametrize("site", ["lumi", "perlmutter"])
def test_the_advised_way_to_share_a_node_costs_less(site, capsys):
    command = ["serve", "Qwen3-8B", "--site", site, "--dry-run"]
    main(command)
    option = re.findall(r"With (\S+), you pay only", capsys.readouterr().err)[0]
    assert main([*command, option]) == 0
    assert "whole nodes" not in "".join(capsys.readouterr())
    assert "pay only" not in prepare("Qwen3-8B", "perlmutter", replicas=3).notes[0]


@pytest.mark.parametrize(
    ("site", "cpus", "memory_gb"),
    [("isambard", 72, 115), ("leonardo", 8, 120), ("lumi", 8, 64), ("snellius", 18, 120)],
)
def test_a_gpu_comes_with_no_more_than_its_price_covers(site, cpus, memory_gb):
    """These sites bill the largest of a job's shares of the GPUs, the cores and the memory."""
    assert sites.load(site).cpus_per_gpu <= cpus
    assert sites.load(site).memory_gb_per_gpu <= memory_gb


def test_the_way_out_for_an_unknown_gpu_works(capsys):
    assert main(["script", "Qwen3-8B", "--gpu", "Z9000"]) == 2
    assert re.search("--gpu-memory.* gpu_memory", capsys.readouterr().err)

    Path("own.toml").write_text('gpu = "L4"\ngpu_memory = 90')
    expected = memory.plan("Qwen3-32B", "L4", gpu_memory=90, max_model_len=4096)
    assert expected.tp == 1 < memory.plan("Qwen3-32B", "L4", max_model_len=4096).tp
    for hardware in ("--gpu L4 --gpu-memory 90", "--site own.toml", "--site own.toml --gpu l4"):
        job = ["Qwen3-32B", "--max-model-len=4096", *hardware.split()]
        assert main(["serve", *job, "--dry-run"]) == 0
        printed = capsys.readouterr().out
        assert f"room for {expected.requests:.1f} requests" in printed
        assert " with 90 GiB (TP 1, PP 1)" in printed
    script = cluster.script("Qwen3-32B", gpu="L4", gpu_memory=90, max_model_len=4096)
    assert "--gpus-per-node=1" in request(script)


def test_fetch_sh_runs_in_a_job_where_a_login_node_will_not_do(capsys):
    assert main(["script", "Qwen3-8B", "--site=leonardo", "--account=p1", "--fetch"]) == 0
    note = capsys.readouterr().err
    assert re.search(r": srun --account=p1 .*=lrd_all_serial .* bash -l fetch.sh$", note)
    assert main(["script", "Qwen3-8B", "--site=perlmutter", "--fetch"]) == 0
    assert capsys.readouterr().err == ""


def test_what_is_asked_for_is_what_is_given():
    assert values(cluster.script("Llama-3.1-70B", nodes=2), "MODEL") == [
        "meta-llama/Llama-3.1-70B-Instruct"
    ]
    assert "--gres=gpu:2\n" in cluster.script("Qwen3-8B", "leonardo", gpus_per_node=2)
    Path("own.toml").write_text('based_on = "meluxina"\nvenv = "~/v"')
    assert "IMAGE" not in cluster.script("Qwen3-8B", "own.toml")
    assert "these take 5" in prepare("Qwen3-8B", "leonardo", replicas=5).notes[0]
    assert "as 2 minutes" in prepare("Qwen3-8B", "leonardo", time="2:00").notes[0]


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ("Qwen3-8B", {"replicas": 4}, (1, 4, 1)),
        ("Qwen3-8B", {"replicas": 6}, (2, 3, 1)),
        ("Qwen3-8B", {"replicas": 4, "tp": 2}, (2, 4, 2)),
        ("Qwen3-8B", {"replicas": 2, "nodes": 1}, (1, 4, 2)),
        ("Qwen3-8B", {"replicas": 4, "gpus_per_node": 2}, (2, 2, 1)),
        ("Llama-3.1-70B", {"replicas": 3, "max_model_len": 8192}, (3, 4, 4)),
    ],
)
def test_replicas_fill_the_fewest_nodes_evenly(model, options, expected):
    text = cluster.script(model, "meluxina", **options)
    gpus, tp, replicas = map(int, values(text, "GPUS", "TP", "REPLICAS"))
    assert (nodes_of(text), gpus, tp) == expected
    assert replicas == options["replicas"]


def test_a_draft_takes_the_largest_gpu_partition():
    answer = (
        "cpu*|(null)|128|256000|infinite|500|rome\n"
        "mig|gpu:1g.10gb:7(S:0)|32|256000|1:00:00|2|(null)\n"
        "gpu|gpu:l40s:4(S:0-1),shard:8|64+|512000|2-00:00:00|40|ib\n"
    )
    Path("a.toml").write_text(site_draft.from_sinfo(answer, None))
    site = sites.load("a.toml")
    assert (site.partition, site.gpu, site.cpus_per_gpu) == ("gpu", "L40S", 16)
    assert site.max_time == "2-00:00:00"
    assert "FILL IN" in site_draft.from_sinfo(answer, "mig")
    with pytest.raises(InputError, match="No partition 'cpu' has GPUs"):
        site_draft.from_sinfo(answer, "cpu")
