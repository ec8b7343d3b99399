"""Given the same model, hardware and aim, every command starts vLLM in the same way.

Each command is judged by what it prints or launches, so a second copy of a rule would show here.
"""

import contextlib
import io
import itertools
import json
import re
import subprocess
from dataclasses import dataclass

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from shardlab import InputError, memory, models
from shardlab.batch.engines import layout
from shardlab.batch.options import Options
from shardlab.cli import main
from shardlab.hardware import Gpu, Inventory
from shardlab.models import built_in

CAPABILITIES = {"T4": 7.5, "L4": 8.9, "A100-40GB": 8.0, "A100-80GB": 8.0, "H100-80GB": 9.0}


@dataclass(frozen=True)
class Case:
    model: str
    gpu: str
    gpus_per_node: int
    context: int
    quantization: str | None = None
    dtype: str = "auto"

    @property
    def options(self):
        options = ["--max-model-len", str(self.context), "--dtype", self.dtype]
        if self.quantization:
            options += ["--quantization", self.quantization]
        return options


cases = st.builds(
    Case,
    model=st.sampled_from([model for model in memory.MODELS if "405B" not in model]),
    gpu=st.sampled_from(list(CAPABILITIES)),
    gpus_per_node=st.sampled_from([1, 2, 3, 4, 8]),
    context=st.sampled_from([2048, 8192, 32768]),
    quantization=st.sampled_from([None, None, "fp8", "FP8"]),
    dtype=st.sampled_from(["auto", "auto", "bf16", "half"]),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("agreement")


def shardlab(*words):
    """The exit status, and what was printed."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(io.StringIO()):
        status = main([str(word) for word in words])
    return status, printed.getvalue()


def site_of(case, folder):
    path = folder / "site.toml"
    path.write_text(f'gpu = "{case.gpu}"\ngpus_per_node = {case.gpus_per_node}\n')
    return path


def planned(case, site, *more):
    status, printed = shardlab("plan", case.model, "--site", site, "--json", *case.options, *more)
    assert status == 0
    return json.loads(printed)


def in_script(text):
    """TP, PP, replicas and flags, as bash reads them from the script's settings."""
    show = 'printf "%s\\n" "$GPUS" "$TP" "${REPLICAS:-1}" "${FLAGS[@]}"'
    program = f"exit() {{ {show}; builtin exit; }}\n{text}"  # outside a job, it ends at once
    done = subprocess.run(["bash"], input=program, capture_output=True, text=True)
    lines = [line for line in done.stdout.splitlines() if not line.startswith(("STATE", "FAILED"))]
    gpus, tp, replicas = map(int, lines[:3])
    nodes = int(re.search(r"#SBATCH --nodes=(\d+)", text)[1])
    return tp, nodes * gpus // tp // replicas, replicas, lines[3:]


def in_manifest(text):
    group = next(yaml.safe_load_all(text))["spec"]
    pods = group["leaderWorkerTemplate"]
    leader = pods.get("leaderTemplate", pods["workerTemplate"])
    words = leader["spec"]["containers"][0]["args"]
    values = dict(itertools.pairwise(words))
    tp = int(values["--tensor-parallel-size"])
    pp = int(values.get("--pipeline-parallel-size", 1))
    return tp, pp, group["replicas"], words[words.index("--port") + 2 :]


def in_batch(case, folder):
    (folder / "config.json").write_text(json.dumps(built_in.CONFIGS[case.model]))
    gib = memory.gpu(case.gpu).memory_gib
    gpus = tuple(
        Gpu(str(index), case.gpu, gib, gib - 0.3, CAPABILITIES[case.gpu])
        for index in range(case.gpus_per_node)
    )
    options = Options(
        model=folder,
        engine="vllm",
        max_model_len=case.context,
        quantization=case.quantization,
        dtype=case.dtype,
    )
    replicas = layout.place(options, models.resolve(folder), Inventory(16, 512, gpus)).replicas
    keywords = replicas[0].vllm_options()
    tp = keywords.pop("tensor_parallel_size")
    pp = keywords.pop("pipeline_parallel_size")
    del keywords["trust_remote_code"]
    if keywords.get("dtype") == memory.describe(case.model).dtype:  # the same as leaving it out
        del keywords["dtype"]
    flags = []
    for name, value in keywords.items():
        flags += [f"--{name.replace('_', '-')}", str(value)]
    return tp, pp, len(replicas), flags


def check_job_and_manifest(case, site, plan, job_options, manifest_options):
    expected = (plan["tp"], plan["pp"], plan["replicas"], plan["flags"])
    job = [case.model, "--site", site, *case.options, *job_options]
    assert in_script(shardlab("script", *job)[1]) == expected

    status, printed = shardlab("serve", *job, "--dry-run", "--", "--trust-remote-code")
    assert (status == 0) == plan["can_start"]
    if plan["can_start"]:
        assert f"TP {plan['tp']}, PP {plan['pp']})" in printed

    hardware = ["--gpu", case.gpu, "--gpus-per-node", case.gpus_per_node]
    manifest = ["manifest", case.model, "--format=lws", *hardware, *case.options, *manifest_options]
    assert (shardlab(*manifest)[0] == 0) == plan["can_start"]
    assert in_manifest(shardlab(*manifest, "--force")[1]) == expected


@settings(max_examples=30)
@given(case=cases)
def test_on_the_fewest_gpus(case, folder):
    site = site_of(case, folder)
    check_job_and_manifest(case, site, planned(case, site), [], [])


@settings(max_examples=40)
@given(case=cases)
@example(case=Case("Qwen/Qwen3-8B", "L4", 2, 4096))
@example(case=Case("Qwen/Qwen3-32B", "A100-40GB", 1, 4096))
def test_on_all_the_gpus_of_a_node(case, folder):
    site = site_of(case, folder)
    plan = planned(case, site, "--gpus", case.gpus_per_node)
    replicas = ["--replicas", plan["replicas"]]
    if plan["replicas"] > 1 and plan["active_parameters"] < plan["parameters"]:
        # These replicas share their experts. Those of a manifest and of `batch` are separate.
        job = [case.model, "--site", site, *case.options, "--nodes", 1, *replicas]
        job += ["--tp", plan["tp"], *(["--expert-parallel"] if plan["expert_parallel"] else [])]
        expected = (plan["tp"], plan["pp"], plan["replicas"], plan["flags"])
        assert in_script(shardlab("script", *job)[1]) == expected
        return
    # A manifest is for no particular node, so it is told the sizes.
    sizes = ["--tp", plan["tp"], "--pp", plan["pp"], "--pods", 1]
    check_job_and_manifest(case, site, plan, ["--nodes", 1, *replicas], [*sizes, *replicas])

    if plan["can_start"]:
        # Only a server has a reasoning parser. It is the last flag.
        flags = list(itertools.takewhile(lambda word: word != "--reasoning-parser", plan["flags"]))
        assert in_batch(case, folder) == (plan["tp"], plan["pp"], plan["replicas"], flags)
    else:
        with pytest.raises(InputError, match="By the plan, this cannot start"):
            in_batch(case, folder)
