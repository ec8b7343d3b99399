"""A copy of the checkout that has only a class's lessons, from which its site is built."""

import json
import re
import shutil
from pathlib import Path

from shardlab.teaching import selection
from shardlab.teaching.edition import Edition
from shardlab_dev.site import markdown, sources
from shardlab_dev.site.branding import Branding

_FOLDERS = ("notebooks", "docs", "slurm", "helpers", "benchmarks", "tests")  # the pages link there
_ABOUT = "ABOUT.md"  # the README's name in the copy, whose own README is the class's front page


def _front_page(edition: Edition, branding: Branding, readme: str) -> str:
    rows = []
    for lesson in edition.lessons:
        deck = f'<a href="slides/{lesson.stem}.html">Slides</a>'
        rows.append((f"[{selection.title(lesson)}](notebooks/{lesson.name})", deck))
    manual = re.findall(r"(?ms)^## Manual\n.*", readme)
    return "\n\n".join(
        [
            f"# {branding.title_in_markdown or 'shardlab'}",
            f"These are this course's lessons, from [shardlab]({_ABOUT}). Here you can read them "
            "with stored outputs. To run them, use your own copy in Jupyter.",
            markdown.table(("Lesson", "Deck"), rows),
            *manual,
        ]
    )


def write(root: Path, copy: Path, edition: Edition, branding: Branding) -> None:
    left_out = shutil.ignore_patterns("__pycache__", ".*", "*.ipynb")
    for name in _FOLDERS:
        if (root / name).is_dir():
            shutil.copytree(root / name, copy / name, ignore=left_out)
    for path in root.iterdir():
        if path.is_file():
            shutil.copyfile(path, copy / path.name)
    for lesson in edition.lessons:
        (copy / "notebooks" / lesson.name).write_text(json.dumps(edition.notebook(lesson)))
    for script in (*copy.glob("slurm/*.sbatch"), *copy.glob("slurm/*.sh")):
        script.write_text(edition.script(script.read_text("utf-8")), "utf-8")
    for page in sources.pages(copy):
        text = edition.without_dangling_links(page.read_text("utf-8"))
        page.write_text(re.sub(r"(\]\([./]*)README\.md", rf"\1{_ABOUT}", text), "utf-8")

    readme = (copy / "README.md").read_text("utf-8")
    (copy / _ABOUT).write_text(readme.replace("# shardlab", "# About shardlab", 1), "utf-8")
    (copy / "README.md").write_text(_front_page(edition, branding, readme), "utf-8")
