"""What a run did."""

from dataclasses import dataclass
from pathlib import Path

from shardlab.batch.progress.saved_answers import State, state_of
from shardlab.batch.report.methods import Methods
from shardlab.batch.report.pilot import LOW_LABEL_MASS, Pilot
from shardlab.batch.validation import UNUSABLE_TEXT
from shardlab.batch.write.output_columns import Result
from shardlab.models import thinking_marks
from shardlab.plumbing.units import with_unit


@dataclass
class Summary:
    """The counts of a run, or of one shard. Printed, it is the last lines of `shardlab batch`.

    `answered`, `skipped` and `failed` add up to `rows`. With --samples, they count each sample.

    Attributes:
        output: The file of answers.
        written: Whether this run wrote `output`. False while other shards have rows to do.
        written_rows: The rows in `output`.
        kept_further_rows: Whether `output` has more rows than --limit or --pilot selects, because
            it had them before.
        escaped_cells: The cells of a CSV or TSV output that got an apostrophe in front, because
            they look like formulas.
        rows: The rows that this run, or this shard, covers.
        answered: The rows that have an answer, from this run or an earlier one.
        resumed: Of those answered, the rows that an earlier run answered.
        cut_short: Of those answered, the rows that reached the limit of new tokens.
        empty_answers: Of those answered, the rows for which the model wrote no text.
        skipped: The rows that had nothing to ask.
        failed: The rows that have an error in place of an answer.
        only_thinking: Of those failed, the rows that spent all their tokens on thinking.
        unfinished_json: Of those failed, the rows whose JSON reached the limit of new tokens.
        first_error: The first failed row's number, counted from 1, and its error. None if no row
            failed.
        not_redone: The rows that failed under a higher limit of new tokens, and so keep their
            earlier result.
        first_redo_error: The first error among those, or None.
        empty_fields: The rows that were sent with a field of the template empty.
        prompt_tokens: The tokens that the model read, in this run alone.
        completion_tokens: The tokens that the model wrote, in this run alone.
        seconds: The time of this run, with the engine's start.
        pilot: With --pilot, what the sample says about the whole file. Otherwise None.
        methods: The model, the software and the settings. Printed, it is a paragraph for the
            methods section of a paper.
    """

    output: Path
    written: bool = False
    written_rows: int = 0
    kept_further_rows: bool = False
    escaped_cells: int = 0
    rows: int = 0
    answered: int = 0
    resumed: int = 0
    cut_short: int = 0
    empty_answers: int = 0
    skipped: int = 0
    failed: int = 0
    only_thinking: int = 0
    unfinished_json: int = 0
    first_error: str | None = None
    not_redone: int = 0
    first_redo_error: str | None = None
    empty_fields: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0
    pilot: Pilot | None = None
    methods: Methods | None = None
    _with_end_of_thinking: int = 0  # responses that have such a mark
    _unlikely_labels: int = 0  # rows for which the model preferred text that is not a label

    def _lines_on_doubtful_answers(self) -> list[str]:
        lines = []
        if self.empty_answers:
            lines.append(f"Answered with no text: {self.empty_answers:,}.")
        if self._with_end_of_thinking:
            lines.append(
                f"Answers with a mark for the end of thinking: {self._with_end_of_thinking:,}. "
                "They are kept whole. If a server has left a model's thinking in them, start "
                "again with: --thinking on --overwrite"
            )
        if not self.pilot and self._unlikely_labels > self.answered / 2:
            lines.append(
                f"In {self._unlikely_labels:,} rows, the model preferred text that is not a label "
                f"(label_mass is under {LOW_LABEL_MASS}). "
                "The chosen labels may still be right: check some."
            )
        return lines

    def _advice_on_the_limit(self) -> str:
        advice = "A higher --max-new-tokens redoes only the rows that reached the limit."
        if self.methods and "max_tokens" in self.methods.row_settings:
            advice += (
                " It does not change a row's own max_tokens. To raise that, put the row in a file "
                "of its own."
            )
        return advice

    def _lines_on_other_rows(self) -> list[str]:
        lines = []
        if self.cut_short:
            lines.append(
                f"Cut short: {self.cut_short:,}, by --max-new-tokens (finish_reason: length)."
            )
        if self.skipped:
            lines.append(f"Skipped: {self.skipped:,}, which are empty (finish_reason: skipped).")
        if self.empty_fields:
            lines.append(f"Sent with a field of the template empty: {self.empty_fields:,}.")
        if self.failed:
            lines.append(f"{self.failed:,} failed. The first is data {self.first_error}")
        if self.only_thinking:
            lines.append(f"Of those, {self.only_thinking:,} spent all their tokens on thinking.")
        if self.unfinished_json:
            lines.append(f"Of those, {self.unfinished_json:,} ran out of tokens within their JSON.")
        out_of_tokens = self.only_thinking + self.unfinished_json
        if self.failed > out_of_tokens:
            which = "the others" if out_of_tokens else "those"
            lines.append(
                f"The same command tries {which} again. "
                "Rows that you correct need a file of their own."
            )
        if self.not_redone:
            lines.append(
                f"{self.not_redone:,} could not be redone, and keep their earlier result. "
                f"The first error is: {self.first_redo_error}\n"
                "If the limit leaves no room for the prompt, lower --max-new-tokens. "
                "Otherwise, the same command tries again."
            )
        elif self.cut_short or out_of_tokens:
            lines.append(self._advice_on_the_limit())
        return lines

    def _lines_on_output(self) -> list[str]:
        if not self.written:
            return [f"The last shard to finish writes {self.output}."]
        lines = []
        if self.kept_further_rows:
            lines.append(
                "The output had more rows than this run covers. So it keeps all "
                f"{self.written_rows:,} rows that have a result."
            )
        elif self.pilot:
            lines.append("Until the whole file has run, the output has only the pilot's rows.")
        if self.escaped_cells:
            lines.append(
                f"{with_unit(f'{self.escaped_cells:,}', 'cells')} got an apostrophe in front, so "
                "that no spreadsheet runs their text as a formula. xlsx, Parquet and JSONL have "
                "the exact text."
            )
        return [*lines, f"Wrote {self.output}"]

    def __str__(self) -> str:
        answered = f"{self.answered:,} of {self.rows:,} rows answered"
        if self.resumed:
            answered += f" ({self.resumed:,} by an earlier run)"
        lines = [f"{answered}, in {self.seconds:,.0f} s."]
        if self.completion_tokens:
            lines.append(
                f"{self.prompt_tokens:,} tokens read and {self.completion_tokens:,} written: "
                f"{self.completion_tokens / self.seconds:,.1f} a second, start-up included."
            )
        lines += self._lines_on_other_rows()
        lines += self._lines_on_doubtful_answers()
        if self.pilot:
            lines.append(str(self.pilot))
        if self.methods and self.answered:
            lines.append(f"For a methods section: {self.methods}")
        return "\n".join([*lines, *self._lines_on_output()])


def count_result(summary: Summary, result: Result, has_empty_field: bool) -> None:
    """Add one row of the output to the counts."""
    state = state_of(result.answer)
    summary.rows += 1
    if state == State.SKIPPED:
        summary.skipped += 1
        return
    summary.empty_fields += has_empty_field and state != State.FAILED
    if "error" in result.answer:
        summary.failed += 1
        if state == State.OUT_OF_TOKENS and UNUSABLE_TEXT in result.answer:
            summary.unfinished_json += 1
        elif state == State.OUT_OF_TOKENS:
            summary.only_thinking += 1
        if summary.first_error is None:
            summary.first_error = f"row {result.position + 1:,}: {result.answer['error']}"
    else:
        summary.answered += 1
        summary.cut_short += state == State.CUT_SHORT
        response = result.answer["response"]
        summary.empty_answers += not response.strip()
        summary._with_end_of_thinking += thinking_marks.ended_in(response) is not None
        summary._unlikely_labels += result.answer.get("label_mass", 1) < LOW_LABEL_MASS
