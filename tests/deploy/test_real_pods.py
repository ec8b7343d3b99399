"""A LeaderWorkerSet's two containers with the real vLLM, each with its own network like a pod."""

import json
import subprocess

import pytest

from shardlab import hub, serving
from shardlab.vllm import engine_options

pytestmark = pytest.mark.full


def variables_of(container, index):
    """As Kubernetes would set them. This machine's cache stands for the PVC, with no secret."""
    variables = {
        "LWS_LEADER_ADDRESS": "node1",
        "LWS_GROUP_SIZE": "2",
        "LWS_WORKER_INDEX": str(index),
    }
    for entry in container["env"]:
        if "fieldRef" in entry.get("valueFrom", {}):
            variables[entry["name"]] = f"10.77.0.1{index + 1}"
        elif not entry["name"].startswith(("HF_", "HOME")):
            variables[entry["name"]] = entry["value"]
    return variables


def test_the_leader_and_the_worker_answer_a_prompt(
    containers, expanded, practice_env, vllm_installed, eventually, tmp_path, request
):
    pods = containers(hub.SMALL_MODEL, "lws", pp=2, flags=engine_options.cpu_options().flags())
    running = []
    for index, container in enumerate(pods):
        variables = variables_of(container, index)
        srun = ["srun", f"--nodelist=node{index + 1}", "--mem=8G", "--export=ALL"]
        command = [*srun, *container["command"], *expanded(container["args"], variables)]
        pod = serving.start(command, practice_env | variables, log=tmp_path / f"pod{index}.log")
        request.addfinalizer(pod.stop)
        running.append(pod)

    def call(path, *options):
        assert all(pod.running for pod in running), [pod.log.read_text()[-3000:] for pod in running]
        url = f"http://node1:{pods[0]['ports'][0]['containerPort']}{path}"
        on_node2 = ["srun", "--nodelist=node2", "--mem=1G"]
        curl = [*on_node2, "curl", "-sf", "--noproxy", "*", url, *options]
        return subprocess.run(curl, env=practice_env, capture_output=True, text=True)

    probe = pods[0]["readinessProbe"]["httpGet"]["path"]
    eventually(lambda: call(probe).returncode == 0, seconds=600)
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    question = json.dumps({"messages": messages, "temperature": 0})
    answer = call("/v1/chat/completions", "-H", "Content-Type: application/json", "-d", question)
    assert "Paris" in answer.stdout
    assert "PP rank 1" in running[1].log.read_text()
