import http.server
import json
import shutil
import socketserver
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from shardlab import batch, hardware
from shardlab.batch.engines import replicas
from shardlab.batch.engines.server import client
from shardlab.batch.request import answered
from shardlab.cli import main
from shardlab.models import built_in
from shardlab.plumbing.paths import private_folder


class EchoHandler(http.server.BaseHTTPRequestHandler):
    """Answers each prompt with itself, unless the server's `fault` returns something for it.

    A fault is "hang up", a function of this handler, or a tuple of a status, a body and headers.
    """

    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def reply(self, status, content, headers=()):
        text = content if isinstance(content, str) else json.dumps(content)
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.path == "/version":
            self.reply(200, {"version": self.server.version})
        else:
            self.reply(200, {"data": [{"id": "stand-in", "root": self.server.root}]})

    def tokenizer_reply(self, body):
        """A token is a whole text here. The chat template adds the server's `template_end`."""
        if "tokens" in body:
            return {"prompt": "".join(body["tokens"])}
        return {"tokens": [body["messages"][-1]["content"], self.server.template_end]}

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("tokenize") and self.server.template_end is not None:
            self.reply(200, self.tokenizer_reply(body))
            return
        if not self.path.startswith("/v1/"):
            self.reply(404, "")
            return
        if "prompt" in body:
            prompt = body["prompt"]
            choice = {"text": prompt}
        else:
            prompt = body["messages"][-1]["content"]
            choice = {"message": {"content": prompt}}
        details = {"path": self.path, "key": self.headers["Authorization"], "text": prompt}
        self.server.seen.append(body | details)

        fault = self.server.fault(prompt)
        if fault == "hang up":
            self.close_connection = True
        elif callable(fault):
            fault(self)
        elif fault:
            self.reply(*fault)
        else:
            choice["finish_reason"] = "stop"
            usage = {"prompt_tokens": 3, "completion_tokens": 2}
            self.reply(200, {"choices": [choice], "usage": usage})

    def log_message(self, *_):
        pass


@contextmanager
def serving(server_class, address):
    class StandIn(server_class):
        daemon_threads = True
        request_queue_size = 256
        root = "owner/model"
        version = "0.32.0"
        template_end = None  # without one, there is no /tokenize

        def fault(self, prompt):
            """Tests replace this."""

        def handle_error(self, *_):
            pass

    with StandIn(address, EchoHandler) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(client, "FIRST_WAIT_S", 0.001)
    folder = private_folder()
    with serving(socketserver.ThreadingUnixStreamServer, str(folder / "api.sock")) as running:
        yield running
    shutil.rmtree(folder)


@pytest.fixture
def tcp_server(server):
    with serving(socketserver.ThreadingTCPServer, ("127.0.0.1", 0)) as running:
        yield running


class BatchCommand:
    """`shardlab batch` against the stand-in. A call returns the status, and keeps the rest."""

    def __init__(self, address, capsys):
        self.address = address
        self.capsys = capsys

    def __call__(self, *options, source="in.txt", output="out.jsonl"):
        status = main(["batch", source, output, "--server", self.address, *options])
        self.printed = "".join(self.capsys.readouterr())
        self.rows = None
        if status != 2 and output.endswith(".jsonl") and Path(output).is_file():
            self.rows = [json.loads(line) for line in Path(output).read_text().splitlines()]
        return status

    @property
    def responses(self):
        return [row["response"] for row in self.rows]


@pytest.fixture
def run(server, capsys):
    return BatchCommand(server.server_address, capsys)


class Launched(Exception):
    """Stops a run where it would start its replicas, which are its argument."""


@pytest.fixture
def save_model(tmp_path, monkeypatch):
    """Writes the config of a built-in model, with some changes, into the folder `model`."""
    monkeypatch.chdir(tmp_path)
    Path("model").mkdir()

    def save(name, changes=None):
        config = built_in.CONFIGS[built_in.lookup(name)] | (changes or {})
        Path("model/config.json").write_text(json.dumps(config))

    return save


@pytest.fixture
def launch(save_model, monkeypatch):
    """Gives the replicas that `batch.run` starts on a machine, for the folder `model`."""

    def stop(started, *_):
        raise Launched(started)

    def run(machine, rows=1, row=None, **options):
        records = ({"prompt": f"{n} {'word ' * 100}"} | (row or {}) for n in range(rows))
        Path("in.jsonl").write_text("\n".join(map(json.dumps, records)))
        monkeypatch.setattr(hardware, "machine", lambda: machine)
        monkeypatch.setattr(replicas, "answers", stop)
        with pytest.raises(Launched) as launched:
            batch.run("in.jsonl", "out.csv", model="./model", **options)
        return launched.value.args[0]

    return run


@pytest.fixture
def labelling_engine(save_model, monkeypatch):
    """Gives the options of `batch.run` for a stand-in engine that labels each row `yes`."""
    save_model("SmolLM2-135M-Instruct")
    monkeypatch.setattr(hardware, "machine", lambda: hardware.Inventory(2, 16))

    def options(label_mass):
        shares = {"probabilities": {"yes": 0.75, "no": 0.25}, "label_mass": label_mass}

        def answers(started, requests, *_):
            for request in requests:
                yield answered(request.row, "yes", "stop", 3, 1) | shares

        monkeypatch.setattr(replicas, "answers", answers)
        return {"model": "./model", "engine": "transformers", "choices": "yes,no"}

    return options
