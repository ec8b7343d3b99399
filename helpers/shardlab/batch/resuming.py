"""Whether a run continues the one in its progress folder, replaces it, or is refused."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from shardlab import InputError
from shardlab.batch.notes import Notify
from shardlab.batch.progress import locks, run_identity
from shardlab.batch.progress.run_identity import READER, START_AGAIN, Identity
from shardlab.batch.progress.saved_answers import Writer
from shardlab.batch.task import Task

_EXACT_SPELLING = (
    "An earlier shardlab counted only the exact spelling of each label, such as yes but not Yes. "
    "Those probabilities must not mix with new ones, so all rows are labelled again."
)


def _allows_limit(task: Task, earlier: Identity) -> bool:
    """A complete answer is the same under any limit that it fits in.

    A lower limit can cure rows that failed because prompt and limit exceed the context.
    """
    max_tokens = task.options.max_new_tokens
    if max_tokens > earlier.get("max_tokens", max_tokens):
        return True
    with task.progress.answers() as saved:
        return saved.has_failures and 0 < saved.most_tokens <= max_tokens


def _conflicts(task: Task, earlier: Identity, identity: Identity) -> list[str]:
    """The settings that differ in a way that would change a saved answer."""
    names = run_identity.differing(earlier, identity)
    if earlier and "max_tokens" in names and _allows_limit(task, earlier):
        names.remove("max_tokens")
    return names


def _misreading(task: Task, earlier: Identity, conflicts: list[str]) -> str | None:
    if "prompts" in earlier or not task.recognised or not set(conflicts) <= {"prompts", "column"}:
        return None
    return f"An earlier shardlab read this file wrongly. {task.recognised.misreading}"


def _would_mix_spellings(task: Task, earlier: Identity, conflicts: list[str]) -> bool:
    if conflicts or "choices" not in earlier or "label_spellings" in earlier:
        return False
    with task.progress.answers() as saved:
        return not task.all_are_tried(saved)


def _refuse_other_answers(
    task: Task, earlier: Identity, identity: Identity, names: list[str], is_alone: bool
) -> None:
    with task.progress.answers() as saved:
        if not (saved.generated or (earlier and not is_alone)):
            return
        problem = run_identity.difference(earlier, identity, names)
        if names == ["max_tokens"] and saved.has_failures and saved.generated:
            problem = (
                f"holds an answer of {saved.most_tokens} tokens. "
                f"To continue that run, give a --max-new-tokens of at least that. {START_AGAIN}"
            )
    raise InputError(f"{task.progress.folder} {problem}")


def _is_overwritten(task: Task, earlier: Identity, identity: Identity) -> bool:
    """--overwrite keeps an unfinished run of the same thing, so that its command can continue."""
    if not task.options.overwrite:
        return False
    has_other_rules = any(earlier.get(name) != identity.get(name) for name in run_identity.RULES)
    differs = has_other_rules or bool(run_identity.differing(earlier, identity))
    return differs or task.progress.has_had_an_output()


def would_continue(task: Task, identity: Identity) -> bool:
    """Whether `claimed` would keep the folder's answers. This raises as it would."""
    earlier = task.earlier()
    conflicts = _conflicts(task, earlier, identity)
    if _misreading(task, earlier, conflicts) or _would_mix_spellings(task, earlier, conflicts):
        return False
    if _is_overwritten(task, earlier, identity):
        return False
    if conflicts:
        _refuse_other_answers(task, earlier, identity, conflicts, is_alone=True)
    return not conflicts


def _continue(task: Task, earlier: Identity, identity: Identity) -> None:
    # What a server says about itself is recorded only once it is to answer.
    known = (
        identity
        if identity["engine"] != "server"
        else {"server_flags": identity.get("server_flags")}
    )
    continued = run_identity.with_facts(earlier, known)
    if "prompts" not in task.progress.identity():
        with task.progress.answers() as saved:
            continued = continued | {"unrecorded_answers": saved.generated}
    if identity["max_tokens"] != earlier["max_tokens"]:
        first = earlier.get("first_max_tokens", earlier["max_tokens"])
        continued = continued | {"first_max_tokens": first, "max_tokens": identity["max_tokens"]}
    task.progress.write_identity(continued)


def _claim(task: Task, identity: Identity, is_alone: bool) -> str | None:
    """Record the run, or refuse if the folder has answers of another. Returns what was moved."""
    progress = task.progress
    earlier = task.earlier()
    conflicts = _conflicts(task, earlier, identity)
    misreading = _misreading(task, earlier, conflicts)
    moved = None
    if misreading:
        where = progress.set_aside(earlier, can_continue=False)
        moved = where and f"{misreading}\n{where}"
    elif _would_mix_spellings(task, earlier, conflicts):
        where = progress.set_aside(earlier)
        moved = where and f"{_EXACT_SPELLING}\n{where}"
    elif _is_overwritten(task, earlier, identity):
        moved = progress.set_aside(earlier)
    elif conflicts:
        _refuse_other_answers(task, earlier, identity, conflicts, is_alone)
        progress.delete_errors()  # which the changed settings have probably cured
    else:
        _continue(task, earlier, identity)
        return None
    progress.write_identity({"format": identity["format"], "reader": READER} | identity)
    return moved


@contextmanager
def claimed(task: Task, identity: Identity) -> Iterator[Writer]:
    """Hold this shard's part of the progress folder, for a run with this identity."""
    progress = task.progress
    progress.folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.enter_context(locks.shard(progress.folder, task.shard_name))
        with locks.turn(progress.folder):
            locks.refuse_other_splits(progress.folder, task.shard_name)
            is_alone = not locks.other_shard_has_begun(progress.folder, task.shard_name)
            moved = _claim(task, identity, is_alone)
            writer = stack.enter_context(progress.writer(task.shard_name))
        if moved:  # also with --quiet
            print(moved, file=sys.stderr, flush=True)
        yield writer


def record(task: Task, facts: Identity, notify: Notify) -> None:
    """Add what an engine reports about itself before it answers, or refuse it as another one."""
    with locks.turn(task.progress.folder):
        stored = task.progress.identity()
        current = stored | facts
        differing = run_identity.differing(stored, current)
        if differing:
            problem = run_identity.difference(stored, current, differing)
            raise InputError(f"{task.progress.folder} {problem}")
        learned = run_identity.with_facts(stored, current)
        if "root" in learned and "root" not in stored:
            with task.progress.answers() as saved:
                if saved.generated:
                    learned["unrecorded_answers"] = saved.generated
                    notify(
                        f"The server serves {learned['root']}. The {saved.generated:,} earlier "
                        f"answers are known only to be from a model named {stored['model']}. If "
                        "that was another model, start again with --overwrite."
                    )
        if learned != stored:
            task.progress.write_identity(learned)
