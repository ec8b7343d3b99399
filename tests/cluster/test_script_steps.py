"""What the scripts in slurm/ do before they need Slurm: set-up, checks and finding the model."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from shardlab.cluster import scripts, submitting
from shardlab.cluster.launch import prepare
from shardlab.cluster.scripts.fetch import fetch_script
from shardlab.models import files
from shardlab.sites import vllm_release
from shardlab.sites.keys import Site

SCRIPTS = ["serve", "fetch"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bin").mkdir()


def filled(kind, model="a/b", **keys):
    launch = prepare(model, "generic", nodes=1, **keys)
    return scripts.job_script(launch) if kind == "serve" else fetch_script(launch)


def run(text, *arguments, instead_of_main=None, **variables):
    if instead_of_main:
        text = text.removesuffix('main "$@"\n') + instead_of_main
    Path("script.sh").write_text(text)
    env = {"PATH": f"{Path.cwd()}/bin:/usr/bin:/bin", "HOME": str(Path.cwd()), "LANG": "C.UTF-8"}
    command = ["bash", "script.sh", *arguments]
    return subprocess.run(command, env=env | variables, capture_output=True, text=True)


def last_state(done):
    lines = [line for line in done.stderr.split("\n") if line.startswith("STATE ")]
    return json.loads(lines[-1].removeprefix("STATE "))


def add_program(name, body):
    Path("bin", name).write_text(f"#!/bin/bash\n{body}\n")
    Path("bin", name).chmod(0o755)


def add_model(cache, hub_id, weights=True):
    folder = Path(cache, "models--" + hub_id.replace("/", "--"))
    snapshot = folder / "snapshots" / ("0" * 40)
    snapshot.mkdir(parents=True)
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text(snapshot.name)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        (snapshot / name).write_text("{}")
    if weights:
        (snapshot / "model.safetensors").write_text("weights")


@pytest.mark.parametrize("kind", SCRIPTS)
@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        (["for x in a b; do", "  export A+=$x", "done"], "ab"),
        (["if false; then", "  export A=a", "else", "  export A=b", "fi"], "b"),
        (["A=$(cat <<END", "a && b", "  c", "END", ")", "export A"], "a && b\n  c"),
        (["export A='a\n b'\n"], "a\n b"),
        (["export A=a  # a comment", "", "# the end"], "a"),
        (["# only a comment"], ""),
        (["true &&", "  export \\", "A=a"], "a"),
        (["false || export A=a"], "a"),
        (["module() { false; echo $UNSET; export A=a; }", "module load GCC"], "a"),
        (["printf 'false\\nexport A=$UNSET.\\n' > activate", "source ./activate"], "."),
        (["export A='@@ 1 @@ {{ 2 }} ${#}'", "#% if 3"], "@@ 1 @@ {{ 2 }} ${#}"),
    ],
)
def test_a_set_up_may_be_any_bash_and_its_exports_last(kind, setup, expected):
    done = run(filled(kind, setup=setup), instead_of_main="load_site; printenv A >A.txt || :")
    assert done.returncode == 0, done.stderr
    assert Path("A.txt").read_text().removesuffix("\n") == expected


@pytest.mark.parametrize("kind", SCRIPTS)
@pytest.mark.parametrize(
    "setup",
    [
        ["module load Nope  # the compiler"],
        ["for x in a b; do", "  test $x = b", "done"],
        ["if true; then false; true; fi"],
        ["false; true"],
        ["false &&", "  true"],
        ["module() { return 1; }", "module load Nope"],
        ["source missing"],
        ["false || return"],
        ["exit 3"],
    ],
)
def test_a_failing_command_ends_the_script_in_set_up(kind, setup):
    done = run(filled(kind, setup=[*setup, "touch went-on"]), SLURM_JOB_ID="1")
    assert done.returncode != 0
    assert not Path("went-on").exists()
    lines = done.stderr.splitlines()
    assert lines[-1].startswith("FAILED: ")
    assert "set_up" in lines[-1]
    if kind != "fetch":
        assert lines[-2] == 'STATE {"state": "failed", "cause": "set-up"}'


def test_a_path_with_a_variable_that_is_not_set_ends_the_job():
    done = run(filled("serve", scratch="$not_set/a"), SLURM_JOB_ID="1")
    assert last_state(done) == {"state": "failed", "cause": "settings"}
    assert "not_set" in done.stderr


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("    :\n", "    false\n", "set-up"),
        ("${SCRATCH_DIR:-}", "${not_set:?}", "settings"),
        ("", "", "program-missing"),
    ],
)
def test_batch_sbatch_ends_with_its_cause(old, new, cause, root):
    done = run((root / "slurm/batch.sbatch").read_text().replace(old, new, 1), SLURM_JOB_ID="1")
    assert done.returncode == 2  # 1 would mean that only some rows have failed
    assert last_state(done) == {"state": "failed", "cause": cause}


@pytest.mark.parametrize(
    "flags",
    ["--revision v2", "--tokenizer=a/c", "--lora_modules a=b/c", "-sc {}"],
)
def test_a_flag_that_is_added_by_hand_is_refused_if_the_script_lacks_its_steps(flags):
    add_model(".cache/huggingface/hub", "a/b")
    assert (
        run(filled("serve"), "--seed", "1", "--tokenizer-mode", "hf", CHECK_ONLY="1").returncode
        == 0
    )
    done = run(filled("serve"), *flags.split(), CHECK_ONLY="1")
    assert last_state(done) == {"state": "failed", "cause": "settings"}
    assert f"{flags.replace('=', ' ').split()[0]}. Give that flag to shardlab script" in done.stderr
    assert "s3cret" not in done.stderr


def test_a_fetch_script_without_the_steps_for_adapters_refuses_their_flags():
    done = run(filled("fetch"), "--", "--lora-modules", "a=b/c")
    assert done.returncode == 1
    assert "shardlab script --fetch" in done.stderr


@pytest.mark.parametrize("language", ["C", "C.UTF-8"])
def test_the_state_is_valid_json_for_any_name(language, root):
    name = 'a "b" \\n \\ %s & $(x) é 日本\t\n\x1b\x7f\u2028 '
    text = (root / "slurm/serve.sbatch").read_text()
    call = 'print_state starting model "$1" ssh_port 22'
    done = run(text, name, instead_of_main=call, LANG=language)
    assert last_state(done) == {"state": "starting", "model": name, "ssh_port": 22}


@pytest.mark.parametrize(
    ("keys", "variables", "cause"),
    [
        ({}, {}, None),
        ({"setup": ["module load Nope"]}, {}, None),
        ({"setup": ["module load Nope || exit 1"]}, {}, None),
        ({"scratch": "$ONLY_IN_A_JOB"}, {}, None),
        ({"model": "a/missing"}, {}, "model-missing"),
        ({"model": "a/missing", "setup": ["module load Nope"]}, {}, "model-missing"),
        ({"image": "missing.sif"}, {}, "image-missing"),
        ({}, {"READY_TIMEOUT_S": "soon"}, "settings"),
    ],
)
def test_check_only_mode_needs_no_job_and_no_vllm(keys, variables, cause):
    add_model(".cache/huggingface/hub", "a/b")
    done = run(filled("serve", **keys), CHECK_ONLY="1", **variables)
    if cause:
        assert (done.returncode, last_state(done)) == (1, {"state": "failed", "cause": cause})
        assert done.stderr.splitlines()[-1].startswith("FAILED: ")
    else:
        assert (done.returncode, last_state(done)) == (0, {"state": "checked"})


@pytest.fixture(params=["site", "environment", "site and kernel"])
def classroom(request):
    """The site's keys and the variables of a learner, whose class has a folder of models."""
    add_model("the class", "Qwen/Qwen3-8B")
    add_model("scratch/cache/huggingface/hub", "own/scratch")
    add_model("scratch/cache/huggingface/hub", "own/home", weights=False)
    add_model(".cache/huggingface/hub", "own/home")
    shared = str(Path("the class").absolute())
    keys = {"scratch": str(Path("scratch").absolute())}
    if request.param == "environment":
        return keys, {"SHARED_MODELS": shared}
    keys["models"] = shared
    if request.param == "site":
        return keys, {}
    return keys, {"HF_HUB_CACHE": f"{shared}/", "HF_HUB_OFFLINE": "1"}


PLACES = {
    "Qwen/Qwen3-8B": "the class",
    "own/scratch": "scratch/cache/huggingface/hub",
    "own/home": ".cache/huggingface/hub",
}


def test_a_server_sees_the_classs_models_and_the_users_own(classroom):
    keys, variables = classroom
    add_program("apptainer", "")
    Path("a.sif").touch()
    steps = "load_settings; export_environment; check_model\n"
    steps += (
        'choose_container; printenv HF_HUB_CACHE; printf "%s\\n" "${container[@]}"; trap - EXIT'
    )
    for model, place in PLACES.items():
        text = filled("serve", model, image="a.sif", **keys)
        cache, *container = run(text, instead_of_main=steps, **variables).stdout.splitlines()
        assert cache == str(Path(place).absolute())
        assert container[container.index(cache) - 1] == "--bind"


def test_a_batch_job_sees_them_too_also_by_a_short_name(classroom, root):
    keys, variables = classroom
    variables = {
        "SCRATCH_DIR": keys["scratch"],
        "SHARED_MODELS": keys.get("models", ""),
    } | variables
    real = f'exec {sys.executable} -m shardlab "$@"'
    add_program("shardlab", f"[[ $1 == batch ]] || {real}\nprintenv HF_HUB_CACHE")
    text = (root / "slurm/batch.sbatch").read_text()
    for model, place in PLACES.items():
        name = model.removeprefix("Qwen/")
        done = run(text, "in", "out", "--model", name, SLURM_JOB_ID="1", **variables)
        assert done.stdout.strip() == str(Path(place).absolute()), done.stderr


def test_fetch_skips_the_classs_model_and_downloads_others_to_where_the_job_looks(classroom):
    keys, variables = classroom
    add_model("hub", "own/new")
    add_program("hf", 'cp -r hub/models--own--new "$HF_HUB_CACHE"; echo "$2" >>asked')
    for model in ("Qwen/Qwen3-8B", "own/new"):
        assert run(filled("fetch", model, **keys), **variables).returncode == 0
        assert run(filled("serve", model, **keys), CHECK_ONLY="1", **variables).returncode == 0
    assert Path("asked").read_text() == "own/new\n"
    assert [path.name for path in Path("the class").iterdir()] == ["models--Qwen--Qwen3-8B"]


SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
INDEX = "model.safetensors.index.json"


def write_files(folder, names):
    for name in names:
        Path(folder, name).write_text("{}")
    if INDEX in names:
        weight_map = {"a.weight": SHARDS[0], "b.weight": SHARDS[1], "c.weight": SHARDS[1]}
        Path(folder, INDEX).write_text(json.dumps({"weight_map": weight_map}))


@pytest.mark.parametrize("place", ["folder", "cache"])
@pytest.mark.parametrize(
    ("names", "missing"),
    [
        ([], "config.json"),
        (["config.json"], "model.safetensors"),
        (["config.json", "tokenizer.json", INDEX, SHARDS[0]], SHARDS[1]),
        (["config.json", "tokenizer.json", SHARDS[0]], INDEX),
        (["config.json", "tokenizer_config.json", INDEX, *SHARDS], "tokenizer.json"),
        (["config.json", "tokenizer.json", INDEX, *SHARDS], None),
        (["config.json", "tokenizer.model", "model.safetensors"], None),
        (["config.json", "vocab.json", "model.safetensors"], None),
        (["params.json", "tekken.json", "consolidated.safetensors"], None),
    ],
)
def test_the_script_and_the_package_find_the_same_missing_file(place, names, missing):
    model = "a/b" if place == "cache" else "my [model]"
    folder = Path(model)
    if place == "cache":
        add_model(".cache/huggingface/hub", model, weights=False)
        (folder,) = Path(".cache").glob("**/snapshots/*")
        for file in list(folder.iterdir()):
            file.unlink()
    folder.mkdir(exist_ok=True)
    write_files(folder, names)
    (folder / "gone.safetensors").symlink_to("nowhere")

    assert files.missing_file(folder) == missing
    done = run(filled("serve"), model, CHECK_ONLY="1")
    if missing:
        assert last_state(done) == {"state": "failed", "cause": "model-missing"}
        assert f"is incomplete: {missing} is not in" in done.stderr
    else:
        assert last_state(done) == {"state": "checked"}


@pytest.mark.parametrize(
    ("removed", "flags", "state"),
    [
        ("tokenizer.json", ["--tokenizer", "other/model"], "checked"),
        ("tokenizer.json", ["--skip_tokenizer_init"], "checked"),
        ("tokenizer.json", ["--tokenizer-mode", "hf"], "failed"),
        ("model.safetensors", ["--load-format=dummy"], "checked"),
        ("model.safetensors", ["--load-format", "safetensors"], "failed"),
        ("tokenizer_config.json", ["--revision", "0" * 40], "checked"),
        ("tokenizer_config.json", ["--revision", "v2"], "failed"),
    ],
)
def test_vllms_flags_decide_which_files_it_needs(removed, flags, state):
    add_model(".cache/huggingface/hub", "a/b")
    next(Path(".cache").glob(f"**/{removed}")).unlink()
    assert last_state(run(filled("serve", flags=flags), CHECK_ONLY="1"))["state"] == state


def test_an_incomplete_copy_in_the_classs_folder_is_passed_over():
    add_model("class", "a/b", weights=False)
    add_model("hub", "a/b")
    add_program("hf", 'cp -r hub/models--a--b "$HF_HUB_CACHE"')
    shared = {"SHARED_MODELS": str(Path("class").absolute())}
    assert run(filled("serve"), CHECK_ONLY="1", **shared).returncode == 1
    assert run(filled("fetch"), **shared).returncode == 0
    assert run(filled("serve"), CHECK_ONLY="1", **shared).returncode == 0


def test_fetch_does_not_call_half_a_download_ready():
    add_model(".cache/huggingface/hub", "a/b", weights=False)
    add_program("hf", "")
    done = run(filled("fetch"))
    assert done.returncode == 1
    assert "a/b still lacks model.safetensors" in done.stderr


@pytest.mark.parametrize(
    ("mount", "private"),
    [("0:40 /slurm/77/.77", True), ("8:1 /", False), ("8:1 /var/tmp", False)],
)
def test_a_private_tmp_is_recognised_where_other_users_processes_are_hidden(root, mount, private):
    Path("mountinfo").write_text(f"20 1 8:1 / / rw\n21 20 {mount} /tmp rw\n")
    text = (root / "slurm/serve.sbatch").read_text()
    text = text.replace("/proc/self/mountinfo", "mountinfo").replace("/proc/1/", "hidden/")
    done = run(text, instead_of_main="tmp_is_private", SLURM_JOB_ID="77")
    assert (done.returncode == 0) == private


def add_adapter(cache, hub_id):
    add_model(cache, hub_id, weights=False)
    snapshot = next(Path(cache).glob(f"models--{hub_id.replace('/', '--')}/snapshots/*"))
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        (snapshot / name).touch()
    return snapshot.absolute()


@pytest.mark.parametrize(
    "flags",
    [
        ["--lora-modules", "sql=x/more"],
        ["--lora_modules=sql=x/more"],
        ["--lora-modules", "first=a/b", '{"name": "x/more", "path": "x/more"}', "--seed", "1"],
        ["--speculative-config", '{"model": "x/more", "num_speculative_tokens": 3}'],
        ['--speculative_config={"method":"eagle3","model":"x\\/more"}'],
        ["-sc", '{"model": "x/more"}'],
        ["--speculative-config.model", "x/more", "--speculative-config.method", "eagle"],
        ["-sc.model=x/more"],
        ["--spec-model", "x/more"],
    ],
)
def test_an_adapter_or_a_draft_model_is_refused_until_fetch_has_got_it(flags):
    add_adapter(".cache/huggingface/hub", "a/b").joinpath("model.safetensors").touch()
    add_adapter("hub", "x/more").joinpath("model.safetensors").touch()
    add_program("hf", '[[ $2 != x/more ]] || cp -r hub/models--x--more "$HF_HUB_CACHE"')
    job = filled("serve", flags=flags)
    done = run(job, CHECK_ONLY="1")
    assert last_state(done)["cause"] == "model-missing"
    assert "x/more is not a folder" in done.stderr
    assert run(filled("fetch", flags=flags)).returncode == 0
    assert run(job, CHECK_ONLY="1").returncode == 0


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--lora-modules", "a=/no/such"], "the adapter /no/such does not exist"),
        (["--lora-modules", "a=bin"], "it has no adapter_config.json"),
        (["-sc", '{"model": "./draft"}'], "the draft model ./draft does not exist"),
        (["-sc", '{"model": "a/b", "revision": "v2"}'], "the draft model a/b is not"),
        (["-sc", '{"method": "mtp", "num_speculative_tokens": 1}'], None),
        (["-sc", '{"model": "[ngram]"}'], None),
        (["-sc", '{"model": "my_module.Proposer"}'], None),
    ],
)
def test_what_else_the_flags_may_name(flags, problem):
    add_model(".cache/huggingface/hub", "a/b")
    done = run(filled("serve", flags=flags), CHECK_ONLY="1")
    assert done.returncode == bool(problem)
    assert (problem or "checked") in done.stderr


def test_a_container_gets_an_adapter_that_is_not_in_the_models_cache():
    add_model("class", "a/b")
    snapshot = add_adapter(".cache/huggingface/hub", "x/more")
    Path("a.sif").touch()
    flags = ["--lora-modules", "one=x/more", '{"name": "x/more", "path": "x/more"}']
    text = filled("serve", image="a.sif", models=str(Path("class").absolute()), flags=flags)
    steps = "load_settings; export_environment; check_model\n"
    steps += "for_further_models check_further_model; choose_container\n"
    steps += 'printf "%s\\n" "${FLAGS[@]}" "${container[@]}"; trap - EXIT'
    _, plain, as_json, *container = run(text, instead_of_main=steps).stdout.splitlines()
    assert plain == f"one={snapshot}"
    assert json.loads(as_json) == {"name": "x/more", "path": str(snapshot)}
    assert str(snapshot.parents[1]) in container


def check_with_release(found, runtime="apptainer", **options):
    """The check before the queue, where the image or the environment holds release `found`."""
    add_model(".cache/huggingface/hub", "Qwen/Qwen3-8B")
    Path("latest.sif").touch()
    add_program("python3" if runtime == "venv" else runtime, f"echo {found}")
    add_program("vllm", "exit 1")
    launch = prepare("Qwen3-8B", "generic", runtime=runtime, image="latest.sif", **options)
    env = {"PATH": f"{Path.cwd()}/bin:/usr/bin:/bin", "HOME": str(Path.cwd())}
    submitting.check(scripts.job_script(launch), launch.site, env)


@pytest.mark.parametrize("runtime", ["apptainer", "shifter", "venv"])
def test_the_check_reads_the_real_release(runtime, capsys):
    check_with_release("0.22.1+rocm720", runtime)
    warning = capsys.readouterr().err
    assert "has vLLM 0.22.1, but the flags and the plan are for 0.32.0" in warning
    assert "--engine-version 0.22.1" in warning


def test_the_check_refuses_a_release_that_lacks_a_flag():
    with pytest.raises(submitting.CheckFailed, match=r"has vLLM 0\.22\.1, .* needs 0\.32 or later"):
        check_with_release("0.22.1", quantization="fp8")


def test_the_checks_advice_works(capsys):
    check_with_release("0.22.1", quantization="fp8", engine_version="0.22.1")
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("nvcc", "given", "value"),
    [("", "", "0"), ("12.4", "", "0"), ("12.10", "", ""), ("", "1", "1")],
)
def test_a_rank_uses_deep_gemm_only_with_its_compiler(nvcc, given, value):
    if nvcc:
        add_program("nvcc", f"echo 'Cuda tools, release {nvcc}, V{nvcc}.1'")
    steps = "avoid_deep_gemm_without_nvcc; printenv VLLM_USE_DEEP_GEMM"
    variables = {"CUDA_HOME": str(Path.cwd()), "VLLM_USE_DEEP_GEMM": given}
    assert run(filled("serve"), instead_of_main=steps, **variables).stdout.strip() == value


def test_a_sites_flags_get_variables_from_its_set_up_and_a_users_do_not():
    text = filled(
        "serve",
        image="a.sif",
        setup=["export VALUE=$(echo '/a b')", "name=mine"],
        runtime_flags=["--bind=$VALUE"],
        vllm_flags=["--served-model-name", "$name", '{"$ref": "${VALUE}", "price": "\\$USD"}'],
        flags=["--chat-template", "$VALUE"],
    )
    steps = 'load_settings; printf "%s\\n" "${RUNTIME[2]}" "${FLAGS[@]}"; trap - EXIT'
    assert run(text, instead_of_main=steps).stdout.splitlines() == [
        "--bind=/a b",
        "--served-model-name",
        "mine",
        '{"$ref": "/a b", "price": "$USD"}',
        "--chat-template",
        "$VALUE",
    ]


@pytest.mark.parametrize(
    "name", ["a.sif", "vllm-openai_v0.34.0.sif", "vllm-0.30.sif", "vllm_v0.19.1"]
)
def test_the_plain_fetch_script_chooses_the_image_as_the_package_does(name, root):
    text = (root / "slurm/fetch.sh").read_text()
    done = run(text, instead_of_main="settings; echo $IMAGE_SOURCE", IMAGE=name)
    assert done.stdout.strip() == vllm_release.image_source(Site(runtime="apptainer", image=name))


@pytest.mark.parametrize("flag", ["--api-key s3cret", "--api_key=s3cret"])
def test_a_key_among_the_flags_is_refused_with_a_way_that_works(flag):
    add_model(".cache/huggingface/hub", "a/b")
    refused = run(filled("serve"), *flag.split(), CHECK_ONLY="1")
    assert last_state(refused)["state"] == "failed"
    assert "VLLM_API_KEY" in refused.stderr
    assert "s3cret" not in refused.stdout + refused.stderr
    accepted = run(filled("serve"), CHECK_ONLY="1", VLLM_API_KEY="s3cret")
    assert last_state(accepted)["state"] == "checked"


def test_a_flag_that_only_a_sites_variable_names_has_its_steps():
    add_model(".cache/huggingface/hub", "a/b")
    text = filled("serve", vllm_flags=["$EXTRA"], setup=["export EXTRA=--load-format=dummy"])
    assert last_state(run(text, CHECK_ONLY="1"))["state"] == "checked"


def test_a_draft_model_is_found_by_the_start_of_its_commit():
    for model in ("a/b", "a/draft"):
        add_model(".cache/huggingface/hub", model)
    draft = json.dumps({"model": "a/draft", "revision": "0" * 7})
    text = filled("serve", flags=["--speculative-config", draft])
    assert last_state(run(text, CHECK_ONLY="1"))["state"] == "checked"


def test_fetch_finds_a_classs_copy_by_the_start_of_its_commit():
    add_model("class", "a/b")
    add_program("hf", "touch downloaded")
    done = run(
        filled("fetch"), "a/b", "--revision", "0" * 7, SHARED_MODELS=str(Path.cwd() / "class")
    )
    assert done.returncode == 0, done.stderr
    assert not Path("downloaded").exists()
