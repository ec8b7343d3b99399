"""`shardlab lessons`."""

import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from shardlab import InputError
from shardlab.plumbing import shell
from shardlab.plumbing.paths import typed_folder

if TYPE_CHECKING:
    from shardlab.teaching import course_copy
    from shardlab.teaching.edition import Edition

EPILOG = (
    "Without --update, only missing files are added. A new version is named NAME.new.ipynb, or "
    "NAME.new2.ipynb if you have worked in that one too. "
    "The copy's .shardlab-copy.json records which versions you got. Without that file, whatever "
    "differs from both the first release and this one counts as changed."
)


def run(
    folder: Annotated[str | None, "the folder of your copy", "DIR"] = None,
    *,
    site: Annotated[
        str | None, "a class's site file, for its lessons and values (default: the copy's)"
    ] = None,
    status: Annotated[
        bool, "only show which labs are solved: in this copy, or without DIR, in the class"
    ] = False,
    update: Annotated[
        bool, "replace the files that you have not changed; put new versions beside the others"
    ] = False,
) -> None:
    from shardlab.teaching import course_copy, selection

    if status and update:
        raise InputError("--status only shows, and --update changes the copy. Give one of them.")
    if status and site:
        if folder:
            raise InputError("--status shows one copy with DIR, or a class with --site. Give one.")
        _print_class(site)
        return
    if folder is None:
        raise InputError(
            "Name the folder of your copy, as in: shardlab lessons ~/shardlab-course. "
            "For a class, run: shardlab lessons --status --site FILE"
        )
    destination = typed_folder(folder)
    if status:
        _print_status(destination)
        return
    edition = _edition(site, destination)
    for note in selection.notes_on_prerequisites(edition.lessons):
        print(f"Note: {note}", file=sys.stderr)
    copy = course_copy.Copy(destination, edition)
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
            f"shardlab lessons {shell.quoted(folder)} --update"
        )


def _edition(site: str | None, folder: Path) -> "Edition":
    from shardlab.teaching import classroom, course_copy
    from shardlab.teaching.edition import Edition

    if site:
        return classroom.load(site).edition
    remembered = course_copy.site_of(folder)
    if not remembered:
        return Edition()
    try:
        return classroom.load(remembered).edition
    except InputError as error:
        raise InputError(
            f"This copy was made for a class, whose site file fails now. {error}\n"
            "For the whole course without a site's values, add: --site generic"
        ) from error


def _print_class(site: str) -> None:
    from shardlab.sites import progress_folder
    from shardlab.teaching import class_table, classroom, progress, selection, solved

    this_class = classroom.load(site)
    folder = progress_folder.of(this_class.site)
    if folder is None:
        raise InputError(
            f'{site} names no progress folder. Add progress = "DIR" to it, and run: '
            f"shardlab fetch --site {shell.quoted(site)}"
        )
    lessons = this_class.edition.lessons
    labs = {solved.lab_of(lesson): selection.number(lesson) for lesson in lessons}
    print(class_table.text(progress.lines(folder), labs, datetime.now(UTC)))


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
