"""What a random sample of the rows says about the whole file."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from shardlab.batch.progress.pace import Pace, duration_text, gpu_hours_text
from shardlab.batch.progress.saved_answers import State, state_of
from shardlab.batch.request import CUT_SHORT, Answer
from shardlab.plumbing.units import with_unit

MOST_LABELS_SHOWN = 20
MOST_TEXTS_SHOWN = 5
LONGEST_TEXT_SHOWN = 50
SHORTEST_RELIABLE_S = 60
LOW_LABEL_MASS = 0.5


@dataclass(frozen=True)
class Pilot:
    """The result of --pilot. A time is None if no run has measured it."""

    rows: int  # that were asked
    whole_rows: int
    counts: dict[str, int]  # of each label, or of the commonest answers; the largest first
    cut_short_share: float  # with the rows that ended in their thinking
    prompt_tokens: float  # the mean for a row
    completion_tokens: float
    label_mass: float | None  # the probability of all labels together, at the median
    pilot_seconds: float | None  # this and `seconds` leave out the start-up
    seconds: float | None  # for the whole file
    startup_seconds: float | None
    gpus: int | None

    @property
    def gpu_hours(self) -> float | None:
        """For the whole file, without the start-up."""
        if self.seconds is None or self.gpus is None:
            return None
        return self.gpus * self.seconds / 3600

    def _lines_on_answers(self) -> list[str]:
        lines = []
        for text, times in list(self.counts.items())[:MOST_LABELS_SHOWN]:
            lines.append(f"{times:7,} {times / self.rows:4.0%}  {text}")
        if len(self.counts) > MOST_LABELS_SHOWN:
            lines.append(f"and {len(self.counts) - MOST_LABELS_SHOWN} rarer labels")
        lines.append(
            f"Cut short: {self.cut_short_share:.0%}. A row has {self.prompt_tokens:,.0f} tokens "
            f"in and {self.completion_tokens:,.0f} out, on average."
        )
        if self.label_mass is not None and self.label_mass < LOW_LABEL_MASS:
            share = f"only {self.label_mass:.1%}" if self.label_mass >= 0.001 else "under 0.1%"
            lines.append(
                f"All labels together had {share} of the model's probability, "
                "at the median. So the model would rather write something else. "
                "The labels may still be right: check some."
            )
        return lines

    def _lines_on_time(self) -> list[str]:
        if self.seconds is None or self.startup_seconds is None or self.pilot_seconds is None:
            return ["No time was measured. A pilot with more rows would measure it."]
        whole = f"All {self.whole_rows:,} rows would take about {duration_text(self.seconds)}"
        start = f"Each start adds {duration_text(self.startup_seconds)}"
        if self.gpus and self.gpu_hours is not None:
            gpus = with_unit(self.gpus, "GPUs")
            whole += f", which is {gpu_hours_text(self.gpu_hours)} on {gpus}"
            start += f" ({gpu_hours_text(self.gpus * self.startup_seconds / 3600)})"
        elif self.gpus == 0:
            whole += " on this CPU, and use no GPU-hours"
        else:
            whole += f", which is {gpu_hours_text(self.seconds / 3600)} for each GPU of the server"
            start = "The server's start-up is not included"
        lines = [f"{whole}. {start}."]
        if self.pilot_seconds < SHORTEST_RELIABLE_S:
            lines.append(
                f"That comes from only {duration_text(self.pilot_seconds)} of work, so it is "
                "rough. A larger --pilot keeps the engine full, and is more exact."
            )
        return lines

    def __str__(self) -> str:
        if not self.rows:
            return "The pilot has no answers to report."
        lines = [*self._lines_on_answers(), *self._lines_on_time()]
        lines.append("For all rows, run the same command without --pilot. These results are kept.")
        return "\n  ".join([f"Pilot, on {self.rows:,} rows chosen at random:", *lines])


def _counts(answers: list[Answer], labels: tuple[str, ...]) -> dict[str, int]:
    responses = [answer["response"] for answer in answers if "response" in answer]
    if labels:
        counts = Counter(dict.fromkeys(labels, 0))
        counts.update(responses)
        return dict(counts.most_common())
    starts = Counter(repr(response[:LONGEST_TEXT_SHOWN]) for response in responses)
    return dict(starts.most_common(MOST_TEXTS_SHOWN))


def of(sample: list[Answer], whole_rows: int, pace: Pace | None, labels: tuple[str, ...]) -> Pilot:
    """`pace` is that of the latest run that asked the engine something."""
    answers = [answer for answer in sample if state_of(answer) != State.FAILED]
    masses = [answer["label_mass"] for answer in answers if "label_mass" in answer]

    def mean(values: Iterable[float | None]) -> float:
        return sum(filter(None, values)) / max(1, len(answers))

    seconds = None
    if pace and pace.asked:
        seconds = whole_rows / pace.rows_per_s
        # A run that redid only the rows that were cut short has measured the longest ones.
        if pace.redone and pace.completion_tokens:
            tokens = mean(answer.get("completion_tokens") for answer in answers)
            seconds *= tokens / (pace.completion_tokens / pace.asked)
    return Pilot(
        rows=len(answers),
        whole_rows=whole_rows,
        counts=_counts(answers, labels),
        cut_short_share=mean(answer["finish_reason"] == CUT_SHORT for answer in answers),
        prompt_tokens=mean(answer.get("prompt_tokens") for answer in answers),
        completion_tokens=mean(answer.get("completion_tokens") for answer in answers),
        label_mass=median(masses) if masses else None,
        pilot_seconds=pace.work_s if pace else None,
        seconds=seconds,
        startup_seconds=pace.start_s if pace else None,
        gpus=pace.gpus if pace else None,
    )
