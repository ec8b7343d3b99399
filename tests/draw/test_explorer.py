"""Lesson 01's sliders, without a browser."""

from shardlab import draw


def after_choosing(**labels):
    """The picture and the caption, once the menus with these descriptions have been set."""
    controls, picture, caption = draw.explorer().children
    menus = {control.description: control for control in controls.children}
    for description, label in labels.items():
        menus[description].label = label
    return picture, caption


def test_the_caption_has_the_verdict_but_no_table_or_command():
    picture, caption = after_choosing(
        Model="Qwen3-8B", GPU="H100-80GB", Precision="as stored, in vLLM"
    )
    assert picture.layout.display is None
    assert caption.value.startswith("FITS.")
    assert "vllm serve" not in caption.value


def test_a_refusal_names_the_choice_on_the_screen_and_no_flag():
    picture, caption = after_choosing(Model="Llama-3.1-405B-Instruct-FP8", GPU="H100-80GB")
    assert picture.layout.display == "none"
    assert "as stored" in caption.value
    assert "--quantization" not in caption.value
