"""Python programs that were written for release 2eace0f keep working."""

import dataclasses
import inspect
import json
import pkgutil
from pathlib import Path

import pytest

from shardlab import cluster, serving

# Each public name. A function or a method has its parameters, and any other name has null.
RELEASED = json.loads((Path(__file__).parent / "2eace0f/python.json").read_text())
CALLS = [name for name, parameters in RELEASED.items() if parameters]


def exists(name):
    parent_name, _, last = name.rpartition(".")
    parent = pkgutil.resolve_name(parent_name)
    if dataclasses.is_dataclass(parent) and last in parent.__dataclass_fields__:
        return True
    return hasattr(parent, last)


def test_every_name_is_still_there():
    assert [name for name in RELEASED if not exists(name)] == []
    assert not exists("shardlab.memory.Plan.no_such_field")


@pytest.mark.parametrize("name", CALLS)
def test_every_call_still_binds(name):
    released = RELEASED[name]
    signature = inspect.signature(pkgutil.resolve_name(name))
    positional = released["positional"]

    longest = signature.bind(*positional, **dict.fromkeys(released["keywords"]))
    assert {key: longest.arguments.get(key) for key in positional} == {
        key: key for key in positional
    }
    signature.bind(**dict.fromkeys(released["required"]))  # raises if more is required now


def test_attributes_that_are_set_on_instances(tmp_path):
    server = serving.start(["true"], log=tmp_path / "b.log")
    assert (server.wait(), server.socket, server.log) == (0, None, tmp_path / "b.log")


def test_the_keywords_that_script_passes_on(tmp_path):
    text = cluster.script(
        "Qwen3-8B", "leonardo", nodes=1, gpus_per_node=2, tp=1, replicas=2, backend="native",
        max_model_len=2048, dtype="bf16", quantization="fp8", kv_cache_dtype="auto",
        idle_minutes=5, flags=["--seed", "1"], account="p1", partition="a", qos="b",
        reservation="c", gpu="H100", time="30", runtime="apptainer", image=tmp_path / "i.sif",
        venv=None, scratch=tmp_path, fabric="ib7",
    )  # fmt: skip
    for expected in ("--account=p1", "--reservation=c", "--time=30", "i.sif", "ib7", "--seed 1"):
        assert expected in text
