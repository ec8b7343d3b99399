"""A folder of models that a whole class reads, and nobody but its owner writes."""

import errno
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shardlab import InputError, ShardlabError, hub, models
from shardlab.models import files, hub_client

_OTHERS_MAY_WRITE = 0o022
_ALL_MAY_READ = 0o444
_ALL_MAY_ENTER = 0o111
_IMPOSSIBLE_PATH = (errno.ENOTDIR, errno.ENAMETOOLONG, errno.ENOENT, errno.EEXIST, errno.ELOOP)


@contextmanager
def _writing_to(cache: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror or "a file could not be copied"
        message = f"Cannot write to {cache}: {reason}. Choose a folder of yours with free space."
        if error.errno in _IMPOSSIBLE_PATH:
            raise InputError(message) from error
        raise ShardlabError(message) from error


def _let_all_read(path: Path) -> None:
    if path.is_symlink():
        return
    mode = stat.S_IMODE(path.stat().st_mode)
    wanted = mode & ~_OTHERS_MAY_WRITE
    wanted |= _ALL_MAY_READ
    if path.is_dir():
        wanted |= _ALL_MAY_ENTER
    if wanted != mode:
        path.chmod(wanted)


def _copy_from_own_cache(hub_id: str, cache: Path, revision: str | None) -> None:
    """Save a download, if the owner has the model already and the class does not."""
    with hub_client.explained(hub_id, cache, revision):
        if files.whole_copy(hub_id, cache, revision=revision):
            return
        snapshot = files.whole_copy(hub_id, revision=revision)
    if snapshot is None:
        return
    repository = cache / snapshot.parents[1].name
    with _writing_to(cache):
        shutil.copytree(snapshot, repository / "snapshots" / snapshot.name, dirs_exist_ok=True)
        # The reference comes last, because it makes the model visible to readers.
        if revision != snapshot.name:
            reference = repository / "refs" / (revision or "main")
            reference.parent.mkdir(parents=True, exist_ok=True)
            reference.write_text(snapshot.name)


def stage(name: str, cache: Path, revision: str | None = None) -> Path:
    """Put a model into the class's folder, and return the folder with the model's files.

    `cache` is laid out as HF_HUB_CACHE is. Reading it offline takes no lock, so readers cannot
    block each other.
    """
    model = models.resolve(name, revision)
    if model.folder:
        return model.folder
    if model.hub_id is None:
        raise model.not_found()

    with _writing_to(cache):
        if cache.is_file():
            raise InputError(f"{cache} is a file. Name a folder.")
        if not cache.exists():
            cache.mkdir(parents=True)
            _let_all_read(cache)
    _copy_from_own_cache(model.hub_id, cache, revision)
    snapshot = hub.fetch(name, cache, revision)

    repository = snapshot.parents[1]
    with _writing_to(cache):
        for path in (repository, *repository.rglob("*")):
            _let_all_read(path)
    return snapshot
