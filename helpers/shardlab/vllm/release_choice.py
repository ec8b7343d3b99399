"""The one release that decides a job's image, its flags and its plan."""

from collections.abc import Iterator, Mapping, Sequence

from shardlab import InputError
from shardlab.vllm.architectures import added_in, removed_in
from shardlab.vllm.engine_options import EngineOptions
from shardlab.vllm.releases import NEWEST_CHECKED, RELEASE, VERSION, checked_release, version_of
from shardlab.vllm.user_flags import first_release_of_parser

_FIRST_WITH_NODE_FLAGS = (0, 11, 1)  # --nnodes, which the job scripts pass


def agreed_release(sources: Mapping[str, str | None]) -> str | None:
    """The release that the sources name, if any does. The keys are their names, for the error."""
    named = {source: checked_release(text) for source, text in sources.items() if text}
    if not named:
        return None
    most_exact = max(named, key=lambda source: len(named[source]))
    for source, release in named.items():
        if not f"{named[most_exact]}.".startswith(f"{release}."):
            raise InputError(
                f"vLLM is {release} by {source}, but {named[most_exact]} by {most_exact}. "
                "A job has one release, so change or leave out one of them."
            )
    return named[most_exact]


def release_for(architectures: Sequence[str], stated: str | None, is_fixed: bool) -> str | None:
    """The stated release, or else a newer one than ours if the model needs it.

    `is_fixed` means that the image or the environment does not follow --engine-version.
    """
    first, first_without = added_in(architectures), removed_in(architectures)
    if stated is None:
        return first
    if first and version_of(stated) < version_of(first):
        problem = f"vLLM {stated} is too old for {architectures[0]}, which needs {first} or later."
        better = first
    elif first_without and version_of(stated) >= version_of(first_without):
        problem = f"vLLM {stated} is too new for {architectures[0]}, which {first_without} removed."
        better = RELEASE
    else:
        return stated
    if is_fixed:
        raise InputError(f"{problem} Use an image or an environment with vLLM {better}.")
    raise InputError(f"{problem} Give --engine-version {better}.")


def notes_on_release(architectures: Sequence[str], release: str | None) -> Iterator[str]:
    first = added_in(architectures)
    if first:
        yield f"This model needs vLLM {first} or later. The flags and the plan are for {release}."
    if release and version_of(release) > NEWEST_CHECKED:
        newest = ".".join(map(str, NEWEST_CHECKED))
        yield (
            f"The flags are checked up to vLLM {newest}. "
            f"Check that {release} exists, and try it in a short job first."
        )


def oldest_release(
    options: EngineOptions, version: tuple[int, ...], first_with_model: tuple[int, ...]
) -> str:
    """The oldest release that has the model, and the flags that we have written for `version`."""
    needed = [_FIRST_WITH_NODE_FLAGS, first_with_model]
    if options.reasoning_parser:
        needed.append(first_release_of_parser(options.reasoning_parser))
    has_newer_spelling = options.flags(version) != options.flags(_FIRST_WITH_NODE_FLAGS)
    if has_newer_spelling or options.allow_deprecated_quantization or options.attention_backend:
        needed.append(VERSION)
    return ".".join(map(str, max(needed)))
