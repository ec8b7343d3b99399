"""Pictures of a model in memory: whether it fits, where its layers are, and its rounded weights."""

from collections.abc import Mapping

import numpy as np
from IPython.display import Image
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from shardlab import memory
from shardlab.draw.canvas import (
    BLUE,
    CENTRED,
    GREY,
    INK,
    ORANGE,
    PALE,
    RED,
    SKY,
    canvas,
    finish,
    text_on,
)
from shardlab.draw.stacked_bars import stacked
from shardlab.memory.report.plan import layout_text

_OFFLOAD_COLOURS = {"cpu": ORANGE, "disk": RED}
_NARROWEST_DEVICE_LAYERS = 5  # a device with fewer layers is drawn this wide, to fit its label


def memory_plan(plan: memory.Plan) -> Image:
    """What the fullest GPU needs for one request of the full context, and what it may use.

    Args:
        plan: The result of `shardlab.memory.plan`.
    """
    parts = {
        "weights": plan.weights_gib_per_gpu,
        "overhead": plan.overhead_gib_per_gpu,
        f"one request of {plan.max_model_len:,} tokens": plan.request_gib_per_gpu,
    }
    model = plan.model.split("/")[-1]
    verdict = plan.verdict.replace("-", " ")
    return stacked(
        {"fullest GPU": parts},
        limits={"fullest GPU": plan.budget_gib_per_gpu},
        unit="GiB",
        title=f"{model} in {plan.precision}\non {layout_text(plan)}: {verdict}",
        source="calculated",
    )


def _layers_by_device(placement: Mapping[str, int | str]) -> dict[int | str, list[int]]:
    """A layer's number is a part of its module's name, as in `model.layers.7`."""
    layers: dict[int | str, list[int]] = {}
    for module, device in placement.items():
        numbers = [int(part) for part in module.split(".") if part.isdigit()]
        layers.setdefault(device, []).extend(numbers)
    return layers


def _device_strip(axes: Axes, name: str, placement: Mapping[str, int | str]) -> list[str]:
    """Draw one device map, and return a description of each device."""
    descriptions = []
    left = 0
    for device, layers in _layers_by_device(placement).items():
        device_name = f"GPU {device}" if isinstance(device, int) else str(device)
        layer_range = f"{min(layers)}-{max(layers)}" if layers else "ends"
        colour = _OFFLOAD_COLOURS.get(device_name, BLUE)
        width = max(len(layers), _NARROWEST_DEVICE_LAYERS)
        axes.barh(0, width, 1, left, color=colour, edgecolor="white", linewidth=2)
        label = f"{device_name}\n{layer_range}"
        axes.text(left + width / 2, 0, label, size=9, color=text_on(colour), **CENTRED)
        descriptions.append(f"{name}: {device_name} has layers {layer_range}")
        left += width
    axes.set(title=name, xlim=(0, left))
    axes.axis("off")
    return descriptions


def device_map(maps: Mapping[str, Mapping[str, int | str]], *, title: str) -> Image:
    """accelerate's device maps, each as a strip from the first module to the last.

    Args:
        maps: For each strip, a map such as `model.hf_device_map`. That gives each module a GPU's
            number, "cpu" or "disk".
        title: The heading above the picture.
    """
    descriptions = []
    with canvas(0.8 + 0.95 * len(maps)) as figure:
        all_axes = figure.subplots(len(maps), squeeze=False)[:, 0]
        for axes, (name, placement) in zip(all_axes, maps.items(), strict=True):
            descriptions += _device_strip(axes, name, placement)
        source = "calculated by accelerate; the numbers are layers"
        return finish(figure, title, source, "; ".join(descriptions))


def quantized_weights(
    original: ArrayLike, restored: ArrayLike, levels: ArrayLike, block: int = 64
) -> Image:
    """One block of weights before and after NF4's rounding, and all weights against the levels.

    Args:
        original: A weight matrix on the CPU. Its number of weights is a multiple of `block`.
        restored: The same matrix after it has been quantized and dequantized.
        levels: The values from -1 to 1 that a weight can take, before its block's scale is applied.
        block: How many weights share one scale. The default is that of bitsandbytes.
    """
    before = np.asarray(original, dtype=float).reshape(-1, block)
    after = np.asarray(restored, dtype=float).reshape(-1, block)
    steps = np.asarray(levels, dtype=float)
    scales = np.abs(before).max(axis=1, keepdims=True)
    with canvas(3.5) as figure:
        left, right = figure.subplots(1, 2, width_ratios=[3, 2])
        left.hlines(steps * scales[0], -1, block, color=PALE, zorder=0)
        left.vlines(range(block), before[0], after[0], color=GREY, linewidth=0.8)
        left.plot(before[0], "o", color=BLUE, markersize=3.5, label="original")
        left.plot(after[0], "_", color=INK, markersize=6, markeredgewidth=1.6, label="stored")
        left.set(title=f"One block of {block}", xlabel="position in the block", ylabel="weight")
        left.legend(
            loc="lower right", bbox_to_anchor=(1, 0.98), ncols=2, borderaxespad=0, handletextpad=0.1
        )
        right.hist((before / scales).ravel(), bins=81, color=SKY)
        right.vlines(steps, 0, 1, transform=right.get_xaxis_transform(), color=INK, linewidth=0.9)
        right.set(
            title=f"The whole matrix, and the {len(steps)} levels",
            xlabel="weight ÷ largest in its block",
            yticks=[],
        )
        alt = (
            "Each weight moves to the nearest level. "
            "The levels lie closest together near zero, as do the weights"
        )
        return finish(figure, "What NF4 does to a real weight matrix", "measured here", alt)
