"""The folder OUT.progress, and the run to which it belongs. docs/batch.md gives its format."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

from shardlab._basics.errors import InputError

from ._saved import Answers, Writer

FORMAT = 1
READER = 2  # how the input is read; release 6cb2f68 recorded no number
MAX_SHOWN_CHARACTERS = 60  # of a setting's value
# The columns may be new too.
_CONFLICTS_OF_A_MISREADING: tuple[list[str], ...] = ([], ["input"], ["input", "column"])
_NOT_SETTINGS = ("reader", "first_max_tokens")

Identity = dict[str, Any]  # everything that decides the answers


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _differing(earlier: Identity, current: Identity) -> list[str]:
    names = dict.fromkeys([*current, *earlier])
    return [
        name
        for name in names
        if name not in _NOT_SETTINGS and earlier.get(name) != current.get(name)
    ]


def _as_stored(identity: Identity) -> Identity:
    """In the form that it has after being read back, with lists in place of tuples."""
    return dict(json.loads(json.dumps({"format": FORMAT, **identity})))


class Progress:
    def __init__(self, output: Path) -> None:
        self.output = output
        self.folder = output.with_name(f"{output.name}.progress")
        self._identity_file = self.folder / "run.json"
        self._digests_file = self.folder / "written.txt"

    def _is_as_written(self) -> bool:
        if not self.output.exists() or self.output.stat().st_size == 0:
            return True
        if not self._digests_file.exists():
            return False
        return _digest(self.output) in self._digests_file.read_text().split()

    def check_output(self) -> None:
        """Refuse to replace a file that is not, byte for byte, one that a run has written."""
        if self._is_as_written():
            return
        problem = "exists already"
        if self._digests_file.exists():
            problem = "has been changed since it was written"
        raise InputError(
            f"{self.output} {problem}. Move it away, choose another name, or add --overwrite."
        )

    def publish(self, partial: Path) -> None:
        """Make the finished file `partial` the output."""
        self.check_output()
        with self._digests_file.open("a") as file:
            file.write(f"\n{_digest(partial)}")
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.output)

    def _conflicts(self, earlier: Identity, current: Identity) -> list[str]:
        """The settings that differ in a way that would change a saved answer."""
        names = _differing(earlier, current)
        if earlier and "max_tokens" in names and self._allows_limit(earlier, current["max_tokens"]):
            names.remove("max_tokens")
        return names

    def _allows_limit(self, earlier: Identity, max_tokens: int) -> bool:
        """A complete answer is the same under any limit that it fits in.

        A lower limit can cure rows that failed because prompt and limit exceed the context.
        """
        if max_tokens > earlier.get("max_tokens", max_tokens):
            return True
        with self.answers() as saved:
            return saved.has_failures and 0 < saved.most_tokens <= max_tokens

    def would_continue(self, identity: Identity, overwrite: bool) -> bool:
        """Whether `claim` would keep the folder's answers. This raises as it would."""
        identity = _as_stored(identity)
        earlier = self._read_identity()
        if overwrite:
            return not (_differing(earlier, identity) or self.output.exists())
        conflicts = self._conflicts(earlier, identity)
        if conflicts:
            self._refuse_other_answers(earlier, identity, conflicts, is_alone=True)
            return False
        return True

    def claim(
        self,
        identity: Identity,
        is_alone: bool,
        overwrite: bool,
        misreading: Callable[[bool], str | None],
    ) -> str | None:
        """Record the run, or refuse if the folder has answers of another. Returns what was moved.

        `overwrite` keeps an unfinished run of the same identity, so that its command can continue.
        `misreading` is told whether the rows differ, and says what an older release read wrongly.
        """
        identity = _as_stored(identity)
        earlier = self._read_identity()
        conflicts = self._conflicts(earlier, identity)
        reason = None
        if earlier and "reader" not in earlier and conflicts in _CONFLICTS_OF_A_MISREADING:
            reason = misreading(bool(conflicts))

        moved = None
        if reason:
            where = self._set_aside()
            moved = where and f"An earlier shardlab read this file wrongly. {reason}\n{where}"
        elif overwrite and not self.would_continue(identity, overwrite):
            moved = self._set_aside()
        elif not conflicts:
            if identity["max_tokens"] != earlier["max_tokens"]:
                first = {"first_max_tokens": earlier["max_tokens"]}
                self._write_identity(first | earlier | identity)
            return None
        else:
            self._refuse_other_answers(earlier, identity, conflicts, is_alone)
            # These files hold only errors, which the changed settings have probably cured.
            for path in (*self.folder.glob("*.jsonl"), *self.folder.glob("*.pace")):
                path.unlink()
        self._write_identity(identity | {"reader": READER})
        return moved

    def _refuse_other_answers(
        self, earlier: Identity, identity: Identity, names: list[str], is_alone: bool
    ) -> None:
        with self.answers() as saved:
            if saved.generated or (earlier and not is_alone):
                raise InputError(f"{self.folder} {_difference(earlier, identity, names, saved)}")

    def _set_aside(self) -> str | None:
        """Move the output and the answers into a new folder, in which that run can continue."""
        answer_files = sorted(self.folder.glob("*.jsonl"))
        if not answer_files and not self.output.exists():
            return None
        with self.answers() as saved:
            generated = saved.generated
        names = (self.folder / f"set-aside-{number}" for number in count(1))
        kept = Progress(next(name for name in names if not name.exists()) / self.output.name)
        kept.folder.mkdir(parents=True)
        kept_output = kept.output
        if generated and not self._is_as_written():  # it would stop the command named below
            kept_output = kept.output.with_stem(f"{kept.output.stem}-edited")
        with suppress(FileNotFoundError):
            shutil.copy(self._identity_file, kept.folder)
        for path in (*answer_files, *self.folder.glob("*.pace"), self._digests_file):
            with suppress(FileNotFoundError):
                path.rename(kept.folder / path.name)
        if self.output.exists():  # Left in place, it would look like the new result.
            self.output.rename(kept_output)
            self._point_to_previous(kept_output)
        if not generated:
            return f"The earlier files are now in {kept.output.parent}"
        return (
            f"The {generated:,} earlier answers are set aside in {kept.output.parent}\n"
            f"To get them as a file, run their command with this output: {kept.output}"
        )

    def _point_to_previous(self, kept_output: Path) -> None:
        """Scripts for release 6cb2f68 look for the replaced output under this name."""
        link = self.folder / "previous-output"
        if link.is_symlink():
            link.unlink()
        elif link.exists():
            link.rename(kept_output.with_name(link.name))
        with suppress(OSError):  # some file systems have no links
            link.symlink_to(kept_output.relative_to(self.folder))

    def _read_identity(self) -> Identity:
        try:
            return dict(json.loads(self._identity_file.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return {}

    def _write_identity(self, identity: Identity) -> None:
        partial = self._identity_file.with_suffix(".partial")
        with partial.open("w") as file:
            json.dump(identity, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._identity_file)

    @contextmanager
    def answers(self) -> Iterator[Answers]:
        identity = self._read_identity()
        first_max_tokens = identity.get("first_max_tokens") or identity.get("max_tokens", 0)
        with ExitStack() as stack:
            files: list[IO[bytes]] = []
            for path in sorted(self.folder.glob("*.jsonl")):
                with suppress(FileNotFoundError):  # it was empty, and its shard has just ended
                    files.append(stack.enter_context(path.open("rb")))
            index = stack.enter_context(tempfile.TemporaryFile())
            yield Answers(index, files, identity.get("samples", 1), first_max_tokens)

    @contextmanager
    def writer(self, shard_name: str) -> Iterator[Writer]:
        identity = self._read_identity()
        path = self.folder / f"{shard_name}.jsonl"
        with path.open("a+b", buffering=0) as file:
            size = file.tell()
            if size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n":
                file.write(b"\n")  # ends a line that a crash has cut short
            try:
                yield Writer(file, identity.get("samples"), identity["max_tokens"])
            finally:
                os.fsync(file.fileno())
                if file.tell() == 0:
                    path.unlink(missing_ok=True)


def _difference(earlier: Identity, current: Identity, names: list[str], saved: Answers) -> str:
    """The rest of a message that begins with the folder's name."""
    advice = "Choose another output, or add --overwrite to set those answers aside and start again."
    if not earlier:
        return f"has answers, but its run.json is missing or damaged. {advice}"
    if earlier.get("format") != FORMAT:
        return "was written by a later shardlab. Upgrade, or choose another output."
    if "input" in names:
        return (
            "holds answers to another input. "
            f"Put new or corrected rows in a file of their own. {advice}"
        )
    if "engine" in names:
        return f"holds answers from another model or engine ({earlier.get('engine')}). {advice}"
    if "model" in names:
        return f"holds answers from another model. {advice}"
    if names == ["max_tokens"] and saved.has_failures and saved.generated:
        return (
            f"holds an answer of {saved.most_tokens} tokens. "
            f"To continue that run, give a --max-new-tokens of at least that. {advice}"
        )
    old_value = json.dumps(earlier.get(names[0]))[:MAX_SHOWN_CHARACTERS]
    new_value = json.dumps(current.get(names[0]))[:MAX_SHOWN_CHARACTERS]
    return (
        f"holds answers made with {names[0]} {old_value}, not {new_value}. "
        f"To continue that run, use its value. {advice}"
    )
