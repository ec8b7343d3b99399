"""The loop of a run: each row that is still to do goes to the engine, and its answer is saved."""

import sys
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any

from tqdm.auto import tqdm

from shardlab.batch import validation
from shardlab.batch.engines import Engine
from shardlab.batch.notes import Notify
from shardlab.batch.progress.pace import Meter
from shardlab.batch.progress.saved_answers import Answers, State, Writer, state_of
from shardlab.batch.report.summary import Summary
from shardlab.batch.request import Answer, Request, RowError, failed
from shardlab.batch.task import Task, ToDo

# How often the progress bar is drawn: for a person who watches it, and into a job's log.
SCREEN_INTERVAL_S = 0.2
LOG_INTERVAL_S = 60
_THINKS_ANYWAY = (
    "The model thinks although --thinking is off. Its thinking goes into the column `reasoning`."
)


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
    engine: Engine, requests: Iterator[Request], rows: int, meter: Meter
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
            yield validation.judged(answer, formats.pop(answer["row"]))


def _answered_earlier(task: Task, saved: Answers) -> int:
    kept = (number for number in task.our_numbers() if not task.to_do(saved, number))
    return sum(saved.entry(number).state >= State.CUT_SHORT for number in kept)


def answer_rows(
    task: Task, engine: Engine, writer: Writer, meter: Meter, notify: Notify
) -> Summary:
    """The summary has only what this run did. `results.finish` adds the counts of all rows."""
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
                has_failed = state_of(answer) == State.FAILED
                if has_failed and task.to_do(saved, answer["row"]) == ToDo.CUT_SHORT:
                    summary.not_redone += 1
                    summary.first_redo_error = summary.first_redo_error or answer["error"]
                meter.count_answer(answer.get("completion_tokens") or 0)
                summary.prompt_tokens += answer.get("prompt_tokens") or 0
                if task.options.thinking == "off" and "reasoning" in answer:
                    notify(_THINKS_ANYWAY)
    summary.completion_tokens = meter.pace.completion_tokens
    return summary
