"""Reaching a server with OpenAI's API, by URL or by Unix socket."""

import ipaddress
import os
import re
from typing import Any, Protocol

import httpx

from shardlab import InputError, ShardlabError
from shardlab.endpoint import keys
from shardlab.endpoint.server_errors import as_sentence, message_in
from shardlab.plumbing.paths import exists, user_path

CONNECT_TIMEOUT_S = 20
_LONGEST_TIMEOUT_S = 10**6  # a socket refuses an infinite or very large timeout
_MODELS_TIMEOUT_S = 30
_LONGEST_COMPLAINT = 400
_MOST_MODELS_NAMED = 8
_HOST_AND_PORT = re.compile(r"(\[[\da-f:]+\]|[^/]+):\d+(/|$)")


class Reply(Protocol):
    """A response of httpx, or of httpx2, which the openai client uses."""

    status_code: int

    @property
    def is_redirect(self) -> bool: ...

    @property
    def text(self) -> str: ...


def safe_to_show(text: str) -> str:
    """A server's text as one short line without the user's keys, which some servers quote."""
    one_line = " ".join(keys.hidden_in(text).split())
    return one_line[:_LONGEST_COMPLAINT]


def complaint(reply: Reply) -> str:
    """The error message in a reply, in a form that is safe to show."""
    return safe_to_show(message_in(reply.text))


def _is_nearby(host: str) -> bool:
    """Whether the host is this machine or in this cluster."""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".localhost", ".local", ".internal"))


def _socket_path(text: str) -> str:
    path = user_path(text)
    if not exists(path) or not path.is_socket():
        raise InputError(
            f"There is no socket at {text} on this machine. Give a URL such as "
            "http://localhost:8000, or run this on the node where the server's socket is."
        )
    return str(path)


def _api_url(text: str) -> httpx.URL:
    """The root of the API, such as http://host:8000/v1/, from any usual way to write it."""
    example = "Write it like http://localhost:8000."
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL as error:
        raise InputError(f"The server's address is not a URL. {example}") from error
    if url.userinfo or url.query:
        raise InputError(
            f"Give the server's URL without a password or query. A key goes in {keys.OWN}."
        )
    if url.scheme not in ("http", "https") or not url.host:
        raise InputError(f"{text} is not a web address. {example}")
    root = re.sub(r"/(chat/completions|completions|models)$", "", url.path.rstrip("/"))
    if not re.search(r"/v\d", root):
        root += "/v1"
    return url.copy_with(path=f"{root}/")


class Endpoint:
    """A server's address: a URL, HOST:PORT, or the path of a Unix socket."""

    def __init__(self, address: str | os.PathLike[str]) -> None:
        self._text = os.fspath(address)
        self.socket: str | None = None
        place = re.sub(r"^(http\+)?unix:(//)?", "", self._text)
        if "://" in place or _HOST_AND_PORT.match(place):
            self.url = _api_url(place)
        else:
            self.socket = _socket_path(place)
            self.url = _api_url("localhost")
        is_nearby = _is_nearby(self.url.host)
        self._key_variables = keys.variables_for(None if self.socket else self.url, is_nearby)
        # A proxy for the internet cannot reach this machine or this cluster.
        self.may_use_proxy = not is_nearby
        # The certificates take a megabyte, so all clients share one copy.
        self.certificates = httpx.create_ssl_context()

    def __str__(self) -> str:
        return self._text

    def key_header(self) -> dict[str, str]:
        """The header that carries the user's key for this server. It is empty if there is none."""
        return keys.header(self._key_variables)

    def client(self, timeout_s: float = 600) -> httpx.Client:
        """A client that sends the key. Its paths are relative to the root of the API."""
        if not timeout_s > 0:  # this also refuses nan
            raise InputError(f"The timeout must be more than 0 seconds, not {timeout_s}.")
        timeout_s = min(timeout_s, _LONGEST_TIMEOUT_S)
        transport = None
        if self.socket:
            transport = httpx.HTTPTransport(uds=self.socket, verify=self.certificates)
        return httpx.Client(
            base_url=self.url,
            transport=transport,
            headers=self.key_header(),
            timeout=httpx.Timeout(timeout_s, connect=min(timeout_s, CONNECT_TIMEOUT_S)),
            trust_env=self.may_use_proxy,
            verify=self.certificates,
        )

    def check(self, reply: Reply) -> None:
        """Raise for a refusal that every other request would get too."""
        status = reply.status_code
        if status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            raise InputError(
                f"{self} refuses the request (HTTP {status}). {keys.advice(self._key_variables)}"
            )
        if status in (httpx.codes.NOT_FOUND, httpx.codes.METHOD_NOT_ALLOWED) or reply.is_redirect:
            raise InputError(
                f"{self} answers HTTP {status}: {as_sentence(complaint(reply))} "
                "Check the address and the model's name."
            )

    def listing(self) -> list[dict[str, Any]]:
        """The entries of /v1/models. Each has its model's name, as text, under "id"."""
        try:
            with self.client(_MODELS_TIMEOUT_S) as client:
                reply = client.get("models")
            self.check(reply)
            if reply.is_server_error:
                raise ShardlabError(
                    f"{self} answers HTTP {reply.status_code}: {as_sentence(complaint(reply))} "
                    "Its server is not ready yet, or has ended."
                )
            return [{**entry, "id": str(entry["id"])} for entry in reply.json()["data"]]
        except httpx.RequestError as error:
            raise ShardlabError(
                f"No server answers at {self} ({error}). "
                "It is not ready yet, or its job or tunnel has ended."
            ) from error
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{self} does not list its models. Name one with --model.") from error

    def model(self) -> str:
        """The name of the one model that the server serves."""
        names: list[str] = [entry["id"] for entry in self.listing()]
        if len(names) != 1:
            listed = ", ".join(names[:_MOST_MODELS_NAMED])
            raise InputError(f"{self} serves {len(names)} models: {listed}. Name one with --model.")
        return names[0]
