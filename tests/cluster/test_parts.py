"""The parts in slurm/parts, and that each script made from them is whole and has no more."""

import collections
import itertools
import re
import subprocess

import pytest

from shardlab import cluster
from shardlab.cluster.launch import prepare
from shardlab.cluster.scripts import assembly, job_script
from shardlab.cluster.scripts.acceptance import acceptance_script
from shardlab.cluster.scripts.client import Client, client_script
from shardlab.cluster.scripts.fetch import fetch_script

CLIENT = Client(
    name="batch",
    program=["shardlab"],
    arguments=["in", "out"],
    variables={"PYTHONPATH": ""},
    gpus_variable="JOB_GPUS",
    start_variable="JOB_START_S",
    fact_variables={"revision": "A", "number_type": "B", "weight_format": "C"},
)
KINDS = {
    "server": job_script,
    "lesson": lambda launch: job_script(launch, lease=True),
    "batch": lambda launch: client_script(launch, CLIENT, array=2),
    "acceptance": acceptance_script,
    "fetch": fetch_script,
}
# What a job may use: the options that ask for it, and words that only its steps have.
FEATURES = {
    "two nodes": ({"nodes": 2}, r"FABRIC|--nnodes|--headless|NCCL_DEBUG"),
    "ray": ({"nodes": 2, "backend": "ray"}, r"\b[Rr]ay\b|BACKEND"),
    "replicas": ({"replicas": 2, "gpus_per_node": 2}, r"REPLICAS|data-parallel"),
    "apptainer": ({"image": "a.sif"}, r"IMAGE|--bind"),
    "shifter": ({"runtime": "shifter"}, r"shifter"),
    "idle": ({"idle_minutes": 5}, r"IDLE|active_at"),
    "adapter": ({"flags": ["--lora-modules", "a=b/c"]}, r"adapter|draft"),
    "file flags": ({"flags": ["--load-format", "dummy"]}, r"flag_value|short commit"),
    "on each node": ({"on_each_node": ["true"]}, r"on_each_node failed"),
    "and": ({"setup": ["true && true"]}, r"require_success"),
}
WITHOUT_SSH = {"node_ssh_port": 0}
# Each script has its own.
OUTLINE_FUNCTIONS = {"main", "settings", "client", "check_client"}
# A script calls these only if they are there.
OPTIONAL_FUNCTIONS = {"client", "check_client", "before_server"}
INHERITED = "HF_|XDG_|VLLM_|TRITON_|NCCL_|PYTHONPATH|SECONDS"


def launch_with(*options):
    merged = {"model": "Qwen3-8B", "site": "generic", "nodes": 1, "gpus_per_node": 1}
    flags = [flag for one in options for flag in one.get("flags", [])]
    for one in options:
        merged |= one
    return prepare(**merged | {"flags": flags})


def functions(text):
    return re.findall(r"(?m)^(\w+)\(\) \{", text)


def code_of(text):
    """The text without its comments, its definitions' names, and the list in run_strictly."""
    text = re.sub(r"(?m)(^\s*|  )# .*|^\w+\(\) \{", "", text)
    return text.replace("set_up | on_each_node | run_strictly", "")


def calls(text, names):
    """Those of `names` that the script runs. A name like `rank` is also a word in sentences."""
    code = code_of(text)
    before_a_command = r"^|[(;{]|\|\||&&|\b(?:if|then|until|else|do) !?"
    commands = re.findall(rf"(?m)(?:{before_a_command}) *(?=(\w+))", code)
    passed = re.findall(r"(?:run_strictly|srun_on_every_node) (\w+)", code)
    return names & {*commands, *passed, *re.findall(r"\w+_\w+", code)}


def assigned(text):
    code = code_of(text)
    names = re.findall(r"(?<![\w$-])([A-Za-z_]\w*)(?:\[[^]]*\])?\+?=", code)
    names += re.findall(r"\bfor (\w+) in", code)
    for words in re.findall(r"\b(?:local|mapfile|read) (.*)", code):
        names += re.findall(r"(?:^| )([a-z_]+)(?= |;|$)", words)
    return set(names)


def read(text):
    code = code_of(text)
    in_arithmetic = re.findall(r"\w+", " ".join(re.findall(r"\(\((.*?)\)\)", code)))
    return {*re.findall(r"\$\{?[#!]?(\w+)", code), *in_arithmetic}


@pytest.fixture(scope="module")
def parts():
    return [path.read_text() for path in assembly.PARTS.rglob("*.s*")]


@pytest.fixture(scope="module")
def launches():
    """Jobs with each two of the features, where those go together."""
    options = [{}, WITHOUT_SSH, *(options for options, _ in FEATURES.values())]
    pairs = itertools.combinations_with_replacement(options, 2)
    return [launch_with(a, b) for a, b in pairs if not {"backend", "replicas"} <= set(a | b)]


def test_the_scripts_in_slurm_are_those_that_the_parts_give(root):
    for name, text in assembly.standing_alone().items():
        assert (root / "slurm" / name).read_text() == text, "python -m shardlab_dev.job_scripts"


def test_each_function_is_written_once(parts):
    counts = collections.Counter(name for text in parts for name in functions(text))
    assert {name for name, count in counts.items() if count > 1} == OUTLINE_FUNCTIONS


@pytest.mark.parametrize("kind", KINDS)
def test_a_script_has_the_functions_that_it_calls_and_no_others(kind, parts, launches):
    ours = {name for text in parts for name in functions(text)}
    for launch in launches:
        text = KINDS[kind](launch)
        defined = set(functions(text)) - OPTIONAL_FUNCTIONS
        assert calls(text, ours) - OPTIONAL_FUNCTIONS == defined


@pytest.mark.parametrize("kind", KINDS)
def test_a_script_sets_each_of_our_variables_that_it_reads(kind, parts, launches):
    ours = assigned("\n".join(parts))
    inherited = {name for name in ours if re.match(INHERITED, name)}
    for launch in launches:
        text = KINDS[kind](launch)
        assert read(text) & ours - inherited <= assigned(text)


@pytest.mark.parametrize("kind", KINDS)
def test_shellcheck_accepts_the_smallest_and_the_largest_script(kind):
    everything = [options for name, (options, _) in FEATURES.items() if name != "shifter"]
    for launch in (launch_with(), launch_with(*everything, {"backend": "native"})):
        text = KINDS[kind](launch)
        done = subprocess.run(["shellcheck", "-"], input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_is_in_the_script_only_if_the_job_uses_it(feature):
    options, words = FEATURES[feature]
    assert re.search(words, job_script(launch_with(options)))
    assert not re.findall(words, job_script(launch_with()))


def test_only_a_lessons_job_has_a_lease_and_only_a_server_has_a_tunnel():
    scripts = {kind: write(launch_with()) for kind, write in KINDS.items()}
    assert [kind for kind, text in scripts.items() if "LEASE" in text] == ["lesson"]
    assert [kind for kind, text in scripts.items() if "ssh -o" in text] == ["server", "lesson"]


def test_every_server_looks_for_nvcc_since_an_argument_can_replace_its_model():
    assert "nvcc --version" in job_script(launch_with())


def test_the_first_screen_tells_the_story():
    lines = cluster.script("Qwen3-8B", "meluxina", nodes=2).splitlines()
    assert {"main", "rank"} == set(functions("\n".join(lines[:45])))
