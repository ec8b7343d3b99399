"""Which key a server gets. Nothing here connects: the tests read a client's headers."""

import socket

import httpx
import pytest

from shardlab import InputError
from shardlab.endpoint import Endpoint, complaint


@pytest.fixture(autouse=True)
def only_openais_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    for name in ("VLLM_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


def key_for(address):
    with Endpoint(address).client() as client:
        return client.headers.get("Authorization", "").removeprefix("Bearer ")


@pytest.mark.parametrize(
    ("address", "base_url", "is_sent"),
    [
        ("https://api.openai.com", "", True),
        ("https://EU.api.openai.com:443/v1", "http://node7:8000", True),
        ("http://api.openai.com", "", False),
        ("https://api.openai.com:8443", "", False),
        ("https://api.openai.com.example.org", "", False),
        ("https://notapi.openai.com", "", False),
        ("https://example.org/api.openai.com", "", False),
        ("localhost:8000", "", False),
        ("localhost:8000", "http://localhost:8000/v1", True),
        ("https://example.org:443/a/v1", "https://Example.org/v1", True),
        ("localhost:8001", "http://localhost:8000/v1", False),
        ("http://example.org:443", "https://example.org", False),
        ("https://a.example.org", "https://example.org", False),
        ("localhost:8000", "http://[broken", False),
    ],
)
def test_openais_key_goes_only_where_it_is_meant_to(monkeypatch, address, base_url, is_sent):
    monkeypatch.setenv("OPENAI_BASE_URL", base_url)
    assert key_for(address) == ("for-openai" if is_sent else "")


def test_a_socket_is_not_the_host_in_its_url(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost/v1")
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("api.sock")
        assert key_for("api.sock") == ""


def test_with_both_keys_each_server_gets_its_own(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "for-vllm")
    assert key_for("https://api.openai.com") == "for-openai"
    assert key_for("node7:8000") == "for-vllm"
    with pytest.raises(InputError, match="Put its key in OPENAI_API_KEY"):
        Endpoint("https://api.openai.com").check(httpx.Response(401))
    monkeypatch.delenv("OPENAI_API_KEY")
    assert key_for("https://api.openai.com") == "for-vllm"


def test_with_both_keys_an_outside_provider_gets_openais(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "for-vllm")
    for address, key in (("https://example.org", "for-openai"), ("http://node7:8000", "for-vllm")):
        monkeypatch.setenv("OPENAI_BASE_URL", address)
        assert key_for(address) == key


def test_a_malformed_key_stops_only_the_server_that_would_get_it(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "two words")
    assert key_for("node7:8000") == ""
    with pytest.raises(InputError, match="OPENAI_API_KEY has spaces"):
        key_for("https://api.openai.com")


def test_a_complaint_shows_neither_key(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "for-open")
    reply = httpx.Response(400, json={"error": "neither for-openai nor for-open"})
    assert complaint(reply) == "neither *** nor ***"
