"""Submitting a job script that the learner wrote, and asking its server a question."""

import json
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shardlab import ShardlabError, cluster, hardware, serving
from shardlab.cluster import Cluster, for_labs, slurm
from shardlab.exercises.answers import text
from shardlab.exercises.runners import shell
from shardlab.exercises.runners.vllm_calls import Call, Recorder, recorder
from shardlab.exercises.verdicts import CannotCheck, NotYet
from shardlab.plumbing.secrets import redact

START_TIMEOUT_S = 900
NO_GPU = "The job asks for no GPU, so it would get none. Which #SBATCH line asks?"
_JUST_SAVED_S = 5
_OVER_A_LIMIT = ("PartitionTimeLimit", "PartitionNodeLimit", "PartitionConfig")
_STEP_REFUSED = r"Unable to create step for job \d+: (Invalid generic|Requested|Memory spec)"
_FLAG_BELOW_THE_COMMAND = r"(?m)^[^#\n]*\bvllm serve\b.*\n\s*(--[\w-]+)"
_QUESTION = json.dumps({"prompt": "The capital of France is", "max_tokens": 6, "temperature": 0})

_last_checked: dict[Path, bytes] = {}  # each script's content, in this kernel


def _remind_to_save(script: Path) -> None:
    """A kernel cannot see that a %%writefile cell was edited, so say which file is judged."""
    if script.absolute().parent != Path.cwd():  # no lab's cell has written it
        return
    content = script.read_bytes()
    is_unchanged = _last_checked.get(script.absolute()) == content
    _last_checked[script.absolute()] = content
    age_s = time.time() - script.stat().st_mtime
    if age_s < _JUST_SAVED_S:
        return
    age = f"{age_s:.0f} seconds" if age_s < 120 else f"{age_s / 60:,.0f} minutes"
    unchanged = " It is the same as in your last check." if is_unchanged else ""
    print(
        f"The check uses {script} as it was saved {age} ago.{unchanged}\n"
        "If you have edited its cell since then, run that cell to save it, and check again.",
        flush=True,
    )


def script_in(answer: object) -> Path:
    """The learner's file, if bash can read it."""
    name = text(str(answer) if isinstance(answer, Path) else answer, "the file's name")
    if "\n" in name:
        raise NotYet("The check needs the script's name, not its text. Which file has the script?")
    script = Path(name)
    if not script.is_file():
        raise NotYet(
            "There is no file of that name. Is the name right, and have you run the cell that "
            "writes the file?"
        )
    _remind_to_save(script)
    done = subprocess.run(["bash", "-n", script], capture_output=True, text=True, errors="replace")
    if done.returncode:
        question = "What is wrong in that line, or just before it?"
        if re.search("unexpected (EOF|end of file)", done.stderr):
            question = "Is every quote, bracket, `if` and loop closed?"
        raise NotYet(f"bash cannot read the script:\n{redact(done.stderr.strip())}\n{question}")
    return script


@dataclass(frozen=True)
class Attempt:
    """The learner's job, and the record of how it has called vLLM."""

    site: Cluster
    job: cluster.Job
    record: Recorder
    script_text: str  # as it was submitted

    def pause(self) -> None:
        time.sleep(for_labs.poll_s(self.site))

    def failure(self) -> NotYet:
        """What the log says about a job that has ended, or must end."""
        log = self.job.log
        if not self.record.calls():  # the log is short, and has only bash's and Slurm's words
            return NotYet(
                f"The job ended without starting `vllm serve`. {shell.ending(log)}\n"
                "Which line of your script should have started it, and what stopped that line?"
            )
        error = shell.first_error(log)
        if error:
            return NotYet(f"The job failed. {error}\nWhich line of your script leads to that?")
        state = self.job.queue_entry().state
        if state == "COMPLETED":
            return NotYet(
                f"Your script ended with status 0 before vLLM was ready. {shell.ending(log)}\n"
                "Slurm ends a job when its script ends. Does your script wait for the server?"
            )
        return NotYet(
            f"vLLM did not become ready, and the job's state is {state or 'unknown'}. "
            f"{shell.ending(log)}\nWhich line of your script leads to that?"
        )

    def _may_still_start(self) -> bool:
        entry = self.job.queue_entry()
        if entry.state == "PENDING" and entry.reason in _OVER_A_LIMIT:
            raise NotYet(
                f"The job would wait in the queue for ever, with the reason {entry.reason}. "
                "Which #SBATCH line asks for more than `sinfo` shows for its partition?"
            )
        return not entry.ended

    def _require_whole_line(self, call: Call) -> None:
        joined = self.script_text.replace("\\\n", " ")
        for flag in re.findall(_FLAG_BELOW_THE_COMMAND, joined):
            if call.value(flag) is None:
                raise NotYet(
                    f"vLLM did not get the line of your script that starts with {flag}. Does the "
                    "line before it end with a backslash, and with no space after that?"
                )

    def require_passed_on(self, flag: str, call: Call) -> None:
        """Raise if the script has this flag, but it has not reached this start of vLLM."""
        is_written = re.search(rf"(?m)^[^#\n]*{flag}\b", self.script_text)
        if is_written and call.value(flag) is None:
            from_bash = serving.log_lines(self.job.log, r": line \d+: ")
            complaint = f" bash said:\n{redact(from_bash[0])}" if from_bash else ""
            raise NotYet(
                f"Your script has {flag}, but vLLM on {call.node} did not get it.{complaint}\n"
                "What does the variable or the `if` that should give it hold on that node?"
            )

    def calls(self, expected: int) -> list[Call]:
        """Wait for this many starts of vLLM, or until no more are likely."""
        patience_s = 10 if self.site.kind != "slurm" else 120
        deadline = None
        while len(self.record.calls()) < expected and self._may_still_start():
            if deadline is None and self.job.log.exists():  # so the queue is behind it
                deadline = time.monotonic() + patience_s
            if deadline and time.monotonic() > deadline:
                break
            self.pause()
        time.sleep(1)  # a start too many would come at the same moment
        calls = self.record.calls()
        for call in calls:
            call.require_separate_words()
            self._require_whole_line(call)
        if calls:
            return calls
        if self.job.running:
            raise NotYet(
                "The job runs, but has not started the `vllm` on its PATH. "
                f"{shell.ending(self.job.log)}\n"
                "Does the script wait for something, or choose another vLLM?"
            )
        raise self.failure()

    def curl(self, call: Call, path: str, *options: str) -> str | None:
        """What the server of this call replies, or None if it does not listen."""
        curl = ["curl", "-s", "--noproxy", "*", "--unix-socket", str(call.socket), *options]
        try:
            return for_labs.run_on_node(
                self.site, self.job, call.node, [*curl, f"http://localhost{path}"]
            )
        except ShardlabError as error:
            message = slurm.own_words(error)
            if re.search(_STEP_REFUSED, message):
                raise CannotCheck(
                    f"Slurm does not let the check run curl in your job.\n{message}\n"
                    "Try the #SBATCH lines of the lab's solution."
                ) from error
            return None

    def _ask(self, call: Call) -> str | None:
        as_json = ("-H", "Content-Type: application/json", "-d", _QUESTION)
        printed = self.curl(call, "/v1/completions", *as_json, "--write-out", r"\n%{http_code}")
        if printed is None:
            return None
        reply, _, status = printed.rpartition("\n")
        try:
            return str(json.loads(reply)["choices"][0]["text"])
        except (ValueError, LookupError, TypeError):
            question = "Does that point to one of your flags?"
            if status == "401":
                question = "A private socket needs no key. Which flag or variable sets one?"
            raise NotYet(
                f"The server is up, but it refuses a plain request with status {status}: "
                f"{redact(reply.strip())[:200]}\n{question}"
            ) from None

    def _has_crashed(self) -> bool:
        """Without --kill-on-bad-exit, a job goes on after one of its tasks has failed."""
        return bool(serving.log_lines(self.job.log, r"^srun: error: .* task \d"))

    def announce_start(self, call: Call) -> None:
        """A server without a socket is refused here, before the wait for its start."""
        self.require_passed_on("--uds", call)
        call.require_socket()
        log = self.job.log
        print(f"vLLM is starting, which takes a minute or two. The log is {log}", flush=True)

    def answer(self, call: Call) -> str:
        """Wait until the server of this call continues our sentence."""
        self.announce_start(call)
        deadline = time.monotonic() + START_TIMEOUT_S
        while self.job.running:
            completion = self._ask(call)
            if completion is not None:
                return f"The capital of France is{completion}"
            if self._has_crashed():
                break
            if time.monotonic() > deadline:
                raise NotYet(
                    f"The server did not answer in {START_TIMEOUT_S // 60} minutes. "
                    f"What was each node doing last, by {self.job.log}?"
                )
            self.pause()
            self.pause()
        raise self.failure()


@contextmanager
def queued(
    script: Path, site: Cluster, record: Recorder, variables: Mapping[str, str]
) -> Iterator[Attempt]:
    """Submit the script as it is, with $MODEL and $FLAGS set. The job never outlives the block."""
    given = {"MODEL": site.model, "FLAGS": " ".join(site.flags), **variables}
    for_labs.check_open(site)
    try:
        job = for_labs.submit_as_written(site, script, given)
    except ShardlabError as error:
        message = slurm.own_words(error)
        question = "Which line of your script does that point to?"
        if re.search("(?i)invalid partition|configuration is not available", message):
            question = "Which #SBATCH line asks for something that `sinfo` does not show?"
        raise NotYet(f"Slurm refused the script.\n{message}\n{question}") from error
    try:
        yield Attempt(site, job, record, script.read_text(errors="replace"))
    finally:
        job.cancel()


def vllm_of(site: Cluster) -> str:
    """The program `vllm` that a job on this cluster finds."""
    real_vllm = shutil.which("vllm", path=for_labs.environment(site)["PATH"])
    lacks_gpu_build = site.kind == "slurm" and "cuda" not in hardware.vllm_folders()
    if real_vllm is None or lacks_gpu_build:
        raise CannotCheck(
            "Your job would find no vLLM for GPUs on its PATH. Set SUBMIT = False to use the "
            "practice cluster, or run: make setup TARGET=cuda"
        )
    return real_vllm


@contextmanager
def submitted(
    script: Path, site: Cluster, variables: Mapping[str, str] | None = None, vllm: str = ""
) -> Iterator[Attempt]:
    """Like `queued`, with a recorder first on the job's PATH. It runs `vllm`, or the real one."""
    with recorder(vllm or vllm_of(site)) as record:
        on_path = record.first_on(for_labs.environment(site)["PATH"])
        with queued(script, site, record, {**(variables or {}), **on_path}) as attempt:
            yield attempt


def require_machine_flags(call: Call, site: Cluster) -> None:
    """Without them, vLLM on a CPU would take nearly all of the machine's memory."""
    if site.kind != "slurm" and call.value("--kv-cache-memory-bytes") is None:
        raise NotYet(
            "vLLM did not get the flags that it needs on a CPU. "
            "Is $FLAGS in your command, with the value that the check gave it?"
        )


def require_gpu(attempt: Attempt) -> None:
    if attempt.site.kind != "local" and not for_labs.request_of(attempt.job).has_gpu:
        raise NotYet(NO_GPU)


def only_call(attempt: Attempt) -> Call:
    """The one start of vLLM in a job that needs one GPU."""
    calls = attempt.calls(expected=1)
    if len(calls) > 1:
        raise NotYet(
            f"vLLM was started {len(calls)} times. This job needs one server. "
            "How many nodes and tasks do you ask for?"
        )
    (call,) = calls
    if not call.model:
        raise NotYet("vLLM got no model. Does $MODEL follow `vllm serve`?")
    require_machine_flags(call, attempt.site)
    return call
