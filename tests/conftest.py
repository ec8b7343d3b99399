"""Fixtures for all tests, and the arrangements that let several pytest workers run at once."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).resolve().parents[1]
LONGEST_FILES = (
    "test_recovery.py",
    "test_released_lessons.py",
    "test_lessons.py",
    "test_further_lessons.py",
    "test_without_namespaces.py",
    "test_recipes.py",
)
POLL_INTERVAL_S = 0.1
# A practice cluster numbers its jobs from the clock, starting below JOB_IDS_PER_RANGE.
JOB_IDS_PER_RANGE = 10_000_000
SPARE_JOB_ID_RANGES = 5  # Slurm's job ids end at 67 million

collect_ignore = ["gpu"]  # a suite of its own, which `make test` runs after this one

os.environ.update(
    HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1"
)
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
if "PYTEST_XDIST_WORKER" in os.environ:
    # By default an idle OpenMP thread spins, on a core that another worker's test needs.
    os.environ.update(OMP_WAIT_POLICY="PASSIVE", KMP_BLOCKTIME="0")

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("lesson_proofs")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """With several workers, start the longest files first, so that the workers finish together."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        return
    full_files = {item.path for item in items if item.get_closest_marker("full")}
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    ranks = {name: rank for rank, name in enumerate(reversed(LONGEST_FILES), start=1)}

    def expected_length(item):
        is_slow = item.path in full_files or item.path in slow_files
        rank = ranks.get(item.path.name, 0) if is_slow else 0
        return rank, item.path in full_files, item.path in slow_files

    items.sort(key=expected_length, reverse=True)  # the order within a file stays


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    """Keep this worker's records, such as its last server, apart from all other records."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def published_configs():
    folder = ROOT.parent / "shared/data/models"
    if not folder.is_dir():
        pytest.skip("the copies of published model configs are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def recent_configs(published_configs):
    return published_configs.parent / "recent/models"


@pytest.fixture(scope="session")
def unavailable():
    """Skip on a machine that lacks something. In CI, which must lack nothing, fail."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def vllm_installed(unavailable):
    """The folder of the CPU build's programs."""
    from shardlab import hardware

    folders = hardware.vllm_folders()
    if "cpu" not in folders:
        unavailable("vLLM needs Linux")
    return folders["cpu"]


@pytest.fixture(scope="session")
def eventually():
    """Wait until `condition()` is true, and return its value."""

    def wait(condition, seconds=60):
        deadline = time.monotonic() + seconds
        while True:
            result = condition()
            if result:
                return result
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(POLL_INTERVAL_S)

    return wait


@pytest.fixture(scope="session")
def stand_in_env():
    """A PATH on which `vllm` is tests/cluster/stand_in/vllm."""
    return {"PATH": f"{ROOT / 'tests/cluster/stand_in'}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture(scope="session")
def forbidden_namespaces(tmp_path_factory):
    """A folder for the start of PATH. Its `unshare` fails as where namespaces are forbidden."""
    unshare = tmp_path_factory.mktemp("forbidden") / "unshare"
    error = "unshare: unshare failed: Operation not permitted"
    unshare.write_text(f"#!/bin/sh\necho '{error}' >&2; exit 1")
    unshare.chmod(0o755)
    return unshare.parent


def write_config(model, folder):
    """Write a built-in model's config.json, with the keys that vLLM needs as well."""
    from shardlab.models import built_in

    config = built_in.CONFIGS[model] | {"architectures": ["LlamaForCausalLM"]}
    if config.get("quantization_config", {}).get("quant_method") == "fbgemm_fp8":
        scale = {"activation_scale_ub": 1200.0}
        config["quantization_config"] = config["quantization_config"] | scale
    (folder / "config.json").write_text(json.dumps(config))


@pytest.fixture(scope="session")
def engine_configs(vllm_installed, tmp_path_factory):
    """Have the pinned vLLM build its engine config from each of several `vllm serve` commands.

    A command is a built-in model's name and the flags. Its result is [TP, PP, nodes, replicas],
    or the error's text.
    """
    log = tmp_path_factory.mktemp("engine_config") / "vllm.log"
    with log.open("w") as log_file:
        vllm = subprocess.Popen(
            [vllm_installed / "python", ROOT / "tests/stack/engine_config.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
            text=True,
            env=os.environ | {"VLLM_HOST_IP": "127.0.0.1"},
        )

    def build(commands):
        request = []
        for model, *flags in commands:
            folder = tmp_path_factory.mktemp("model")
            write_config(model, folder)
            request.append(["--model", str(folder), "--skip-tokenizer-init", *flags])
        print(json.dumps(request), file=vllm.stdin, flush=True)
        line = vllm.stdout.readline()
        assert line, log.read_text()
        reply = json.loads(line)
        assert "results" in reply, log.read_text() + reply["traceback"]
        return reply["results"]

    with vllm:
        yield build
        vllm.kill()


def use_own_job_ids(cluster, worker_number):
    """Move a practice cluster's job ids into a range that no other worker and no lesson uses.

    All clusters share /tmp, where tests look for a job's folder by the job's id.
    """
    from shardlab.cluster import slurm

    range_number = 1 + worker_number % SPARE_JOB_ID_RANGES
    first_id = range_number * JOB_IDS_PER_RANGE + int(time.time()) % JOB_IDS_PER_RANGE
    with (cluster.folder / "slurm.conf").open("a") as config:
        config.write(f"FirstJobId={first_id}\n")
    slurm.call([str(cluster.commands / "scontrol"), "reconfigure"], slurm.clean_environment())


@pytest.fixture(scope="module")
def practice(unavailable, worker_id):
    """A practice cluster for the tests of one file."""
    from shardlab import ShardlabError
    from shardlab.cluster.practice import start

    try:
        cluster = start(os.getpid())
    except ShardlabError as error:
        unavailable(str(error))
    if worker_id != "master":
        use_own_job_ids(cluster, int(worker_id.removeprefix("gw")))
    yield cluster
    cluster.stop()


@pytest.fixture
def practice_env(practice):
    """Variables under which Slurm's commands are those of the practice cluster."""
    from shardlab.cluster import slurm

    return slurm.clean_environment() | {"PATH": f"{practice.commands}:{os.environ['PATH']}"}


@pytest.fixture
def stand_in_server(stand_in_env, tmp_path, monkeypatch):
    """The socket of a stand-in for `vllm serve`.

    A file named `hold` in the working folder pauses its answers.
    """
    from shardlab import serving

    monkeypatch.chdir(tmp_path)
    command = ["vllm", "serve", "the/model", "--uds", serving.new_socket()]
    server = serving.start(command, stand_in_env, log="vllm.log")
    server.wait_until_ready()
    yield server.socket
    server.stop()
