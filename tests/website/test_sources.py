"""What can be checked without building the site."""

import re
import shlex
import shutil

import nbformat
import pytest

from shardlab import memory
from shardlab.cli import main, parsing
from shardlab_dev import readme_picture
from shardlab_dev.site import links, recipes, sources
from shardlab_dev.site import slides as site_slides
from shardlab_dev.site.__main__ import build


def test_the_links_of_the_readme_docs_and_lessons_hold(root):
    assert links.in_sources(root) == []


@pytest.mark.parametrize(
    ("target", "fault"),
    [
        ("gone.md", "does not exist"),
        ("#gone", "names no heading"),
        ("../notebooks/42_small.ipynb#gone", "names no heading"),
        ("../..", "leaves the repository"),
        ("https:/example.org", "is not a well-formed address"),
    ],
)
def test_a_broken_link_stops_the_build(small_course, tmp_path, target, fault):
    (small_course / "docs/bad.md").write_text(f"# Bad\n\n`[only code](x.md)` [a link]({target})\n")
    assert build(small_course, tmp_path / "out") == [f"docs/bad.md: {target} {fault}"]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("html", "fault"),
    [
        ('<a href="gone.html">', "gone.html does not exist"),
        ('<a href="b.html#gone">', "b.html#gone names no anchor"),
        ('<img src="gone.png" alt="a chart">', "gone.png does not exist"),
        ('<img src="data:,">', "a picture has no alt text"),
        (
            '<script src="https://example.org/a.js"></script>',
            "https://example.org/a.js is loaded from another site",
        ),
    ],
)
def test_a_fault_in_a_built_page_is_found(tmp_path, html, fault):
    (tmp_path / "a.html").write_text(
        f'<a href="b.html#here"></a><a href="https://example.org"></a>{html}'
    )
    (tmp_path / "b.html").write_text('<p id="here">')
    assert links.in_site(tmp_path) == [f"a.html: {fault}"]


def test_a_folder_of_other_things_is_never_replaced(small_course):
    (fault,) = build(small_course, small_course / "docs")
    assert "not an earlier build" in fault
    assert (small_course / "docs/new.md").exists()


def test_the_notes_on_a_recipe_name_its_real_settings(root):
    for number, notes in recipes.NOTES.items():
        (lesson,) = root.glob(f"notebooks/{number}_*.ipynb")
        named = re.findall(r"`([A-Z_]+)`", notes["change"])
        recipe = sources.notebook(lesson).cells[-1].source
        assert set(named) <= set(recipes.settings(recipe)), lesson.name


def test_slides_show_what_the_author_chose_and_the_answer_only_in_the_notes(small_course):
    cells = sources.notebook(small_course / "notebooks/42_small.ipynb").cells
    slides = site_slides.slides(cells)
    assert [slide.kind for slide in slides] == ["title", "predict", "code", "picture"]
    assert re.search("(?s)Here is a model.*How small", slides[1].body)
    assert re.search("(?s)Count hands.*Very small", slides[1].notes)
    assert re.search("(?s)ask.*printed", slides[2].body)
    assert not re.search("Very small|the_solution", str([slide.body for slide in slides]))


@pytest.mark.parametrize(
    ("cell", "choice"),
    [
        (1, {"show": ["Gone"]}),
        (2, {"show": "picture"}),
        (7, {"show": "code"}),
        (2, {"show": "code", "lines": ["a", "z"]}),
    ],
)
def test_a_slide_that_its_cell_cannot_give_stops_the_build(small_course, tmp_path, cell, choice):
    path = small_course / "notebooks/42_small.ipynb"
    notebook = nbformat.read(path, 4)
    notebook.cells[cell].metadata.slides = [choice | {"title": "A"}]
    nbformat.write(notebook, path)
    (fault,) = build(small_course, tmp_path / "out")
    assert fault.startswith(f"notebooks/42_small.ipynb: a slide of cell {cell}:")


def test_each_deck_has_its_parts(root):
    substance = {
        "01": ["bytes of cache = 2", "room for the cache"],
        "06": ["--tensor-parallel-size", "--pipeline-parallel-size"],
        "07": ["#SBATCH", "srun", "--headless"],
    }
    for lesson in sources.lessons(root):
        slides = site_slides.slides(sources.notebook(lesson).cells)
        assert 12 <= len(slides) <= 20, lesson.name
        assert {"predict", "picture"} <= {slide.kind for slide in slides}
        assert any(slide.title.startswith("Lab: ") for slide in slides)
        assert [slide.title for slide in slides if not slide.notes] == [], lesson.name
        assert "Hint 1" not in str(slides)
        for words in substance.get(lesson.name[:2], []):
            assert any(words in slide.body for slide in slides)


def test_each_syllabus_adds_up(root):
    tables = re.findall(
        r"(?m)(?:^\| \d+:\d\d \| \d+ \|.*\n)+", (root / "docs/teaching.md").read_text()
    )
    assert len(tables) == 6
    for table in tables:
        now = 0
        for hours, minutes, length in re.findall(r"(?m)^\| (\d+):(\d\d) \| (\d+)", table):
            assert 60 * int(hours) + int(minutes) == now, table
            now += int(length)
        assert now in (90, 180, 270, 480, 420)
        assert "Spare time" in table


def test_the_cheat_sheet_agrees_with_the_package_and_the_lessons(root):
    sheet = (root / "docs/cheat-sheet.md").read_text()
    for line in re.findall(r"(?m)^shardlab ([^#>\n]+)", sheet):
        parsing.parse(shlex.split(line))
    taught = "".join(path.read_text() for path in sources.lessons(root))
    assert [flag for flag in re.findall(r"`(--[\w-]+)", sheet) if flag not in taught] == []
    rows = {"Weights in 16 bits": None, "In FP8 or int8": "fp8", "In AWQ or NF4": "awq"}
    for row, quantization in rows.items():
        stated = re.search(rf"{row} \| (\S+) GiB \| (\S+) GiB", sheet).groups()
        for model, gib in zip(("Llama-3.1-8B", "Llama-3.1-70B"), stated, strict=True):
            plan = memory.plan(model, "B200", gpus=1, quantization=quantization)
            assert plan.weights_gib_per_gpu == pytest.approx(float(gib), rel=0.01)


def test_the_readme_shows_the_recorded_runs(root, tmp_path):
    for folder in ("docs", "notebooks"):
        (tmp_path / folder).mkdir()
    shutil.copy(root / "notebooks/recorded.json", tmp_path / "notebooks")
    assert readme_picture.write(tmp_path) in (root / "README.md").read_text()
    assert (tmp_path / readme_picture.PICTURE).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("page", ["README", "docs/batch", "docs/planner", "docs/troubleshooting"])
def test_the_commands_on_a_page_have_real_options(root, page):
    text = (root / f"{page}.md").read_text().replace("\\\n", "")
    commands = re.findall(r"(?m)^shardlab ([^#>\n]+)", text)
    assert commands
    for command in commands:
        parsing.parse(shlex.split(command))


def test_the_planner_prints_what_its_page_shows(root, capsys, monkeypatch):
    monkeypatch.delenv("SHARDLAB_SITE", raising=False)
    page = (root / "docs/planner.md").read_text()
    examples = re.findall(r"(?s)```console\n\$ shardlab (.+?)\n(.+?)```", page)
    assert examples
    for command, shown in examples:
        assert main(shlex.split(command)) == 0
        printed = capsys.readouterr().out.splitlines()
        assert [line for line in shown.splitlines() if line not in (*printed, "...")] == []
