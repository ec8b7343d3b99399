"""How the command line is read, and how its help reaches Python."""

import inspect
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from shardlab import batch, cluster, deploy, memory
from shardlab.cli import main
from shardlab.cli.parsing import COMMANDS
from shardlab.cluster.launch import prepare

PLAN = "plan Qwen3-8B --gpu H100"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def output_of(capsys):
    def run(line):
        assert main(shlex.split(line)) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def help_of(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")

    def run(*command):
        with pytest.raises(SystemExit) as ending:
            main([*command, "--help"])
        assert ending.value.code == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def error_of(capsys):
    def run(line):
        assert main(shlex.split(line)) == 2
        printed = capsys.readouterr()
        assert printed.out == ""
        assert printed.err.count("\n") == 1
        return printed.err

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_and_is_in_the_overview(command, help_of):
    assert help_of(command).startswith(f"usage: shardlab {command}")
    assert re.search(rf"(?m)^ +{command} +\w", help_of())


@pytest.mark.parametrize(
    ("line", "key_words"),
    [
        ("", "COMMAND"),
        ("plna", "'plan'"),
        ("plan", "MODEL"),
        ("manifest Qwen3-8B", "required: --format"),
        (f"{PLAN} --tp two", "int value: 'two'"),
        (f"{PLAN} --tp", "expected one"),
        (f"{PLAN} --max-model-len 8m", "tokens value"),
        (f"{PLAN} --enforce-eager", "after two dashes"),
        ("batch a b --model m --choices yes, no", "quotation marks"),
        ("batch a b --model m --engine-options [1]", "--engine-options"),
        ("batch a b --model m -- --seed 1", "not understood"),
        ("batch a b --model m --gpu-memory 40", "--gpu-memory is for a job"),
        ("batch a b --model m --dry-run", "Add --site"),
        ("lessons course --status --update", "Give one"),
        ("practice restart", "start, stop or status"),
    ],
)
def test_a_wrong_command_line_gets_one_line(line, key_words, error_of):
    assert key_words in error_of(line)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    "line",
    [
        f"{PLAN} --api-key s3cret",
        f"{PLAN} --api-key=s3cret",
        f"{PLAN} --g=s3cret",  # several options start with it
        "--api-key s3cret plan",
        "chat --api-key s3cret",
        "practice --api-key s3cret",
    ],
)
def test_the_value_of_an_unknown_option_is_never_shown(line, error_of):
    error = error_of(line)
    assert "s3cret" not in error
    assert "--help" in error


@pytest.mark.parametrize(
    ("options", "tokens"),
    [
        ("--max-model-len 8k", 8000),
        ("--max-model-len 8K", 8192),
        ("--max-model-len=8,100", 8100),
        ("--max-model 300", 300),
        ("-- --max-model-len 400", 400),
    ],
)
def test_ways_to_give_a_number_of_tokens(options, tokens, output_of):
    assert json.loads(output_of(f"{PLAN} --json {options}"))["max_model_len"] == tokens


def test_batch_passes_on_only_what_was_given_and_with_its_type(monkeypatch, output_of):
    calls = []

    def run(*files, **options):
        calls.append((files, options))
        return batch.Summary(Path("out.csv"))

    monkeypatch.setattr(batch, "run", run)
    output_of(
        r"batch --model m --choices=-1,1 --seed -3 --stop 'a\nb' --stop=-x --top-p 0.5 --raw "
        """--tensor-parallel-size 2 --engine-options '{"seed": 1}' -- -in.csv out.csv"""
    )
    options = {
        "model": "m",
        "choices": "-1,1",
        "seed": -3,
        "stop": ["a\nb", "-x"],
        "top_p": 0.5,
        "raw": True,
        "tp": 2,
        "engine_options": {"seed": 1},
    }
    assert calls == [(("-in.csv", "out.csv"), options)]


def test_a_command_has_the_defaults_of_its_python_call(output_of):
    assert output_of(PLAN) == f"{memory.plan('Qwen3-8B', 'H100')}\n"
    assert output_of("script Qwen3-8B --site lumi") == cluster.script("Qwen3-8B", "lumi")
    assert output_of("manifest Qwen3-8B --format lws") == deploy.manifest("Qwen3-8B", "lws").text


def test_script_shows_the_defaults_that_the_commands_get_from_prepare():
    shown = inspect.signature(cluster.script).parameters
    used = inspect.signature(prepare).parameters
    for name, parameter in shown.items():
        assert parameter.default == (used[name].default if name in used else None), name


def test_no_secret_takes_the_token_out_of_a_manifest(output_of):
    assert "hf-token" in output_of("manifest Qwen3-8B --format lws")
    assert "hf-token" not in output_of("manifest Qwen3-8B --format lws --no-secret")


def test_the_help_shows_a_default_even_if_it_is_zero(help_of):
    assert re.search(r"--max-new-tokens N .*\(default: 256\)", help_of("batch"))
    assert re.search(r"--temperature T .*\(default: 0\)", help_of("batch"))
    assert not re.search(r"default: (None|False|\(\))", help_of("batch") + help_of("kernel"))


@pytest.mark.parametrize("call", [batch.run, batch.preview])
def test_python_shows_each_option_of_batch_with_the_help_of_its_flag(call, help_of):
    without_job = help_of("batch").split("As a Slurm job")[0]
    flags = re.findall(r"(?m)^  --([\w-]+)", without_job)
    parameters = inspect.signature(call).parameters
    assert len(flags) > 40
    for flag in flags:
        name = flag.replace("-", "_")
        assert parameters[name].kind is inspect.Parameter.KEYWORD_ONLY
        meaning = re.search(rf"(?m)^    {name}: (.+)", inspect.getdoc(call))[1]
        assert re.split(r"`| \[", meaning)[0] in without_job  # up to a keyword or the values
        assert "--" not in meaning
    assert "[on|off]" in re.search(r"(?m)^    thinking: .+", inspect.getdoc(call))[0]
    assert parameters["max_new_tokens"].default == 256
    assert "options" not in parameters


@pytest.mark.parametrize(
    "line", ["--help", PLAN, "serve --help", "batch --help", "batch", "manifest", "chat --wrong"]
)
def test_plans_help_and_usage_errors_load_no_library(line):
    command = [sys.executable, "-X", "importtime", "-m", "shardlab", *line.split()]
    imports = subprocess.run(command, capture_output=True, text=True).stderr
    loaded = set(re.findall(r"(?m)\| +([\w.]+)$", imports))
    assert "argparse" in loaded
    assert not loaded & {"torch", "transformers", "huggingface_hub", "httpx", "jinja2", "tqdm"}
