"""`shardlab lessons`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from shardlab import InputError
from shardlab.plumbing import shell
from shardlab.plumbing.paths import typed_folder

if TYPE_CHECKING:
    from shardlab.teaching import course_copy


def run(
    folder: Annotated[Path, "the folder of your copy", "DIR"],
    *,
    status: Annotated[bool, "only show which labs are solved in this copy"] = False,
    update: Annotated[
        bool, "replace the files that you have not changed; put new versions beside the others"
    ] = False,
) -> None:
    from shardlab.teaching import course_copy

    if status and update:
        raise InputError("--status only shows, and --update changes the copy. Give one of them.")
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
