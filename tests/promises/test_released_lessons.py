"""A learner's copy of the released lessons and job scripts runs on this package.

The copy is unchanged, except where CHANGELOG.md gives an upgrade step.
"""

import subprocess

import lesson_proofs
import nbformat
import pytest

RELEASE = "2eace0f"
RELEASED_NUMBERS = [f"{number:02}" for number in range(14)]


@pytest.fixture
def released_course(root, tmp_path, unavailable):
    """A folder with the release's notebooks/ and slurm/."""
    archive = tmp_path / "release.tar"
    command = ["git", "archive", f"--output={archive}", RELEASE, "notebooks", "slurm"]
    try:
        subprocess.run(command, cwd=root, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        unavailable(f"this needs git, and a checkout whose history has commit {RELEASE}")
    course = tmp_path / "my course"
    course.mkdir()
    subprocess.run(["tar", "-xf", archive], cwd=course, check=True)
    return course


def code_cells(notebook):
    cells = nbformat.read(notebook, 4).cells
    return [cell.source for cell in cells if cell.cell_type == "code"]


def files_used(notebook):
    """The job scripts and data files that the notebook's code names, relative to its course."""
    course = notebook.parents[1]
    code = "\n".join(code_cells(notebook))
    used = []
    for path in [*course.glob("slurm/*"), *course.glob("notebooks/*")]:
        if path.is_file() and path.name in code:
            used.append(path.relative_to(course))
    return used


def runs_the_same(released, current):
    """Whether two notebooks have the same code cells, and the files that they use are the same."""
    if not current.exists() or code_cells(released) != code_cells(current):
        return False
    for name in files_used(released):
        released_file = released.parents[1] / name
        current_file = current.parents[1] / name
        if not current_file.exists() or current_file.read_bytes() != released_file.read_bytes():
            return False
    return True


def ask_for_memory(notebook):
    """The upgrade step that CHANGELOG.md gives for lab 10's scripts."""
    lesson = nbformat.read(notebook, 4)
    for cell in lesson.cells:
        cell.source = cell.source.replace("#SBATCH --time=", "#SBATCH --mem=32G\n#SBATCH --time=")
    nbformat.write(lesson, notebook)


@pytest.mark.full
@pytest.mark.parametrize("number", RELEASED_NUMBERS)
def test_a_released_lesson(number, released_course, root, unavailable, request):
    (released,) = released_course.glob(f"notebooks/{number}_*.ipynb")
    current = root / "notebooks" / released.name
    current_test = f"test_lesson[{current.stem}]"
    selected_tests = {item.name for item in request.session.items}
    if current_test in selected_tests and runs_the_same(released, current):
        pytest.skip("test_lesson runs the same code cells and files in this test run")
    if number == "10":
        ask_for_memory(released)
    # That release's own cell starts torchrun on a port. CHANGELOG.md says to copy it again.
    has_open_torchrun = "--standalone" in released.read_text()
    lesson_proofs.run_whole(released, unavailable, opens_a_port=has_open_torchrun)


def write_course(folder, text="A lesson.", code="submit('../slurm/a.sbatch')", a="one", b="one"):
    """A course of one lesson and the job scripts a.sbatch and b.sbatch. Returns the lesson."""
    for name in ("notebooks", "slurm"):
        (folder / name).mkdir(parents=True)
    (folder / "slurm/a.sbatch").write_text(a)
    (folder / "slurm/b.sbatch").write_text(b)
    cells = [nbformat.v4.new_markdown_cell(text), nbformat.v4.new_code_cell(code)]
    notebook = folder / "notebooks/00_lesson.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=cells), notebook)
    return notebook


@pytest.mark.parametrize(
    ("change", "same"),
    [
        ({}, True),
        ({"text": "Other words."}, True),
        ({"b": "a script that the lesson does not use"}, True),
        ({"a": "the script that the lesson uses"}, False),
        ({"code": "submit('../slurm/a.sbatch', nodes=2)"}, False),
    ],
)
def test_only_changed_code_or_a_changed_script_needs_a_second_run(change, same, tmp_path):
    released = write_course(tmp_path / "released")
    current = write_course(tmp_path / "current", **change)
    assert runs_the_same(released, current) == same
