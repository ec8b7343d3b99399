"""A small Hub on loopback."""

import hashlib
import http.server
import json
import os
import re
import threading
from urllib.parse import unquote, urlsplit

import pytest


def tag(name, content):
    return hashlib.sha1(name.encode() + content).hexdigest()


class Replies(http.server.BaseHTTPRequestHandler):
    def answer(self):
        hub = self.server
        path = urlsplit(self.path).path
        if "/gated" in path:
            return 403, {"X-Error-Code": "GatedRepo"}, b""
        if hub.model not in path:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        asked = re.search(r"/(revision|tree|resolve)/([^/]+)/?(.*)", path)
        kind, revision, name = asked.groups() if asked else ("revision", "main", "")
        commit = hub.commits.get(unquote(revision))
        if commit is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files = hub.files_at(commit)
        if kind == "revision":
            siblings = [{"rfilename": name} for name in files]
            model = {"id": hub.model, "sha": commit, "siblings": siblings}
            return 200, {}, json.dumps(model).encode()
        if kind == "tree":
            tree = [
                {"type": "file", "path": name, "size": len(content), "oid": tag(name, content)}
                for name, content in files.items()
            ]
            return 200, {}, json.dumps(tree).encode()
        if name not in files:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{tag(name, files[name])}"'}, files[name]

    def do_GET(self):
        self.server.requests.append(self.path)
        status, headers, body = self.answer()
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Hub(http.server.ThreadingHTTPServer):
    """It has one model. `env` holds the variables of a new user whose Hub it is."""

    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), Replies)
        self.requests = []
        self.env = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "HOME": str(home),
            "HF_HOME": str(home),
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        }

    def publish(self, model, commits, files_at):
        """`commits` has each revision's commit, and `files_at(commit)` each file's content."""
        self.model = model
        self.commits = commits
        self.files_at = files_at


@pytest.fixture
def mock_hub(tmp_path):
    with Hub(tmp_path) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        yield hub
        hub.shutdown()
