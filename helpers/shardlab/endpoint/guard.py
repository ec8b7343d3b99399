"""A port on which every request needs a key: for sharing a server, and for the chat page."""

import base64
import contextlib
import hmac
import os
import secrets
import socket
from collections.abc import AsyncIterator
from pathlib import Path

import httpx
import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from shardlab import InputError

_FORWARDED_HEADERS = ("content-type", "accept")
_KEY_BYTES = 16
_MOST_WAITING_CONNECTIONS = 1024


def new_key(path: Path) -> str:
    """Make a key, and keep it in a file that only this user can read."""
    key = secrets.token_hex(_KEY_BYTES)
    path.unlink(missing_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with os.fdopen(descriptor, "w") as file:
        file.write(f"{key}\n")
    return key


def _offered_key(scope: Scope) -> bytes:
    """A program sends the key as a bearer token. A browser sends it as any user's password."""
    authorization = dict(scope["headers"]).get(b"authorization", b"")
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() != b"basic":
        return bytes(credentials)
    try:
        _, _, password = base64.b64decode(credentials).partition(b":")
    except ValueError:
        return b""
    return password


def _error(message: str, status: int) -> Response:
    """An error in the form of OpenAI's API."""
    return JSONResponse({"error": {"message": message}}, status)


def guarded(app: ASGIApp, key: str) -> ASGIApp:
    """An app that passes a request to `app` only if the request has the key."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or hmac.compare_digest(_offered_key(scope), key.encode()):
            await app(scope, receive, send)
            return
        refusal = _error("This server needs its key.", httpx.codes.UNAUTHORIZED)
        refusal.headers["WWW-Authenticate"] = 'Basic realm="the key is the password"'
        await refusal(scope, receive, send)

    return guard


async def _body_of(reply: httpx.Response) -> AsyncIterator[bytes]:
    async with contextlib.aclosing(reply):
        async for chunk in reply.aiter_bytes():
            yield chunk


async def _forwarded(request: Request, client: httpx.AsyncClient) -> Response:
    query = request.scope["query_string"] or None
    url = httpx.URL("http://localhost", path=request.scope["path"], query=query)
    headers = {name: value for name, value in request.headers.items() if name in _FORWARDED_HEADERS}
    body = await request.body()
    outgoing = client.build_request(request.method, url, headers=headers, content=body)
    try:
        reply = await client.send(outgoing, stream=True)
    except httpx.TransportError:
        return _error("The server behind this port has ended.", httpx.codes.BAD_GATEWAY)
    media_type = reply.headers.get("content-type")
    return StreamingResponse(_body_of(reply), reply.status_code, media_type=media_type)


def forwarding(path: str) -> ASGIApp:
    """An app that passes each request to the Unix socket at `path`, and streams the answer back."""
    limits = httpx.Limits(max_keepalive_connections=0)
    transport = httpx.AsyncHTTPTransport(uds=path, limits=limits)
    client = httpx.AsyncClient(transport=transport, timeout=None, trust_env=False)

    async def forward(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            response = await _forwarded(Request(scope, receive), client)
            await response(scope, receive, send)

    return forward


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), backlog=_MOST_WAITING_CONNECTIONS)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on port {port} ({error}). Give another --port, or 0 for any."
        ) from error


def serve(app: ASGIApp, key: str, listener: socket.socket) -> None:
    """Serve `app` behind the key, until interrupted."""
    config = uvicorn.Config(
        guarded(app, key), log_level="error", ws="none", timeout_graceful_shutdown=1
    )
    uvicorn.Server(config).run([listener])
