"""Lesson 04's lab."""

import pytest

from shardlab.exercises.labs import slow

pytestmark = pytest.mark.slow


@pytest.fixture
def lab(tries, settings):
    yield tries("slow-model")
    slow._puzzles.pop().folder.cleanup()


def load(name, settings):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(name, dtype=settings.dtype)


def test_a_cure_in_place_is_right_once_it_is_complete(lab, settings):
    import torch

    causes = ["wrong dtype", "cache off"]
    model = slow.with_causes(frozenset(causes))
    lab.not_tried((..., ...))
    lab.wrong((["cache off"], model), "not named.*dtype")
    lab.wrong(([*causes, "offloaded"], model), "'offloaded' is not a cause")
    lab.wrong((["python"], model), "does not know")
    lab.wrong((causes, model), "still shows 'wrong dtype'")
    model.to(getattr(torch, settings.dtype))
    lab.wrong((causes, model), "still shows 'cache off'")
    model.generation_config.use_cache = True
    lab.right(("Cache off, wrong dtype", model))


def test_loading_again_is_right_only_from_the_colleagues_folder(lab, settings, capfd):
    model = slow.with_causes(frozenset(["offloaded"]))
    assert "offloaded" not in "".join(capfd.readouterr()), "the cause must not be shown"
    lab.wrong((["offloaded"], model), "still shows 'offloaded'")
    lab.wrong((["offloaded"], load(settings.model, settings)), "fine-tuning")
    lab.right((["offloaded"], load(model.name_or_path, settings)))
