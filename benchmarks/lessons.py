"""`make bench`: each lesson's time, and the most memory that its processes hold at once."""

import sys
import tempfile
from pathlib import Path

from shardlab.teaching import selection
from shardlab_dev import running


def main(numbers: list[str]) -> int:
    print("| Lesson | Seconds | Peak GiB |\n|---|---|---|")
    for lesson in selection.lessons(numbers):
        with tempfile.TemporaryDirectory() as folder:
            run = running.run(lesson, Path(folder), measure=True)
        if not run.passed:
            print(run.report, file=sys.stderr)
            return 1
        print(f"| {lesson.name[:2]} | {run.seconds:.0f} | {run.peak_gib:.1f} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
