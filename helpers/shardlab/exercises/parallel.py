"""The exercises of lessons 06 and 07."""

from shardlab.exercises.exercise import Exercise, in_any_order


def _as_options(words: object) -> object:
    """A command line's options, sorted, and with `--name=value` written as `--name value`."""
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        return words
    line = " " + " ".join(words).replace("=", " ")
    options = line.split(" --")[1:]
    if not options:
        return words
    return sorted(options)


def _rank_flags(rank: int, socket: str) -> list[str]:
    if rank == 0:
        return ["--node-rank", str(rank), "--uds", socket]
    return ["--node-rank", str(rank), "--headless"]


def _flags_with_swapped_roles(rank: int, socket: str) -> list[str]:
    if rank == 0:
        return ["--node-rank", str(rank), "--headless"]
    return ["--node-rank", str(rank), "--uds", socket]


def _flags_with_the_rank_as_a_number(rank: int, socket: str) -> list[str | int]:
    if rank == 0:
        return ["--node-rank", rank, "--uds", socket]
    return ["--node-rank", rank, "--headless"]


EXERCISES = {
    "bubble": Exercise(
        right=lambda stages, batches: (stages - 1) / (batches + stages - 1),
        praise=(
            "With one batch, four stages idle 75% of the time, as in lesson 04. "
            "With 32 batches it is 9%."
        ),
        mistakes=[
            (
                lambda stages, batches: batches / (batches + stages - 1),
                "That is the busy share. The bubble is the rest.",
            ),
            (
                lambda stages, batches: (stages - 1) / batches,
                "Divide by the whole run, which includes the filling of the pipeline.",
            ),
            (
                lambda stages, batches: (stages - 1) / (batches + stages),
                "Count the steps in the picture: the last batch ends one step sooner.",
            ),
        ],
        hint="Each stage works for `batches` steps. How many steps does the whole run take?",
        cases=[(4, 1), (4, 8), (2, 3)],
        tolerance=0.02,
    ),
    "tp-sizes": Exercise(
        right=[1, 2, 4],
        praise="So on a node of eight GPUs it is TP 4, with two stages or two replicas.",
        mistakes=[
            (
                [1, 2, 4, 7],
                "7 divides the 28 heads, but 4 KV heads can be neither divided nor copied "
                "evenly over 7.",
            ),
            (
                [1, 2, 4, 8],
                "8 suits the KV heads, each copied twice, but does not divide the 28 heads.",
            ),
            ([2, 4], "Those are right, but 1 is missing. It is always allowed."),
        ],
        hint=(
            "Give a list. A size must divide the heads, "
            "and divide or be a multiple of the KV heads."
        ),
        tidy=in_any_order,
    ),
    "layout": Exercise(
        right=(4, 5),
        praise=(
            "TP 4 keeps the frequent all-reduce messages on NVLink. "
            "The 126 layers are cut 25, 25, 25, 26, 25."
        ),
        mistakes=[
            ((20, 1), "20 does not divide 128 heads, and TP across nodes would be slow anyway."),
            ((4, 4), "That uses four of the five nodes."),
            ((5, 4), "5 does not divide 128 heads, and a node has only four GPUs."),
            (
                (1, 20),
                "That runs, but each token would be read by one GPU at a time. "
                "Use the NVLink in each node.",
            ),
            (
                (2, 10),
                "That runs, but leaves half of each node's NVLink group unused for a given token.",
            ),
        ],
        hint="Give (tp, pp). Their product is the number of GPUs, and TP stays inside a node.",
    ),
    "gpu-hours": Exercise(
        right=5 * 4 * 1.5,
        praise=(
            "30 GPU-hours, 20 of them for an idle server. Cancel a job when you are done with it."
        ),
        mistakes=[
            (
                5 * 4 * 0.5,
                "You are charged while the job holds the GPUs, whether or not it uses them.",
            ),
            (5 * 4 * 4, "You are charged for the time the job ran, not for its limit."),
            (5 * 1.5, "Those are node-hours. Each node has four GPUs."),
            (5 * 4 * 90, "Those are GPU-minutes."),
        ],
        hint="Multiply nodes, GPUs in each, and the hours from the job's start to its end.",
    ),
    "rank-flags": Exercise(
        right=_rank_flags,
        praise="Everything else on the command line is the same on every node.",
        mistakes=[
            (
                lambda rank, socket: ["--node-rank", str(rank), "--uds", socket],
                "Only rank 0 serves the API. The others are --headless.",
            ),
            (
                _flags_with_swapped_roles,
                "The roles are swapped.",
            ),
            (
                _flags_with_the_rank_as_a_number,
                "The words of a command line are text: use str(rank).",
            ),
        ],
        hint=(
            "Return a list of strings: the rank's number, and then its role. "
            "Compare the two commands above."
        ),
        cases=[(0, "api.sock"), (1, "api.sock"), (4, "api.sock")],
        tidy=_as_options,
    ),
    "where-to-curl": Exercise(
        right="b",
        praise=(
            "A Unix socket connects only processes on one machine, "
            "so the client has to run on that machine."
        ),
        mistakes=[
            (
                "a",
                "The login node has its own /tmp, "
                "and a socket cannot be used from another machine anyway.",
            ),
            ("c", "Rank 1 is headless: it serves no API."),
            ("d", "This server listens on no API port, which is what keeps other users out."),
        ],
        hint='Answer with one letter in quotes, such as "a".',
    ),
}
