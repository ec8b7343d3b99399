"""Which of the user's keys a server gets."""

import os
import re

import httpx

from shardlab import InputError

OWN = "VLLM_API_KEY"
OPENAIS = "OPENAI_API_KEY"
_NAMED_SERVER = "OPENAI_BASE_URL"
_OPENAI_HOST = re.compile(r"([a-z0-9-]+\.)?api\.openai\.com")  # such as eu.api.openai.com
_DEFAULT_PORTS = {"http": 80, "https": 443}
_SHORTEST_HIDDEN_KEY = 6  # a shorter key is a placeholder, and may be part of ordinary words


def _value(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port or _DEFAULT_PORTS.get(url.scheme)


def _is_openai(url: httpx.URL) -> bool:
    scheme, host, port = _origin(url)
    return scheme == "https" and port == 443 and bool(_OPENAI_HOST.fullmatch(host))


def _is_named_server(url: httpx.URL) -> bool:
    try:
        return _origin(httpx.URL(_value(_NAMED_SERVER))) == _origin(url)
    except (httpx.InvalidURL, UnicodeError):
        return False


def variables_for(url: httpx.URL | None, is_nearby: bool) -> tuple[str, ...]:
    """The variables whose key may go to this server, the first choice first. None is a socket."""
    if url is not None and _is_openai(url):
        return OPENAIS, OWN
    if url is not None and _is_named_server(url):
        # If both keys are set, an outside provider gets OpenAI's, and a nearby server vLLM's.
        return (OWN, OPENAIS) if is_nearby else (OPENAIS, OWN)
    return (OWN,)


def _first_set(variables: tuple[str, ...]) -> str | None:
    return next((variable for variable in variables if _value(variable)), None)


def header(variables: tuple[str, ...]) -> dict[str, str]:
    """The header that carries the first key that is set. It is empty if none is."""
    variable = _first_set(variables)
    if variable is None:
        return {}
    key = _value(variable)
    if not re.fullmatch(r"[!-~]+", key):
        raise InputError(f"The key in {variable} has spaces or unusual characters. Set it again.")
    return {"Authorization": f"Bearer {key}"}


def advice(variables: tuple[str, ...]) -> str:
    """What to do about a server that has refused the request."""
    sent = _first_set(variables)
    way_out = f"Put its key in {variables[0]}."
    if sent:
        return f"It got the key in {sent}. {way_out}"
    if _value(OPENAIS):
        return (
            f"{way_out} The key in {OPENAIS} was not sent: it goes only to OpenAI, "
            f"and to the server that {_NAMED_SERVER} names."
        )
    return way_out


def hidden_in(text: str) -> str:
    """The text without either key. The longer goes first, as it may contain the other."""
    for key in sorted((_value(OWN), _value(OPENAIS)), key=len, reverse=True):
        if len(key) >= _SHORTEST_HIDDEN_KEY:
            text = text.replace(key, "***")
    return text
