"""Putting a script together from the shell files in slurm/parts.

A file in outlines/ is a script's first screen and the list of its parts. Each file is valid bash
and also a Jinja template: a comment line that starts with #% is a statement, such as
`#% if uses.ray`, and @@name@@ is a value. Jinja drops the blank lines that follow a statement.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields

import jinja2

from shardlab.plumbing.paths import COURSE
from shardlab.vllm.releases import RELEASE

PARTS = COURSE / "slurm/parts"
_SETTING = re.compile(r"(?m)^    (?P<name>[A-Z_]+)=.*?  +(?P<comment># .*)$")


@dataclass(frozen=True, kw_only=True)
class Uses:
    """What a job uses. Its script gets the steps for these, and no others."""

    state_lines: bool = False  # programs follow it by its log
    several_nodes: bool = False
    replicas: bool = False
    ray: bool = False
    apptainer: bool = False  # or Singularity
    shifter: bool = False
    on_each_node: bool = False  # the site has commands for each node
    require_success: bool = False  # one of the site's commands has &&
    file_flags: bool = False  # flags that decide which of the model's files are read
    further_models: bool = False  # adapters or a draft model
    tunnel: bool = False  # people reach the server from outside the job
    idle: bool = False
    lease: bool = False
    own_steps: bool = False  # it may define check_client and before_server

    @property
    def container(self) -> bool:
        return self.apptainer or self.shifter

    @property
    def port(self) -> bool:
        """Whether its processes meet on a port."""
        return self.several_nodes or self.replicas


def _read(name: str) -> str:
    """A part, with the blank line that separates it from the next."""
    return (PARTS / name).read_text() + "\n"


def _with_values(settings: str, values: Mapping[str, str]) -> str:
    """The lines NAME=DEFAULT, with a word from `values` in place of each default that has one."""

    def line(setting: re.Match[str]) -> str:
        name = setting["name"]
        if name not in values:
            return setting[0]
        return f"    {f'{name}={values[name]}':40}  {setting['comment']}"

    return _SETTING.sub(line, settings)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FunctionLoader(_read),
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    line_statement_prefix="#%",
    # Jinja's usual delimiters occur in bash, as in ${#nodes[@]}.
    variable_start_string="@@",
    variable_end_string="@@",
    block_start_string="@{%",
    comment_start_string="@{#",
)
_TEMPLATES.filters["with_values"] = _with_values


def assemble(outline: str, uses: Uses, *, stands_alone: bool = False, **values: object) -> str:
    """The script that slurm/parts/outlines/`outline` describes. Each value is text for bash."""
    template = _TEMPLATES.get_template(f"outlines/{outline}")
    return template.render(uses=uses, stands_alone=stands_alone, **values).rstrip() + "\n"


def standing_alone() -> dict[str, str]:
    """The scripts in slurm/, by name. They do not know their job, and so have every step."""
    everything = {field.name: True for field in fields(Uses)}
    uses = {
        "serve.sbatch": Uses(**everything),
        "fetch.sh": Uses(**everything | {"state_lines": False}),
        "batch.sbatch": Uses(state_lines=True, require_success=True),
        "jupyter.sbatch": Uses(),
        "acceptance.sbatch": Uses(),
    }
    return {
        name: assemble(
            name,
            uses[name],
            stands_alone=True,
            settings={},
            set_up="    :",
            on_each_node="    :",
            flags_without_steps="",
            release=RELEASE,
        )
        for name in uses
    }
