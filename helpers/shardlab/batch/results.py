"""The end of a run: accounting for every row, and writing the output."""

import functools
import json
from collections.abc import Iterator

from shardlab.batch.notes import Notify
from shardlab.batch.progress import locks, pace
from shardlab.batch.progress.saved_answers import Answers
from shardlab.batch.report import methods, pilot
from shardlab.batch.report.summary import Summary, count_result
from shardlab.batch.request import skipped
from shardlab.batch.task import Task, Wanted
from shardlab.batch.write import output_file
from shardlab.batch.write.output_columns import Columns, Result

_EXACT_SPELLING = (
    "These probabilities are from an earlier shardlab, which counted only the exact spelling of "
    "each label, such as yes but not Yes. To label the rows again, add --overwrite."
)


def _results(task: Task, saved: Answers, wanted: Wanted) -> Iterator[Result]:
    for position, (row, line) in enumerate(task.numbered()):
        if not wanted(position, row):
            continue
        record = json.loads(line)
        for sample in range(task.samples):
            answer = skipped(0) if row is None else saved[task.numbers(row)[sample]]
            yield Result(position, record, answer | {"sample": sample})


def _count(task: Task, saved: Answers, summary: Summary) -> None:
    sample = []
    for result in _results(task, saved, task.is_ours):
        count_result(summary, result, task.prompts.has_empty_field(result.record))
        if task.options.pilot:
            sample.append(result.answer | {"reasoning": None})
    if task.options.pilot:
        paces = pace.latest_paces(task.progress.folder)
        whole_rows = task.rows.asks.count(True, 0, task.limited_rows) * task.samples
        summary.pilot = pilot.of(sample, whole_rows, next(iter(paces), None), task.options.labels)


def _with_a_result(task: Task, saved: Answers, earlier_rows: int) -> Wanted:
    """Each tried row, and the empty rows among those or within the earlier output."""
    end = earlier_rows // task.samples
    for position, row in enumerate(task.row_numbers()):
        if row is not None and task.is_tried(saved, row):
            end = max(end, position + 1)
    return lambda position, row: position < end if row is None else task.is_tried(saved, row)


def _rows_to_write(task: Task, saved: Answers) -> Wanted:
    """The run's own rows. But where the output has more already, all rows that have a result."""
    if not (task.options.limit or task.options.pilot):
        return task.covers
    earlier_rows = task.progress.rows_in_output()
    if earlier_rows is None:
        is_whole = task.all_are_tried(saved, whole_file=True)
        earlier_rows = len(task.rows.asks) * task.samples if is_whole else 0
    if earlier_rows > task.output_rows(task.covers):
        return _with_a_result(task, saved, earlier_rows)
    return task.covers


def _columns(task: Task, saved: Answers) -> Columns:
    return Columns(
        of_input=task.source.columns,
        has_reasoning=saved.has_reasoning or task.options.thinking == "on",
        has_samples=bool(task.options.samples),
        labels=task.options.labels,
        is_table=output_file.is_table(task.progress.output),
        schema=task.options.schema,
    )


def _write(task: Task, saved: Answers, summary: Summary, notify: Notify) -> None:
    columns = _columns(task, saved)
    output = task.progress.output
    wanted = _rows_to_write(task, saved)
    rows = task.output_rows(wanted)
    output_file.check_rows(output, rows)
    partial = task.progress.folder / "output.partial"
    try:
        results = functools.partial(_results, task, saved, wanted)
        summary.escaped_cells = output_file.write(
            partial, output, columns, results, task.source, notify
        )
        task.progress.publish(partial, rows)
    finally:
        partial.unlink(missing_ok=True)
    summary.written = True
    summary.written_rows = rows
    summary.kept_further_rows = wanted != task.covers


def finish(task: Task, summary: Summary, notify: Notify) -> None:
    """Count this shard's results, and write the output if no other shard has rows left."""
    with locks.turn(task.progress.folder), task.progress.answers() as saved:
        _count(task, saved, summary)
        summary.methods = methods.of(task.progress.identity(), task.rows.sizes.own_settings)
        if task.options.labels and not summary.methods.counts_usual_spellings:
            notify(_EXACT_SPELLING)
        if task.options.thinking == "on" and saved.generated and not saved.has_reasoning:
            notify("No answer has any thinking. This model or server ignores --thinking on.")
        if task.all_are_tried(saved):
            _write(task, saved, summary, notify)
