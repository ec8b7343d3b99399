"""`shardlab lessons DIR --site FILE`, and what `shardlab fetch --site` stages for it."""

import ast
import json
import re
import subprocess
from pathlib import Path

import nbformat
import pytest

from shardlab import hub
from shardlab.cli import main
from shardlab.teaching import selection, staging

VALUES = {
    "account": "ws_2027",
    "partition": "l40s",
    "reservation": "monday",
    "gpu": "l40s",
    "login": "hpc.example.org",
}
SEVEN = Path("course/notebooks/07_several_nodes.ipynb")


def copy(site, *options):
    return main(["lessons", "course", "--site", site, *options])


def text_of(number):
    (path,) = Path("course/notebooks").glob(f"{number}_*[!w].ipynb")
    return "\n".join(cell.source for cell in nbformat.read(path, 4).cells)


def test_only_the_chosen_lessons_and_their_data_are_copied(class_file, capsys):
    assert copy(class_file(lessons=[0, "1", "05", "07_several_nodes.ipynb", 11])) == 0
    names = sorted(path.name[:6] for path in Path("course/notebooks").iterdir())
    assert names == ["00_whe", "01_wil", "05_wha", "07_sev", "11_cap", "record", "survey"]
    notes = capsys.readouterr().err
    assert "Lesson 05 builds on lessons 03 and 04" in notes
    assert "Lesson 07 builds on lesson 06" in notes
    assert "Lesson 01" not in notes
    assert "Your class leaves out lesson 06." in text_of("07")

    assert main(["lessons", "course", "--status"]) == 0
    assert "0 of 5 labs" in capsys.readouterr().out


def test_the_prerequisites_are_read_from_each_lessons_opening():
    lacking = {path.name[:2]: selection.lacking(path, []) for path in selection.lessons()}
    assert lacking["00"] == []
    assert lacking["09"] == ["01", "04", "05", "06"]
    assert lacking["12"] == ["01", "04", "06"], "its 10 GiB are no lesson"
    assert all(before and max(before) < number for number, before in list(lacking.items())[1:])


@pytest.mark.parametrize("lessons", [[0, 1, 5, 7, 11], [15], range(0, 18, 2), range(1, 18, 2)])
def test_no_link_dangles_and_next_leads_to_the_next_chosen_lesson(lessons, class_file):
    assert copy(class_file(lessons=list(lessons))) == 0
    paths = sorted(Path("course/notebooks").glob("*.ipynb"))
    for path, following in zip(paths, [*paths[1:], None], strict=True):
        text = path.read_text()
        assert set(re.findall(r"\]\((\w+\.ipynb)", text)) <= {one.name for one in paths}
        for line in re.findall(r'"Next[:,].*\]\(.*', text):
            assert following and following.name in line


def test_every_placeholder_gets_the_sites_value(class_file):
    assert copy(class_file(**VALUES, ssh_port=2200, submit=True)) == 0
    everything = "".join(path.read_text() for path in Path("course").glob("*/*"))
    left = "=ACCOUNT|-A ACCOUNT|=PARTITION|-p PARTITION|@LOGIN|--gpu NAME|SUBMIT = False|SITE = {}"
    assert re.findall(left, everything) == []
    assert "salloc --account=ws_2027 --partition=l40s --reservation=monday --gpus" in text_of("00")
    assert "--account=ws_2027 --partition=ONLINE" in text_of("00"), "a download needs no GPU"
    assert "shardlab plan Llama-3.1-8B --gpu L40S" in text_of("01")
    assert "ssh -p 2200 USER@hpc.example.org" in text_of("15")
    assert "#SBATCH --partition=gpu\n" in text_of("10"), "that is the lab's fault"
    assert all("\nSUBMIT = True" in text_of(number) for number in ("07", "08", "11", "16"))


def test_a_class_with_staged_models_sources_its_kernels_script(class_file, project, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    for name in ("JUPYTER_DATA_DIR", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    Path("models/models--a--b").mkdir(parents=True)
    site = class_file(lessons=[0, 7], models="models")
    assert main(["kernel", "--site", site]) == copy(site) == 0
    assert "**Your class has lessons 00 and 07.**" in text_of("00")
    line = re.search("(?m)^source .*", text_of("07"))[0]
    cache = subprocess.check_output(["bash", "-c", f"{line}\necho $HF_HUB_CACHE"], text=True)
    assert cache == f"{project}/models\n"


def test_lesson_numbers_with_a_leading_zero_get_their_own_advice(project, capsys):
    Path("class.toml").write_text("lessons = [00, 01, 05]\n")
    assert copy("class.toml") == 2
    assert "lessons = [0, 1, 5]" in capsys.readouterr().err


def test_a_site_without_values_changes_no_text(class_file, root):
    assert copy(class_file()) == 0
    for number in ("00", "07", "15"):
        (ours,) = root.glob(f"notebooks/{number}_*")
        assert text_of(number) == "\n".join(cell.source for cell in nbformat.read(ours, 4).cells)


def test_values_stay_text_in_python_and_in_bash(class_file, project):
    odd = "a|b&(touch)*"
    site = project / 'it\'s "$HOME" `x`.toml'
    Path(class_file(account="ACCOUNT", partition=odd, reservation="USER@LOGIN", login="h")).rename(
        site
    )
    assert copy(str(site)) == 0
    in_07, in_11 = (re.search("(?m)^SITE = (.*)", text_of(number))[1] for number in ("07", "11"))
    assert ast.literal_eval(in_07)["partition"] == odd
    assert ast.literal_eval(in_11) == ["--site", str(site)]
    line = re.search("(?m)^salloc.*", text_of("00"))[0].replace("salloc", r"printf '%s\n'")
    words = subprocess.check_output(["bash", "-c", line], text=True).splitlines()
    assert words[:3] == ["--account=ACCOUNT", f"--partition={odd}", "--reservation=USER@LOGIN"]


def test_an_update_follows_the_site_file_and_keeps_a_learners_work(class_file, capsys):
    assert copy(class_file(lessons=[0, 7], account="first")) == 0
    notebook = json.loads(SEVEN.read_text())
    notebook["cells"][1]["source"].append("\n# my work")
    SEVEN.write_text(json.dumps(notebook))
    assert main(["lessons", "course", "--update"]) == 0
    assert "0 files added.\nNothing in it has a newer version" in capsys.readouterr().out

    class_file(lessons=[0, 1, 7], account="second")
    assert main(["lessons", "course", "--update"]) == 0
    assert json.loads(SEVEN.read_text()) == notebook
    assert "--account=second" in SEVEN.with_suffix(".new.ipynb").read_text()
    assert "--account=second" in text_of("00")
    assert len(list(SEVEN.parent.glob("*.ipynb"))) == 4


def test_when_the_site_file_is_gone_the_way_out_gives_the_whole_course(class_file, capsys):
    site = class_file(lessons=[7], account="first")
    assert copy(site) == 0
    Path(site).unlink()
    assert main(["lessons", "course", "--status"]) == 0
    assert main(["lessons", "course", "--update"]) == 2
    assert "--site generic" in capsys.readouterr().err
    assert copy("generic", "--update") == 0
    assert "--account=ACCOUNT" in text_of("07")
    assert len(list(SEVEN.parent.glob("*.ipynb"))) == len(selection.lessons())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"lessons": [0, 42]}, "no lesson 42"),
        ({"lessons": "0, 1"}, "as in [0, 1"),
        ({"lessons": [True]}, "as in [0, 1"),
        ({"submit": "yes"}, "true or false"),
        ({"gpu": "L41S"}, "Unknown GPU"),
    ],
)
def test_a_wrong_key_is_named_and_nothing_is_copied(keys, words, class_file, capsys):
    assert copy(class_file(**keys)) == 2
    assert words in capsys.readouterr().err
    assert not Path("course").exists()


def test_only_the_models_of_the_chosen_lessons_are_staged(class_file, monkeypatch):
    staged = []
    monkeypatch.setattr(staging, "stage", lambda name, *_: staged.append(name))
    site = class_file(lessons=[0, 7, 13], models="models", lesson_model="a/b")
    assert main(["fetch", "--site", site]) == 0
    assert staged == [hub.SMALL_MODEL, "a/b"]


@pytest.mark.parametrize("lesson", selection.lessons(), ids=selection.number)
def test_each_model_that_a_lesson_or_its_checks_name_is_staged(lesson, root):
    cells = nbformat.read(lesson, 4).cells
    code = "".join(
        cell.source
        for cell in cells
        if cell.cell_type == "code" and "recipe" not in cell.metadata.get("tags", [])
    )
    checks = root / "helpers/shardlab/exercises" / f"lesson_{lesson.stem}"
    files = list(checks.glob("*.py")) or [checks.with_suffix(".py")]
    code += "".join(file.read_text() for file in files)
    ours = {name: value for name, value in vars(hub).items() if name.endswith("_MODEL")}
    named = {value for name, value in ours.items() if f"hub.{name}" in code or value in code}
    if "lesson.start()" in code or "SUBMIT" in code or re.search(r"settings.engine[.)]", code):
        named |= {hub.SMALL_MODEL, hub.GPU_MODEL}
    assert named <= set(selection.models([lesson], None))
