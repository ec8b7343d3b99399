"""Diagrams of a cluster, of a job and a container on it, and of the tunnels to that job."""

from IPython.display import Image

from shardlab.draw.canvas import GREY, INK, canvas, finish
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
        sheet.text(36, 21.5, "download once, here\nor in a small job")
        sheet.arrow((92, 25), (92, 18))
        sheet.text(83.5, 21.5, "read offline")
        alt = (
            "You reach a login node, ask Slurm for compute nodes with GPUs, "
            "and all of them share one storage"
        )
        return finish(figure, "The parts of a cluster", "illustration", alt)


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


def first_day() -> Image:
    """The steps from an empty account to an answer, and the machine on which each runs."""
    places = (
        (0, 21, "on your laptop", LIGHT_GREY, ["1  log in,\ncopy files"]),
        (
            25,
            46,
            "on the login node",
            LIGHT_BLUE,
            [
                "2  find the facts\n3  home and scratch",
                "4  modules\n5  choose a vLLM",
                "6  download",
            ],
        ),
        (
            75,
            25,
            "in a job",
            LIGHT_GREEN,
            ["7  a trial of\nfive minutes", "8  the real job,\nand its end"],
        ),
    )
    with canvas(3.0) as figure:
        sheet = Sheet(figure, 30)
        for x, width, name, colour, steps in places:
            sheet.box(x, 0, width, 30, fill=colour)
            sheet.text(x + width / 2, 2.5, name, bold=True)
            height = 24 / len(steps)
            for row, step in enumerate(steps):
                sheet.box(x + 2, 5 + row * height, width - 4, height - 1.5, step, "white")
        sheet.arrow((21, 15), (25, 15))
        sheet.arrow((71, 15), (75, 15))
        alt = (
            "You log in from your laptop, prepare and download on the login node, "
            "and run a trial job before the real one"
        )
        return finish(figure, "The first day, in eight steps", "illustration", alt)


def container_view() -> Image:
    """What a program in a container gets from its image, and what from the node."""
    from_node = (
        ("home, /tmp and the current folder", "at most sites", LIGHT_GREY),
        ("your exported variables", "always, unless --cleanenv", LIGHT_GREY),
        ("scratch, with the model", "only with --bind", LIGHT_ORANGE),
        ("the GPUs and their driver", "only with --nv", LIGHT_ORANGE),
    )
    with canvas(3.2) as figure:
        sheet = Sheet(figure, 33)
        sheet.text(18, 2, "the node has", bold=True)
        sheet.box(66, 0, 34, 33, fill=LIGHT_GREEN)
        sheet.text(83, 2.5, "the container", bold=True)
        sheet.box(
            70,
            9,
            26,
            18,
            "from the image:\n\nLinux libraries\nCUDA libraries\nPython and vLLM",
            "white",
        )
        for row, (what, when, colour) in enumerate(from_node):
            y = 5 + 7 * row
            sheet.box(0, y, 36, 5.5, what, colour)
            sheet.arrow((36, y + 3.5), (66, y + 3.5))
            sheet.text(51, y + 1.7, when)
        alt = (
            "The image brings Python, vLLM and CUDA. The container sees your home and variables, "
            "but scratch only with --bind, and the GPUs only with --nv"
        )
        return finish(figure, "What a container sees", "illustration", alt)
