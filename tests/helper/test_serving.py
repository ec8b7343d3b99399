"""Servers that end with their owner, their logs, and the proxy that shares one."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest

from shardlab import ShardlabError, serving
from shardlab.cluster.reaching import share_command
from shardlab.endpoint import guard

KERNEL = """
from shardlab.serving import new_socket, start

start(["vllm", "--uds", new_socket()], log="x").wait_until_ready()
input()
"""
TEXT_PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def start(env, fault=""):
    command = ["vllm", "serve", "m", "--uds", serving.new_socket()]
    return serving.start(command, env | {"STAND_IN": fault}, log="a/b.log")


def pids():
    return json.loads(Path("rank0.json").read_text())["pids"]


def test_stop_ends_even_a_child_in_its_own_session(stand_in_env, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    server = start(stand_in_env, "escapes")
    server.wait_until_ready()
    assert server.socket.parent.stat().st_mode & 0o777 == 0o700
    server.stop()
    server.stop()
    assert not any(map(psutil.pid_exists, pids()))
    assert not server.socket.parent.exists()


def test_running_the_cell_again_replaces_the_server(stand_in_env):
    first = start(stand_in_env)
    first.wait_until_ready()
    second = start(stand_in_env)
    second.wait_until_ready()
    assert (first.running, second.running) == (False, True)
    second.stop()


@pytest.mark.parametrize(
    ("fault", "timeout", "words"),
    [("rank0-fails", 60, "the real cause"), ("hangs", 2, "not ready")],
)
def test_a_failed_start_names_the_first_error_and_leaves_nothing(
    stand_in_env, fault, timeout, words
):
    server = start(stand_in_env, fault)
    with pytest.raises(ShardlabError, match=words):
        server.wait_until_ready(timeout)
    assert not server.running
    assert not server.socket.parent.exists()


def test_a_killed_kernel_leaves_no_server(stand_in_env, eventually):
    env = os.environ | stand_in_env
    with subprocess.Popen([sys.executable, "-uc", KERNEL], env=env, **TEXT_PIPES) as kernel:
        assert "ready" in kernel.stdout.readline()
        kernel.kill()
    eventually(lambda: not any(map(psutil.pid_exists, pids())))


def test_a_flag_may_be_joined_to_its_value():
    socket = serving.new_socket()
    server = serving.start(["true", f"--uds={socket}"], log="joined.log")
    assert server.socket == socket
    server.stop()


def test_a_folder_that_is_not_ours_is_never_removed(stand_in_env, tmp_path):
    server = serving.start(["vllm", "--uds", "./api.sock"], stand_in_env, log="x")
    server.wait_until_ready()
    server.stop()
    assert (tmp_path / "rank0.json").exists()


def test_run_returns_output_or_the_cause():
    assert serving.run([sys.executable, "-c", "print('é')"], log="x") == "é\n"
    with pytest.raises(ShardlabError, match="ZeroDivisionError"):
        serving.run([sys.executable, "-c", "1/0"], log="x")
    with pytest.raises(ShardlabError, match="cannot run no-such-program"):
        serving.run(["no-such-program"], log="x")


def test_the_log_is_read_through_colours_prefixes_and_stray_bytes():
    process = b"\x1b[1;36m(EngineCore pid=9)\x1b[0m"
    message = b"INFO 01-02 03:04:05 [kv.py:1] GPU KV cache size: 1,234,560 tokens"
    Path("x").write_bytes(b"\xff\xfe\n0: " + process + b" " + message + b"\r\n")
    assert serving.log_lines("x", "KV") == ["0: GPU KV cache size: 1,234,560 tokens"]
    assert serving.cache_tokens("x") == 1_234_560
    with pytest.raises(ShardlabError, match="Wait until"):
        serving.cache_tokens("absent")


def test_the_sharing_proxy_reports_its_address_and_needs_the_key(stand_in_server):
    key = guard.new_key(Path("key"))
    with subprocess.Popen(share_command(stand_in_server, 0, "key"), **TEXT_PIPES) as proxy:
        address = json.loads(proxy.stdout.readline())
        assert address["host"] == socket.gethostname()
        url = f"http://127.0.0.1:{address['port']}/v1/models"
        with httpx.Client(trust_env=False, timeout=60) as client:
            assert client.get(url).status_code == 401
            assert client.get(url, auth=("anyone", "wrong")).status_code == 401
            assert client.get(url, auth=("anyone", key)).status_code == 200
            reply = client.get(url, headers={"Authorization": f"Bearer {key}"})
        assert reply.json()["data"][0]["id"] == "the/model"
        proxy.stdin.close()
        assert proxy.wait(timeout=60) == 0


@pytest.mark.parametrize(
    ("key_file", "expected"), [("key", "Cannot listen on port"), ("absent", "cannot read absent")]
)
def test_the_sharing_proxy_reports_why_it_cannot_start(key_file, expected):
    guard.new_key(Path("key"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = share_command("api.sock", taken.getsockname()[1], key_file)
        done = subprocess.run(command, input="", capture_output=True, text=True)
    assert done.returncode == 1
    assert expected in json.loads(done.stdout)["error"]


def test_the_relay_carries_long_messages_of_several_connections(stand_in_server, eventually):
    relay = [sys.executable, "-m", "shardlab.plumbing.relay"]
    near_socket = serving.new_socket()
    command = [*relay, "near", near_socket, *relay, "far", stand_in_server]
    running = serving.start(command, log="relay.log")
    # The socket appears just before the relay listens on it, so a first attempt may fail.
    transport = httpx.HTTPTransport(uds=str(near_socket), retries=3)
    with httpx.Client(transport=transport, trust_env=False, timeout=60) as client:

        def ask(text):
            body = {"messages": [{"content": text}]}
            reply = client.post("http://localhost/v1/chat/completions", json=body)
            return reply.json()["choices"][0]["message"]["content"]

        eventually(near_socket.exists)
        texts = [letter * 50_000 for letter in "abcd"]
        with ThreadPoolExecutor() as pool:
            answers = list(pool.map(ask, texts))
    running.stop()
    assert answers == [f"1 messages. {text}" for text in texts]
