"""The acceptance job, and the practice cluster's slow network."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from shardlab import hub

SLOW_GB_S = 25e6 / 8 / 1e9
DONE = "STOPPED: the work is done."
# A python3 that stands in for torchcodec, and for the job's two programs unless they are REAL.
PYTHON = """#!/bin/bash
program=${1##*/}
[[ $program == "${REAL:-}" || $program == vllm ]] && exec python "$@"
if [[ ! -e ${PYTHONPATH%%:*}/torchcodec.py && -e torchcodec-is-broken ]]; then
    echo "OSError: no libnvrtc" >&2
    exit 1
fi
if [[ -e $program.fails ]]; then  # the first rank waits for the second, as a real one does
    [[ $program$SLURM_PROCID == all_reduce.py0 ]] && exec sleep 600
    cat "$program.fails"
    exit 1
fi
env >"$program.$SLURM_PROCID.env"
if [[ $program == all_reduce.py ]]; then
    cat all_reduce.says 2>/dev/null || echo "Device: CPU"
elif [[ $program == vllm_on_socket.py ]]; then
    echo "$@" >bench.arguments
    curl -sf --noproxy '*' --unix-socket "$SOCKET" localhost/health || exit
    echo "Successful requests:  ${*: -1}"
    echo "Output token throughput (tok/s):  12.5"
fi
"""


def generated(site, *options, model="model"):
    command = ["shardlab", "script", model, "--site", site, "--acceptance", *options]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def stand_ins(site_file, root):
    """The folders of the stand-ins for python3 and vllm, as a part of PATH."""
    Path("bin").mkdir()
    Path("bin/python3").write_text(PYTHON)
    Path("bin/python3").chmod(0o755)
    return f"{Path('bin').absolute()}:{root / 'tests/cluster/stand_in'}"


@pytest.fixture
def site(site_file, stand_ins):
    def write(**keys):
        path = shlex.quote(f"{stand_ins}:{os.environ['PATH']}")
        return site_file(stand_in=False, also=[f"export PATH={path}"], **keys)

    return write


@pytest.fixture
def submit(practice_env, eventually):
    """Gives a job's exit status and report. `sbatch --wait` would be up to half a minute late."""

    def slurm(*command, **variables):
        return subprocess.check_output(command, env=practice_env | variables, text=True).strip()

    def run(script, *options, **variables):
        job = slurm("sbatch", "--parsable", *options, script, **variables)
        eventually(lambda: not slurm("squeue", "--noheader", "--jobs", job), seconds=900)
        status = re.search(r" ExitCode=(\d+)", slurm("scontrol", "show", "job", job))[1]
        return int(status), Path(f"acceptance-{job}.log").read_text()

    return run


@pytest.fixture
def report(submit):
    def run(site, *options, model="model", sbatch=(), **variables):
        done = generated(site, *options, model=model)
        assert done.returncode == 0, done.stderr
        Path("job.sbatch").write_text(done.stdout)
        return submit("job.sbatch", *sbatch, **variables)

    return run


@pytest.mark.parametrize("name", ["isambard", "leonardo", "lumi", "perlmutter"])
def test_it_is_the_sites_serving_job_on_two_nodes(name):
    command = ["shardlab", "script", "Qwen3-8B", "--site", name, "--account", "p1"]
    serving = subprocess.check_output([*command, "--nodes", "2"], text=True)
    acceptance = subprocess.check_output([*command, "--acceptance"], text=True)
    request_and_settings = serving.partition("# --- 3.")[0]
    lacking = set(request_and_settings.splitlines()) - set(acceptance.splitlines())
    for_reaching_it = r"# |#SBATCH --(job-name|output)=| +(LOGIN|SSH_PORT|NODE_SSH_PORT)="
    assert not [line for line in lacking if not re.match(for_reaching_it, line)]
    lint = subprocess.run(["shellcheck", "-"], input=acceptance, capture_output=True, text=True)
    assert lint.returncode == 0, lint.stdout


def test_a_context_too_short_for_the_benchmark_is_refused(site):
    done = generated(site(), "--max-model-len", "256")
    assert done.returncode == 2
    assert "--max-model-len 640" in done.stderr


@pytest.mark.slow
@pytest.mark.usefixtures("own_name_is_loopback")
def test_it_passes_with_the_sites_settings_and_under_its_traps(report, site, exclusive):
    scratch = Path("scratch").absolute()
    keys = {"scratch": str(scratch), "on_each_node": ["export MINE=$SLURMD_NODENAME"]}
    status, text = report(
        site(gpu_request="gres", **keys),
        "--gpus-per-node=2",
        sbatch=[exclusive],
        SBATCH_EXPORT="NONE",
    )
    assert (status, text.splitlines()[-1]) == (0, DONE), text
    assert "with 2 GPUs each" in text
    assert "Network: node1 at 10.77.0.11 (eth0)\nNetwork: node2 at 10.77.0.12 (eth0)" in text
    assert re.findall(r"(\d+) at a time: 12.5 tokens", text) == ["1", "32"]
    assert "Starting to load model" not in text
    for program, node in (("all_reduce.py.1", "node2"), ("vllm_on_socket.py.0", "node1")):
        variables = Path(f"{program}.env").read_text().splitlines()
        assert {f"MINE={node}", f"VLLM_CACHE_ROOT={scratch}/cache/vllm"} <= set(variables)
    arguments = json.loads(Path("rank0.json").read_text())["arguments"]
    assert {"--uds", "--no-enable-prefix-caching"} <= set(arguments)
    assert not Path(arguments[-1]).parent.exists()


@pytest.mark.slow
def test_it_passes_in_an_image_with_a_broken_torchcodec(report, site_file, container, stand_ins):
    Path("torchcodec-is-broken").touch()
    status, text = report(site_file(**container(shlex.quote(stand_ins))), USERS="2")
    assert (status, text.splitlines()[-1]) == (0, DONE), text
    for program in ("all_reduce.py.1", "vllm_on_socket.py.0"):
        assert "APPTAINER_CONTAINER=" in Path(f"{program}.env").read_text()


@pytest.mark.slow
def test_it_measures_the_network_that_it_is_given(report, site):
    """vLLM fails, so the report ends after the all-reduce."""
    status, text = report(site(fabric="eth1"), REAL="all_reduce.py", STAND_IN="rank1-fails")
    assert "node2 at 10.79.0.12 (eth1)" in text
    assert "Transport: Gloo" in text
    assert 0 < float(re.search(r"between nodes: (\S+) GB/s", text)[1]) < 1.1 * SLOW_GB_S
    assert status == 1
    assert re.search("FAILED: rank 1 .*ValueError: the real cause", text), text
    assert "the real cause" in Path(re.search(r"shardlab explain (.*)", text)[1]).read_text()


@pytest.mark.slow
def test_the_report_names_nccls_fallback_and_the_estimate_for_the_device(report, site):
    Path("all_reduce.says").write_text(
        "Device: NVIDIA L4\nn:1:1 [0] NCCL INFO Using network Socket\n"
    )
    shape = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
    config = {"model_type": "llama", "num_hidden_layers": 4, "vocab_size": 1000, **shape}
    Path("model/config.json").write_text(json.dumps(config | {"max_position_embeddings": 2048}))
    status, text = report(site(), "--", "--served-model-name", "mine", USERS="4")
    assert status == 0, text
    assert "Transport: Socket\nWARNING: NCCL has fallen back to TCP" in text
    assert re.search(r"4 at a time: 12.5 tokens a second. Estimate for NVIDIA L4: [\d,]+ \(", text)
    assert "--served-model-name mine" in Path("bench.arguments").read_text()


@pytest.mark.slow
def test_a_failure_quotes_the_first_error_the_last_line_and_slurms_reason(report, site):
    log = "WARNING an optional module is missing. ImportError: harmless\n"
    log += "torch.OutOfMemoryError: CUDA out of memory.\n"
    log += '  File "core.py", line 1, in start\n' * 30
    log += "RuntimeError: Engine core initialization failed. See root cause above.\n"
    Path("all_reduce.py.fails").write_text(log)
    status, text = report(site())
    assert status == 1
    assert text.splitlines()[-1].startswith("FAILED: the all-reduce.")
    assert "First error: 1: torch.OutOfMemoryError: CUDA out of memory." in text
    assert "See root cause above." in text
    assert "node2: task 1: Exited with exit code 1" in text
    assert "harmless" not in text


@pytest.mark.slow
def test_a_failed_benchmark_fails_the_job(report, site):
    Path("vllm_on_socket.py.fails").write_text("ValueError: no tokenizer\n")
    status, text = report(site())
    assert status == 1
    assert "First error: ValueError: no tokenizer" in text
    assert text.splitlines()[-1].startswith("FAILED: ")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "variables", "words"),
    [
        ({}, {"SLURM_MPI_TYPE": "nosuch"}, "(?s)srun: error: .*nosuch.*FAILED: the all-reduce"),
        ({"fabric": "ib0"}, {}, "(?s)ib0.*FAILED: .*Check FABRIC"),
        ({}, {"USERS": "many"}, "FAILED: .*USERS a list of numbers"),
    ],
)
def test_a_wrong_setting_is_named(keys, variables, words, report, site):
    status, text = report(site(**keys), **variables)
    assert status == 1
    assert re.search(words, text), text


@pytest.mark.slow
@pytest.mark.usefixtures("own_name_is_loopback")
def test_the_script_for_a_cluster_without_a_site_file(
    submit, container, stand_ins, exclusive, root
):
    keys = container(shlex.quote(stand_ins))
    Path("vllm.sif").symlink_to(keys["image"])
    Path("torchcodec-is-broken").touch()
    script = (root / "slurm/acceptance.sbatch").read_text()
    Path("job.sbatch").write_text(script.replace("\n\n", "\n".join(["", *keys["setup"], ""]), 1))
    variables = {"RUN": "apptainer exec --bind /var/tmp vllm.sif", "MODEL": "model", "USERS": "2"}
    options = [exclusive, "--gpus-per-node=2", "--export=ALL"]
    status, text = submit("job.sbatch", *options, FABRIC="eth1", SBATCH_EXPORT="NONE", **variables)
    assert (status, text.splitlines()[-1]) == (0, DONE), text
    assert "node2 at 10.79.0.12 (eth1)" in text
    assert "at TP 2 and PP 2" in text
    assert re.search("APPTAINER_BIND=.*/var/tmp", Path("all_reduce.py.1.env").read_text())


@pytest.mark.full
@pytest.mark.usefixtures("own_name_is_loopback")
def test_the_whole_report_from_an_image_with_a_broken_torchcodec(report, site_file, cuda_12_image):
    small = {"INPUT": "64", "OUTPUT": "8", "USERS": "2"}
    options = ["--gpu=L4", "--dtype=float32"]
    status, text = report(site_file(**cuda_12_image), *options, model=hub.SMALL_MODEL, **small)
    assert (status, text.splitlines()[-1]) == (0, DONE), text
    assert re.search(r"(?m)^All-reduce between nodes: [\d.]+ GB/s", text)
    assert re.search(r"2 at a time: [\d.]+ tokens a second. Estimate for L4: \d+ \(likely", text)


@pytest.mark.full
def test_each_node_is_measured_by_itself_too(report, site):
    _, text = report(site(), "--gpus-per-node=2", REAL="all_reduce.py", USERS="1")
    groups = re.findall(r"(?m)^All-reduce (.*): [\d.]+ GB/s", text)
    assert groups == ["between nodes", "within node 0", "within node 1"]
