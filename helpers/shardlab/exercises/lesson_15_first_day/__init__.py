"""The checks of lesson 15: What do I do on my first day on a real cluster?"""

from pathlib import Path

from shardlab import serving
from shardlab.cluster import Cluster, for_labs
from shardlab.exercises.answers import text
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.lesson_15_first_day import software
from shardlab.exercises.lesson_15_first_day.account import LOGIN_TIMEOUT_S, Account, PracticeAccount
from shardlab.exercises.lesson_15_first_day.centres import HOME_QUOTA_MB
from shardlab.exercises.runners import jobs, shell
from shardlab.exercises.runners.vllm_calls import Call
from shardlab.exercises.verdicts import CannotCheck, NotYet

EXERCISES = {
    "which-vllm": Exercise(
        right="c",
        praise="Driver 550 runs CUDA 12, and that image is the CUDA 12 build.",
        mistakes=[
            ("a", "pip gives the CUDA 13 build. Which driver does CUDA 13 need?"),
            (
                "b",
                "An image brings its own CUDA, but it uses the node's driver. "
                "Which CUDA does a tag without a suffix have?",
            ),
            ("d", "A module changes the CUDA libraries, and never the driver."),
        ],
        hint="Give one letter. Find the driver's row in the table above.",
    ),
}


# The lab: from an empty account to an answer, with only the centre's guide.

LAB = "first-day"
_MODEL_NOT_FOUND = "LocalEntryNotFound|cached files|Repo id must|Invalid repository ID"
_REFUSED = "The practice cluster has accepted this job, but a real centre would refuse it."
_TRUE = ("1", "on", "yes", "true")  # as huggingface_hub reads a variable


def _megabytes(folder: Path) -> float:
    return sum(path.lstat().st_size for path in folder.rglob("*")) / 1e6


def _prepare(commands: str, account: PracticeAccount, site: Cluster) -> None:
    login = account.log_in(f"set -e\n{commands}", site)
    if_endless = "The commands on the login node did not end. Does one of them wait for input?"
    if shell.wait(login, LOGIN_TIMEOUT_S, if_endless):
        raise NotYet(
            f"A command on the login node failed: {shell.last_line(account.log)}\n"
            f"Their output is in {account.log}. What does the guide say about that command?"
        )
    used_mb = _megabytes(account.home)
    if used_mb > HOME_QUOTA_MB:
        raise NotYet(
            f"Your home now has {used_mb:.0f} MB, and its quota is {HOME_QUOTA_MB} MB. "
            "Which variable moves the cache, and is it exported before the download?"
        )
    if not any(account.scratch.rglob("*.safetensors")):
        raise NotYet(
            f"There are no weights in ${account.centre.scratch_variable}, and a job cannot "
            "download them. Where did your commands on the login node put them?"
        )


def _check_request(attempt: jobs.Attempt, account: Account) -> None:
    request = for_labs.request_of(attempt.job)
    if request.account != account.centre.account:
        raise NotYet(f"{_REFUSED} Which project does its guide give you?")
    if request.partition.split(",")[0] not in account.centre.partitions:
        raise NotYet(f"{_REFUSED} Which partitions does its guide name?")
    jobs.require_gpu(attempt)


def _cache_of(call: Call, home: Path) -> Path:
    """Where huggingface_hub looks, under this call's variables."""
    given = call.variables
    caches = given["XDG_CACHE_HOME"] or home / ".cache"
    hf_home = given["HF_HOME"] or Path(caches, "huggingface")
    return call.folder / (given["HF_HUB_CACHE"] or Path(hf_home, "hub"))


def _check_model_files(call: Call, account: PracticeAccount, site: Cluster) -> None:
    if call.model != site.model:
        if not (call.folder / call.model / "config.json").exists():
            raise NotYet(
                f"vLLM got the model {call.model}, which is neither $MODEL nor a folder with a "
                "config.json. Where did the download go?"
            )
        return
    cache = _cache_of(call, account.home)
    if not any(cache.glob("models--*/snapshots/*/config.json")):
        raise NotYet(
            f"vLLM looks for the model in {cache}, and it is not there. The job has none of the "
            "variables of your earlier login. Does it set the cache's place again?"
        )
    if call.variables["HF_HUB_OFFLINE"].lower() not in _TRUE:
        raise NotYet(
            "vLLM would ask the Hub for a newer version. This node has no internet, so it would "
            "wait there and waste its GPU. Which variable tells the libraries not to ask?"
        )


def _answer(attempt: jobs.Attempt, call: Call, account: Account) -> str:
    try:
        return attempt.answer(call)
    except NotYet:
        if account.has_containers and serving.log_lines(attempt.job.log, _MODEL_NOT_FOUND):
            raise NotYet(
                f"The model is where vLLM looks, but vLLM did not find it; see {attempt.job.log}. "
                "Which folders does a container see, and which option adds one?"
            ) from None
        raise


def judge_lab(answer: object, account: Account) -> str:
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        raise NotYet("The check needs (on_login_node, the script's name). Has its line changed?")
    commands = text(answer[0], "the commands")
    script = jobs.script_in(answer[1])
    if not isinstance(account, PracticeAccount):
        raise CannotCheck(
            "bash can read your script, but this machine has no Slurm to run it. Compare it with "
            "the solution, and use the checklist at the end of the lesson on your own cluster."
        )
    account.reset()
    with account.connected() as site:
        _prepare(commands, account, site)
        with jobs.queued(script, site, account.record, {}) as attempt:
            _check_request(attempt, account)
            call = jobs.only_call(attempt)
            if software.last_container_lacked_gpus(account.software):
                raise NotYet(
                    "On a real node, vLLM would find no GPU in this container. "
                    "Which option gives a container the node's NVIDIA driver?"
                )
            _check_model_files(call, account, site)
            sentence = _answer(attempt, call, account)
    source = "a container" if account.has_containers else "an environment"
    return (
        f"vLLM answered from {source} on {call.node}, with no network: {sentence!r}\n"
        f"The job is cancelled. Its log is {attempt.job.log}"
    )
