"""--revision, from the resolver to the scripts, against a small Hub on loopback."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from shardlab import InputError, deploy, models
from shardlab.cluster.launch import prepare
from shardlab.models import built_in, revisions
from shardlab.plumbing.paths import COURSE

MODEL = "Qwen/Qwen3-8B"  # built in, with 36 layers
REPOSITORY = "models--Qwen--Qwen3-8B"
MAIN = "a" * 40
OTHER = "1234567" + "b" * 33
COMMITS = {"main": MAIN, MAIN: MAIN} | dict.fromkeys(["v2", "refs/pr/1", OTHER, OTHER[:7]], OTHER)
SERVE, FETCH, BATCH = (
    COURSE / "slurm" / name for name in ("serve.sbatch", "fetch.sh", "batch.sbatch")
)


def files_at(commit):
    config = built_in.built_in_config(MODEL) | {"num_hidden_layers": 36 if commit == MAIN else 2}
    small = ["generation_config.json", "tokenizer.json", "tokenizer_config.json"]
    return dict.fromkeys(small, b"{}") | {
        "config.json": json.dumps(config).encode(),
        "model.safetensors": commit.encode(),
    }


@pytest.fixture
def bash(mock_hub, tmp_path, monkeypatch):
    """Runs a line as a new user, whose Hub is ours."""
    monkeypatch.chdir(tmp_path)
    mock_hub.publish(MODEL, COMMITS, files_at)
    Path(".bash_profile").write_text(f"export PATH='{mock_hub.env['PATH']}'")

    def run(line, status=0):
        command = ["bash", "-c", line]
        done = subprocess.run(command, env=mock_hub.env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def cached(cache, commit, *references):
    snapshot = Path(cache, REPOSITORY, "snapshots", commit).absolute()
    snapshot.mkdir(parents=True)
    for name, content in files_at(commit).items():
        (snapshot / name).write_bytes(content)
    (snapshot.parents[1] / "refs").mkdir(exist_ok=True)
    for reference in references:
        (snapshot.parents[1] / "refs" / reference).write_text(commit)
    return snapshot


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (f"/x/models--a-b--c.d/snapshots/{MAIN}", ("a-b/c.d", MAIN)),
        (f"models--gpt2/snapshots/{MAIN}/", ("gpt2", MAIN)),
        (f"/x/models--a--b/snapshots/{MAIN}/onnx", None),
        (f"/x/my-models--a--b/snapshots/{MAIN}", None),
        ("a/b", None),
    ],
)
def test_a_snapshot_is_known_by_its_path(path, expected):
    assert revisions.snapshot_of(path) == expected


@pytest.mark.parametrize(
    "text", ["", "-x", "../x", "a/../b", "/a", "a b", "a\n", "$(x)", "a" * 300]
)
def test_a_revision_must_be_plain_text(text):
    with pytest.raises(InputError, match="--revision is not valid"):
        models.resolve(MODEL, text)


def test_a_folder_takes_only_its_own_revision(tmp_path):
    cached(tmp_path, MAIN, "main")
    link = tmp_path / "link"
    link.symlink_to(cached(tmp_path, OTHER, "v2"))
    for revision in (None, "v2", OTHER, OTHER[:12]):
        assert models.resolve(link, revision).commit == OTHER
    assert models.resolve(f"/on/nodes/{REPOSITORY}/snapshots/{OTHER}", OTHER).revision == OTHER
    for folder, revision in [(link, "main"), (link, MAIN), (tmp_path, "v2"), ("/on/nodes", "v2")]:
        with pytest.raises(InputError, match="Leave out --revision"):
            models.resolve(folder, revision)


def test_the_shape_is_that_of_the_revision(bash):
    program = "from shardlab.models import resolve\n"
    program += (
        f"for r in (None, 'main', 'v2', '{OTHER}'): print(resolve('{MODEL}', r).shape.layers)"
    )
    assert bash(f'python -c "{program}" 2>/dev/null').split() == ["36", "36", "2", "2"]


def test_offline_a_built_in_model_has_a_plan_for_a_commit_but_not_for_a_branch(bash):
    script = f"HF_HUB_OFFLINE=1 shardlab script {MODEL} --site generic --gpu H100 --revision"
    assert "the plan is for the default branch" in bash(f"{script} {OTHER}")
    advice = re.search(r"shardlab fetch \S+ --revision \S+", bash(f"{script} v2", status=2))
    bash(advice[0])
    for revision in ("v2", OTHER):
        assert "default branch" not in bash(f"{script} {revision}")


@pytest.mark.parametrize("command", ["fetch", "script --site generic --gpu H100"])
@pytest.mark.parametrize("revision", ["typo", "c" * 40])
def test_an_unknown_revision_is_named(bash, command, revision):
    printed = bash(f"shardlab {command} {MODEL} --revision {revision}", status=2)
    assert f"{MODEL} has no revision {revision}." in printed


@pytest.mark.parametrize("named", ["", "a/b c/d"])
def test_fetch_needs_one_model_for_a_revision(bash, named):
    assert "exactly one" in bash(f"shardlab fetch {named} --revision v2", status=2)


@pytest.mark.parametrize("revision", ["v2", "refs/pr/1", OTHER, OTHER[:7]])
def test_the_jobs_advice_downloads_the_revision(bash, revision):
    cached("hub", MAIN, "main")
    check = f"CHECK_ONLY=1 bash {SERVE} {MODEL} --revision {revision}"
    advice = bash(check, status=1).rpartition("with: ")[2]
    bash(f"cp {FETCH} . && {advice}")
    bash(check)
    found = bash(f"HF_HUB_OFFLINE=1 shardlab fetch {MODEL} --revision {revision}")
    assert found.strip().endswith(OTHER)
    assert Path("hub", REPOSITORY, "refs/main").read_text() == MAIN


def test_the_advice_of_serve_downloads_a_revision_from_among_the_flags(bash):
    Path("bin").mkdir()
    for program in ("sbatch", "scontrol", "sinfo", "squeue"):
        Path("bin", program).symlink_to("/bin/true")
    options = "--site generic --nodes 1 --venv ."
    printed = bash(f"PATH=bin:$PATH shardlab serve {MODEL} {options} -- --revision=v2", status=2)
    advice = re.search(r"run: (shardlab script .*) \(or add", printed)[1]
    bash(advice.replace("...", options))
    bash(f"shardlab script {MODEL} {options} --revision v2 > job && CHECK_ONLY=1 bash job")
    assert not Path("hub", REPOSITORY, "snapshots", MAIN).exists()
    bash(f"bash fetch.sh {MODEL}")  # a model that is named anew does not inherit the revision
    assert Path("hub", REPOSITORY, "snapshots", MAIN).exists()


@pytest.mark.parametrize("arguments", ["--revision", "--revision ../x", "v2", "--revision=typo"])
def test_fetch_sh_downloads_nothing_for_a_mistake(bash, arguments):
    assert "FAILED" in bash(f"bash {FETCH} {MODEL} {arguments}", status=1)
    assert not list(Path().glob("hub/*/snapshots/*"))


def test_fetch_sh_names_an_unknown_revision(bash):
    printed = bash(f"bash {FETCH} {MODEL} --revision typo", status=1)
    assert "Revision not found" in printed
    assert f"could not download revision typo of {MODEL}" in printed


def test_a_short_commit_is_found_offline_and_vllm_gets_it_whole(bash):
    cached("hub", OTHER)
    assert OTHER in bash(f"HF_HUB_OFFLINE=1 shardlab fetch {MODEL} --revision {OTHER[:12]}")
    steps = 'load_settings "$@"; check_programs() { :; }; check_inputs; flag_value --revision'
    Path("job").write_text(SERVE.read_text().removesuffix('main "$@"\n') + f"{steps}; trap - EXIT")
    assert bash(f"SLURM_JOB_ID=1 bash job {MODEL} --revision {OTHER[:12]}").strip() == OTHER


@pytest.mark.parametrize("revision", ["refs/pr/1", OTHER])
def test_a_revision_in_the_class_folder_is_found_and_does_not_become_main(bash, revision):
    bash(f"shardlab fetch {MODEL} --revision {revision}")
    bash(f"HF_HUB_OFFLINE=1 shardlab fetch {MODEL} --revision {revision} --into class")
    learner = "HF_HOME=$PWD/learner SHARED_MODELS=$PWD/class CHECK_ONLY=1 bash"
    bash(f"{learner} {SERVE} {MODEL} --revision {revision}")
    assert "already in" in bash(f"{learner} {FETCH} {MODEL} --revision {revision}")
    bash(f"{learner} {SERVE} {MODEL}", status=1)


@pytest.mark.parametrize(
    ("option", "cache"), [("", "class"), ("--revision v2", "hub"), ("--revision=v2", "hub")]
)
def test_a_batch_job_takes_the_cache_that_has_the_revision(bash, option, cache):
    cached("class", MAIN, "main")
    cached("hub", OTHER, "v2")
    text = BATCH.read_text().replace('exec shardlab batch "$@"', 'echo "$HF_HUB_CACHE"')
    Path("job").write_text(text)
    printed = bash(f"SLURM_JOB_ID=1 SHARED_MODELS=$PWD/class bash job --model {MODEL} {option}")
    assert Path(printed.strip()).name == cache


@pytest.mark.parametrize("flags", [["--revision", "v2"], ["--revision=v2"], ["--rev", "v2"]])
def test_vllms_flag_is_the_same_as_ours(tmp_path, flags):
    site = tmp_path / "site.toml"
    site.write_text(f"vllm_flags = {json.dumps(flags)}")
    for launch in (
        prepare("a/b", "generic", nodes=1, flags=flags),
        prepare("a/b", site, nodes=1),
        prepare("a/b", site, nodes=1, flags=flags, revision="v2"),
    ):
        assert (launch.revision, launch.flags) == ("v2", ("--revision", "v2"))
    for other in ({"revision": "v3"}, {"flags": ["--revision", "v3"]}):
        with pytest.raises(InputError, match="different values"):
            prepare("a/b", site, nodes=1, **other)
    with pytest.raises(InputError, match="different values"):
        deploy.manifest("a/b", "lws", tp=1, flags=flags, revision="v3")


@pytest.mark.parametrize(("format", "pods"), [("knative", 1), ("lws", 2), ("runai", 1)])
def test_every_pod_gets_the_revision_as_text(format, pods):
    text = deploy.manifest("a/b", format, tp=1, pp=pods, revision="1.10").text
    flag = "--revision 1.10" if format == "runai" else '"--revision", "1.10"'
    assert text.count(flag) == pods


def test_a_pod_downloads_the_commit_of_a_cached_folder(tmp_path):
    text = deploy.manifest(cached(tmp_path, OTHER), "lws", tp=1).text
    assert f'"--revision", "{OTHER}"' in text
