"""slurm/acceptance.sbatch, and the practice cluster's slow network."""

import re
import subprocess
from pathlib import Path

import pytest

from shardlab._knowledge import vllm
from shardlab._knowledge.models import of_lessons

pytestmark = pytest.mark.slow
SLOW_GB_S = 25e6 / 8 / 1e9


@pytest.fixture
def report(practice_env, root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*options, **variables):
        command = ["sbatch", "--wait", "--output=report", *options]
        command.append(root / "slurm/acceptance.sbatch")
        status = subprocess.run(command, env=practice_env | variables, timeout=900).returncode
        return status, Path("report").read_text()

    return run


@pytest.fixture
def failing(tmp_path):
    """A value for RUN, under which a program prints a text and fails on the second node.

    On the first node it waits, as a real rank does. Slurm then stops it, and writes several lines.
    """

    def write(program, text):
        (tmp_path / "text").write_text(text)
        script = tmp_path / "run"
        script.write_text(
            "#!/bin/sh\n"
            f'[ "$1" = {program} ] || exec "$@"\n'
            '[ "$SLURM_PROCID" = 1 ] || exec sleep 600\n'
            "cat text; exit 1\n"
        )
        script.chmod(0o755)
        return str(script)

    return write


def test_it_measures_the_network_that_it_is_given(report, failing):
    """vLLM is replaced by a program that fails, so the report ends after the all-reduce."""
    broken = failing("vllm", "no vLLM here\n")
    status, text = report("--gpus-per-node=1", FABRIC="eth1", RUN=broken)
    assert "node2 at 10.79.0.12 (eth1)" in text
    assert "Transport: Gloo" in text
    assert 0 < float(re.search(r"between nodes: (\S+) GB/s", text)[1]) < 1.1 * SLOW_GB_S
    assert status == 1
    assert re.search("(?s)FAILED: vLLM did not start.*no vLLM here", text), text
    assert "grep:" not in text


def test_a_failure_quotes_the_first_error_the_last_line_and_slurms_reason(report, failing):
    log = "WARNING an optional module is missing. ImportError: harmless\n"
    log += "torch.OutOfMemoryError: CUDA out of memory.\n"
    log += '  File "core.py", line 1, in start\n' * 30
    log += "RuntimeError: Engine core initialization failed. See root cause above.\n"
    status, text = report("--gpus-per-node=1", RUN=failing("python3", log))
    assert status == 1
    assert "FAILED: the all-reduce." in text
    assert "First error: torch.OutOfMemoryError: CUDA out of memory." in text
    assert "See root cause above." in text
    assert "node2: task 1: Exited with exit code 1" in text
    assert "harmless" not in text


def test_a_failure_of_srun_itself_is_quoted(report):
    status, text = report("--gpus-per-node=1", SLURM_MPI_TYPE="nosuch")
    assert status == 1
    assert re.search("(?s)FAILED: the all-reduce.*srun: error: .*nosuch", text)


def test_an_unknown_network_is_named(report):
    status, text = report(FABRIC="ib0")
    assert status == 1
    assert "FAILED: node1 has no address on ib0" in text


@pytest.mark.full
def test_the_whole_report(report, vllm_installed):
    flags = " ".join(vllm.cpu_options("float32").flags())
    small = {"INPUT": "64", "OUTPUT": "8", "USERS": "2", "OMP_NUM_THREADS": "1"}
    status, text = report(
        "--gpus-per-node=2", MODEL=of_lessons.SMALL_MODEL, FLAGS=flags, TP="1", GPU="L4", **small
    )
    assert status == 0, text
    assert (
        len(re.findall(r"(?m)^All-reduce (within node \d|between nodes): [\d.]+ GB/s", text)) == 3
    )
    assert re.search(r"2 at a time: [\d.]+ tokens a second. Estimate for L4: \d+ \(likely", text)
    logs = "".join(path.read_text() for path in Path().glob("acceptance-*/*.log"))
    assert not re.search(r"\b[0-9a-f]{48}\b", text + logs), "the key must stay out of the logs"
