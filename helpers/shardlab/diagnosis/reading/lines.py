"""One line of a log: which process wrote it, at which level, and whether it is a message at all."""

import re
from dataclasses import dataclass
from functools import cached_property

from shardlab.plumbing.secrets import redact

REACH = 1500  # of a longer line, only this many characters on each side of a match are read
_TYPICAL_LINE = 300  # characters; it limits how far back the earlier lines are looked for
_ERROR_WITHIN = 300  # an error's marker is within a line's first so many characters
_LEVEL_WITHIN = 400  # and so is its log level
_CHAIN_WITHIN = 500  # characters between an exception and Python's note that another follows
_FRAME_LINES = 12  # between an exception and the last frame of its traceback
_TRACEBACK_LINES = 40
_WHOLE_TRACEBACK_LINES = 600  # with the lines of other processes among them
_MESSAGE_LINES = 12  # between a line of an exception's message and the last frame
_CONTEXT_LINES_BEFORE = 100
_CONTEXT_LINES_AFTER = 12
_CONTEXT_LINES_AFTER_CHAINED = 60

_PREFIX = re.compile(
    r"(?: {0,3}(?P<task>\d{1,5}): "  # srun --label
    r"| ?\[(?:rank|default)(?P<rank>\d+)\]: ?"  # torchrun
    r"|\[pod/\S+\] "  # kubectl
    r"|[\w.-]+ +\| (?=\S)"  # Docker Compose
    r"|\((?P<name>[\w:.-]+) pid=\d+[^)]{0,40}\) ?"  # vLLM's and Ray's processes
    r"|\d{4}-\d\d-\d\dT[\d:.+-]+Z? "  # a time stamp
    r"|(?:INFO|DEBUG|WARNING|ERROR|CRITICAL) [\d-]+ [\d:.]+ \[?[\w./-]+:\d+\] ?"  # vLLM's logger
    r"){0,9}"
)
_LEVEL = re.compile(
    r"(?P<quiet>(?<![=\w])(?:INFO|DEBUG|WARN|WARNING|[Ww]arning(?=:|\])|[A-Z]\w{0,40}Warning)\b"
    r"|(?<![\w-])[WI]\d{3,4} \d|\[[WI] |\d [WI] \w)"
    r"|\b(?:ERROR|CRITICAL|FATAL|error:)|(?:Error|Exception):"
)
# transformers prints its warnings with no level, so they are known by their wording.
_WARNING_WORDS = re.compile(
    r"(?i)\b(?:retrying|will retry|trying again|trying to resume|falling back|while requesting"
    r"|consider installing|will result in|can lead to|are unavailable|will be ignored|skipping"
    r"|error while downloading from|we will default to|we will skip|will override"
    r"|will lead to slow)\b"
)
_QUOTED = re.compile(
    r"""\s*(?:File ["/~]|raise\b|except\b|assert |[│❱#]|-+> ?\d+ |\++ (?!Exception)"""
    r"""|(?:logger|warnings)\.\w+\()"""
    r"""|\s{2,}(?:\d+ (?!\|)|f?"[^"]*",?\s*$)"""
    r"""|(?:Prompt|Generated text|Output|Response|Answer): """
)
_EXCEPTION = re.compile(
    r"(?:^|[\s\]|])(?:\w+\.){0,9}(?!Error\b)[A-Z]\w*(?:(?<=Error)|(?<=Exception))"
    r"(?:\(\w+\))?(?: ?:|\s*$)"
    r"|^FATAL[: ] "
)
_LOGGED_ERROR = re.compile(
    r"\b(?:ERROR|CRITICAL|FATAL|FAILED:)|(?:^|[:\]] |fatal )(?:[Ee]rror|fatal): (?![\d.]+\s*$)"
)
_IGNORED_BY_PYTHON = re.compile(
    r"Exception ignored|Logging error|atexit|_report_usage|usage_lib\.py|in __del__"
    r"|resource_tracker\.py|_run_finalizers"
)
_ADVICE = re.compile(
    r"(?:\b[Pp]lease|(?<=[.,!] )(?:Try|Consider|Make sure|Use|Set|Pass|Install|You can))"
    r" .+?(?=\. |\.?$)"
)
_FROM_VLLM = re.compile(
    r"\((?:EngineCore|APIServer|ApiServer|(?:Vllm|Ray)?Worker)[\w:.-]* pid="
    r"|[A-Z] [\d-]+ [\d:.]+ \[?[\w./-]+:\d+\]"
)
_FRAME = re.compile(r"""[\s|]*File ["/~]""")
_ASKS_FOR_A_BUG_REPORT = re.compile(r"report|issue|stack trace|bug")


@dataclass(frozen=True)
class Line:
    block: str
    start: int
    end: int

    @classmethod
    def around(cls, block: str, position: int) -> "Line":
        """The line that holds a position. A progress bar's carriage return ends a line too."""
        start = max(0, position - REACH)
        end = min(len(block), position + REACH)
        for line_break in "\r\n":
            previous_break = block.rfind(line_break, start, position)
            if previous_break >= 0:
                start = previous_break + 1
            next_break = block.find(line_break, position, end)
            if next_break >= 0:
                end = next_break
        return cls(block, start, end)

    @cached_property
    def text(self) -> str:
        return self.block[self.start : self.end]

    @cached_property
    def _prefix(self) -> re.Match[str]:
        match = _PREFIX.match(self.text)
        assert match  # it matches the empty string too
        return match

    @property
    def message(self) -> str:
        """The text without the prefixes of launchers and loggers."""
        return self.text[self._prefix.end() :]

    @property
    def process(self) -> str:
        """Who wrote the line, as far as its prefixes say."""
        labels = []
        if self._prefix["task"]:
            labels.append(f"task {self._prefix['task']}")
        if self._prefix["rank"]:
            labels.append(f"rank {self._prefix['rank']}")
        if self._prefix["name"]:
            labels.append(self._prefix["name"])
        return ", ".join(labels)

    def _lines_before(self, count: int) -> list[str]:
        start = max(0, self.start - _TYPICAL_LINE * count)
        whole_lines = self.block[start : self.start].split("\n")[:-1]
        return whole_lines[-count:]

    @property
    def surroundings(self) -> str:
        before = self._lines_before(_CONTEXT_LINES_BEFORE)
        # After a chained exception, the next traceback belongs to the same error.
        lines_after = _CONTEXT_LINES_AFTER_CHAINED if self.is_chained else _CONTEXT_LINES_AFTER
        from_here = self.block[self.start : self.end + _TYPICAL_LINE * lines_after].split("\n")
        return "\n".join(before + from_here[:lines_after])

    @property
    def last_frame(self) -> str:
        """The traceback's last `File ...` line before this line, or an empty string."""
        for text in reversed(self._lines_before(_FRAME_LINES)):
            if "File " in text:
                return text
        return ""

    @property
    def frames(self) -> list[str]:
        """The `File ...` lines of the traceback that ends in this line, outermost first."""
        frames: list[str] = []
        has_exception = self.is_exception
        earlier = [Line(text, 0, len(text)) for text in self._lines_before(_WHOLE_TRACEBACK_LINES)]
        own = [line for line in reversed(earlier) if line.process == self.process]
        for distance, line in enumerate(own):
            if _FRAME.match(line.message):
                frames.append(line.message.strip())
                continue
            is_too_far = not frames and distance >= _MESSAGE_LINES
            if is_too_far or "Traceback (most recent" in line.message:
                break
            if line.is_exception and not line.message.startswith("    "):
                if has_exception or frames:
                    break  # the frames before it are its own
                has_exception = True
        return frames[::-1] if has_exception else []

    @property
    def is_from_vllm(self) -> bool:
        """Whether its prefixes are those of vLLM's processes or of its logger."""
        return bool(_FROM_VLLM.search(self._prefix[0]))

    @property
    def advice(self) -> str:
        """The first sentence in which the message says what to do."""
        match = _ADVICE.search(redact(self.message).strip())
        if match is None or _ASKS_FOR_A_BUG_REPORT.search(match[0]):
            return ""
        return match[0]

    @property
    def is_quoted(self) -> bool:
        """Source code in a traceback, a traced shell command, or a model's answer."""
        if self.message.startswith("    ") and '  File "' in "".join(self._lines_before(1)):
            return True
        return bool(_QUOTED.match(self.message))

    @property
    def is_exception(self) -> bool:
        return bool(_EXCEPTION.search(self.message[:_ERROR_WITHIN]))

    @property
    def is_chained(self) -> bool:
        """Whether Python goes on to say that another exception was raised from this one."""
        return "above exception" in self.block[self.end : self.end + _CHAIN_WITHIN]

    @property
    def is_logged_error(self) -> bool:
        return bool(_LOGGED_ERROR.search(self.text[:_ERROR_WITHIN]) and self.message.strip())

    @property
    def is_quiet(self) -> bool:
        """A warning, a note, something that is tried again, or an exception that Python ignored."""
        level = _LEVEL.search(self.text[:_LEVEL_WITHIN])
        if level and level["quiet"]:
            return True
        if _WARNING_WORDS.search(self.text) and not _EXCEPTION.match(self.message):
            return True
        return self.is_exception and self._is_ignored_by_python

    @property
    def _is_ignored_by_python(self) -> bool:
        earlier_text = "\n".join(self._lines_before(_TRACEBACK_LINES))
        before, heading, frames = earlier_text.rpartition("Traceback (most recent")
        if not heading:
            return False
        if re.search(r"\wError: ", frames):
            return False  # the traceback belongs to that earlier exception
        introduction = "\n".join(before.split("\n")[-2:])
        return bool(_IGNORED_BY_PYTHON.search(introduction + frames))


def printable(text: str, limit: int) -> str:
    """The text without secrets or control characters, cut to `limit` characters."""
    text = text.replace("\t", " ")
    text = "".join(character for character in text if character.isprintable())
    text = redact(text).strip()
    if len(text) > limit:
        return f"{text[:limit]} [...]"
    return text
