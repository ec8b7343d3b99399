"""The checks of lesson 00: Where am I?"""

import os
import shlex
import sys
import time
from pathlib import Path

from shardlab import hub, serving
from shardlab.exercises.answers import parts, text
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.runners import practice_hub, shell
from shardlab.exercises.runners.practice_hub import PracticeHub
from shardlab.exercises.verdicts import NotYet

EXERCISES = {
    "where-to-download": Exercise(
        right="c",
        praise=(
            "Download where the network is, into a place that has room and that the compute nodes "
            "can see."
        ),
        mistakes=[
            ("a", "The job would stall: this cluster's compute nodes have no internet."),
            (
                "b",
                "That fills your home after 40 GB, and a full home breaks much else, "
                "logins included.",
            ),
            ("d", "Each node has its own /tmp. The compute node would find nothing there."),
        ],
        hint='Answer with one letter in quotes, such as "a".',
    ),
}


# The lab: download a model to scratch on a login node, and load it in a job with no network.

LAB = "offline-model"
ASK = """\
import sys
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

Path(__file__).with_name("asked.txt").write_text(sys.argv[1])
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])
inputs = tokenizer("The capital of France is", return_tensors="pt")
output = model.generate(**inputs, max_new_tokens=2, do_sample=False)
Path(__file__).with_name("answer.txt").write_text(tokenizer.decode(output[0]))
"""
_TIMEOUT_S = 300
_LOGIN_LOG = shell.LOGS / "lab-00-login.log"
_JOB_LOG = shell.LOGS / "lab-00-job.log"


def _new_shell(commands: str, root: Path, address: str, log: Path) -> serving.Server:
    """A shell of a user with an empty home, and none of the learner's settings or tokens."""
    prefixes = ("HF_", "HUGGING", "TRANSFORMERS_")
    inherited = [name for name in os.environ if name.startswith(prefixes)]
    variables = {
        "HOME": str(root / "home"),
        "SCRATCH": str(root / "scratch"),
        "MODEL": hub.SMALL_MODEL,
        "HF_ENDPOINT": address,
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    lines = [
        "set -e",
        f"unset XDG_CACHE_HOME {shlex.join(inherited)}",
        f"cd {shlex.quote(str(root))}/home",
    ]
    lines += [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    return shell.start("\n".join([*lines, commands]), {}, log)


def _has_weights(folder: Path) -> bool:
    return any(folder.rglob("*.safetensors"))


def _download(commands: str, root: Path, practice: PracticeHub) -> None:
    login = _new_shell(commands, root, practice.address, _LOGIN_LOG)
    if_endless = "The commands on the login node did not end. Does one of them wait for input?"
    status = shell.wait(login, _TIMEOUT_S, if_endless)
    if status:
        raise NotYet(
            f"The commands on the login node failed: {shell.last_line(_LOGIN_LOG)}\n"
            f"Their output is in {_LOGIN_LOG}. Which command does that message come from?"
        )
    if _has_weights(root / "home"):
        raise NotYet(
            "The weights went into your home, which a large model would fill. "
            "Which variable moves the cache, and is it exported before the download?"
        )
    if not _has_weights(root / "scratch"):
        raise NotYet("There are no weights in $SCRATCH. Where did your commands put them?")


def _load(commands: str, root: Path, practice: PracticeHub) -> str:
    practice.is_reachable = False
    job = _new_shell(commands, root, practice.address, _JOB_LOG)
    deadline = time.monotonic() + _TIMEOUT_S
    try:
        while job.running and not practice.refused and time.monotonic() < deadline:
            time.sleep(0.1)
    finally:
        job.stop()
    if practice.refused:
        raise NotYet(
            "The job tried to reach the Hub. On a compute node without internet, it would wait "
            "there and waste its GPUs. Which variable tells the libraries not to try?"
        )
    answer = root / "home/answer.txt"
    if answer.exists():
        return answer.read_text()
    asked = root / "home/asked.txt"
    name = asked.read_text() if asked.exists() else hub.SMALL_MODEL
    if name != hub.SMALL_MODEL and not (root / "home" / name).is_dir():
        raise NotYet(
            f"ask.py got {name!r:.120}, which is neither the model's name nor a folder. "
            "Which variable holds the name, or where did the download go?"
        )
    if serving.log_lines(_JOB_LOG, "cached files|local disk|Repo id must|tokenizer"):
        raise NotYet(
            f"The job did not find all of the model's files; its output is in {_JOB_LOG}. "
            "The job is a new shell. Does it look where the download went, "
            "and did the download include the config and the tokenizer?"
        )
    raise NotYet(
        f"The job gave no answer. It ended with: {shell.last_line(_JOB_LOG)}\n"
        "Does it run `python ask.py` with the model's name or folder?"
    )


def judge_lab(answer: object) -> str:
    on_login_node, in_the_job = parts(answer, "on_login_node", "in_the_job")
    cached = hub.fetch(hub.SMALL_MODEL)
    with (
        shell.temporary_folder("cluster-") as folder,
        practice_hub.running(hub.SMALL_MODEL, cached) as practice,
    ):
        root = Path(folder)
        (root / "home").mkdir()
        (root / "scratch").mkdir()
        (root / "home/ask.py").write_text(ASK)
        _download(text(on_login_node, "the commands"), root, practice)
        sentence = _load(text(in_the_job, "the commands"), root, practice)
    return f"The weights are in scratch, and the job answered without the network: {sentence!r}"
