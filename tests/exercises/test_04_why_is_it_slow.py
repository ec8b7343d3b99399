"""The checks of lesson 04."""

import pytest

from shardlab.exercises import lesson_04_why_is_it_slow, slow_model


def test_floor_ms(tries):
    quarter_ms = 32.9  # one GPU reads its 9.875 GB at 0.3 GB in a millisecond
    exercise = tries("floor-ms")
    exercise.right(4 * quarter_ms, "132 ms")
    exercise.right(132)
    exercise.wrong(quarter_ms, "all four to read at once")
    exercise.wrong(4 * quarter_ms / 1000, "in seconds")
    exercise.wrong(1000 / (4 * quarter_ms), "tokens per second")
    exercise.wrong(16 * quarter_ms, "only its quarter")


def test_empty_cache(tries):
    allocated = 30
    unused = 38 - allocated
    context = 38.5 - 38
    exercise = tries("empty-cache")
    exercise.right(38.5 - unused)
    exercise.wrong(allocated, "CUDA context")
    exercise.wrong(context, "still in use")
    exercise.wrong(0, "still in use")
    exercise.wrong(allocated + unused + context, "are given back")


# The lab.


@pytest.fixture
def lab(tries, settings):
    yield tries("slow-model")
    lesson_04_why_is_it_slow._puzzles.pop().folder.cleanup()


@pytest.fixture
def with_causes(monkeypatch):
    """The lesson's slow model, when chance has chosen these causes."""

    def make(causes):
        with monkeypatch.context() as patch:
            patch.setattr("random.sample", lambda population, count: causes)
            return slow_model()

    return make


def load(name, settings):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(name, dtype=settings.dtype)


@pytest.mark.slow
def test_a_cure_in_place_is_right_once_it_is_complete(lab, with_causes, settings):
    import torch

    causes = ["wrong dtype", "cache off"]
    model = with_causes(causes)
    lab.not_tried((..., ...))
    lab.wrong((["cache off"], model), "not named.*dtype")
    lab.wrong(([*causes, "offloaded"], model), "'offloaded' is not a cause")
    lab.wrong((["python"], model), "does not know")
    lab.wrong((causes, model), "still shows 'wrong dtype'")
    model.to(getattr(torch, settings.dtype))
    lab.wrong((causes, model), "still shows 'cache off'.*generation_config")
    model.generation_config.use_cache = True
    lab.right(("Cache off, wrong dtype", model))


@pytest.mark.slow
def test_loading_again_is_right_only_from_the_colleagues_folder(lab, with_causes, settings, capfd):
    model = with_causes(["offloaded"])
    assert "offloaded" not in "".join(capfd.readouterr()), "the cause must not be shown"
    lab.wrong((["offloaded"], model), "still shows 'offloaded'.*loading the model again")
    lab.wrong((["offloaded"], load(settings.model, settings)), "fine-tuning")
    lab.right((["offloaded"], load(model.name_or_path, settings)))
