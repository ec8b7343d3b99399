"""After READY, a stuck or idle server is ended, and a busy one never is."""

import re
import shlex
from pathlib import Path

import httpx
import pytest

from shardlab.cluster import job_log
from shardlab.diagnosis import explain
from shardlab_dev import running

pytestmark = pytest.mark.slow
STUCK = {"STUCK_TIMEOUT_S": "6"}


def cause(job):
    return job_log.ending_of(job.log).state.cause


def ask(job):
    with httpx.Client(transport=httpx.HTTPTransport(uds=job.socket), trust_env=False) as client:
        return client.post("http://localhost/v1/completions", json={"urgent": True}).text


def stop_rank(job, number):
    """SIGSTOP, as a frozen process would be."""
    for process in running.marked(job.env[running.MARK]):
        line = " ".join(process.cmdline())
        if re.search(rf"^\S*python3 \S*vllm serve .*--node-rank {number}", line):
            process.suspend()
            return
    raise AssertionError(f"there is no rank {number}")


def seconds_used(job):
    minutes, seconds = job.queue_entry().time_used.split(":")
    return 60 * int(minutes) + int(seconds)


@pytest.fixture
def ready(launch, eventually):
    def go(variables, **options):
        _, job = launch(variables=variables, **options)
        job.wait_until_ready(poll_s=0.2)
        eventually(Path("rank1.json").exists)
        return job

    return go


def test_a_quiet_server_goes_on_until_a_rank_stops(ready, last_line, eventually):
    job = ready(STUCK)
    eventually(lambda: seconds_used(job) > job.ready().ready_s + 9)
    stop_rank(job, 1)
    assert re.match("FAILED: the server has been stuck for 6 s.*API still answers", last_line(job))
    assert cause(job) == "stuck"
    assert explain(job.log)[0].title == "The server was stuck"


@pytest.mark.full
def test_a_stopped_api_server_is_ended(ready, last_line):
    job = ready(STUCK)
    stop_rank(job, 0)
    assert "API is down" in last_line(job)


@pytest.mark.full
def test_the_test_request_has_the_servers_key(sbatch, last_line, eventually, root):
    activate = f"    export PATH={shlex.quote(str(root / 'tests/cluster/stand_in'))}:$PATH\n"
    text = (root / "slurm/serve.sbatch").read_text().replace("    :\n", activate, 1)
    _, job = sbatch(text, "--nodes=2", arguments=["model", "--api-key", "s3cret"], **STUCK)
    job.wait_until_ready(poll_s=0.2)
    eventually(Path("rank1.json").exists)
    stop_rank(job, 1)
    assert "stuck" in last_line(job)
    assert "s3cret" not in job.log.read_text()


@pytest.mark.parametrize("fault", ["queue", "metrics-fail, queue"])
def test_a_server_that_is_too_busy_for_a_test_request_goes_on(ready, eventually, fault):
    job = ready(STUCK | {"STAND_IN": fault}, idle_minutes=0.1)
    eventually(lambda: ask(job) == "hello" and seconds_used(job) > job.ready().ready_s + 15)
    assert job.queue_entry().state == "RUNNING"


@pytest.mark.full
def test_without_counters_a_server_counts_as_busy(ready, eventually):
    job = ready(STUCK | {"STAND_IN": "queue"}, flags=["--disable-log-stats"])
    eventually(lambda: seconds_used(job) > job.ready().ready_s + 15)
    assert job.queue_entry().state == "RUNNING"


@pytest.mark.parametrize("fault", ["", "metrics-fail"])
def test_neither_test_requests_nor_failing_metrics_defeat_the_idle_timeout(ready, last_line, fault):
    job = ready({"STUCK_TIMEOUT_S": "9", "STAND_IN": fault}, idle_minutes=0.15)
    assert last_line(job).startswith("STOPPED: no request for 9 s")
    assert cause(job) == "idle"
    assert job.queue_entry().state == "COMPLETED"
