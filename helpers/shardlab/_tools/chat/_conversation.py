"""A chat with its history. The server remembers nothing, so every turn sends all of it."""

import math
import os
from collections.abc import Iterator
from typing import Any

from shardlab._basics.errors import InputError, ShardlabError
from shardlab._tools.serving.endpoint import Endpoint, Reply, complaint, safe_to_show

_SIGNS_OF_TOO_LONG = ("context length", "model length", "max_model_len")
# The openai client does not say whether a stream reached its end, but the finish reason does.
_UNFINISHED = (None, "abort", "error")
_CHECK_THE_JOB = "Check that the job and the tunnel still run."


class Conversation:
    """A chat with one server. `server` is a URL or a socket's path.

    Without `model`, the model's name is taken from the server.
    """

    def __init__(
        self,
        server: str | os.PathLike[str],
        *,
        model: str | None = None,
        system: str | None = None,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
    ) -> None:
        if temperature is not None and not math.isfinite(temperature):
            raise InputError(f"The temperature must be a number such as 0.7, not {temperature}.")
        self._endpoint = Endpoint(server)
        self._endpoint.warn_about_key()
        self.model = model or self._endpoint.model()
        self._opening = [{"role": "system", "content": system}] if system else []
        self._settings: dict[str, float] = {}
        if max_new_tokens is not None:
            self._settings["max_tokens"] = max_new_tokens
        if temperature is not None:
            self._settings["temperature"] = temperature
        self.history: list[dict[str, str]] = []
        self.cut_short = False  # whether the last answer reached a limit on tokens

    def ask(self, text: str) -> Iterator[str]:
        """Yield the answer piece by piece.

        A turn that fails or is abandoned leaves the history as it was.
        """
        question = {"role": "user", "content": text}
        answer = ""
        finish_reason = None
        for piece, reason in self._stream([*self._opening, *self.history, question]):
            finish_reason = reason or finish_reason
            if piece:
                answer += piece
                yield piece
        if finish_reason in _UNFINISHED:
            raise ShardlabError(f"The answer broke off. {_CHECK_THE_JOB}")
        self.cut_short = finish_reason == "length"
        self.history += [question, {"role": "assistant", "content": answer}]

    def _stream(self, messages: list[Any]) -> Iterator[tuple[str, str | None]]:
        """The text and the finish reason of each chunk that the server sends."""
        import openai  # this takes a second, so only a chat pays for it

        from ._client import openai_client

        try:
            with openai_client(self._endpoint) as client:
                chunks = client.chat.completions.create(
                    model=self.model, messages=messages, stream=True, **self._settings
                )
                for chunk in chunks:
                    if chunk.choices:  # a chunk with only the token counts has none
                        choice = chunk.choices[0]
                        yield str(choice.delta.content or ""), choice.finish_reason
        except openai.APIStatusError as error:
            raise self._refusal(error.response) from None  # openai's error may quote the key
        except openai.APIConnectionError as error:
            raise self._no_answer(error.__cause__ or error) from error
        except openai.APIError as error:
            message = safe_to_show(str(error.body))
            raise ShardlabError(f"The server failed during the answer: {message}") from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:  # not a chat's chunks
            raise self._no_answer(error) from error

    def _no_answer(self, cause: BaseException) -> ShardlabError:
        detail = safe_to_show(str(cause))
        return ShardlabError(f"No answer from {self._endpoint} ({detail}). {_CHECK_THE_JOB}")

    def _refusal(self, reply: Reply) -> ShardlabError:
        """The error for a reply with an error status. It is returned, and never raised here."""
        try:
            self._endpoint.check(reply)
        except InputError as error:
            return error
        message = complaint(reply)
        if "default chat template" in message:
            return InputError(
                f"{self.model} is a base model: it continues text, and cannot chat. "
                "Serve an instruct one."
            )
        if not any(sign in message for sign in _SIGNS_OF_TOO_LONG):
            return InputError(message)
        way_out = "Clear the conversation" if self.history else "Shorten the message"
        if "max_tokens" in self._settings:
            way_out += ", or lower the limit on new tokens"
        return InputError(f"That is too long for the server. {way_out}. {message}")
