"""Submitting a job script that the learner wrote, and asking its server a question."""

import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shardlab import ShardlabError, cluster, diagnosis, hardware, serving
from shardlab.cluster import Cluster, for_labs
from shardlab.exercises.answers import text
from shardlab.exercises.runners import shell
from shardlab.exercises.runners.vllm_calls import Call, Recorder, recorder
from shardlab.exercises.verdicts import CannotCheck, NotYet
from shardlab.plumbing.secrets import redact

_START_TIMEOUT_S = 900
_QUESTION = json.dumps({"prompt": "The capital of France is", "max_tokens": 6, "temperature": 0})


def script_in(answer: object) -> Path:
    """The learner's file, if bash can read it."""
    script = Path(text(str(answer) if isinstance(answer, Path) else answer, "the file's name"))
    if "\n" in str(script) or not script.is_file():
        raise NotYet("There is no file of that name. Have you run the cell that writes it?")
    done = subprocess.run(["bash", "-n", script], capture_output=True, text=True)
    if done.returncode:
        complaint = done.stderr.splitlines()[0]
        raise NotYet(f"bash cannot read the script: {complaint}. Is every quote and `if` closed?")
    return script


@dataclass(frozen=True)
class Attempt:
    """The learner's job, and the record of how it has called vLLM."""

    site: Cluster
    job: cluster.Job
    record: Recorder

    def _pause(self) -> None:
        time.sleep(for_labs.poll_s(self.site))

    def failure(self) -> NotYet:
        """What the log says about a job that has ended, or must end."""
        log = self.job.log
        findings = diagnosis.explain(log) if log.exists() else ()
        if findings:
            first = findings[0]
            return NotYet(
                f"The job failed, and its log is {log}. The first error is in line {first.line}. "
                f"Likely cause: {first.cause} Which line of your script leads to that?"
            )
        if self.record.calls():
            return NotYet(
                f"The job ended while vLLM was still starting; its log is {log}. Slurm ends a job "
                "when its script ends. Does your script wait for the server?"
            )
        return NotYet(
            f"The job ended without starting `vllm serve`. Its log, {log}, ends with: "
            f"{shell.last_line(log)}\nWhich line should have started it?"
        )

    def calls(self, expected: int) -> list[Call]:
        """Wait for this many starts of vLLM, or until no more are likely."""
        patience_s = 10 if self.site.kind != "slurm" else 120
        deadline = None
        while len(self.record.calls()) < expected and self.job.running:
            if deadline is None and self.job.log.exists():  # so the queue is behind it
                deadline = time.monotonic() + patience_s
            if deadline and time.monotonic() > deadline:
                break
            self._pause()
        time.sleep(1)  # a start too many would come at the same moment
        calls = self.record.calls()
        if calls:
            return calls
        if self.job.running:
            raise NotYet(
                "The job runs, but has not started the `vllm` on its PATH. "
                "Does the script wait for something, or choose another vLLM?"
            )
        raise self.failure()

    def _ask(self, node: str, socket: Path) -> str | None:
        curl = ["curl", "-s", "--noproxy", "*", "--unix-socket", str(socket)]
        curl += ["-H", "Content-Type: application/json", "-d", _QUESTION]
        try:
            reply = for_labs.run_on_node(
                self.site, self.job, node, [*curl, "http://localhost/v1/completions"]
            )
        except ShardlabError:
            return None
        try:
            return str(json.loads(reply)["choices"][0]["text"])
        except (ValueError, LookupError, TypeError):
            raise NotYet(
                f"The server is up, but it refuses a plain request: {redact(reply.strip())[:200]}\n"
                "A private socket needs no key. Which flag or variable causes the refusal?"
            ) from None

    def _has_crashed(self) -> bool:
        """Without --kill-on-bad-exit, a job goes on after one of its tasks has failed."""
        return bool(serving.log_lines(self.job.log, r"^srun: error: .* task \d"))

    def answer(self, call: Call) -> str:
        """Wait until the server of this call continues our sentence."""
        socket = call.socket
        print(
            f"vLLM is starting, which takes a minute or two. The log is {self.job.log}", flush=True
        )
        deadline = time.monotonic() + _START_TIMEOUT_S
        while self.job.running:
            completion = self._ask(call.node, socket)
            if completion is not None:
                return f"The capital of France is{completion}"
            if self._has_crashed():
                break
            if time.monotonic() > deadline:
                raise NotYet(
                    f"The server did not answer in {_START_TIMEOUT_S // 60} minutes. "
                    f"What was each node doing last, by {self.job.log}?"
                )
            self._pause()
            self._pause()
        raise self.failure()


@contextmanager
def submitted(script: Path, site: Cluster) -> Iterator[Attempt]:
    """Submit the script as it is, with $MODEL and $FLAGS set. The job never outlives the block."""
    path = for_labs.search_path(site)
    real_vllm = shutil.which("vllm", path=path)
    lacks_gpu_build = site.kind == "slurm" and "cuda" not in hardware.vllm_folders()
    if real_vllm is None or lacks_gpu_build:
        raise CannotCheck(
            "Your job would find no vLLM for GPUs on its PATH. Set SUBMIT = False to use the "
            "practice cluster, or run: make setup TARGET=cuda"
        )
    with recorder(real_vllm) as record:
        variables = {"MODEL": site.model, "FLAGS": " ".join(site.flags), **record.first_on(path)}
        variables["VLLM_API_KEY"] = ""  # a learner may have set it for the class's shared server
        for_labs.check_open(site)
        try:
            job = for_labs.submit_as_written(site, script, variables)
        except ShardlabError as error:
            refusal = str(error).partition("): ")[2] or str(error)
            raise NotYet(
                f"Slurm refused the script.\n{refusal}\n"
                "Which #SBATCH line asks for something that `sinfo` does not show?"
            ) from error
        try:
            yield Attempt(site, job, record)
        finally:
            job.cancel()


def require_machine_flags(call: Call, site: Cluster) -> None:
    """Without them, vLLM on a CPU would take nearly all of the machine's memory."""
    if site.kind != "slurm" and call.value("--kv-cache-memory-bytes") is None:
        raise NotYet(
            "vLLM did not get the flags that it needs on a CPU. "
            "Is $FLAGS in your command, without quotation marks around it?"
        )
