"""The keys of a site file, and the values that each of them accepts."""

import dataclasses
import math
import re
import shlex
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BeforeValidator, StrictBool, StrictFloat, StrictInt, StrictStr

from shardlab import InputError
from shardlab.plumbing import shell
from shardlab.plumbing.suggestions import suggestion
from shardlab.sites.time_limits import minutes

RUNTIMES = ("venv", "apptainer", "singularity", "shifter")
GPU_HOURS = "GPU-hours"
_SBATCH_WORD = r"[\w.:,=&|@+*()\[\]/%-]*"  # what can stand on an #SBATCH line
_LARGEST_PORT = 65535
_LARGEST_COUNT = 10**6


# A validator's ValueError is the rest of a sentence that starts with the key's name.
def _matching(pattern: str, advice: str = "") -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(
                f"cannot be {text!r}. Leave out spaces and unusual characters{advice}."
            )
        return text

    return AfterValidator(check)


def _one_of(*choices: str) -> AfterValidator:
    def check(text: str) -> str:
        if text not in choices:
            raise ValueError(f"must be one of {', '.join(choices)}, not {text!r}.")
        return text

    return AfterValidator(check)


def _between(least: int, most: int) -> AfterValidator:
    def check(number: int) -> int:
        if not least <= number <= most:
            raise ValueError(f"must be from {least} to {most}, not {number}.")
        return number

    return AfterValidator(check)


def _without_commands(start_of_one: str) -> AfterValidator:
    def check(flags: tuple[str, ...]) -> tuple[str, ...]:
        if any(re.search(rf"(?<!\\)(?:{start_of_one})", flag) for flag in flags):
            raise ValueError(
                "has a command, as in $(...), and a flag cannot run one. Run it in setup, as in "
                "setup = ['export VALUE=$(COMMAND)'], and write $VALUE in the flag. "
                "For a plain dollar sign, write \\$."
            )
        return flags

    return AfterValidator(check)


def _check_positive(number: float) -> float:
    if not 0 < number < math.inf:
        raise ValueError(f"must be a number above 0, not {number:g}.")
    return number


def _check_not_negative(number: float) -> float:
    if not 0 <= number < math.inf:
        raise ValueError(f"must be a number above 0, or 0 if it is not known, not {number:g}.")
    return number


def _check_path(text: str) -> str:
    try:
        shell.check_path(text)
    except InputError as error:
        raise ValueError(f"= {error}") from error
    return text


def _check_time(text: str) -> str:
    try:
        minutes(text)
    except InputError as error:
        raise ValueError(f"= {error}") from error
    return text


def _check_optional_time(text: str) -> str:
    return _check_time(text) if text else text


def _number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _digits_as_number(value: object) -> object:
    if isinstance(value, str) and value.strip().isdecimal():
        return int(value)
    return value


def _first_number(value: object) -> object:
    """Of a version such as 580.65.06."""
    return str(value).partition(".")[0] if isinstance(value, str | float) else value


def _lesson_number(value: object) -> str:
    """7, "07" and "07_several_nodes.ipynb" all mean lesson 07."""
    found = re.fullmatch(r"(\d\d?)(_[\w.]+)?", str(value).strip(), re.ASCII)
    if found is None:
        raise ValueError(f"cannot have {value!r}. Give the lessons' numbers, as in [0, 1, 5, 7].")
    return found[1].zfill(2)


def _one_as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


_Line = Annotated[StrictStr, _matching(r"[^\0]*")]
_Lines = Annotated[tuple[_Line, ...], BeforeValidator(_one_as_list)]
_Text = Annotated[_Line, BeforeValidator(_number_as_text)]
_Path = Annotated[_Text, AfterValidator(_check_path)]
_Number = Annotated[StrictInt, BeforeValidator(_digits_as_number)]
_Count = Annotated[_Number, _between(0, _LARGEST_COUNT)]
_Amount = Annotated[StrictFloat, AfterValidator(_check_positive)]
_SbatchValue = Annotated[_Text, _matching(_SBATCH_WORD)]
_SbatchOption = Annotated[
    StrictStr, _matching(rf"--[a-z]{_SBATCH_WORD}", ", and write options as --name=value")
]
_SbatchOptions = Annotated[tuple[_SbatchOption, ...], BeforeValidator(_one_as_list)]
_Lesson = Annotated[str, BeforeValidator(_lesson_number)]
_Host = Annotated[_Text, _matching(r"(\w[\w.-]*)?", ", and give only the host's name")]


@pydantic.dataclasses.dataclass(frozen=True)
class Site:
    """One cluster. Every field but `name` is a key of its file."""

    name: str = ""  # that of the file on which it is finally based
    based_on: _Text = ""
    practice: StrictBool = False

    gpu: _Text = ""
    gpu_memory: _Amount | None = None
    gpus_per_node: Annotated[_Number, _between(1, 128)] = 4
    driver: Annotated[_Count, BeforeValidator(_first_number)] = 0
    cpus_per_gpu: Annotated[_Number, _between(1, 1024)] = 8
    memory_gb_per_gpu: _Count = 32

    whole_nodes: StrictBool = False
    shared_nodes_with: _SbatchOptions = ()
    billing_unit: Annotated[_Text, _matching(r"\w[\w-]*")] = GPU_HOURS
    billing_rate: _Amount = 1.0

    account: Annotated[_Text, _matching(r"[\w.@+-]*")] = ""
    partition: _SbatchValue = ""
    same_gpu_partitions: Annotated[tuple[_SbatchValue, ...], BeforeValidator(_one_as_list)] = ()
    qos: _SbatchValue = ""
    constraint: _SbatchValue = ""
    reservation: _SbatchValue = ""
    gpu_request: Annotated[_Text, _one_of("gpus-per-node", "gres")] = "gpus-per-node"
    sbatch: _SbatchOptions = ()
    time: Annotated[_Text, AfterValidator(_check_time)] = "01:00:00"
    max_time: Annotated[_Text, AfterValidator(_check_optional_time)] = ""
    max_gpus: _Count = 0
    poll_s: Annotated[_Number, _between(1, 3600)] = 10

    scratch: _Path = ""
    models: _Path = ""
    lesson_model: _Text = ""
    setup: _Lines = ()
    on_each_node: _Lines = ()
    runtime: Annotated[_Text, _one_of(*RUNTIMES)] = "venv"
    venv: _Path = ""
    runtime_flags: Annotated[_Lines, _without_commands(r"\$\(|`")] = ("--nv",)
    image: _Path = ""
    image_source: _Text = ""
    vllm_version: Annotated[StrictStr, _matching(r"(\d+\.\d+[\w.+]*)?", ', as in "0.19.1"')] = ""
    vllm_flags: Annotated[_Lines, _without_commands(r"\$\(|(?:^|=)`")] = ()
    fetch_job: _SbatchOptions = ()

    network_gbit: Annotated[StrictFloat, AfterValidator(_check_not_negative)] = 0.0
    rdma: StrictBool = True
    fabric: Annotated[_Text, _matching(r"[\w.-]*")] = ""
    login: _Host = ""
    ssh_port: Annotated[_Number, _between(1, _LARGEST_PORT)] = 22
    node_ssh_port: Annotated[_Number, _between(0, _LARGEST_PORT)] = 22

    lessons: Annotated[tuple[_Lesson, ...], BeforeValidator(_one_as_list)] = ()
    submit: StrictBool = False
    progress: _Path = ""
    title: _Text = ""
    logo: _Path = ""

    @property
    def sbatch_options(self) -> list[str]:
        """The options that every job at this site needs."""
        options = []
        for key in ("account", "partition", "qos", "constraint", "reservation"):
            value = getattr(self, key)
            if value:
                options.append(f"--{key}={value}")
        return [*options, *self.sbatch]

    @property
    def fetch_command(self) -> str:
        """The line that runs fetch.sh: in a job, if the site's login nodes cannot run it."""
        words = ["bash", "-l", "fetch.sh"]
        if self.fetch_job:
            account = [f"--account={self.account}"] if self.account else []
            words = ["srun", *account, "--nodes=1", "--ntasks=1", *self.fetch_job, *words]
        return shlex.join(words)


KEYS = [field.name for field in dataclasses.fields(Site) if field.name != "name"]
_KINDS = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    type(None): "a number",  # gpu_memory
    bool: "true or false",
    tuple: "a list of texts",
}


def checked(where: object, values: dict[str, Any]) -> dict[str, Any]:
    """`values` as a Site holds them, or an error that starts with `where`."""
    for key in values:
        if key not in KEYS:
            hint = suggestion(key, KEYS) or " See: shardlab site generic"
            raise InputError(f"{where}: there is no key {key!r}.{hint}")
    try:
        site = Site(**values)
    except pydantic.ValidationError as error:
        raise InputError(f"{where}: {_first_problem(error, values)}") from error
    return {key: getattr(site, key) for key in values}


def _first_problem(error: pydantic.ValidationError, values: dict[str, Any]) -> str:
    problem = error.errors()[0]
    key = str(problem["loc"][0])
    if problem["type"] == "value_error":
        return f"{key} {problem['ctx']['error']}"
    default = getattr(Site(), key)
    return f"{key} must be {_KINDS[type(default)]}, not {values[key]!r}."
