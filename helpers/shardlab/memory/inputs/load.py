"""The requests for which a speed is estimated."""

from dataclasses import dataclass

from shardlab import InputError

_MOST = 10**12
# A server refuses each request that is longer than its context, and real lengths vary widely.
_LEAST_TIMES_THE_MEAN = 4
_AMPLE_TIMES_THE_MEAN = 8
_LEAST_AMPLE_CONTEXT = 8192


@dataclass(frozen=True)
class Load:
    """The two lengths are means over all requests."""

    input_tokens: int
    output_tokens: int
    concurrency: int | None = None  # over all replicas; None means as many as they can take
    rows: int | None = None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def least_context(self) -> int:
        return _LEAST_TIMES_THE_MEAN * self.tokens

    @property
    def ample_context(self) -> int:
        """A power of two."""
        wanted = max(_LEAST_AMPLE_CONTEXT, _AMPLE_TIMES_THE_MEAN * self.tokens)
        return 1 << (wanted - 1).bit_length()

    @property
    def tokens_halfway(self) -> float:
        """A running request's mean length."""
        return self.input_tokens + self.output_tokens / 2

    @property
    def at_once(self) -> int | None:
        """The most requests that are sent and not yet answered."""
        return min(filter(None, (self.concurrency, self.rows)), default=None)


def from_user(
    input_tokens: int | None, output_tokens: int | None, concurrency: int | None, rows: int | None
) -> Load | None:
    """None if the user has asked for no speed."""
    given = {
        "--input-tokens": input_tokens,
        "--output-tokens": output_tokens,
        "--concurrency": concurrency,
        "--rows": rows,
    }
    for option, count in given.items():
        if count is not None and not 1 <= count <= _MOST:
            raise InputError(f"{option} must be from 1 to {_MOST:,}, not {count}.")
    if not any(given.values()):
        return None
    if input_tokens is None or output_tokens is None:
        raise InputError(
            "A speed depends on the mean lengths of the prompts and the answers. "
            "Give both, such as: --input-tokens 500 --output-tokens 200"
        )
    return Load(input_tokens, output_tokens, concurrency, rows)
