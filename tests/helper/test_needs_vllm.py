"""A lesson gets its engine, with the model that it asks for."""

import pytest

from shardlab import ShardlabError, hub, lesson
from shardlab.settings import cpu_engine


def test_only_the_model_that_will_be_served_is_fetched(monkeypatch):
    fetched = []
    monkeypatch.setattr(hub, "fetch", fetched.append)
    usual = cpu_engine(hub.SMALL_MODEL, "float32", cores=2)

    other = lesson.needs_vllm(usual, model=hub.EXPERT_MODEL, dtype="bfloat16")
    assert other == cpu_engine(hub.EXPERT_MODEL, "bfloat16", cores=2)
    assert lesson.needs_vllm(usual) == usual
    assert fetched == [hub.EXPERT_MODEL, hub.SMALL_MODEL]


def test_a_machine_without_vllm_is_told_how_to_get_it():
    with pytest.raises(ShardlabError, match="make setup"):
        lesson.needs_vllm(None, model=hub.EXPERT_MODEL)
