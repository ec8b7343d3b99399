"""Telling a damaged file from the other reasons for which a library stops reading it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shardlab import InputError, ShardlabError

# In the words of expat, C++ and zstd, whose errors do not arrive as a MemoryError.
_NO_MEMORY = re.compile("out of memory|bad_alloc|not enough memory", re.IGNORECASE)


@contextmanager
def reported(path: Path, kind: str, advice: str) -> Iterator[None]:
    """A damaged file can fail anywhere in a library, and with any kind of error."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause:  # openpyxl turns any error into one of its own, even an order to stop
            if isinstance(cause, ShardlabError):
                raise cause from None
            if isinstance(cause, MemoryError) or _NO_MEMORY.search(str(cause)):
                raise MemoryError from error
            cause = cause.__context__
        raise InputError(f"{path} is not a readable {kind} ({error}). {advice}") from error
