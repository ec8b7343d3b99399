"""What the package's modules may import. `lint-imports` checks the order of the layers."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import grimp
import pytest


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph(
        "shardlab", "shardlab_dev", "shardlab_setup", include_external_packages=True, cache_dir=None
    )


def normalized(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def declared(requirements):
    return {normalized(re.match(r"[\w.-]+", requirement)[0]) for requirement in requirements}


def undeclared_imports(graph, package, names):
    distributions = packages_distributions()
    modules = {package, *graph.find_descendants(package)}
    imported = set()
    for module in modules:
        imported |= graph.find_modules_directly_imported_by(module)
    missing = []
    for name in sorted(imported - sys.stdlib_module_names):
        if name.startswith("shardlab"):
            continue
        providers = {normalized(provider) for provider in [name, *distributions.get(name, [])]}
        if not providers & names:
            missing.append(name)
    return missing


def test_every_imported_library_is_declared(graph, root):
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for_users = declared([*project["dependencies"], *extras["course"], *extras["cuda"]])
    assert undeclared_imports(graph, "shardlab", for_users) == []
    assert undeclared_imports(graph, "shardlab_dev", for_users | declared(extras["dev"])) == []
    assert undeclared_imports(graph, "shardlab_setup", set()) == []
    assert "chardet" in undeclared_imports(graph, "shardlab", for_users - {"chardet"})
