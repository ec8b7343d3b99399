"""The openai client, set up so that it talks only to the user's own server."""

import httpx2
import openai

from shardlab.endpoint import CONNECT_TIMEOUT_S, Endpoint

_ANSWER_TIMEOUT_S = 600
_NEEDED_HEADERS = ("host", "accept", "content-type", "content-length", "user-agent")


def openai_client(endpoint: Endpoint) -> openai.AsyncOpenAI:
    """A client that never retries, follows no redirect, and sends only the key for this server."""
    authorization = endpoint.key_header()

    async def replace_headers(request: httpx2.Request) -> None:
        # openai adds headers from the environment, which are meant for OpenAI's own service.
        for name in list(request.headers):
            if name not in _NEEDED_HEADERS:
                del request.headers[name]
        request.headers.update(authorization)

    transport = None
    if endpoint.socket:
        transport = httpx2.AsyncHTTPTransport(uds=endpoint.socket, verify=endpoint.certificates)
    http_client = httpx2.AsyncClient(
        transport=transport,
        trust_env=endpoint.may_use_proxy,
        verify=endpoint.certificates,
        event_hooks={"request": [replace_headers]},
    )
    return openai.AsyncOpenAI(
        base_url=str(endpoint.url),
        api_key="unused",  # openai needs one, but `replace_headers` decides what is sent
        max_retries=0,
        timeout=httpx2.Timeout(_ANSWER_TIMEOUT_S, connect=CONNECT_TIMEOUT_S),
        http_client=http_client,
    )
