"""`shardlab lessons` and `practice`."""

from pathlib import Path
from typing import TYPE_CHECKING

from shardlab.cli.common import Commands
from shardlab.plumbing import shell
from shardlab.plumbing.paths import typed_folder

if TYPE_CHECKING:
    from shardlab.teaching import course_copy


def _print_update(replaced: list[str], kept: list["course_copy.Kept"]) -> None:
    for name in replaced:
        print(f"Replaced {name}, which you had not changed.")
    for file in kept:
        reason = f"your {file.read_by} reads it" if file.read_by else "you have changed it"
        print(f"Kept {file.name}, because {reason}. The new version is {file.new_name}")
    if not replaced and not kept:
        print("Nothing in it has a newer version.")


def _print_status(folder: Path) -> None:
    from shardlab.teaching import solved

    labs = solved.in_copy(folder)
    for lesson, day in labs.items():
        print(f"{f'solved {day}' if day else 'not solved':18} {lesson}")
    print(f"{sum(map(bool, labs.values()))} of {len(labs)} labs are solved in {folder}")


def _lessons(folder: Path, update: bool, status: bool) -> None:
    from shardlab.teaching import course_copy

    destination = typed_folder(folder)
    if status:
        _print_status(destination)
        return
    copy = course_copy.Copy(destination)
    written, left = copy.add_missing()
    if update:
        print(f"The course is in {folder}: {len(written)} files added.")
        _print_update(*copy.update())
        return
    print(
        f"The course is in {folder}: {len(written)} files copied, "
        f"{len(left)} of yours left as they are."
    )
    newer = copy.count_newer_files()
    if newer:
        print(
            f"There are newer versions of {newer} of your lessons and scripts. To get them "
            "without losing your changes, run: "
            f"shardlab lessons {shell.quoted(str(folder))} --update"
        )


def _stop_practice() -> None:
    from shardlab.cluster.practice import detached

    if detached.stop():
        print(
            "The practice cluster has stopped. "
            "From now on, sbatch means this machine's real Slurm, if it has one."
        )
    else:
        print("No practice cluster is running.")


def _practice(action: str, private_tmp: bool) -> None:
    from shardlab.cluster.practice import detached

    if action == "stop":
        _stop_practice()
        return
    if action == "start":
        detached.start(private_tmp)
    cluster = detached.find()
    if cluster:
        print(f"The practice cluster is up.\n{detached.instructions(cluster)}")
    else:
        print("No practice cluster is running. Start one with: shardlab practice start")


def add_to(commands: Commands) -> None:
    lessons = commands.add_parser(
        "lessons", help="copy the lessons and job scripts; never overwrites your work"
    )
    lessons.set_defaults(run=_lessons)
    lessons.add_argument("folder", type=Path, metavar="DIR")
    action = lessons.add_mutually_exclusive_group()
    action.add_argument(
        "--status", action="store_true", help="only show which labs are solved in this copy"
    )
    action.add_argument(
        "--update",
        action="store_true",
        help="replace the files that you have not changed, and put new versions beside the others",
    )

    practice = commands.add_parser(
        "practice", help="start or stop a two-node Slurm cluster on this machine"
    )
    practice.set_defaults(run=_practice)
    practice.add_argument("action", choices=("start", "stop", "status"))
    practice.add_argument(
        "--private-tmp",
        action="store_true",
        help="with start: give jobs a /tmp that ssh to their node does not see, as some sites do",
    )
