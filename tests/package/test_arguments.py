"""A learner changes a value in a cell. The public function reads it, or says what is wrong."""

import contextlib
import inspect

import numpy as np
import pytest

from shardlab import InputError, ShardlabError, cluster, deploy, memory

MODEL = "Llama-3.1-8B"
CALLS = [
    (memory.plan, {"model": MODEL, "gpu": "H100", "input_tokens": 100, "output_tokens": 100}),
    (deploy.manifest, {"model": MODEL, "format": "knative", "gpu": "H100"}),
    (cluster.script, {"model": MODEL, "site": "meluxina"}),
]


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.mark.parametrize(("function", "usual"), CALLS)
@pytest.mark.parametrize(
    ("value", "tokens"),
    [("32k", 32_000), ("32K", 32_768), ("8,192", 8192), (8e3, 8000), (np.int64(4096), 4096)],
)
def test_a_context_is_read_as_on_the_command_line(function, usual, value, tokens):
    expected = str(function(**usual, max_model_len=tokens))
    assert str(function(**usual, max_model_len=value)) == expected
    assert expected != str(function(**usual, max_model_len=1000))


def test_a_gpu_may_be_named_by_its_number():
    assert memory.gpu(4090) == memory.gpu("RTX-4090")


@pytest.mark.parametrize(("function", "usual"), CALLS)
def test_what_cannot_be_read_is_named(function, usual):
    with pytest.raises(InputError, match="tp must be a whole number"):
        function(**usual, tp=1.5)
    with pytest.raises(InputError, match="tp must be a whole number"):
        function(**usual, tp="0,1")
    with pytest.raises(InputError, match="engine_version must be text"):
        function(**usual, engine_version=0.30)
    with pytest.raises(InputError, match="flags must be a list of words") as error:
        function(**usual, flags="--api-key hunter2")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(("function", "usual"), CALLS)
def test_no_argument_of_the_wrong_type_fails_inside_the_package(function, usual):
    for name in inspect.signature(function).parameters:
        for value in ("2", 1.5, -1, None, [1]):
            with contextlib.suppress(ShardlabError):
                assert str(function(**usual | {name: value}))
