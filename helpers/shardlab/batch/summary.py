"""What a run did."""

from dataclasses import dataclass
from pathlib import Path

from shardlab.batch.endings import UNUSABLE_TEXT
from shardlab.batch.methods import Methods
from shardlab.batch.pilot import LOW_LABEL_MASS, Pilot
from shardlab.batch.progress.saved_answers import State, state_of
from shardlab.batch.write.output_columns import Result
from shardlab.models import thinking_marks
from shardlab.plumbing.units import with_unit


@dataclass
class Summary:
    """The counts of a run, or of one shard. Printed, it is the last lines of `shardlab batch`.

    `answered`, `skipped` and `failed` add up to `rows`. With --samples, they count each sample.
    """

    output: Path
    rows: int = 0
    answered: int = 0  # by this run or an earlier one
    failed: int = 0
    resumed: int = 0  # of those answered, by an earlier run
    cut_short: int = 0  # of those answered, by the limit on new tokens
    prompt_tokens: int = 0  # this and the next two are for this run alone
    completion_tokens: int = 0
    seconds: float = 0
    first_error: str | None = None
    written: bool = False  # false while other shards have rows to do
    skipped: int = 0  # because they had nothing to ask
    only_thinking: int = 0  # of those failed, the rows that spent all their tokens on thinking
    empty_fields: int = 0  # rows that were sent with a field of the template empty
    pilot: Pilot | None = None
    not_redone: int = 0  # rows that failed under a higher limit, and keep their earlier result
    unfinished_json: int = 0  # of those failed, the rows whose JSON reached the limit of tokens
    written_rows: int = 0  # in the output, which may have more than this run covers
    escaped_cells: int = (
        0  # that got an apostrophe in a CSV or TSV file, as they look like formulas
    )
    methods: Methods | None = None  # the model, the software and the settings
    empty_answers: int = 0  # of those answered, the rows for which the model wrote no text
    _with_end_of_thinking: int = 0  # responses that have such a mark
    _kept_further_rows: bool = False
    _redo_error: str = ""
    _unlikely_labels: int = 0  # rows for which the model preferred text that is not a label

    def _count_failed_redo(self, error: str) -> None:
        self.not_redone += 1
        self._redo_error = self._redo_error or error

    def _count(self, result: Result, has_empty_field: bool) -> None:
        state = state_of(result.answer)
        self.rows += 1
        if state == State.SKIPPED:
            self.skipped += 1
            return
        self.empty_fields += has_empty_field and state != State.FAILED
        if "error" in result.answer:
            self.failed += 1
            if state == State.OUT_OF_TOKENS and UNUSABLE_TEXT in result.answer:
                self.unfinished_json += 1
            elif state == State.OUT_OF_TOKENS:
                self.only_thinking += 1
            if self.first_error is None:
                self.first_error = f"row {result.position + 1:,}: {result.answer['error']}"
        else:
            self.answered += 1
            self.cut_short += state == State.CUT_SHORT
            response = result.answer["response"]
            self.empty_answers += not response.strip()
            self._with_end_of_thinking += thinking_marks.ended_in(response) is not None
            self._unlikely_labels += result.answer.get("label_mass", 1) < LOW_LABEL_MASS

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
                f"The first error is: {self._redo_error}\n"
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
        if self._kept_further_rows:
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
