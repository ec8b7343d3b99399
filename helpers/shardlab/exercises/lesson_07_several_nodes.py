"""The checks of lesson 07: How do I use several nodes?"""

import re
from pathlib import Path

from shardlab import models
from shardlab.cluster import Cluster, for_labs
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.runners import jobs, resources, shell
from shardlab.exercises.runners.vllm_calls import Call, question_about
from shardlab.exercises.verdicts import CannotCheck, NotYet

EXERCISES = {
    "gpu-hours": Exercise(
        right=5 * 4 * 1.5,
        praise=(
            "30 GPU-hours, 20 of them for an idle server. Cancel a job when you are done with it."
        ),
        mistakes=[
            (
                5 * 4 * 0.5,
                "You are charged while the job holds the GPUs, whether or not it uses them.",
            ),
            (5 * 4 * 4, "You are charged for the time the job ran, not for its limit."),
            (5 * 1.5, "Those are node-hours. Each node has four GPUs."),
            (5 * 4 * 90, "Those are GPU-minutes."),
        ],
        hint="Multiply nodes, GPUs in each, and the hours from the job's start to its end.",
    ),
}


# The lab: a job script that serves one model on two nodes.

LAB = "two-nodes"
NODES = 2
_RANK_FROM_SLURM = re.compile(r"""(?m)^[^#\n]*--node[-_]rank[ ="']+\$\{?SLURM_PROCID""")


def _check_tasks(calls: list[Call], log: Path) -> None:
    nodes = sorted({call.node for call in calls})
    if len(calls) == 1 and calls[0].task is None:
        raise NotYet(
            f"Only {nodes[0]} started vLLM. A job script runs on the first node alone. "
            "Which command starts a task on each node?"
        )
    if len(calls) == 1:
        raise NotYet(
            f"srun started vLLM only on {nodes[0]}. {shell.ending(log)}\n"
            "Does the job have two nodes, and does a task on each reach its `vllm serve`?"
        )
    if len(nodes) == 1:
        raise NotYet(
            f"vLLM was started {len(calls)} times, all on {nodes[0]}. "
            "Does the job have two nodes, and does srun place one task on each?"
        )
    if len(calls) > NODES:
        raise NotYet(
            f"vLLM was started {len(calls)} times, on {len(nodes)} nodes. "
            "It starts its own workers. How many nodes do you ask for, and how many tasks on each?"
        )


def _rank(call: Call) -> int:
    return call.count("--node-rank", default=0)


def _check_roles(head: Call, worker: Call, attempt: jobs.Attempt) -> None:
    if head.value("--node-rank") is None and worker.value("--node-rank") is None:
        raise NotYet(
            "No node was told its number. Which flag does that, and which variable has it?"
        )
    if _rank(head) == _rank(worker):
        both = f"Both nodes started as rank {_rank(head)}"
        script = attempt.script_text
        if head.task != worker.task and _RANK_FROM_SLURM.search(script):
            raise NotYet(
                f"{both}, although their tasks have different numbers. So the first node filled in "
                "$SLURM_PROCID before srun ran. Which quotes prevent that?"
            )
        raise NotYet(
            f"{both}, but each node needs its own --node-rank. "
            "Where does your script get that value, and does it differ between the nodes?"
        )
    if (_rank(head), _rank(worker)) != (0, 1):
        raise NotYet(
            f"The node ranks are {_rank(head)} and {_rank(worker)}. "
            "Which number must the first rank have?"
        )
    if head.value("--headless") is not None:
        raise NotYet("Rank 0 is --headless, so nothing serves the API. Which rank needs that flag?")
    attempt.require_passed_on("--headless", worker)
    if worker.value("--headless") is None:
        raise NotYet("Rank 1 would serve an API of its own. Which flag tells it only to compute?")


def _check_meeting(head: Call, worker: Call, site: Cluster) -> None:
    for call in (head, worker):
        if call.count("--nnodes") != NODES:
            raise NotYet(
                f"vLLM on {call.node} was not told that there are two nodes. "
                "Which flag tells it, and with which value?"
            )
        address = call.value("--master-addr")
        if address is None:
            raise NotYet(
                f"vLLM on {call.node} was not told where the nodes meet. "
                "Which flag gives it the first node's address?"
            )
        question = question_about(address)
        if question:
            raise NotYet(f"vLLM on {call.node} got {address!r} for --master-addr. {question}")
    of_worker = str(worker.value("--master-addr"))
    if for_labs.is_loopback(site, of_worker):
        raise NotYet(
            f"Rank 1 would look for rank 0 at {of_worker}, which leads each node to itself. "
            "How does roles.sbatch find the first node's address?"
        )
    is_own_address = of_worker == worker.host_ip and of_worker != head.host_ip
    if of_worker == worker.node or is_own_address:
        raise NotYet(
            f"Rank 1 would look for rank 0 at {of_worker}, which is its own node. "
            f"Rank 0 is on {head.node}. How can both ranks get that node's address?"
        )


def _check_addresses(head: Call, worker: Call, site: Cluster) -> None:
    for call in (head, worker):
        if for_labs.is_loopback(site, call.host_ip):
            raise NotYet(
                f"{call.node} has {call.host_ip} as its VLLM_HOST_IP, and no other node can reach "
                "that address. How does roles.sbatch find a node's address?"
            )
    if head.host_ip and head.host_ip == worker.host_ip:
        raise NotYet(
            f"Both nodes have {head.host_ip} as their VLLM_HOST_IP. "
            "Where must your script set that variable, so that each node gets its own address?"
        )
    # With a route to the internet, vLLM finds an address itself. Many nodes have none.
    if site.kind == "practice" and not (head.host_ip and worker.host_ip):
        raise NotYet(
            "On a node without internet, vLLM cannot guess its own address, and it would hang. "
            "Is VLLM_HOST_IP exported on each node?"
        )


def _check_model(call: Call, site: Cluster) -> None:
    if not call.model:
        raise NotYet(f"vLLM on {call.node} got no model. Does $MODEL follow `vllm serve`?")
    jobs.require_machine_flags(call, site)
    if call.replicas > 1:
        raise NotYet("With replicas, each answer uses only one node. Which flag splits the model?")
    if call.tp * call.pp % NODES:
        raise NotYet(
            f"TP {call.tp} x PP {call.pp} cannot be divided between two nodes. "
            "Which of the two should cross the nodes, by lesson 06's rule?"
        )


def _check_heads(call: Call, site: Cluster) -> None:
    problem = models.describe(site.model).tp_problem(call.tp)
    if problem and call.model == site.model:
        raise NotYet(f"TP {call.tp} cannot work: {problem}. Which kind of split has no such rule?")


def judge_lab(answer: object, site: Cluster) -> str:
    script = jobs.script_in(answer)
    if site.kind == "local":
        raise CannotCheck(
            "bash can read your script, but this machine has no Slurm to run it. On a cluster, "
            "set SUBMIT = True. Otherwise compare it with the recipe at the end of the lesson."
        )
    with jobs.submitted(script, site) as attempt:
        calls = attempt.calls(NODES)
        _check_tasks(calls, attempt.job.log)
        if site.kind == "practice":  # first, because $SLURM_GPUS_ON_NODE is empty without a GPU
            jobs.require_gpu(attempt)
        head, worker = sorted(calls, key=_rank)
        _check_roles(head, worker, attempt)
        _check_meeting(head, worker, site)
        _check_addresses(head, worker, site)
        for call in calls:
            _check_model(call, site)
        if (head.tp, head.pp) != (worker.tp, worker.pp):
            raise NotYet("The nodes got different TP or PP sizes. What may differ between them?")
        resources.check(attempt, head.ranks)
        _check_heads(head, site)
        sentence = attempt.answer(head)
    return (
        f"The answer came through {head.node} and {worker.node}: {sentence!r}\n"
        f"The job is cancelled. Its log is {attempt.job.log}"
    )
