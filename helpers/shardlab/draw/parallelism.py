"""Diagrams of the ways to use several GPUs."""

from IPython.display import Image

from shardlab.draw.canvas import GREY, RED, canvas, finish
from shardlab.draw.sheet import LIGHT_BLUE, LIGHT_GREEN, LIGHT_GREY, LIGHT_ORANGE, Sheet


def split_layer() -> Image:
    """A feed-forward block cut by columns and then by rows."""
    with canvas(3.3) as figure:
        sheet = Sheet(figure, 33)
        sheet.box(0, 15, 8, 6, "x", LIGHT_GREY)
        sheet.text(25, 1.5, "first matrix: by columns", bold=True)
        sheet.text(63, 1.5, "second matrix: by rows", bold=True)
        for rank, (top, fill) in enumerate(((5, LIGHT_BLUE), (21, LIGHT_ORANGE))):
            sheet.arrow((8, 18), (17, top + 5))
            sheet.box(17, top, 16, 10, fill="white")
            sheet.box(17 + 8 * rank, top, 8, 10, f"rank {rank}", fill)
            sheet.arrow((33, top + 5), (38, top + 5))
            sheet.box(38, top + 2, 13, 6, "half of the\nactivations", fill)
            sheet.arrow((51, top + 5), (57, top + 5))
            sheet.box(57, top - 1, 12, 12, fill="white")
            sheet.box(57, top - 1 + 6 * rank, 12, 6, f"rank {rank}", fill)
            sheet.arrow((69, top + 5), (78, 16.5 + 3 * rank))
        sheet.box(78, 13, 11, 10, "add up:\nall-reduce", LIGHT_GREEN)
        sheet.text(83.5, 26.5, "the only\nmessage", RED)
        sheet.arrow((89, 18), (93, 18))
        sheet.box(93, 15, 7, 6, "y", LIGHT_GREY)
        alt = (
            "Each rank has half the first matrix's columns and half the second's rows; "
            "their results are added"
        )
        return finish(figure, "Tensor parallelism: one block on two ranks", "illustration", alt)


def _replica(sheet: Sheet, x: float, width: float, gpus: int, held: str) -> None:
    """One copy of the model, with dotted lines between its GPUs."""
    sheet.box(x, 14, width, 10, fill=LIGHT_BLUE)
    for gpu in range(gpus):
        sheet.text(x + width * (gpu + 0.5) / gpus, 19, held)
        if gpu > 0:
            border = x + width * gpu / gpus
            sheet.axes.plot([border, border], [14, 24], ":", color=GREY)


def replica_layouts() -> Image:
    """Four GPUs as four copies of a model, as two, and as one."""
    layouts = (
        (1, "4 replicas", "all\nof it"),
        (2, "2 pairs", "half"),
        (4, "1 engine, TP 4", "a\nquarter"),
    )
    gpu_width = 7.6
    with canvas(2.9) as figure:
        sheet = Sheet(figure, 27)
        for left, (tp, name, held) in zip((0, 35, 70), layouts, strict=True):
            sheet.text(left + 15, 1, name, bold=True)
            sheet.box(left + 8, 4, 14, 4.5, "one address", LIGHT_ORANGE)
            for first_gpu in range(0, 4, tp):
                x = left + gpu_width * first_gpu
                width = gpu_width * tp - 0.6
                sheet.arrow((left + 15, 8.5), (x + width / 2, 14))
                _replica(sheet, x, width, tp, held)
        caption = "A box is one copy of the model. The words say how much of it each GPU holds."
        sheet.text(50, 26.8, caption, GREY)
        alt = (
            "Behind one address stand four whole copies, two copies on two GPUs each, "
            "or one copy on all four"
        )
        return finish(figure, "Three ways to use four GPUs", "illustration", alt)
