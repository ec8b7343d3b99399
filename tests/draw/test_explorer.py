"""Lesson 01's sliders, without a browser."""

from shardlab import draw


def test_the_caption_has_the_verdict_but_no_table_or_command():
    controls, picture, caption = draw.explorer("Qwen3-8B", "H100").children
    precision = controls.children[1]
    precision.label = "as stored, in vLLM"
    assert picture.layout.display is None
    assert caption.value.startswith("FITS.")
    assert "vllm serve" not in caption.value


def test_a_refusal_names_the_choice_on_the_screen_and_no_flag():
    _, picture, caption = draw.explorer("Llama-3.1-405B-FP8", "H100").children
    assert picture.layout.display == "none"
    assert "as stored" in caption.value
    assert "--quantization" not in caption.value
