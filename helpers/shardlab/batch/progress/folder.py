"""The files of the folder OUT.progress, in format 1. Later releases must still read them.

run.json      `format`, a digest of the prompts, the model and its `revision`, the `software`, and
              the settings. `empty_rows` has the numbers of the rows that ask nothing.
K-of-N.jsonl  One answer in each line, in the order of finishing. Its `row` counts from 0, without
              the blank rows. A row may have several lines: a complete answer counts before one
              that was cut short, and that counts before an error.
K-of-N.pace   The speed of the latest run.
set-aside-N   An earlier run's output and answers. Naming that output as OUT continues the run.
written.txt   The SHA-256 of each OUT that was written, and its number of rows.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO

from shardlab import InputError
from shardlab.batch.progress.run_identity import Identity
from shardlab.batch.progress.saved_answers import Answers, Writer


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Progress:
    def __init__(self, output: Path) -> None:
        self.output = output
        self.folder = output.with_name(f"{output.name}.progress")
        self._identity_file = self.folder / "run.json"
        self._digests_file = self.folder / "written.txt"

    # The output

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
        if self._digests_file.exists():
            raise InputError(
                f"{self.output} has been changed since it was written. Rename it to keep your "
                "changes. The same command then continues, with all saved answers."
            )
        raise InputError(
            f"{self.output} exists already. Move it away, choose another name, or add --overwrite."
        )

    def has_had_an_output(self) -> bool:
        """The user may have moved it away since."""
        return self.output.exists() or self._digests_file.exists()

    def rows_in_output(self) -> int | None:
        """How many rows the output has. None if the release that wrote it did not count them."""
        if not self.output.exists() or not self._digests_file.exists():
            return 0
        lines = (line.partition(" ") for line in self._digests_file.read_text().splitlines())
        rows = {digest: rows for digest, _, rows in lines}.get(_digest(self.output), "0")
        return int(rows) if rows.isdecimal() else None

    def publish(self, partial: Path, rows: int) -> None:
        """Make the finished file `partial` the output."""
        self.check_output()
        with self._digests_file.open("a") as file:
            file.write(f"\n{_digest(partial)} {rows}")
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.output)

    # The run

    def identity(self) -> Identity:
        try:
            return dict(json.loads(self._identity_file.read_bytes()))
        except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            return {}

    def write_identity(self, identity: Identity) -> None:
        partial = self._identity_file.with_suffix(".partial")
        with partial.open("w") as file:
            json.dump(identity, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._identity_file)

    def set_aside(self, identity: Identity, can_continue: bool = True) -> str | None:
        """Move the output and the answers into a new folder, in which their run can continue."""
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
        if "choices" in identity:  # Without this key, resuming.py would label all rows again.
            identity = identity | {"label_spellings": identity.get("label_spellings", "exact")}
        if identity:
            kept.write_identity(identity)
        for path in (*answer_files, *self.folder.glob("*.pace"), self._digests_file):
            with suppress(FileNotFoundError):
                path.rename(kept.folder / path.name)
        if self.output.exists():  # Left in place, it would look like the new result.
            self.output.rename(kept_output)
        if not generated:
            return f"The earlier files are now in {kept.output.parent}"
        where = f"The {generated:,} earlier answers are set aside in {kept.output.parent}"
        if not can_continue:
            return where
        return f"{where}\nTo get them as a file, run their command with this output: {kept.output}"

    # The answers

    def has_answer_files(self) -> bool:
        return any(self.folder.glob("*.jsonl"))

    def delete_errors(self) -> None:
        """Only for a folder in which no row has an answer."""
        for path in (*self.folder.glob("*.jsonl"), *self.folder.glob("*.pace")):
            path.unlink()

    @contextmanager
    def answers(self) -> Iterator[Answers]:
        with ExitStack() as stack:
            files: list[IO[bytes]] = []
            for path in sorted(self.folder.glob("*.jsonl")):
                with suppress(FileNotFoundError):  # it was empty, and its shard has just ended
                    files.append(stack.enter_context(path.open("rb")))
            index = stack.enter_context(tempfile.TemporaryFile())
            yield Answers(index, files, self.identity())

    @contextmanager
    def writer(self, shard_name: str) -> Iterator[Writer]:
        identity = self.identity()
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
