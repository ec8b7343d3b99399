"""What a run did."""

from dataclasses import dataclass
from pathlib import Path

from ._output_columns import Result
from ._pilot import LOW_LABEL_MASS, Pilot
from ._saved import State, state_of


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
            self.only_thinking += state == State.ONLY_THINKING
            if self.first_error is None:
                self.first_error = f"row {result.position + 1:,}: {result.answer['error']}"
        else:
            self.answered += 1
            self.cut_short += state == State.CUT_SHORT
            self._unlikely_labels += result.answer.get("label_mass", 1) < LOW_LABEL_MASS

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
        if self.failed > self.only_thinking:
            which = "the others" if self.only_thinking else "those"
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
        elif self.cut_short or self.only_thinking:
            lines.append("A higher --max-new-tokens redoes only the rows that reached the limit.")
        return lines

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
        if self.pilot:
            lines.append(str(self.pilot))
        elif self._unlikely_labels > self.answered / 2:
            lines.append(
                f"In {self._unlikely_labels:,} rows, the model preferred text that is not a label. "
                "The chosen labels may still be right: check some."
            )
        if self.written:
            lines.append(f"Wrote {self.output}")
        else:
            lines.append(f"The last shard to finish writes {self.output}.")
        return "\n".join(lines)
