"""A Hub on loopback that offers one model from the cache, so that a download needs no internet."""

import hashlib
import json
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

_COMMIT = hashlib.sha1(b"practice", usedforsecurity=False).hexdigest()


class PracticeHub(ThreadingHTTPServer):
    def __init__(self, model: str, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model
        self.files = {path.name: path for path in folder.iterdir() if path.is_file()}
        self.is_reachable = True
        self.refused = 0  # requests since it stopped being reachable

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that is stopped in the middle of a download is no fault."""


def _tag(name: str) -> str:
    return hashlib.sha1(name.encode(), usedforsecurity=False).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    server: PracticeHub

    def log_message(self, format: str, *args: object) -> None:
        """Requests are not printed."""

    def _begin(self, status: HTTPStatus, size: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(size), **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_json(self, content: object) -> None:
        body = json.dumps(content).encode()
        self._begin(HTTPStatus.OK, len(body), {"Content-Type": "application/json"})
        self.wfile.write(body)

    def _send_file(self, name: str) -> None:
        headers = {"X-Repo-Commit": _COMMIT}
        path = self.server.files.get(name)
        if path is None:
            self._begin(HTTPStatus.NOT_FOUND, 0, headers | {"X-Error-Code": "EntryNotFound"})
            return
        self._begin(HTTPStatus.OK, path.stat().st_size, headers | {"ETag": f'"{_tag(name)}"'})
        if self.command == "GET":
            with path.open("rb") as file:
                shutil.copyfileobj(file, self.wfile)

    def do_GET(self) -> None:
        hub = self.server
        path = unquote(urlsplit(self.path).path)
        api = f"/api/models/{hub.model}"
        if not hub.is_reachable:
            hub.refused += 1
            self._begin(HTTPStatus.SERVICE_UNAVAILABLE, 0, {})
        elif path.startswith(f"/{hub.model}/resolve/"):
            self._send_file(path.split("/", 5)[-1])
        elif path in (f"{api}/tree/main", f"{api}/tree/{_COMMIT}"):
            self._send_json(
                [
                    {"type": "file", "path": name, "size": file.stat().st_size, "oid": _tag(name)}
                    for name, file in hub.files.items()
                ]
            )
        elif path.startswith(f"{api}/tree/"):
            self._begin(HTTPStatus.NOT_FOUND, 0, {"X-Error-Code": "EntryNotFound"})
        elif path == api or path.startswith(f"{api}/revision/"):
            siblings = [{"rfilename": name} for name in hub.files]
            self._send_json({"id": hub.model, "sha": _COMMIT, "siblings": siblings})
        else:
            self._begin(HTTPStatus.NOT_FOUND, 0, {"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET


@contextmanager
def running(model: str, folder: Path) -> Iterator[PracticeHub]:
    with PracticeHub(model, folder) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
