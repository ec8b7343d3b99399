"""Talking to the Hugging Face Hub and its caches. Its library is slow to import, so that waits."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shardlab import InputError, ShardlabError
from shardlab.models import revisions
from shardlab.plumbing import shell

_NEEDED = ["*.json", "*.safetensors", "*.txt", "*.model*", "*.jinja", "*.py", "*.tiktoken"]
_SECOND_COPIES = ["original/*", "onnx/*", "consolidated*"]  # of the weights, in other formats
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)
_REACH_TIMEOUT_S = 3


def label(hub_id: str, revision: str | None) -> str:
    """The model as a message names it."""
    return f"{hub_id} at revision {revision}" if revision else hub_id


def _refusal(hub_id: str, revision: str | None, error: Exception) -> str | None:
    """What to tell the user, if the Hub itself has refused."""
    from huggingface_hub import errors

    if isinstance(error, errors.HFValidationError):
        return f"{hub_id!r} is neither an existing path nor a Hub id of the form owner/name."
    if isinstance(error, errors.GatedRepoError):
        return f"{hub_id} is gated. Accept its terms on huggingface.co, then run: hf auth login"
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"The Hub has no {hub_id}. Check the spelling; if it is private, run: hf auth login"
    if isinstance(error, errors.RevisionNotFoundError):
        return (
            f"{hub_id} has no revision {revision or revisions.DEFAULT}. Give --revision a branch, "
            'a tag or a commit from "Files and versions", on the model\'s page on the Hub.'
        )
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return (
            f"{label(hub_id, revision)} has no config.json. "
            "Name a repository in transformers' format."
        )
    return None


def _explanation(
    hub_id: str, cache: Path | None, revision: str | None, error: Exception
) -> ShardlabError | None:
    from huggingface_hub import constants

    refusal = _refusal(hub_id, revision, error)
    if refusal:
        return InputError(refusal)
    if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
        way_out = "Choose" if cache else "Unset HF_HUB_CACHE, and point HF_HOME at"
        return ShardlabError(
            f"Cannot write to {cache or constants.HF_HUB_CACHE}: {error.strerror}. "
            f"{way_out} a folder of yours with room."
        )
    from_the_client = type(error).__module__.startswith(("httpx", "huggingface_hub"))
    if constants.HF_HUB_OFFLINE or isinstance(error, OSError) or from_the_client:
        return out_of_reach(hub_id, cache, revision)
    return None


def out_of_reach(hub_id: str, cache: Path | None, revision: str | None) -> InputError:
    """The error for a model that is not here, and that the Hub does not send."""
    from huggingface_hub import constants

    fetch_command = f"shardlab fetch {revisions.as_arguments(hub_id, revision)}"
    if cache:
        fetch_command += f" --into {shell.quoted(str(cache))}"
    if constants.HF_HUB_OFFLINE:
        return InputError(
            f"{label(hub_id, revision)} is not in the cache and HF_HUB_OFFLINE is set. "
            f"With a network, and without that variable, run: {fetch_command}"
        )
    return InputError(
        f"{label(hub_id, revision)} is not in the cache, and the Hub is out of reach or "
        f"refuses it. Check the name, then run this on a node with a network: {fetch_command}"
    )


@contextmanager
def explained(
    hub_id: str, cache: Path | None = None, revision: str | None = None
) -> Iterator[None]:
    """Turn the errors of the Hub, the network and the cache's disk into ones with a way out."""
    try:
        yield
    except Exception as error:
        explanation = _explanation(hub_id, cache, revision, error)
        if explanation is None:
            raise
        raise explanation from error


def lacks_revision(error: ShardlabError) -> bool:
    """Whether `explained` raised this because the Hub has the model, but not the revision."""
    from huggingface_hub import errors

    return isinstance(error.__cause__, errors.RevisionNotFoundError)


def cached_file(hub_id: str, filename: str, cache: Path, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.file_download import repo_folder_name

    repository = Path(cache, repo_folder_name(repo_id=hub_id, repo_type="model"))
    commit = revisions.commit_in(repository, revision or revisions.DEFAULT)
    found = try_to_load_from_cache(hub_id, filename, cache, revision=commit)
    return Path(found) if isinstance(found, str) else None


def _in_any_cache(
    hub_id: str, filename: str, revision: str | None, caches: list[Path]
) -> Path | None:
    for cache in caches:
        with explained(hub_id, revision=revision):
            cached = cached_file(hub_id, filename, cache, revision)
        if cached:
            return cached
    return None


def config_file(hub_id: str, revision: str | None, caches: list[Path]) -> Path:
    """The model's config.json, from one of `caches` or else from the Hub."""
    from huggingface_hub import hf_hub_download

    cached = _in_any_cache(hub_id, "config.json", revision, caches)
    if cached:
        return cached
    with explained(hub_id, revision=revision):
        return Path(hf_hub_download(hub_id, "config.json", revision=revision))


def withholds_config(hub_id: str, revision: str | None, caches: list[Path]) -> bool:
    """Whether the config is in no cache, and the Hub is out of reach or does not hand it out.

    That is not so for a revision that the Hub says does not exist.
    """
    if _in_any_cache(hub_id, "config.json", revision, caches):
        return False
    if not reachable():
        return True
    try:
        config_file(hub_id, revision, caches)
    except ShardlabError as error:
        return not lacks_revision(error)
    return False


def optional_file(
    hub_id: str, filename: str, revision: str | None, caches: list[Path]
) -> Path | None:
    """A small file beside the config, if the model has it.

    Where the Hub is out of reach, only a cache can tell.
    """
    from huggingface_hub import errors, hf_hub_download

    cached = _in_any_cache(hub_id, filename, revision, caches)
    if cached or not reachable():
        return cached
    with explained(hub_id, revision=revision):
        try:
            return Path(hf_hub_download(hub_id, filename, revision=revision))
        except errors.EntryNotFoundError:
            return None


def download(hub_id: str, cache: Path | None = None, revision: str | None = None) -> Path:
    """Download what an engine needs of the model, and return its folder.

    Without a network, that may be the incomplete folder of an earlier download.
    """
    from huggingface_hub import snapshot_download

    with explained(hub_id, cache, revision):
        folder = snapshot_download(
            hub_id,
            revision=revision,
            cache_dir=cache,
            allow_patterns=_NEEDED,
            ignore_patterns=_SECOND_COPIES,
        )
    return Path(folder)


def reachable() -> bool:
    import urllib.error
    import urllib.request

    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        return False
    request = urllib.request.Request(constants.ENDPOINT, method="HEAD")
    try:
        urllib.request.urlopen(request, timeout=_REACH_TIMEOUT_S).close()
    except urllib.error.HTTPError:  # any answer shows that the Hub is there
        return True
    except OSError:
        return False
    return True


def go_offline() -> None:
    """Stop this process and its children from asking the Hub."""
    from huggingface_hub import constants

    os.environ["HF_HUB_OFFLINE"] = "1"
    constants.HF_HUB_OFFLINE = True  # the library read the variable when it was imported
