"""Which of the optional steps a job's script needs."""

import re
from collections.abc import Sequence

from shardlab.cluster.launch import Launch
from shardlab.cluster.scripts.assembly import Uses
from shardlab.vllm import commands

# The flags that only an optional step reads. Python and bash both match these, on " FLAGS ".
_FILE_FLAGS = "--(revision|tokenizer|skip.tokenizer.init|hf.config.path|load.format)[ =]"
_FURTHER_MODEL_FLAGS = "(--lora.m|--spec(ulative|.mo)|-sc)[a-z_.-]*[ =]"


def _has(pattern: str, flags: Sequence[str]) -> bool:
    return bool(re.search(f" {pattern}", f" {' '.join(flags)} "))


def further_model_flags(flags: Sequence[str]) -> list[str]:
    """Those of `flags` that name an adapter or a draft model, with their values."""
    groups = [group for group in commands.grouped(flags) if _has(_FURTHER_MODEL_FLAGS, group)]
    return [word for group in groups for word in group]


def flags_without_steps(uses: Uses) -> str:
    """A pattern for the flags that a script must refuse, if somebody adds them by hand."""
    patterns = []
    if not uses.file_flags:
        patterns.append(_FILE_FLAGS)
    if not uses.further_models:
        patterns.append(_FURTHER_MODEL_FLAGS)
    return "|".join(patterns)


def used_by(launch: Launch) -> Uses:
    """What the server itself uses. Each kind of job adds its own steps to these."""
    site = launch.site
    several_nodes = launch.layout.nodes > 1
    # A word of the site's flags that is a variable may be any flag, and only the job knows which.
    has_unknown_flags = any(word.startswith("$") for word in site.vllm_flags)
    return Uses(
        state_lines=True,
        several_nodes=several_nodes,
        replicas=launch.layout.replicas > 1,
        ray=several_nodes and launch.backend == "ray",
        apptainer=site.runtime in ("apptainer", "singularity"),
        shifter=site.runtime == "shifter",
        on_each_node=bool(site.on_each_node),
        require_success=any("&&" in line for line in (*site.setup, *site.on_each_node)),
        file_flags=has_unknown_flags or _has(_FILE_FLAGS, launch.flags),
        further_models=has_unknown_flags or _has(_FURTHER_MODEL_FLAGS, launch.flags),
        idle=launch.idle_s > 0,
    )
