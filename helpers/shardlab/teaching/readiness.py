"""`shardlab doctor --site`: what a learner of this class will meet."""

import getpass
import os
import stat
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import shardlab
from shardlab import InputError, doctor, sites
from shardlab.cluster import slurm, submitting
from shardlab.cluster.scripts import site_values
from shardlab.doctor import practice_cluster
from shardlab.doctor.examination import Examination
from shardlab.doctor.report import Report, Result
from shardlab.models import files, resolve
from shardlab.plumbing import shell
from shardlab.plumbing.paths import COURSE
from shardlab.sites import progress_folder
from shardlab.teaching import access, environment, kernel, selection
from shardlab.teaching.classroom import Classroom

TIMEOUT_S = 120  # the install has very many files, and may be on a slow file system
# These probes of the doctor look at its own user's cache and network.
_OF_THE_INSTRUCTOR = ("cache", "quota", "models", "token", "hub")


def _chmod(obstacle: access.Obstacle, whole: Sequence[Path]) -> str:
    """Only what is within `whole` is opened with all its contents."""
    path = shell.quoted(str(obstacle.path))
    for top in whole:
        if obstacle.path.resolve().is_relative_to(top.resolve()):
            return f"chmod -R a+rX {shell.quoted(str(top.resolve()))}"
    if obstacle.verb == "write to":
        return f"chmod o+wx,+t {path}"
    return f"chmod a+x {path}" if obstacle.verb == "enter" else f"chmod a+rX {path}"


def _judged(
    what: str, obstacles: Iterator[access.Obstacle], elsewhere: str, whole: Sequence[Path] = ()
) -> Result:
    obstacle = access.worst(obstacles)
    if obstacle is None:
        return Result("ok", f"Every user can reach {what}.")
    found = f"Learners need {what}. {obstacle}"
    if obstacle.others:
        return Result("note", found, "Check that every learner is among those.")
    if Path.home().resolve().is_relative_to(obstacle.path):
        return Result("problem", found, f"Leave your home closed. {elsewhere}")
    return Result("problem", found, f"Run `{_chmod(obstacle, whole)}`, and check again.")


def _obstacles_to_python() -> Iterator[access.Obstacle]:
    library = Path(sysconfig.get_path("stdlib"), "os.py")
    yield from access.to_reading(Path(sys.executable).resolve())
    yield from access.to_reading(library)


def _python(_: Examination) -> Iterator[Result]:
    elsewhere = (
        "In the clone, run `rm -r .venv .venv-*`. Then install with a Python from the system, "
        "a module or project storage: `make setup PYTHON=/usr/bin/python3`."
    )
    what = f"the Python of this install, {Path(sys.executable).resolve()}"
    yield _judged(what, _obstacles_to_python(), elsewhere, [Path(sys.base_prefix)])


def _install(classroom: Classroom, _: Examination) -> Iterator[Result]:
    places = [Path(shardlab.__file__).parent, COURSE / "notebooks", COURSE / "slurm"]
    places += [COURSE / ".tools/slurm", Path(sys.prefix)]
    # The install has a link to its Python, whose obstacles are reported with their own cure.
    reported = set(_obstacles_to_python())
    all_obstacles = chain.from_iterable(map(access.to_reading, places))
    obstacles = (obstacle for obstacle in all_obstacles if obstacle not in reported)
    elsewhere = "Clone onto project storage, and run `umask 022` and `make setup` there."
    yield _judged("the install", obstacles, elsewhere, [Path(sys.prefix), *places])
    for key in ("venv", "image"):
        path = _shared_path(classroom, getattr(classroom.site, key))
        if path is None or (key == "image" and classroom.site.runtime == "shifter"):
            continue
        if not path.exists():
            found = f"The site file's {key}, {path}, does not exist. Real jobs need it."
            yield Result("problem", found, "Correct that key, or leave it out.")
        elif path.resolve() != Path(sys.prefix).resolve():
            yield _judged(f"the site file's {key}", access.to_reading(path), "Move it.", [path])


def _shared_path(classroom: Classroom, text: str) -> Path | None:
    """None for a path that is empty, or that may differ between users."""
    if not text or environment.differs_for_each_user(text) or "$" in text:
        return None
    return Path(shell.expanded(text, classroom.site.account))


def _site_file(classroom: Classroom, _: Examination) -> Iterator[Result]:
    paths = sites.files_of(classroom.site_name)
    for base in paths[1:]:
        if base.parent == sites.own_folder():
            found = f"It is based on {base}, which learners do not find by its name."
            yield Result("problem", found, "Put that file beside it, and give its file name.")
    obstacles = chain.from_iterable(map(access.to_reading, paths))
    yield _judged("the site file", obstacles, "Move the file to project storage.")
    logo = _shared_path(classroom, classroom.site.logo)
    if logo and not logo.is_file():
        yield Result("note", f"The logo {logo} does not exist.", "`make site` needs it.")


def _kernel(classroom: Classroom, _: Examination) -> Iterator[Result]:
    scratch = _shared_path(classroom, classroom.site.scratch)
    if scratch and not scratch.is_dir():
        path = shell.quoted(str(scratch))
        yield Result("problem", f"There is no folder {scratch}.", f"Run `mkdir -m 1777 {path}`.")
        return  # the kernel's script would make the folder, for this user alone
    if scratch:
        may_write = access.at(scratch, access.WRITE | access.ENTER)
        obstacles = chain(access.on_the_way_to(scratch), may_write)
        yield _judged("scratch, for their caches", obstacles, "Name another scratch.")
    try:
        complaints = kernel.complaints_for_a_learner(classroom)
    except InputError as error:
        fix = "Use only modules and variables that every login shell has, or write paths out."
        yield Result("problem", str(error), fix)
        return
    if complaints:
        found = f"As the kernel starts, its shell says: {complaints}"
        yield Result("note", found, "If that comes from `setup` or `scratch`, correct the key.")
    else:
        yield Result("ok", "Its `setup` and `scratch` work without this shell's variables.")


def _lessons(classroom: Classroom, _: Examination) -> Iterator[Result]:
    chosen = classroom.edition.lessons
    try:
        classroom.edition.script("")
    except InputError as error:
        yield Result("problem", f"Learners cannot copy the lessons. {error}", "Correct `gpu`.")
    numbers = selection.in_words([selection.number(lesson) for lesson in chosen])
    target = "the real cluster" if classroom.site.submit else "the practice cluster"
    yield Result("ok", f"The class has {numbers}. Its jobs go to {target}.")
    fix = "It runs all the same. A `make site` without SITE has the decks of all lessons."
    for note in selection.notes_on_prerequisites(chosen):
        yield Result("note", note, fix)


def _fetch(classroom: Classroom) -> str:
    return f"`shardlab fetch --site {shell.quoted(classroom.site_name)}`"


def _models(classroom: Classroom, _: Examination) -> Iterator[Result]:
    folder = classroom.models
    if folder is None:
        found = "The site file names no shared folder, so each learner downloads the models."
        yield Result("note", found, f'Add `models = "DIR"`, and run {_fetch(classroom)}.')
        return
    places = [folder]
    missing = []
    for model in map(resolve, selection.models(classroom.edition.lessons, classroom.site_name)):
        if model.folder:
            places.append(model.folder)
        elif not (model.hub_id and files.whole_copy(model.hub_id, folder)):
            missing.append(model.name)
    if missing:
        found = f"{folder} lacks {', '.join(missing)}."
        yield Result("problem", found, f"Where there is a network, run {_fetch(classroom)}.")
        return
    obstacles = chain.from_iterable(map(access.to_reading, places))
    elsewhere = "Name a folder on project storage."
    yield _judged("all models of these lessons", obstacles, elsewhere, places)


def _progress(classroom: Classroom, _: Examination) -> Iterator[Result]:
    folder = progress_folder.of(classroom.site)
    if folder is None:
        yield Result("ok", "No folder is named, so nothing leaves a learner's copy.")
    elif environment.differs_for_each_user(classroom.site.progress):
        found = f"{classroom.site.progress} is another folder for each user."
        yield Result("problem", found, "Write the path out.")
    elif not folder.is_dir():
        found = f"There is no folder {folder}."
        yield Result("problem", found, f"Make it with {_fetch(classroom)}.")
    elif folder.stat().st_uid != os.geteuid():
        found = f"{folder} belongs to another user, who alone can see the class."
        yield Result("note", found, "If that is not the instructor, name a new folder.")
    elif not progress_folder.is_private(folder) or not folder.stat().st_mode & stat.S_IWGRP:
        found = f"The mode of {folder} lets no learner write in private, so nothing is recorded."
        fix = f"If it holds nothing else, run `chmod 1733 {shell.quoted(str(folder))}`."
        yield Result("problem", found, fix)
    else:
        obstacles = chain(access.on_the_way_to(folder), access.at(folder, access.WRITE))
        what = "the progress folder, in which they can write but not read"
        yield _judged(what, obstacles, "Name a folder on project storage.")


def _reservation(name: str, env: dict[str, str]) -> Iterator[Result]:
    fields = slurm.reservation(name, env)
    if fields.get("Users") == getpass.getuser():
        found = f"The reservation {name} is for you alone."
        yield Result("problem", found, "Ask your site to add the learners, or their account.")
    elif fields.get("State") == "INACTIVE":
        found = f"The reservation {name} begins at {fields['StartTime']}. Until then, jobs wait."
        yield Result("note", found, "To rehearse with real jobs, leave `reservation` out.")


def _request(classroom: Classroom, _: Examination) -> Iterator[Result]:
    site = classroom.site
    try:
        env = slurm.environment_here()
    except InputError:
        found = "No Slurm answers here, so the account, partition and reservation are not checked."
        fix = "Run this on a login node of the cluster, and in a job like the learners'."
        yield Result("problem" if site.submit else "note", found, fix)
        return
    has_two_node_jobs = site.submit and "07" in map(selection.number, classroom.edition.lessons)
    options = site_values.request(site, nodes=2 if has_two_node_jobs else 1, gpus=1)
    refusal = submitting.refusal([*options, "--wrap=true"], site, env)
    command = f"`sbatch {' '.join(map(shell.quoted, options))}`"
    if refusal:
        fix = "Correct the site file. `sinfo` lists partitions, and `sshare -U` your accounts."
        yield Result("problem", f"Slurm refuses {command}: {refusal}", fix)
        return
    yield Result("ok", f"Slurm accepts {command} from you. Learners must be in the account too.")
    if site.reservation:
        yield from _reservation(site.reservation, env)


def _practice(classroom: Classroom, examination: Examination) -> Iterator[Result]:
    if selection.needs_practice_cluster(classroom.edition.lessons, classroom.site.submit):
        yield from practice_cluster.kind(examination, for_a_learner=True)
    else:
        yield Result("ok", "No lesson of this class needs the practice cluster.")


def _class_probes(classroom: Classroom) -> list[tuple[str, doctor.Probe]]:
    return [
        ("lessons", partial(_lessons, classroom)),
        ("its python", _python),
        ("install", partial(_install, classroom)),
        ("site file", partial(_site_file, classroom)),
        ("kernel", partial(_kernel, classroom)),
        ("staged", partial(_models, classroom)),
        ("progress", partial(_progress, classroom)),
        ("request", partial(_request, classroom)),
        ("practice", partial(_practice, classroom)),
    ]


def examine_class(classroom: Classroom) -> Report:
    return doctor.run(_class_probes(classroom), [], TIMEOUT_S)


def examine_class_and_machine(
    classroom: Classroom, models: Sequence[str], timeout_s: float
) -> Report:
    left_out = {"practice"}
    if classroom.models and not models:
        left_out.update(_OF_THE_INSTRUCTOR)
    probes = [(name, probe) for name, probe in doctor.probes(models) if name not in left_out]
    return doctor.run([*probes, *_class_probes(classroom)], models, timeout_s)
