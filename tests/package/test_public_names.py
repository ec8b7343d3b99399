"""The package is laid out and documented as docs/package.md and docs/development.md say."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest

import shardlab

PACKAGE = Path(shardlab.__file__).parent
PAGE = (Path(__file__).parents[2] / "docs/package.md").read_text()
LISTED = {
    module: re.findall(r"`(\w+)`", names)
    for module, names in re.findall(r"(?m)^\| `(shardlab[.\w]*)` \| ([^|]+) \|", PAGE)
}


def public_calls():
    calls = {}
    for module, names in LISTED.items():
        for name in names:
            thing = getattr(importlib.import_module(module), name)
            if inspect.isfunction(thing):
                calls[f"{module}.{name}"] = thing
            elif inspect.isclass(thing):
                for key, member in inspect.getmembers(thing, inspect.isfunction):
                    if not key.startswith("_"):
                        calls[f"{module}.{name}.{key}"] = member
    return calls | {
        "shardlab.chat.Conversation": importlib.import_module("shardlab.chat").Conversation
    }


CALLS = public_calls()


def test_the_page_lists_each_modules_public_names():
    assert len(LISTED) == 14
    for module, names in LISTED.items():
        assert sorted(names) == sorted(importlib.import_module(module).__all__), module


@pytest.mark.parametrize("name", CALLS)
def test_the_docstring_gives_each_argument(name):
    docstring = inspect.getdoc(CALLS[name])
    assert docstring
    explained = re.findall(r"(?m)^ {4}\**(\w+):", docstring)
    parameters = inspect.signature(CALLS[name]).parameters
    assert [key for key in parameters if key not in ("self", *explained)] == []


def test_no_file_or_folder_starts_with_one_underscore():
    assert [path for path in PACKAGE.rglob("_*") if not path.name.startswith("__")] == []


def test_no_module_only_passes_names_on():
    passing_on = []
    for path in PACKAGE.rglob("*.py"):
        kinds = {type(statement) for statement in ast.parse(path.read_text()).body}
        defines = kinds & {ast.FunctionDef, ast.ClassDef}
        if "__all__" in path.read_text() and not defines:
            passing_on.append(path.relative_to(PACKAGE))
    assert passing_on == []


def test_no_file_hides_a_name_of_its_room():
    """Importing `cluster.script`, the file, would replace `cluster.script`, the function."""
    for module, names in LISTED.items():
        folder = PACKAGE.joinpath(*module.split(".")[1:])
        assert [path for path in folder.glob("*") if path.stem in names] == []
