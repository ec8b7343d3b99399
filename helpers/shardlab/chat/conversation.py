"""A chat with its history. The server remembers nothing, so every turn sends all of it."""

import math
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from http import HTTPStatus
from typing import Any

from shardlab import InputError, ShardlabError
from shardlab.chat.message import STOPPED, Message, Piece, encodable
from shardlab.endpoint import Endpoint, Reply, complaint, safe_to_show
from shardlab.endpoint.server_errors import as_sentence, message_in

_SIGNS_OF_TOO_LONG = ("context length", "model length", "max_model_len")
# The openai client does not say whether a stream reached its end, but the finish reason does.
_UNFINISHED = (None, "abort", "error")
_CHECK_THE_JOB = "Check that the job and the tunnel still run."
_READ_THE_LOG = "Its log has the cause. To find it, run: shardlab explain LOG"
_FROM_A_PROXY = (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)


class Conversation:
    """A chat with one server.

    Args:
        server: The server's URL, or the path of its socket. Its key, if it needs one, is taken
            from VLLM_API_KEY.
        model: The model's name on that server. By default, the server is asked for it.
        system: A system message, which is sent before the history. By default there is none.
        max_new_tokens: The most tokens of one answer. By default, the server decides.
        temperature: How random the answers are; 0 always takes the likeliest token. By default,
            the server decides.

    Attributes:
        model: The model's name.
        history: The questions and answers so far, as dicts with "role" and "content". Clear it
            to start again.
        cut_short: Whether the last answer reached a limit on tokens.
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
        self.model = model or self._endpoint.model()
        self._opening = [{"role": "system", "content": system}] if system else []
        self._settings: dict[str, float] = {}
        if max_new_tokens is not None:
            self._settings["max_tokens"] = max_new_tokens
        if temperature is not None:
            self._settings["temperature"] = temperature
        self.history: list[dict[str, str]] = []
        self.cut_short = False

    def ask(self, text: str) -> Iterator[str]:
        """Yield the answer piece by piece.

        A turn that fails or is abandoned leaves the history as it was.

        Args:
            text: The question. It is sent when the first piece is asked for.
        """
        given = 0
        with closing(self.turn(text, is_stopped=lambda: False)) as turn:
            for answer in turn:
                if len(answer["content"]) > given:
                    yield answer["content"][given:]
                    given = len(answer["content"])

    def turn(self, text: str, is_stopped: Callable[[], bool]) -> Generator[Message, None, None]:
        """Like `ask`, but for a chat window: yield the whole answer so far.

        That happens whenever the answer grows, and also several times a second while it does not.

        Args:
            text: The question.
            is_stopped: Is called before each yield. If it returns True, the answer ends there,
                and what has come of it stays in the history.
        """
        question = {"role": "user", "content": encodable(text)}
        answer = Message(role="assistant", content="")
        request = {"model": self.model, "messages": [*self._opening, *self.history, question]}
        finish_reason = None
        with closing(self._pieces(request | self._settings)) as pieces:
            for piece in pieces:
                if is_stopped():
                    finish_reason = STOPPED
                    break
                finish_reason = piece.finish_reason or finish_reason
                answer["content"] += piece.text
                answer.thinking += piece.thinking
                answer.silence = piece.silence
                yield answer
        if finish_reason in _UNFINISHED:
            raise ShardlabError(f"The answer broke off. {_CHECK_THE_JOB}")
        answer.finish_reason = finish_reason
        self.cut_short = finish_reason == "length"
        if finish_reason != STOPPED or answer["content"] or answer.thinking:
            self.history += [question, answer]

    def _pieces(self, request: dict[str, Any]) -> Generator[Piece, None, None]:
        import openai  # this takes a second, so only a chat pays for it

        from shardlab.chat import stream

        try:
            yield from stream.pieces(self._endpoint, request)
        except openai.APIStatusError as error:
            raise self._refusal(error.response) from None  # openai's error may quote the key
        except openai.APIConnectionError as error:
            raise self._no_answer(error.__cause__ or error) from error
        except openai.APIError as error:
            message = as_sentence(safe_to_show(message_in(error.body)) or "it gave no reason")
            raise ShardlabError(
                f"The server failed during the answer: {message} {_READ_THE_LOG}"
            ) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:  # not a chat's chunks
            raise self._no_answer(error) from error

    def _no_answer(self, cause: BaseException) -> ShardlabError:
        detail = safe_to_show(str(cause)) or "the connection broke or timed out"
        return ShardlabError(f"No answer from {self._endpoint} ({detail}). {_CHECK_THE_JOB}")

    def _refusal(self, reply: Reply) -> ShardlabError:
        """The error for a reply that is not an answer. It is returned, and never raised here."""
        status, message = reply.status_code, complaint(reply)
        try:
            self._endpoint.check(reply)
        except InputError as error:
            return error
        if "default chat template" in message:
            return InputError(
                f"{self.model} is a base model: it continues text, and cannot chat. "
                "Serve an instruct one."
            )
        reason = f"HTTP {status}: {message or 'it gave no reason'}"
        is_too_large = status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        if is_too_large or any(sign in message for sign in _SIGNS_OF_TOO_LONG):
            way_out = "Shorten the message"
            if self.history:
                way_out += " or clear the conversation"
            if "max_tokens" in self._settings:
                way_out += ", or lower the limit on new tokens"
            return InputError(f"That is too long for the server. {way_out}. ({reason})")
        if status < HTTPStatus.BAD_REQUEST:
            return ShardlabError(
                f"{self._endpoint} sends a web page, and not an answer ({reason}). "
                "Check the address, and whether a proxy wants you to sign in."
            )
        if status < HTTPStatus.INTERNAL_SERVER_ERROR:
            return InputError(f"The server refuses the request ({reason}).")
        if status in _FROM_A_PROXY:
            return ShardlabError(f"A proxy cannot reach the server ({reason}). {_CHECK_THE_JOB}")
        return ShardlabError(f"The server has failed ({reason}). {_READ_THE_LOG}")
