"""Lesson 01's sliders, which show the planner's answer for each choice."""

import html
from typing import Any

from shardlab import InputError, gpu_specs, memory, models
from shardlab.draw.canvas import SHOWN_WIDTH_PIXELS
from shardlab.draw.memory import memory_plan
from shardlab.memory.report.plan import plan_text
from shardlab.models.built_in import MODELS

# The engine and the quantization of each choice. vLLM does not have bitsandbytes' formats built in.
_PRECISIONS = {
    "as stored, in vLLM": ("vllm", None),
    "FP8, in vLLM": ("vllm", "fp8"),
    "AWQ, in vLLM": ("vllm", "awq"),
    "int8, in transformers": ("transformers", "int8"),
    "NF4, in transformers": ("transformers", "nf4"),
}
_FIRST_PRECISION = "NF4, in transformers"
_GPU_COUNTS = (1, 2, 4, 8, 12, 16, 20, 24, 32)
_CONTEXT_TOKENS = (1024, 2048, 4096, 8192, 16384, 32768, 65536, 131072)


def _controls(model: str, gpu: str) -> dict[str, Any]:
    import ipywidgets as widgets

    model_name = models.describe(model).name
    model_names = dict.fromkeys([*MODELS, model_name])
    model_options = [(name.split("/")[-1], name) for name in model_names]
    gpu_name = gpu_specs.gpu(gpu).name
    return {
        "model": widgets.Dropdown(description="Model", value=model_name, options=model_options),
        "precision": widgets.Dropdown(
            description="Precision",
            value=_PRECISIONS[_FIRST_PRECISION],
            options=list(_PRECISIONS.items()),
        ),
        "gpu": widgets.Dropdown(description="GPU", value=gpu_name, options=list(gpu_specs.GPUS)),
        "gpus": widgets.SelectionSlider(description="GPUs", value=4, options=_GPU_COUNTS),
        "context": widgets.SelectionSlider(
            description="Context", value=8192, options=_CONTEXT_TOKENS
        ),
    }


def _plan_for(controls: dict[str, Any]) -> memory.Plan:
    engine, quantization = controls["precision"].value
    return memory.plan(
        controls["model"].value,
        gpu=controls["gpu"].value,
        gpus=controls["gpus"].value,
        max_model_len=controls["context"].value,
        engine=engine,
        quantization=quantization,
    )


def explorer(model: str = "meta-llama/Llama-3.1-70B-Instruct", gpu: str = "L4") -> Any:
    """Menus and sliders for a model, a precision and GPUs, with the planner's answer below them.

    Args:
        model: The model that is chosen at first: a built-in name, a Hub id or a folder.
        gpu: The GPU that is chosen at first, by its name in `shardlab.memory.GPUS`.

    Returns:
        A widget, which needs a running kernel.
    """
    import ipywidgets as widgets

    controls = _controls(model, gpu)
    picture = widgets.Image(format="png", width=SHOWN_WIDTH_PIXELS, layout={"max_width": "100%"})
    caption = widgets.HTML()

    def update(_change: object = None) -> None:
        try:
            plan = _plan_for(controls)
        except InputError as error:
            picture.layout.display = "none"
            text = str(error).replace("Leave --quantization out", "Choose 'as stored'")
        else:
            picture.value = memory_plan(plan).data
            picture.layout.display = None
            text = plan_text(plan, with_command=False).split("\n\n")[-1]
        caption.value = html.escape(text).replace("\n", "<br>")

    for control in controls.values():
        control.observe(update, "value")
    update()
    row_of_controls = widgets.HBox(list(controls.values()), layout={"flex_flow": "row wrap"})
    return widgets.VBox([row_of_controls, picture, caption])
