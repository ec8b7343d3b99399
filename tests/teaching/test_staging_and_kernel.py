"""`shardlab fetch --into` and `shardlab kernel`."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import constants

from shardlab import cluster, hub
from shardlab.cli import main
from shardlab.models import files
from shardlab.plumbing import shell, slips

OWN_KERNEL = "jupyter/kernels/shardlab"
HUB_KERNEL = "hub/share/jupyter/kernels/shardlab"


def add_to_own_cache(hub_id):
    repository = Path("own", "models--" + hub_id.replace("/", "--"))
    snapshot = repository / "snapshots/c0ffee"
    snapshot.mkdir(parents=True)
    for name in ("config.json", "model.safetensors", *files.USUAL_FILES):
        Path(name).write_text("{}")
        (snapshot / name).symlink_to(Path(name).absolute())
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("c0ffee")


def write_site(**keys):
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in keys.items()]
    Path("class.toml").write_text("".join(lines))


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """The model a/b in the instructor's own cache, where only its owner may read it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "own"))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    for name in ("LOADEDMODULES", "SHARDLAB_SITE", "SHARDLAB_MODEL"):
        monkeypatch.delenv(name, raising=False)
    earlier_umask = os.umask(0o077)
    add_to_own_cache("a/b")
    yield
    os.umask(earlier_umask)


def kernel_sees(folder, **variables):
    """The variables that a kernel starts with, under a hub that has an environment of its own."""
    argv = json.loads((folder / "kernel.json").read_text())["argv"]
    python = argv.index(sys.executable)
    assert argv[python + 1 : python + 4] == ["-m", "ipykernel_launcher", f"--ext={slips.__name__}"]
    command = [word.replace("{resource_dir}", str(folder)) for word in argv[:python]]
    env = {"PATH": "/usr/bin:/bin", "HOME": str(Path.cwd()), "USER": "pat", "PYTHONPATH": "/hub"}
    env.update(variables)
    printed = subprocess.check_output([*command, "env", "-0"], env=env, text=True)
    entries = printed.removesuffix("\0").split("\0")
    return dict(entry.split("=", 1) for entry in entries)


def test_staged_models_stand_alone_and_everyone_may_read_but_not_write(tmp_path, capsys):
    for _ in range(2):
        assert main(["fetch", "a/b", "--into", "for class"]) == 0
    assert "Only its owner can enter" in capsys.readouterr().err
    shared = tmp_path / "for class"
    assert files.whole_copy("a/b", shared).is_relative_to(shared)
    for path in (shared, *shared.rglob("*")):
        assert not path.is_symlink()
        assert path.stat().st_mode & 0o077 == (0o055 if path.is_dir() else 0o044)


def test_one_site_file_sets_up_the_kernel_the_jobs_and_the_larger_model(tmp_path, monkeypatch):
    models = str(tmp_path / "it's `shared`")
    scratch = str(tmp_path / "s")
    write_site(models=models, scratch=scratch, lesson_model="a/b", setup=["export LOADED=yes"])
    monkeypatch.setattr(hub, "SMALL_MODEL", "a/b")
    monkeypatch.setattr(hub, "VISION_MODEL", "a/b")
    monkeypatch.setattr(hub, "EXPERT_MODEL", "a/b")
    monkeypatch.setattr(hub, "SPLIT_MODEL", "a/b")
    monkeypatch.setattr(hub, "COMPARED_MODEL", "a/b")
    monkeypatch.setenv("HF_HOME", "/the/instructor")
    monkeypatch.setenv("HF_TOKEN", "hf_s3cret")
    assert main(["kernel", "--site", "class.toml"]) == 2, "nothing is staged yet"
    assert main(["fetch", "--site", "class.toml"]) == 0
    assert main(["kernel", "--site", "class.toml", "--prefix", "hub"]) == 0

    folder = tmp_path / HUB_KERNEL
    seen = kernel_sees(folder, no_proxy=".site")
    assert seen["PATH"].startswith(f"{Path(sys.executable).parent}:")
    assert seen["HF_HUB_CACHE"] == models
    assert seen["HF_HUB_OFFLINE"] == "1"
    assert seen["LOADED"] == "yes"
    assert seen["VLLM_CACHE_ROOT"] == f"{tmp_path}/s/pat/cache/vllm"
    assert seen["NO_PROXY"] == "localhost,127.0.0.1,.site"
    assert not {"HF_HOME", "HF_TOKEN", "PYTHONPATH"} & set(seen)
    subprocess.run(["shellcheck", folder / "environment.sh"], check=True)
    assert hub.larger_model(seen["SHARDLAB_SITE"]) == "a/b"
    job_script = cluster.script("a/b", "class.toml", nodes=1)
    assert f"SHARED_MODELS={shell.path(models)}" in job_script


def test_a_kernel_of_ones_own_carries_this_shells_modules_and_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("LOADEDMODULES", "GCC/13.2:Python/3.11")
    monkeypatch.setenv("HF_HOME", "/scratch/my $models")
    assert main(["kernel"]) == 0
    Path(".bash_profile").write_text('module() { export ASKED="$*"; }\n')
    folder = tmp_path / OWN_KERNEL
    seen = kernel_sees(folder)
    assert seen["ASKED"] == "load GCC/13.2 Python/3.11"
    assert seen["HF_HOME"] == "/scratch/my $models"
    (folder / "environment.sh").write_text("my edits")
    assert main(["kernel"]) == 0
    assert (folder / "environment.sh.previous").read_text() == "my edits"


@pytest.mark.parametrize(
    "setup",
    [
        ["for word in y es; do", '  export LOADED="$LOADED$word"', "done"],
        ["if true; then", "  export LOADED=yes", "fi"],
        ["true  # it's a comment", "export LOADED=yes  # and another"],
        "# one text\nexport LOADED=yes\n",
        ["read -r LOADED <<END", "yes", "END", "export LOADED"],
        ["words=(one)", 'test "${#words[@]}" = 1 && export LOADED=yes  # {{ not a template }}'],
    ],
)
def test_a_sites_setup_may_be_any_bash(setup, tmp_path):
    write_site(setup=setup)
    assert main(["kernel", "--site", "class.toml"]) == 0
    seen = kernel_sees(tmp_path / OWN_KERNEL)
    assert seen["LOADED"] == "yes"
    assert seen["SHARDLAB_SITE"] == str(tmp_path / "class.toml")


def test_a_setup_that_is_not_bash_registers_no_kernel(tmp_path, capsys):
    write_site(setup=["if true; then"])
    assert main(["kernel", "--site", "class.toml"]) == 2
    assert "would not start" in capsys.readouterr().err
    assert not (tmp_path / OWN_KERNEL).exists()


@pytest.mark.parametrize(
    ("scratch", "is_set", "cache"),
    [
        ("${SCRATCH:-fallback}", True, "big/pat/cache"),
        ("${SCRATCH:-fallback}", False, "fallback/pat/cache"),
        ("${SCRATCH:-$HOME}", True, "big/pat/cache"),
        ("${SCRATCH:-fallback}/$USER", True, "big/pat/cache"),
    ],
)
def test_each_learners_shell_fills_in_scratch(scratch, is_set, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", "instructor")
    assert main(["kernel", "--scratch", scratch, "--prefix", "hub"]) == 0
    variables = {"SCRATCH": "big"} if is_set else {}
    assert kernel_sees(tmp_path / HUB_KERNEL, **variables)["XDG_CACHE_HOME"] == cache


@pytest.mark.parametrize(
    ("options", "cache"),
    [([], "own"), (["--into", "shared"], "shared"), (["--site", "class.toml"], "shared")],
)
def test_fetch_knows_the_built_in_names(options, cache, tmp_path, monkeypatch, capsys):
    add_to_own_cache("Qwen/Qwen3-8B")
    monkeypatch.delenv("NOT_SET", raising=False)
    write_site(models="${NOT_SET:-shared}")
    assert main(["fetch", "Qwen3-8B", *options]) == 0
    snapshot = tmp_path / cache / "models--Qwen--Qwen3-8B/snapshots/c0ffee"
    assert capsys.readouterr().out == f"Qwen3-8B is in {snapshot}\n"
    assert (snapshot / "model.safetensors").exists()


PATH_OPTIONS = [
    ["fetch", "a/b", "--into"],
    ["kernel", "--models"],
    ["kernel", "--prefix"],
    ["rehearse", "--models"],
    ["rehearse", "--folder"],
]
OTHER_PATHS = [
    ["fetch"],
    ["fetch", "--into", "shared"],
    ["fetch", "--site"],
    ["kernel", "--site"],
    ["kernel", "--scratch"],
    ["rehearse", "--site"],
]


@pytest.mark.parametrize("arguments", PATH_OPTIONS + OTHER_PATHS, ids=" ".join)
def test_an_unknown_users_home_is_refused_and_nothing_is_made(arguments, tmp_path, capsys):
    before = set(tmp_path.iterdir())
    assert main([*arguments, "~nosuchuser/x"]) == 2
    assert "~nosuchuser/x" in capsys.readouterr().err
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("arguments", PATH_OPTIONS, ids=" ".join)
@pytest.mark.parametrize("folder", ["config.json/x", "x" * 300], ids=["in a file", "too long"])
def test_an_impossible_folder_is_named_in_the_error(arguments, folder, capsys):
    assert main([*arguments, folder]) == 2
    assert folder in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "status", "way_out"),
    [
        (["fetch", "a/b", "--into"], 1, "Choose a folder of yours"),
        (["kernel", "--prefix"], 2, "another --prefix"),
        (["rehearse", "--folder"], 2, "another --folder"),
    ],
)
def test_an_unwritable_folder_has_a_way_out(arguments, status, way_out, monkeypatch, capsys):
    def refuse(*_, **__):  # modes alone would not stop root
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(Path, "mkdir", refuse)
    assert main([*arguments, "locked"]) == status
    error = capsys.readouterr().err
    assert "Permission denied" in error
    assert way_out in error


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["kernel", "--scratch", "$NOT_SET/x"], "would not start"),
        (["kernel", "--models", "$NOT_SET/x"], "not set here"),
        (["kernel", "--prefix", "config.json"], "another --prefix"),
        (["fetch", "--site", "leonardo"], "names no shared folder"),
        (["fetch", "a/missing", "--into", "shared"], "not in the cache"),
        (["fetch", "a/b", "--into", "config.json"], "is a file"),
        (["fetch", "Qwen3-8", "--into", "shared"], "Did you mean Qwen3-8B"),
        (["rehearse", "--minutes", "inf"], "--minutes"),
        (["rehearse", "--minutes", "nan"], "--minutes"),
        (["rehearse", "99"], "from 00 to 17"),
        (["rehearse", "--folder", "own"], "exists already"),
    ],
)
def test_refusals(arguments, cause, capsys):
    assert main(arguments) == 2
    assert cause in capsys.readouterr().err
