"""A file of prompts in, a file of answers out.

`run` takes these steps:

1. options.py checks the options.
2. task.py reads the input (read/), and finds the rows that are still to do (progress/).
3. engines/ chooses what answers: transformers, vLLM or a server. labels/ serves all three.
4. resuming.py decides whether the saved answers belong to this run.
5. answering.py gives the rows to the engine, and saves each answer as it comes.
6. results.py counts the rows (report/), and writes the output (write/).

job/ submits all of this to Slurm, for --site.

`shardlab batch --help` loads this file to get at the options, so the calls import the slow steps.
"""

import json
import time
from itertools import islice
from typing import TYPE_CHECKING, Any

from shardlab.batch.notes import Notify, notifier
from shardlab.batch.options import Options, Output, Source, takes_options
from shardlab.batch.progress.pace import Meter
from shardlab.batch.report.summary import Summary
from shardlab.batch.request import Record, RowError
from shardlab.plumbing.paths import user_path

if TYPE_CHECKING:
    from shardlab.batch.engines import Engine
    from shardlab.batch.task import Task

__all__ = ["Summary", "preview", "run"]


@takes_options
def run(source: Source, output: Output, **options: Any) -> Summary:
    """Answer each row of `source`, and write `output`. A second call continues where one stopped.

    The options are those of `shardlab batch` (docs/batch.md), apart from those for a job.
    Give `model` or `server`.

    Args:
        {from options.py}

    Returns:
        The counts and the record of the run. A row that fails raises no error: see `failed`.

    Raises:
        InputError: The input cannot be read, or the options do not go together.
        ShardlabError: The engine has stopped. The answers so far are kept.
    """
    from shardlab.batch import engines
    from shardlab.batch.engines.replicas import EngineStopped
    from shardlab.batch.task import open_task

    started = time.monotonic()
    checked = Options(**options)
    notify = notifier(checked.quiet)
    with open_task(user_path(source), user_path(output), checked, notify) as task:
        engine = engines.choose(task, notify)
        try:
            summary = _run_with(engine, task, started, notify)
        except EngineStopped as error:
            has_started = "software" in task.progress.identity()
            if has_started or checked.shard or not engine.could_be_transformers:
                raise
            notify(f"{error}\nvLLM did not start, so the engine is transformers.")
            engine = engines.choose(task, notify, engine="transformers")
            summary = _run_with(engine, task, started, notify)
    summary.seconds = time.monotonic() - started
    return summary


def _run_with(engine: "Engine", task: "Task", started: float, notify: Notify) -> Summary:
    from shardlab.batch import results, resuming
    from shardlab.batch.answering import answer_rows

    with resuming.claimed(task, task.identity(engine.identity)) as writer:
        meter = Meter(task.progress.folder / f"{task.shard_name}.pace", started)
        summary = answer_rows(task, engine, writer, meter, notify)
        writer.sync()
        results.finish(task, summary, notify)
    return summary


@takes_options
def preview(source: Source, **options: Any) -> list[tuple[Record, Any]]:
    """Each row, with the chat messages that `run` would make of it under the same options.

    No model is needed or loaded.

    Args:
        {from options.py}

    Returns:
        A pair for each row, all in memory. A row that would fail or be skipped has None in place
        of messages. With `raw=True`, the others have text.
    """
    from shardlab.batch.read import input_file
    from shardlab.batch.read.prompts import Prompts

    options.setdefault("model", "none")
    checked_options = Options(**options)
    notify = notifier(checked_options.quiet)
    rows = []
    with input_file.read(user_path(source), checked_options, notify) as copy:
        prompts = Prompts(copy, checked_options, notify)
        for row, line in islice(copy.with_blank_rows(), copy.rows_within(checked_options.limit)):
            record = json.loads(line)
            try:
                prompt = prompts.request(row or 0, record).prompt
            except RowError:
                prompt = None
            rows.append((record, prompt))
    return rows
