"""One pass over a file's prompts: which rows ask something, and a digest of what they ask."""

import hashlib
import json
from dataclasses import dataclass, field
from itertools import takewhile

from shardlab.batch.read.input_file import Input
from shardlab.batch.read.prompts import Asked, Prompts
from shardlab.batch.request import EmptyRow, RowError

_LONGEST_SHARED_START = 2**16  # bytes; more is not looked at
# The digest is stored, so the text that it is made of must never change.
_as_text = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode
_FAULTY_ROW = b"error\n"


def _are_equal(pair: tuple[int, int]) -> bool:
    return pair[0] == pair[1]


@dataclass
class Sizes:
    """How much the rows ask for. The bytes are those of the prompts as JSON."""

    rows: int = 0  # that make a request
    prompt_bytes: int = 0  # of all rows
    shared_start: bytes = b""  # of all prompts
    new_tokens: int = 0  # the sum of the rows' limits
    longest_request: int = 0  # a prompt's bytes and its limit of new tokens
    most_stop_texts: int = 0
    has_parts: bool = False  # a message that is a list of parts, such as text and an image
    own_settings: set[str] = field(default_factory=set)

    def add(self, asked: Asked, text: bytes, usual_limit: int) -> None:
        if not self.rows:
            self.shared_start = text[:_LONGEST_SHARED_START]
        elif not text.startswith(self.shared_start):
            pairs = zip(self.shared_start, text, strict=False)
            self.shared_start = bytes(one for one, _ in takewhile(_are_equal, pairs))
        limit = asked.settings.get("max_tokens", usual_limit)
        self.rows += 1
        self.prompt_bytes += len(text)
        self.new_tokens += limit
        self.longest_request = max(self.longest_request, len(text) + limit)
        self.most_stop_texts = max(self.most_stop_texts, len(asked.settings.get("stop", ())))
        self.own_settings.update(asked.settings)
        if not isinstance(asked.prompt, str):
            self.has_parts |= any(isinstance(one.get("content"), list) for one in asked.prompt)


class Rows:
    """The digest changes only with what is asked. Other columns and empty rows do not enter it.

    All rows but the blank ones have a number, counted from 0.
    """

    def __init__(self, source: Input, prompts: Prompts, max_new_tokens: int) -> None:
        self.asks = bytearray()  # for each row, blank ones included, whether it needs a result
        self.empty_numbers: list[int] = []
        self.sizes = Sizes()
        digest = hashlib.sha256()
        for number, line in source.with_blank_rows():
            self.asks.append(False)
            if number is None:
                continue
            try:
                asked = prompts.asked(json.loads(line))
            except EmptyRow:
                self.empty_numbers.append(number)
                continue
            except RowError:
                digest.update(_FAULTY_ROW)
            else:
                text = _as_text(asked.prompt).encode(errors="surrogatepass")
                self.sizes.add(asked, text, max_new_tokens)
                digest.update(text)
                if asked.settings:
                    digest.update(_as_text(asked.settings).encode(errors="surrogatepass"))
                digest.update(b"\n")
            self.asks[-1] = True
        self.digest = digest.hexdigest()
