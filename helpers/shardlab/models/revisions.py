"""A revision is a branch, a tag or a commit. How one is written, and how a Hub cache stores it."""

import re
from pathlib import Path

from shardlab import InputError
from shardlab.plumbing import paths, shell

DEFAULT = "main"
_LONGEST = 200
_NAME = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*", re.ASCII)
_FULL_COMMIT = re.compile(r"[0-9a-f]{40}")
_SHORT_COMMIT = re.compile(r"[0-9a-f]{7,39}")
_SNAPSHOT = re.compile(r"(?:^|/)models--([\w.-]+)/snapshots/(\w+)/*\Z", re.ASCII)


def check(revision: str) -> None:
    """Refuse what could not go safely into a script, a manifest or a path."""
    if len(revision) > _LONGEST or ".." in revision or not _NAME.fullmatch(revision):
        # The message leaves the value out, as it could be a URL with a token.
        raise InputError(
            "--revision is not valid. Give a branch, a tag or a commit, such as main, v1.0 or "
            "refs/pr/1. It may have letters, digits and the signs . _ + - / between them."
        )


def as_arguments(model: str, revision: str | None) -> str:
    """A model and its revision, as they are typed in one of our commands."""
    words = [model, "--revision", revision] if revision else [model]
    return " ".join(map(shell.quoted, words))


def is_full_commit(revision: str | None) -> bool:
    return bool(revision and _FULL_COMMIT.fullmatch(revision))


def abbreviates(revision: str, commit: str) -> bool:
    return bool(_SHORT_COMMIT.fullmatch(revision)) and commit.startswith(revision)


def snapshot_of(path: str) -> tuple[str, str] | None:
    """The Hub id and the commit, if `path` names a model's folder in a Hub cache. Reads no file."""
    snapshot = _SNAPSHOT.search(path)
    if snapshot is None:
        return None
    return snapshot[1].replace("--", "/", 1), snapshot[2]


def commit_in(repository: Path, revision: str) -> str:
    """The commit that `revision` means in a cache's folder for one model, or else `revision`.

    `snapshot_in` does the same in the job scripts.
    """
    reference = repository / "refs" / revision
    if paths.exists(reference) and reference.is_file():
        return reference.read_text(errors="replace").strip()
    cached = [folder.name for folder in repository.glob("snapshots/*")]
    commits = [commit for commit in cached if abbreviates(revision, commit)]
    return commits[0] if len(commits) == 1 else revision
