"""The real vLLM over two nodes, through Ray and in Apptainer. Lesson 07 runs the native way."""

import json
import re

import httpx
import pytest

from shardlab import chat, hub
from shardlab_dev import running

pytestmark = pytest.mark.slow


def answers(job):
    job.wait_until_ready(poll_s=1)
    conversation = chat.Conversation(job.connect(), max_new_tokens=12, temperature=0)
    return "Paris" in "".join(conversation.ask("What is the capital of France?"))


@pytest.mark.full
def test_through_ray(launch, vllm_installed):
    _, job = launch(hub.SMALL_MODEL, backend="ray", site={"stand_in": False})
    assert answers(job)
    assert re.search(r"ip=10\.77\.0\.12", job.log.read_text())


@pytest.mark.full
def test_inside_apptainer_until_a_worker_is_killed(launch, container, vllm_installed, eventually):
    _, job = launch(hub.SMALL_MODEL, site=container(vllm_installed))
    assert answers(job)
    processes = running.marked(job.env[running.MARK])
    workers = [process for process in processes if "Worker_PP1" in " ".join(process.cmdline())]
    assert [worker.environ()["APPTAINER_NAME"] for worker in workers] == ["my image.sif"]
    workers[0].kill()
    eventually(lambda: job.queue_entry()[0] == "FAILED", seconds=120)
    assert job.log.read_text().splitlines()[-1].startswith("FAILED: rank")


@pytest.mark.full
def test_a_busy_server_goes_on_and_one_with_a_stopped_rank_is_ended(
    launch, vllm_installed, eventually
):
    _, job = launch(hub.SMALL_MODEL, site={"stand_in": False}, variables={"STUCK_TIMEOUT_S": "30"})
    assert answers(job)
    assert job.ready().transport == "gloo"
    assert job.ready().load_s < job.ready().ready_s

    # Far more requests than vLLM runs at once, so a test request would wait behind them.
    request = {"prompt": "Once", "n": 200, "max_tokens": 900, "ignore_eos": True}
    transport = httpx.HTTPTransport(uds=job.socket)
    with httpx.Client(transport=transport, timeout=75) as client, pytest.raises(httpx.ReadTimeout):
        client.post("http://localhost/v1/completions", json=request)
    assert job.running

    for process in running.marked(job.env[running.MARK]):
        if "Worker_PP1" in " ".join(process.cmdline()):
            process.suspend()
    eventually(lambda: not job.running, seconds=180)
    assert "stuck for 30 s" in job.log.read_text().splitlines()[-1]


@pytest.mark.full
def test_a_replica_on_each_node_behind_one_socket(launch, vllm_installed):
    site, job = launch(hub.SMALL_MODEL, replicas=2, site={"stand_in": False})
    assert answers(job)
    curl = [*job.on_head, "curl", "-sf", "--noproxy", "*", "--unix-socket", job.socket]
    request = json.dumps({"prompt": "Once", "n": 8, "ignore_eos": True})
    body = ["-H", "Content-Type: application/json", "-d", request]
    site.run([*curl, "http://localhost/v1/completions", *body])
    metrics = site.run([*curl, "http://localhost/metrics"])
    tokens = dict(re.findall(r'(?m)^vllm:generation_tokens_total{engine="(\d)".* (\S+)$', metrics))
    assert min(float(tokens[replica]) for replica in "01") > 0
    assert re.search(r"(?m)^1: .*EngineCore_DP1.*KV cache size", job.log.read_text())


@pytest.mark.full
@pytest.mark.parametrize("replicas", [1, 2])
def test_the_script_for_one_node(launch, vllm_installed, replicas):
    _, job = launch(hub.SMALL_MODEL, nodes=1, replicas=replicas, site={"stand_in": False})
    assert answers(job)
    assert job.ready().transport == "local"
