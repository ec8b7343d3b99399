"""Reading the sbatch command that a lesson submits."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shardlab import InputError


@dataclass(frozen=True)
class SbatchCommand:
    """sbatch OPTIONS SCRIPT ARGUMENTS"""

    options: tuple[str, ...]
    script: str
    arguments: tuple[str, ...]

    @property
    def words(self) -> list[str]:
        return ["sbatch", *self.options, self.script, *self.arguments]

    @property
    def is_batch(self) -> bool:
        return Path(self.script).stem == "batch"

    @property
    def names_its_log(self) -> bool:
        values, _ = values_of(self.options, {"log": ["--output", "-o"]})
        return bool(values["log"])


@dataclass(frozen=True, kw_only=True)
class Request:
    """What sbatch's options ask for. Where an option is repeated, the last one counts."""

    nodes: int
    gpus_per_node: int
    uses_gres: bool
    site_keys: dict[str, str | None]  # the options that are also keys of a site file
    exported: dict[str, str]  # the variables that --export sets


def split(command: Sequence[str]) -> SbatchCommand:
    scripts = [index for index, word in enumerate(command) if word.endswith(".sbatch")]
    if not scripts or command[0] != "sbatch":
        raise InputError(
            "submit takes a command of the form: sbatch [options] serve.sbatch MODEL [flags]"
        )
    script = scripts[0]
    return SbatchCommand(tuple(command[1:script]), command[script], tuple(command[script + 1 :]))


def values_of(
    words: Sequence[str], spellings: Mapping[str, Sequence[str]]
) -> tuple[dict[str, str | None], list[str]]:
    """The value of each option in `spellings`, and the other words in their order."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name, flags in spellings.items():
        parser.add_argument(*flags, dest=name)
    try:
        values, others = parser.parse_known_args(words)
    except argparse.ArgumentError as error:
        raise InputError(f"In the sbatch command, {error}.") from error
    return vars(values), others


_GPU_OPTIONS = {"gpus_per_node": ["--gpus-per-node"], "gres": ["--gres"]}
_OTHER_OPTIONS = {"nodes": ["--nodes", "-N"], "export": ["--export"]}
_SITE_OPTIONS = {
    "account": ["--account", "-A"],
    "partition": ["--partition", "-p"],
    "qos": ["--qos", "-q"],
    "constraint": ["--constraint", "-C"],
    "reservation": ["--reservation"],
    "time": ["--time", "-t"],
}


ACCOUNT_OPTION = {"account": _SITE_OPTIONS["account"]}
# The job scripts and the planner count GPUs per node. These options count them in other ways.
_OTHER_GPU_OPTIONS = {"gpus": ["--gpus", "-G"], "gpus_per_task": ["--gpus-per-task"]}


def whole_number(name: str, text: str) -> int:
    if not text.isdecimal():
        raise InputError(f"{name} must be one whole number here, not {text!r}.")
    return int(text)


def _gpu_resource(gres: str | None) -> str | None:
    """The GPUs in a value of --gres, such as "gpu:a100:2" in "gpu:a100:2,nvme:100"."""
    for resource in (gres or "").split(","):
        if resource.split(":")[0] == "gpu":
            return resource
    return None


def _gpu_count(gpus: str) -> int:
    """The number in "2", "a100:2" or "gpu:a100:2". Slurm reads a bare "gpu" or "gpu:a100" as 1."""
    last_part = gpus.split(":")[-1]
    if gpus.startswith("gpu") and not last_part.isdecimal():
        return 1
    return whole_number("--gpus-per-node", last_part)


def with_gres(options: Sequence[str]) -> tuple[str, ...]:
    """The options, with --gpus-per-node written as --gres for a site that accepts only that."""
    values, others = values_of(options, _GPU_OPTIONS)
    if not values["gpus_per_node"]:
        return tuple(options)
    resources = [values["gres"]] if values["gres"] else []
    if not _gpu_resource(values["gres"]):
        resources.append(f"gpu:{values['gpus_per_node']}")
    return (*others, f"--gres={','.join(resources)}")


def request_in(options: Sequence[str]) -> Request:
    """Like the job scripts, this takes one node and one GPU where the options name none."""
    known = _GPU_OPTIONS | _OTHER_GPU_OPTIONS | _OTHER_OPTIONS | _SITE_OPTIONS
    values, _ = values_of(options, known)
    gpu_resource = _gpu_resource(values["gres"])
    nodes = whole_number("--nodes", values["nodes"] or "1")
    gpus_per_node = _gpu_count(gpu_resource or values["gpus_per_node"] or "1")
    for name, expected in (("gpus", nodes * gpus_per_node), ("gpus_per_task", gpus_per_node)):
        if _gpu_count(values[name] or str(expected)) != expected:
            raise InputError("In the sbatch command, ask for GPUs with --gpus-per-node=N.")
    exported = {}
    for assignment in (values["export"] or "").split(","):
        name, equals_sign, value = assignment.partition("=")
        if equals_sign:
            exported[name] = value
    return Request(
        nodes=nodes,
        gpus_per_node=gpus_per_node,
        uses_gres=gpu_resource is not None,
        site_keys={key: values[key] for key in _SITE_OPTIONS},
        exported=exported,
    )
