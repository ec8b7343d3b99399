"""Answering a file of prompts, and writing a file of answers."""

import errno
import json
import sys
import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from shardlab import InputError, ShardlabError
from shardlab.batch import claim, endings, engines, results
from shardlab.batch.engines.replicas import EngineStopped
from shardlab.batch.options import Options, Output, Source, takes_options
from shardlab.batch.progress.pace import Meter
from shardlab.batch.progress.progress_folder import Progress
from shardlab.batch.progress.saved_answers import Answers, State, Writer, state_of
from shardlab.batch.read import input_file
from shardlab.batch.read.prompts import Prompts
from shardlab.batch.request import Answer, Notify, Record, Request, RowError, failed
from shardlab.batch.summary import Summary
from shardlab.batch.task import Task, ToDo
from shardlab.batch.write import output_file
from shardlab.plumbing.paths import user_path

__all__ = ["Summary", "preview", "run"]

# How often the progress bar is drawn: for a person who watches it, and into a job's log.
SCREEN_INTERVAL_S = 0.2
LOG_INTERVAL_S = 60
_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_THINKS_ANYWAY = (
    "The model thinks although --thinking is off. Its thinking goes into the column `reasoning`."
)


def notifier(quiet: bool) -> Notify:
    """A function that prints each note only once."""
    printed = set()

    def notify(note: str) -> None:
        if note not in printed and not quiet:
            printed.add(note)
            tqdm.write(note, file=sys.stderr)

    return notify


def _progress_bar(to_do: Counter[ToDo | None], quiet: bool) -> Any:
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        total=to_do.total(),
        initial=to_do[None],
        unit="row",
        disable=quiet,
        mininterval=SCREEN_INTERVAL_S if is_watched else LOG_INTERVAL_S,
        maxinterval=LOG_INTERVAL_S,
        miniters=1,
        smoothing=0,
    )


@contextmanager
def opened(path: Path, output: Path, options: Options, notify: Notify) -> Iterator[Task]:
    """The task, with its input read. A fault of the disk within it becomes a message."""
    try:
        output_file.check(output, path)
        if not options.overwrite:
            Progress(output).check_output()
        with input_file.read(path, options, notify) as source:
            task = Task(source, output, options, notify)
            results.check_room(task)
            yield task
    except OSError as error:
        if error.errno in _NO_SPACE_ERRORS:
            raise ShardlabError(
                f"No room to write, beside {output} or in TMPDIR ({error.strerror}). "
                "The answers so far are kept: make room, and run the same command."
            ) from error
        if error.filename is None:
            raise
        raise InputError(
            f"Cannot use {error.filename}: {error.strerror}. Choose a place you can write to."
        ) from error


def _requests(
    task: Task, saved: Answers, to_do: Counter[ToDo | None], writer: Writer
) -> Iterator[Request]:
    """The rows that are still to do. A row that makes no request gets its error here."""
    for kind in filter(to_do.get, ToDo):
        for number, record in task.records(saved, kind):
            try:
                request = task.prompts.request(number, record)
            except RowError as error:
                writer.save(failed(number, error))
            else:
                yield replace(request, failed_before=True) if kind == ToDo.FAILED else request


def _answers(
    engine: engines.Engine, requests: Iterator[Request], rows: int, meter: Meter
) -> Generator[Answer, None, None]:
    """The engine's answers, each judged against what its request asked for."""
    first = next(requests, None)
    if first is None:  # With nothing to ask, no model is loaded.
        return
    formats = {}

    def remembered() -> Iterator[Request]:
        for request in chain([first], requests):
            formats[request.row] = request.options.get("response_format")
            yield request

    with closing(engine.answers(remembered(), rows, meter)) as answers:
        for answer in answers:
            yield endings.judged(answer, formats.pop(answer["row"]))


def _answered_earlier(task: Task, saved: Answers) -> int:
    kept = (number for number in task.our_numbers() if not task.to_do(saved, number))
    return sum(saved.entry(number).state >= State.CUT_SHORT for number in kept)


def _work(
    task: Task, engine: engines.Engine, writer: Writer, meter: Meter, notify: Notify
) -> Summary:
    with task.progress.answers() as saved:
        summary = Summary(task.progress.output, resumed=_answered_earlier(task, saved))
        to_do = task.count_to_do(saved)
        meter.pace.redone = to_do[ToDo.CUT_SHORT] > 0
        requests = _requests(task, saved, to_do, writer)
        answers = _answers(engine, requests, to_do.total() - to_do[None], meter)
        with _progress_bar(to_do, task.options.quiet) as bar, closing(meter), closing(answers):

            def on_save() -> None:
                meter.pace.saved += 1
                bar.update()

            writer.on_save = on_save
            for answer in answers:
                writer.save(answer)
                failed = state_of(answer) == State.FAILED
                if failed and task.to_do(saved, answer["row"]) == ToDo.CUT_SHORT:
                    summary._count_failed_redo(answer["error"])
                meter.count_answer(answer.get("completion_tokens") or 0)
                summary.prompt_tokens += answer.get("prompt_tokens") or 0
                if task.options.thinking == "off" and "reasoning" in answer:
                    notify(_THINKS_ANYWAY)
    summary.completion_tokens = meter.pace.completion_tokens
    return summary


def _run_with(engine: engines.Engine, task: Task, started: float, notify: Notify) -> Summary:
    with claim.claimed(task, task.identity(engine.identity)) as writer:
        meter = Meter(task.progress.folder / f"{task.shard_name}.pace", started)
        summary = _work(task, engine, writer, meter, notify)
        writer.sync()
        results.finish(task, summary, notify)
    return summary


@takes_options
def run(source: Source, output: Output, **options: Any) -> Summary:
    """Answer each row of `source`, and write `output`. A second call continues where one stopped.

    The options are those of `shardlab batch` (docs/batch.md), apart from those for a job.
    Give `model` or `server`.

    Args:
        {from options.py}

    Returns:
        The counts and the record of the run. A row that fails raises no error: see `failed`.
    """
    started = time.monotonic()
    checked = Options(**options)
    notify = notifier(checked.quiet)
    with opened(user_path(source), user_path(output), checked, notify) as task:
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
    options.setdefault("model", "none")
    checked_options = Options(**options)
    rows = []
    with input_file.read(user_path(source), checked_options, print) as copy:
        prompts = Prompts(copy, checked_options, print)
        for row, line in islice(copy.with_blank_rows(), copy.rows_within(checked_options.limit)):
            record = json.loads(line)
            try:
                prompt = prompts.request(row or 0, record).prompt
            except RowError:
                prompt = None
            rows.append((record, prompt))
    return rows
