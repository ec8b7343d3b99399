"""A site's edition of the course: its lessons, with its values in place of the placeholders.

A placeholder is what a reader would replace by hand, such as ACCOUNT in --account=ACCOUNT.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from shardlab import gpu_specs
from shardlab.plumbing import shell
from shardlab.sites.keys import Site
from shardlab.teaching import selection

_LINK_TO_A_LESSON = re.compile(r"\[([^]]+)\]\((?:[\w./]*/)?(\d\d)_\w+\.ipynb(?:#[^)\s]*)?\)")
_NEXT_LESSON = re.compile(r"(?m)^Next[:,].*\]\((\d\d)_\w+\.ipynb\)$")
_KERNELS_SCRIPT = "~/.local/share/jupyter/kernels/shardlab/environment.sh"
_OVERVIEW = "## The course\n"  # in lesson 00
_SUBMIT = "SUBMIT = True  # jobs go to the real cluster, and cost; False uses the practice cluster"


def _replaced(text: str, replacements: dict[str, str]) -> str:
    """The keys are patterns. There is one pass, so no value is taken for a placeholder."""
    if not replacements:
        return text
    values = list(replacements.values())
    pattern = "|".join(f"({one})" for one in replacements)
    return re.sub(pattern, lambda found: values[(found.lastindex or 1) - 1], text, flags=re.M)


@dataclass(frozen=True)
class Edition:
    """With no arguments, it is the whole course as it is."""

    site: Site = field(default_factory=Site)
    site_name: str = ""  # a name or a path by which any learner finds the site

    @property
    def lessons(self) -> list[Path]:
        return selection.lessons(self.site.lessons)

    def _leaves_out(self, number: str) -> bool:
        return bool(self.site.lessons) and number not in self.site.lessons

    def _in_commands(self) -> dict[str, str]:
        site = self.site
        named = replace(
            site, account=site.account or "ACCOUNT", partition=site.partition or "PARTITION"
        )
        replacements = {}
        if site.sbatch_options:
            request = " ".join(map(shell.quoted, named.sbatch_options))
            replacements["--account=ACCOUNT --partition=PARTITION"] = request
            replacements["-A ACCOUNT -p PARTITION"] = request
        if site.account:
            replacements["--account=ACCOUNT|-A ACCOUNT"] = shell.quoted(f"--account={site.account}")
        if site.login:
            replacements["USER@LOGIN"] = f"USER@{site.login}"
            replacements["ssh -p PORT"] = f"ssh -p {site.ssh_port}"
        if site.models:  # then only the class's kernel has the software and the models
            replacements[r"source \.venv/bin/activate"] = f"source {_KERNELS_SCRIPT}"
        if site.gpu:
            memory = f" --gpu-memory {site.gpu_memory:g}" if site.gpu_memory else ""
            name = shell.quoted(gpu_specs.gpu(site.gpu).name)
            replacements["--gpu NAME"] = f"--gpu {name}{memory}"
        return replacements

    def _in_python(self) -> dict[str, str]:
        keys = ("account", "partition", "qos", "reservation")
        values = {key: getattr(self.site, key) for key in keys if getattr(self.site, key)}
        replacements = {}
        if values:
            replacements[r"^SITE = \{\}.*"] = f"SITE = {json.dumps(values)}"
        if self.site_name:
            replacements[r'^SITE = \["--site".*'] = f"SITE = {['--site', self.site_name]!r}"
        if self.site.submit:
            replacements["^SUBMIT = False.*"] = _SUBMIT
        return replacements

    def script(self, text: str) -> str:
        """A job script or a recipe."""
        return _replaced(text, self._in_commands())

    def without_dangling_links(self, markdown: str) -> str:
        def link_or_words(link: re.Match[str]) -> str:
            words, number = link.groups()
            if not self._leaves_out(number):
                return link[0]
            lesson = "" if number in words else f"lesson {number}, "
            return f"{words} ({lesson}not in your class)"

        return _LINK_TO_A_LESSON.sub(link_or_words, markdown)

    def _next_lesson(self, line: re.Match[str]) -> str:
        if not self._leaves_out(line[1]):
            return line[0]
        for lesson in self.lessons:
            if selection.number(lesson) > line[1]:
                return f"Next: [{selection.title(lesson)}]({lesson.name})"
        return "This is the last lesson of your class."

    def _about_the_class(self) -> str:
        sentences = []
        if self.site.lessons:
            numbers = selection.in_words([selection.number(lesson) for lesson in self.lessons])
            sentences.append(f"**Your class has {numbers}.** They also mention other lessons.")
        if self.site.models:
            sentences.append(
                "Your class's models are in a shared folder already. "
                "To download others as this lesson shows, first run these lines in the terminal:\n"
                f"\n```bash\nsource {_KERNELS_SCRIPT}\nunset HF_HUB_CACHE HF_HUB_OFFLINE\n```"
            )
        if self.site.lesson_model:
            sentences.append("On GPUs, your class has its own model in place of SmolLM2-1.7B.")
        return "".join(f"\n{sentence}\n" for sentence in sentences)

    def _markdown(self, text: str, lesson: Path) -> str:
        left_out = selection.lacking(lesson, self.lessons) if self.site.lessons else []
        if left_out:
            note = f" Your class leaves out {selection.in_words(left_out)}."
            text = selection.PREREQUISITES.sub(lambda line: line[0] + note, text)
        text = text.replace(_OVERVIEW, _OVERVIEW + self._about_the_class())
        text = _NEXT_LESSON.sub(self._next_lesson, text)
        return self.script(self.without_dangling_links(text))

    def notebook(self, lesson: Path) -> dict[str, Any]:
        """The lesson, with its stored outputs."""
        adapt: dict[str, Callable[[str], str]] = {
            "markdown": lambda text: self._markdown(text, lesson),
            "code": lambda text: _replaced(text, self._in_python()),
            "raw": self.script,
        }
        content: dict[str, Any] = json.loads(lesson.read_bytes())
        for cell in content["cells"]:
            text = adapt[cell["cell_type"]]("".join(cell["source"]))
            cell["source"] = text.splitlines(keepends=True)
        return content
