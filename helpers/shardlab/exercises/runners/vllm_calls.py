"""Recording how the learner's shell commands call `vllm`."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shardlab import serving
from shardlab.exercises.runners import shell
from shardlab.exercises.verdicts import NotYet
from shardlab.vllm import user_flags

_LINE_TIMEOUT_S = 10
# Only these are recorded, since any other variable may hold a secret.
_VARIABLES = (
    "VLLM_HOST_IP",
    "HF_HUB_OFFLINE",
    "HF_HUB_CACHE",
    "HF_HOME",
    "XDG_CACHE_HOME",
    "SLURM_PROCID",
    "SLURM_STEP_ID",
)
_FLAG = r"--?[A-Za-z][\w-]*"
# Each record is written under another name first, so that the check never reads half of one.
_RECORDER = """#!/bin/bash
node=${{SLURMD_NODENAME:-localhost}}
printf '%s\\0' "$node" "$PWD" {variables} "$@" >{folder}/"$node.$$"
mv {folder}/"$node.$$" {folder}/"$node.$$.call"
{then}
"""


def question_about(value: str) -> str | None:
    """A question about the shell, if a flag's value shows that the shell is involved."""
    if not value:
        return "Is the value missing, or is it a variable that is not set or not exported?"
    if "$" in value:
        return "The shell did not fill in that variable. Which quotes prevent it?"
    return None


@dataclass(frozen=True)
class Call:
    """One start of `vllm`, as the shell had expanded it."""

    node: str
    folder: Path
    variables: Mapping[str, str]  # those in _VARIABLES; empty text for one that is not set
    words: tuple[str, ...]  # after `vllm`

    @property
    def host_ip(self) -> str:
        return self.variables["VLLM_HOST_IP"]

    @property
    def task(self) -> str | None:
        """The number of the srun task that made this call, or None outside srun."""
        return self.variables["SLURM_PROCID"] if self.variables["SLURM_STEP_ID"] else None

    def require_separate_words(self) -> None:
        for word in self.words:
            joined = re.match(rf"({_FLAG})\s", word)
            if joined:  # the rest of the word may be a secret
                raise NotYet(
                    f"vLLM got {joined[1]} and the text after it as one word, so it cannot read "
                    "that flag. Quotation marks keep words together, also those in a variable. "
                    "Which quotation marks must you remove?"
                )

    def value(self, flag: str) -> str | None:
        """The last value of a flag. It is empty if the flag has none, and None without the flag."""
        found = None
        for word, following in zip(self.words, (*self.words[1:], ""), strict=True):
            if not user_flags.flag_among(word, [flag.removeprefix("--")]):
                continue
            _, equals, value = word.partition("=")
            if not equals and not re.match(_FLAG, following):
                value = following
            found = value
        return found

    def count(self, flag: str, default: int = 1) -> int:
        value = self.value(flag)
        if value is None:
            return default
        if not value.isdecimal():
            question = question_about(value) or "Which whole number belongs there?"
            raise NotYet(f"vLLM got {value!r} for {flag}, which needs a number. {question}")
        return int(value)

    @property
    def positional(self) -> tuple[str, ...]:
        """`serve`, and the model if it follows."""
        has_model = len(self.words) > 1 and not self.words[1].startswith("-")
        return self.words[:2] if has_model else self.words[:1]

    @property
    def flags(self) -> tuple[str, ...]:
        return self.words[len(self.positional) :]

    @property
    def model(self) -> str:
        return self.value("--model") or "".join(self.positional[1:])

    @property
    def tp(self) -> int:
        return self.count("--tensor-parallel-size")

    @property
    def pp(self) -> int:
        return self.count("--pipeline-parallel-size")

    @property
    def replicas(self) -> int:
        return self.count("--data-parallel-size")

    @property
    def ranks(self) -> int:
        return self.tp * self.pp * self.replicas

    def require_socket(self) -> None:
        path = self.value("--uds")
        if path is None:
            raise NotYet(
                "This server would listen on a network port, which every user of the cluster "
                "can reach. Which flag gives it a Unix socket?"
            )
        if not path:
            raise NotYet(f"vLLM got no path for --uds. {question_about(path)}")

    @property
    def socket(self) -> Path:
        self.require_socket()
        return self.folder / str(self.value("--uds"))


class Recorder:
    """A program named `vllm` that writes down its arguments, and then runs the real one."""

    def __init__(self, folder: Path, real_vllm: str | None) -> None:
        self._folder = folder
        then = f'exec {shlex.quote(real_vllm)} "$@"' if real_vllm else ""
        program = folder / "vllm"
        variables = " ".join(f'"${{{name}:-}}"' for name in _VARIABLES)
        quoted = shlex.quote(str(folder))
        program.write_text(_RECORDER.format(folder=quoted, variables=variables, then=then))
        program.chmod(0o700)

    def first_on(self, path: str) -> dict[str, str]:
        """The second variable is for the practice cluster, whose sbatch changes PATH."""
        folder = str(self._folder)
        return {"PATH": f"{folder}{os.pathsep}{path}", "SHARDLAB_FIRST_ON_PATH": folder}

    def calls(self) -> list[Call]:
        """The calls of `vllm serve` so far, in the order of their nodes' names."""
        calls = []
        for record in sorted(self._folder.glob("*.call")):
            node, folder, *rest = os.fsdecode(record.read_bytes()).split("\0")[:-1]
            variables = dict(zip(_VARIABLES, rest, strict=False))
            words = rest[len(_VARIABLES) :]
            if words[:1] == ["serve"]:
                calls.append(Call(node, Path(folder), variables, tuple(words)))
        return calls

    def forget(self) -> None:
        for record in self._folder.glob("*.call"):
            record.unlink()


@contextmanager
def recorder(real_vllm: str | None = None) -> Iterator[Recorder]:
    with shell.temporary_folder("calls-") as folder:
        yield Recorder(Path(folder), real_vllm)


def serve_call_in(line: str, variables: Mapping[str, str]) -> Call:
    """What `vllm` would get from this shell line. No vLLM is started."""
    log = shell.LOGS / "lab-line.log"
    with recorder() as record:
        env = {**variables, **record.first_on(os.environ["PATH"])}
        process = shell.start(f"set -e\n{line}\nwait", env, log)
        if_endless = (
            f"Your line did not end in {_LINE_TIMEOUT_S} s. The check first runs it with a `vllm` "
            "on PATH that ends at once. Which other program does your line start?"
        )
        status = shell.wait(process, _LINE_TIMEOUT_S, if_endless)
        calls = record.calls()
    if status:
        question = "Which part of your line does that point to?"
        if serving.log_lines(log, rf" {_FLAG}\S*: command not found"):
            question = "It took a flag for a command. Does the line before end with a backslash?"
        raise NotYet(f"The shell could not run your line:\n{shell.last_lines(log)}\n{question}")
    if len(calls) != 1:  # after an error in $((...)), bash goes on in spite of set -e
        raise NotYet(
            f"Your line runs `vllm serve` {len(calls)} times. The shell printed:\n"
            f"{shell.last_lines(log)}\nHow can the line run it once?"
        )
    calls[0].require_separate_words()
    return calls[0]
