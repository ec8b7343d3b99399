"""What a job of --site accepts, and the notes on it. A fault costs least before the queue."""

from collections.abc import Collection, Iterator
from typing import Any

from shardlab import InputError
from shardlab.batch.engines.server.api import MOST_STOP_TEXTS
from shardlab.batch.options import Options
from shardlab.batch.progress.run_identity import NO_FLAGS, Identity
from shardlab.batch.task import Task
from shardlab.batch.thinking import ALWAYS_THINKS
from shardlab.cluster.launch import Launch, prepare
from shardlab.models import thinking_marks
from shardlab.vllm import commands, user_flags

MOST_TASKS = 1000  # Slurm's usual limit for an array
_SAMPLING_FLAGS = ("generation-config", "override-generation-config")
# A resumed run must have the same values for these, and for the number types.
_FLAGS_THAT_CHANGE_ANSWERS = (
    "chat-template",
    "default-chat-template-kwargs",
    "hf-config-path",
    "hf-overrides",
    "kv-cache-dtype",
    "load-format",
    "logits-processors",
    "tokenizer",
    "tokenizer-revision",
)
OPTIONS_OF_THE_SERVER = ("revision", "dtype", "quantization", "tp", "replicas", "max_model_len")
_REFUSED = {
    "server": "--site starts a server of its own. Give --model in place of --server.",
    "shard": "With --site, an array divides the rows. Give --array N in place of --shard.",
    "pp": "With --site, the GPUs that --tp leaves become pipeline stages. Give --nodes, not --pp.",
    "engine_options": "With --site, vLLM's flags go last, after two dashes: -- --max-num-seqs 64",
}


def checked(given: dict[str, Any], array: int | None) -> Options:
    for name, reason in _REFUSED.items():
        if name in given:
            raise InputError(reason)
    if given.get("engine", "auto") not in ("auto", "vllm"):
        raise InputError(
            "--site runs the site's vLLM, and a site's image has no other engine. "
            "Leave out --engine, or submit slurm/batch.sbatch for transformers."
        )
    if not given.get("model"):
        raise InputError("--site needs a model to serve. Give --model.")
    if array is not None and not 1 <= array <= MOST_TASKS:
        raise InputError(f"--array is a number of tasks, from 1 to {MOST_TASKS:,}, not {array}.")
    if array and given.get("pilot"):
        raise InputError("A pilot is one small job. Leave out --array.")
    of_client = {name: value for name, value in given.items() if name not in OPTIONS_OF_THE_SERVER}
    of_client["engine"] = "vllm"
    return Options(**of_client)


def check_stop_texts(task: Task) -> None:
    most = max(task.rows.sizes.most_stop_texts, len(task.options.sampling().get("stop", ())))
    if most > MOST_STOP_TEXTS:
        raise InputError(
            f"A request would have {most} stop texts, and vLLM's server takes {MOST_STOP_TEXTS} at "
            "most. Give fewer, in --stop and in the rows."
        )


def flags_for_sampling(flags: list[str], begun: Identity) -> list[str]:
    """Keep the server from taking the checkpoint's settings, such as its limit of tokens."""
    of_user = [group for group in commands.grouped(flags) if _is_flag(group, _SAMPLING_FLAGS)]
    if any(not group[-1].endswith("vllm") for group in of_user):
        raise InputError(
            "Each request has its own sampling settings, so the server's defaults would not count. "
            "Leave out --generation-config and --override-generation-config. Give --temperature, "
            "--top-p and --top-k, or further settings in the rows, with --row-settings on."
        )
    began_with_them = begun and "sampling_defaults" not in begun
    return [] if began_with_them or of_user else ["--generation-config", "vllm"]


def _is_flag(group: list[str], names: Collection[str]) -> bool:
    return bool(user_flags.flag_among(group[0], names))


def flags_that_change_answers(launch: Launch) -> str:
    groups = commands.grouped(launch.flags)
    flags = [" ".join(group) for group in groups if _is_flag(group, _FLAGS_THAT_CHANGE_ANSWERS)]
    return " ".join(sorted(flags)) or NO_FLAGS


def _may_think(options: Options, launch: Launch) -> bool:
    if options.thinking:
        return options.thinking == "on"
    return bool(launch.layout.options.reasoning_parser) and not options.raw


def _always_thinks(launch: Launch) -> bool:
    return launch.layout.options.reasoning_parser in thinking_marks.PARSERS_WITHOUT_SWITCH


def check_against_model(options: Options, launch: Launch) -> None:
    if options.thinking == "off" and _always_thinks(launch):
        raise InputError(ALWAYS_THINKS)
    context = launch.layout.options.max_model_len
    writes_text = not options.labels or _may_think(options, launch)
    if writes_text and context and 0 < context <= options.max_new_tokens:
        raise InputError(
            f"--max-new-tokens {options.max_new_tokens} leaves no room for a prompt in the context "
            f"of {context:,}. Lower it, or if the model allows more, raise --max-model-len."
        )


def notes(options: Options, launch: Launch) -> Iterator[str]:
    limit = f"--max-new-tokens ({options.max_new_tokens})"
    if _may_think(options, launch) and not options.thinking:
        if _always_thinks(launch):
            yield f"This model thinks before it answers, within {limit}. It often needs thousands."
        else:
            yield (
                f"This model may think before it answers, within {limit}. "
                "Give --thinking off, or --thinking on with thousands."
            )
    if not (launch.site.account or launch.site.practice):
        yield "No --account is given, and most sites need one."


def note_on_replicas(launch: Launch, site: str, of_server: dict[str, Any]) -> Iterator[str]:
    """Like `serve`, a job uses the GPUs that it is given for one copy of the model."""
    asked_for = {"nodes", "gpus_per_node"}
    if (
        not launch.layout.plan
        or {"tp", "replicas"} & of_server.keys()
        or not asked_for & of_server.keys()
    ):
        return
    unasked = {name: value for name, value in of_server.items() if name not in {*asked_for, "load"}}
    each = prepare(launch.model, site, **unasked).layout.gpus
    per_node = launch.layout.gpus_per_node
    if each < launch.layout.gpus and per_node % each == 0:
        yield (
            f"The model fits on {each} of these {launch.layout.gpus} GPUs. Copies of it usually "
            "answer more rows than one split model. "
            f"For those, add: --replicas {launch.layout.gpus // each}"
        )
