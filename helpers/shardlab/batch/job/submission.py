"""--site: a Slurm job that starts the site's vLLM as `shardlab serve` does, and then asks it.

Our own process runs outside the server's container, so the image needs nothing of ours.
"""

import functools
import json
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from shardlab.batch import engines, results, resuming
from shardlab.batch.engines import auto
from shardlab.batch.engines.server import served_model
from shardlab.batch.job import checks, status
from shardlab.batch.notes import Notify, notifier
from shardlab.batch.options import MOST_CONCURRENCY, Options
from shardlab.batch.progress.pace import duration_text, gpu_hours_text, latest_paces
from shardlab.batch.progress.run_identity import Identity
from shardlab.batch.report.summary import Summary
from shardlab.batch.task import Task, open_task
from shardlab.cluster import submitting
from shardlab.cluster.launch import Launch, prepare
from shardlab.cluster.scripts.client import Client, client_script
from shardlab.memory.inputs.load import Load
from shardlab.plumbing.paths import user_path
from shardlab.sites import time_limits

REQUESTS_PER_REPLICA = 256
TEMPLATE_TOKENS = 512  # that a chat template may add, such as its own system prompt
CONTEXT_STEP = 1024
PILOT_ROWS = 500
# The client in the job gets every other option.
_NOT_FOR_THE_CLIENT = (
    *checks.OPTIONS_OF_THE_SERVER,
    "engine",
    "batch_tokens",
    "trust_remote_code",
    "overwrite",
    "quiet",
)


def _longest_request(task: Task) -> int | None:
    """An upper limit of a row's tokens, since a token has at least one byte. None with images."""
    sizes = task.rows.sizes
    if sizes.has_parts:
        return None
    return CONTEXT_STEP * math.ceil((sizes.longest_request + TEMPLATE_TOKENS) / CONTEXT_STEP)


def _load(task: Task, array: int | None) -> Load:
    """One job's part of the whole file, even for a pilot, so that both get the same layout."""
    work = auto.needs_of(task).whole
    return Load(
        input_tokens=max(1, round(work.prompt_tokens / work.rows)),
        output_tokens=max(1, round(work.new_tokens / work.rows)),
        rows=math.ceil(work.rows / (array or 1)),
    )


def _words(name: str, value: Any) -> Iterator[str]:
    """With `=`, a value may start with a dash."""
    flag = "--" + name.replace("_", "-")
    if value is True:
        yield flag
    elif name == "stop":
        yield from (f"{flag}={text}" for text in value)
    else:
        yield f"{flag}={value}"


@dataclass(frozen=True)
class Job:
    task: Task
    launch: Launch
    array: int | None
    notify: Notify
    given: frozenset[str]  # the names of the options that the user has given

    @property
    def _precision(self) -> str:
        """The server's options that change its answers."""
        options = self.launch.layout.options
        return " ".join(filter(None, (options.dtype, options.quantization, options.kv_cache_dtype)))

    @functools.cached_property
    def _identity(self) -> Identity:
        """What is known before the job. Its client adds what the server has really loaded."""
        launch = self.launch
        identity = served_model.identity(launch.model, self._precision)
        identity["server_flags"] = checks.flags_that_change_answers(launch)
        if Path(launch.model).is_absolute():
            identity |= served_model.facts_of_root(os.path.realpath(launch.model))
        if launch.revision:
            identity["revision_asked"] = launch.revision
            # Only the job can find out which commit a name means, so another name is refused here.
            began_with = self.task.begun().get("revision")
            if began_with:
                is_same = began_with.startswith(launch.revision)
                identity["revision"] = began_with if is_same else launch.revision
        return self.task.identity(identity)

    def _arguments(self) -> list[str]:
        usual = Options(model="any")
        options = replace(self.task.options, model=self.launch.model)
        if options.json_schema:  # the file may change while the job waits
            options = replace(options, json_schema=json.dumps(self.task.options.schema))
        if "concurrency" not in self.given:
            requests = REQUESTS_PER_REPLICA * self.launch.layout.replicas
            options = replace(options, concurrency=min(MOST_CONCURRENCY, requests))
        if "timeout" not in self.given:  # a queue in the server is no fault
            options = replace(
                options, timeout=round(60 * time_limits.minutes(self.launch.site.time))
            )
        files = (self.task.source.path, self.task.progress.output)
        words = ["batch", *(str(path.absolute()) for path in files)]
        for field in fields(options):
            value = getattr(options, field.name)
            if field.name not in _NOT_FOR_THE_CLIENT and value != getattr(usual, field.name):
                words += _words(field.name, value)
        return words

    def script(self, launch: Launch | None = None) -> str:
        variables = {name: os.environ.get(name, "") for name in ("LD_LIBRARY_PATH", "PYTHONPATH")}
        client = Client(
            name=status.JOB_NAME,
            program=(sys.executable, "-P", "-m", "shardlab"),
            arguments=self._arguments(),
            variables=variables | {served_model.JOB_PRECISION: self._precision},
            gpus_variable=served_model.JOB_GPUS,
            start_variable=served_model.JOB_START_S,
            fact_variables=served_model.JOB_FACTS,
        )
        launch = launch or self.launch
        # In a container, the server would name a folder by its real path.
        named = replace(launch, flags=(*launch.flags, "--served-model-name", launch.model))
        return client_script(named, client, self.array)

    def _continues(self) -> bool:
        return resuming.would_continue(self.task, self._identity)

    def rows(self) -> tuple[int, int]:
        """How many rows the job covers, and how many of those are left to do."""
        task = self.task
        total = sum(1 for _ in task.our_numbers())
        if not self._continues():
            return total, total
        with task.progress.answers() as saved:
            return total, total - task.count_to_do(saved)[None]

    def _warning_if_over_limit(self, seconds: float) -> str:
        if seconds > 60 * time_limits.minutes(self.launch.site.time):
            return " That is over the time limit: raise --time or --array, or submit again later."
        return ""

    def _planned(self) -> str:
        """The lengths for which the planner chose the layout, if it did, and their time."""
        layout = self.launch.layout
        plan = layout.plan
        if not (plan and plan.estimate and plan.gpu_hours):
            return ""
        load = plan.estimate.load
        seconds = 3600 * plan.gpu_hours / layout.gpus
        return (
            f"The layout is for rows of about {load.input_tokens:,} tokens in and "
            f"{load.output_tokens:,} out. At those lengths, the whole file takes about "
            f"{duration_text(seconds)}, without the start-up."
            f"{self._warning_if_over_limit(seconds)} "
        )

    def _estimate(self, left: int) -> str:
        if self.task.options.pilot:
            return "The job ends when they are done, and its log has the pilot's report."
        paces = latest_paces(self.task.progress.folder)
        gpus = self.launch.layout.gpus
        pace = max(
            (one for one in paces if one.gpus == gpus), key=lambda one: one.asked, default=None
        )
        if not pace or not self._continues():
            if left > PILOT_ROWS:
                return f"{self._planned()}To measure their cost first, add: --pilot {PILOT_ROWS}"
            return ""
        tasks = self.array or 1
        each_s = pace.start_s + left / pace.rows_per_s / tasks
        text = f"At the measured speed, they take about {duration_text(each_s)}"
        if not self.launch.site.practice:
            text += f" and {gpu_hours_text(tasks * gpus * each_s / 3600)}"
        text += ", with the start-up."
        return text + self._warning_if_over_limit(each_s)

    def cost(self) -> str:
        total, left = self.rows()
        lines = [self.launch.model, str(self.launch)]
        if self.array and not self.launch.site.practice:
            gpu_hours = gpu_hours_text(self.array * self.launch.gpu_hours)
            lines.append(f"The array has {self.array} such jobs: at most {gpu_hours} in all.")
        unit = "samples" if self.task.samples > 1 else "rows"
        lines.append(f"{left:,} of {total:,} {unit} are to do. {self._estimate(left)}")
        return "\n".join(lines).rstrip()

    def finish_here(self) -> Summary:
        """With no row left, the output needs no job."""
        summary = Summary(self.task.progress.output)
        with resuming.claimed(self.task, self._identity):
            results.finish(self.task, summary, self.notify)
        summary.resumed = summary.answered
        return summary

    def submit(self, force: bool) -> status.Submitted:
        output = self.task.progress.output.absolute()
        status.refuse_second_job(output)
        text, env = submitting.checked_script(self.launch, force, self.script)
        with resuming.claimed(self.task, self._identity):
            total, left = self.rows()
        job = submitting.submit_script(text, self.launch.site, env, "batch")
        return status.remember(job, output, self.array, total, left)


@contextmanager
def open_job(
    source: str, output: str, site: str, array: int | None = None, **given: Any
) -> Iterator[Job]:
    """`given` has the options of `shardlab batch`, and those that it shares with `serve`."""
    names = {field.name for field in fields(Options)}
    of_batch = {name: value for name, value in given.items() if name in names}
    options = checks.checked(of_batch, array)
    of_server = {
        name: value
        for name, value in given.items()
        if name not in names or name in checks.OPTIONS_OF_THE_SERVER
    }
    flags = list(of_server.pop("flags", ()))
    if options.trust_remote_code:
        flags.append("--trust-remote-code")
    if options.batch_tokens:
        flags += ["--max-num-batched-tokens", str(options.batch_tokens)]

    notify = notifier(options.quiet)
    with open_task(user_path(source), user_path(output), options, notify) as task:
        checks.check_stop_texts(task)
        begun = task.begun()
        of_server |= {
            "flags": [*flags, *checks.flags_for_sampling(flags, begun)],
            "longest_request": _longest_request(task),
            "load": _load(task, array),
            "commits": engines.commits_of(str(options.model), begun),
        }
        launch = prepare(str(options.model), site, **of_server)
        checks.check_against_model(options, launch)
        notes = [
            *launch.notes,
            *checks.notes(options, launch),
            *checks.note_on_replicas(launch, site, of_server),
        ]
        yield Job(task, replace(launch, notes=tuple(notes)), array, notify, frozenset(given))
