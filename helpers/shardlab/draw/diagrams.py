"""Diagrams that take no data: clusters, jobs, tunnels and ways to split a model."""

from IPython.display import Image

from shardlab.draw.canvas import GREY, INK, RED, canvas, finish
from shardlab.draw.sheet import LIGHT_BLUE, LIGHT_GREEN, LIGHT_GREY, LIGHT_ORANGE, Sheet


def cluster_map() -> Image:
    """Login node, scheduler, compute nodes and storage."""
    with canvas(3.3) as figure:
        sheet = Sheet(figure, 34)
        sheet.box(0, 5, 12, 10, "your\nlaptop", LIGHT_GREY)
        sheet.box(19, 2, 22, 16, "LOGIN NODE\nshared by everyone\nno GPU, has internet")
        sheet.box(51, 5, 13, 10, "SLURM\nthe queue", LIGHT_GREY)
        sheet.box(75, 0, 25, 16, fill=LIGHT_GREEN)
        sheet.box(74, 1, 25, 16, fill=LIGHT_GREEN)
        compute_nodes = "COMPUTE NODES\nGPUs, yours for a while\noften no internet"
        sheet.box(73, 2, 25, 16, compute_nodes, LIGHT_GREEN)
        storage = (
            "SHARED STORAGE, seen from every node\n"
            "home: small, backed up       scratch: large, not backed up"
        )
        sheet.box(19, 25, 79, 9, storage, LIGHT_ORANGE)
        for start, end, label in ((12, 19, "ssh"), (41, 51, "salloc\nsbatch\n"), (64, 73, "a job")):
            sheet.arrow((start, 10), (end, 10))
            sheet.text((start + end) / 2, 7.8, label)
        sheet.arrow((24, 18), (24, 25))
        sheet.text(34, 21.5, "download once")
        sheet.arrow((92, 25), (92, 18))
        sheet.text(83.5, 21.5, "read offline")
        alt = (
            "You reach a login node, ask Slurm for compute nodes with GPUs, "
            "and all of them share one storage"
        )
        return finish(figure, "The parts of a cluster", "illustration", alt)


def decision_chart() -> Image:
    """What to try when generation is slow."""
    steps = (
        (
            "Is any module on cpu or disk\nin the device map?",
            "Make it fit first: fewer bits\nor more GPUs (lesson 02)",
        ),
        (
            "Is most of the latency\nthe time to first token?",
            "That is prefill: shorter prompts, or\nprefix caching (lesson 05)",
        ),
        (
            "Is each step many times the floor?",
            "Check use_cache and dtype. If both are right,\n"
            "Python is the limit: use vLLM (lesson 05)",
        ),
        (
            "Do you have many prompts?",
            "Batch them (lesson 03), use vLLM, and run\nreplicas if the model fits more than once",
        ),
    )
    last = (
        "One answer must come sooner, so each GPU must read fewer bytes. In vLLM, use\n"
        "an AWQ, GPTQ or FP8 checkpoint (lesson 02), or tensor parallelism (lesson 06)."
    )
    sentences = []
    with canvas(4.7) as figure:
        sheet = Sheet(figure, 52)
        for index, (question, answer) in enumerate(steps):
            y = index * 11.2
            sheet.box(0, y, 40, 7.2, question)
            sheet.box(52, y, 48, 7.2, answer, LIGHT_GREEN)
            sheet.arrow((40, y + 3.6), (52, y + 3.6))
            sheet.text(46, y + 2, "yes")
            sheet.arrow((20, y + 7.2), (20, y + 11.2))
            sheet.text(22.8, y + 9.2, "no")
            sentences.append(f"{question} If so: {answer}.")
        sheet.box(0, 44.8, 100, 7.2, last, LIGHT_GREEN)
        sentences.append(last)
        alt = " ".join(sentences).replace("\n", " ")
        return finish(figure, "It is slow. What now?", "decision chart", alt)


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
        return finish(figure, "Tensor parallelism: two ranks share one block", "illustration", alt)


def job_anatomy() -> Image:
    """What a job script starts on two nodes."""
    with canvas(3.7) as figure:
        sheet = Sheet(figure, 38)
        for x, name in ((0, "first node (the head)"), (58, "second node")):
            sheet.box(x, 0, 42, 38, fill=LIGHT_GREY)
            sheet.text(x + 21, 2.5, name, bold=True)
        sheet.box(2, 5, 38, 6, "the job script: starts one task on each node", "white")
        sheet.box(2, 16, 38, 9, "vllm serve --node-rank 0 --uds ...\nfirst half of the layers")
        sheet.box(60, 16, 38, 9, "vllm serve --node-rank 1 --headless\nsecond half of the layers")
        sheet.box(2, 30, 19, 6, "private socket", LIGHT_ORANGE)
        sheet.box(27, 30, 13, 6, "your curl", LIGHT_GREEN)
        sheet.arrow((21, 11), (21, 16))
        sheet.text(25, 13.5, "srun")
        sheet.axes.plot([40, 79], [8, 8], color=INK, linewidth=1)
        sheet.arrow((79, 8), (79, 16))
        sheet.text(50, 6.2, "srun")
        sheet.arrow((40, 20.5), (60, 20.5), both=True)
        sheet.text(50, 17, "activations,\nover the network")
        sheet.arrow((11.5, 30), (11.5, 25), both=True)
        sheet.arrow((27, 33), (21, 33))
        alt = (
            "One vLLM rank runs on each node. They talk over the network; "
            "rank 0 answers on a private socket"
        )
        return finish(figure, "One job, two nodes, one model", "illustration", alt)


def tunnel_routes() -> Image:
    """The two ways from a laptop to a server's socket."""
    with canvas(3.5) as figure:
        sheet = Sheet(figure, 34)
        machines = ((0, 30, "your laptop"), (39, 20, "login node"), (68, 32, "compute node"))
        for x, width, name in machines:
            sheet.box(x, 0, width, 34, fill=LIGHT_GREY)
            sheet.text(x + width / 2, 2.5, name, bold=True)
        for y, middle, hop in ((7, "jump (-J)", "ssh"), (22, "relay", "srun")):
            sheet.box(1.5, y, 10, 9, "curl or\nchat", LIGHT_GREEN)
            sheet.box(15.5, y, 13, 9, "port 8000\n(-L)", "white")
            sheet.box(41, y, 16, 9, middle, "white")
            for start, end, label in ((11.5, 15.5, ""), (28.5, 41, "ssh"), (57, 70, hop)):
                sheet.arrow((start, y + 4.5), (end, y + 4.5))
                sheet.text((start + end) / 2, y + 2.5, label)
        sheet.text(49, 19.5, "or, through Slurm:", GREY)
        sheet.box(70, 7, 11, 24, "private\nsocket", LIGHT_ORANGE)
        sheet.box(85.5, 7, 13, 24, "vllm\nserve")
        sheet.arrow((81, 19), (85.5, 19))
        alt = (
            "From the laptop's port 8000, ssh leads to the login node, "
            "and ssh or srun on to the server's socket"
        )
        return finish(figure, "Two routes to a private socket", "illustration", alt)


def _replica(sheet: Sheet, x: float, width: float, gpus: int, share: str) -> None:
    """One copy of the model, with dotted lines between its GPUs."""
    sheet.box(x, 14, width, 10, fill=LIGHT_BLUE)
    for gpu in range(gpus):
        sheet.text(x + width * (gpu + 0.5) / gpus, 19, share)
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
        for left, (tp, name, share) in zip((0, 35, 70), layouts, strict=True):
            sheet.text(left + 15, 1, name, bold=True)
            sheet.box(left + 8, 4, 14, 4.5, "one address", LIGHT_ORANGE)
            for first_gpu in range(0, 4, tp):
                x = left + gpu_width * first_gpu
                width = gpu_width * tp - 0.6
                sheet.arrow((left + 15, 8.5), (x + width / 2, 14))
                _replica(sheet, x, width, tp, share)
        caption = "A box is one copy of the model. The words say how much of it each GPU holds."
        sheet.text(50, 26.8, caption, GREY)
        alt = (
            "Behind one address stand four whole copies, two copies on two GPUs each, "
            "or one copy on all four"
        )
        return finish(figure, "Three ways to use four GPUs", "illustration", alt)
