"""Draw the README's picture from notebooks/recorded.json, and print the line that shows it.

Usage: python -m shardlab_dev.readme_picture
"""

import json
from pathlib import Path

from shardlab import draw
from shardlab.plumbing.paths import COURSE

PICTURE = "docs/throughput-and-latency.png"
_MODEL = "Llama-3.1-8B"
_INPUT_TOKENS = 512
_OUTPUT_TOKENS = 128


def write(root: Path) -> str:
    """Write lesson 05's curve under `root`, in tokens and seconds. Return its line of Markdown."""
    part = json.loads((root / "notebooks/recorded.json").read_text())["small_dense"]
    speeds = {
        load["users"]: load["tokens_per_s"]
        for load in part["models"][_MODEL]["loads"]
        if (load["input_tokens"], load["output_tokens"]) == (_INPUT_TOKENS, _OUTPUT_TOKENS)
    }
    most = max(speeds)
    ends = {1: "1 user", most: f"{most} users"}
    subject = f"{_MODEL} on one {part['gpu']}"
    picture = draw.lines(
        {_MODEL: {speed: users * _OUTPUT_TOKENS / speed for users, speed in speeds.items()}},
        labels=[ends.get(users, str(users)) for users in speeds],
        x="throughput, in tokens a second",
        y="seconds for an answer",
        title=f"{subject}: more throughput costs more latency",
        source=f"recorded with vLLM and random weights; {_INPUT_TOKENS} tokens in and "
        f"{_OUTPUT_TOKENS} out (lesson 05)",
    )
    (root / PICTURE).write_bytes(picture.data)
    return (
        f"![{subject}: {speeds[1]:,.0f} tokens a second for one user, and {speeds[most]:,.0f} "
        f"for {most} users, who each wait longer]({PICTURE})"
    )


if __name__ == "__main__":
    print(write(COURSE))
