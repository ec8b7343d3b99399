"""Pointing the checkout's links at Sphinx's sources, and staging the files that they lead to."""

import os
import shutil
from pathlib import Path

from shardlab_dev.site import links, markdown, sources

_PICTURE_SUFFIXES = (".png", ".jpg", ".svg")
_LANGUAGES = {".py": "python", ".toml": "toml", ".sh": "bash", ".sbatch": "bash"}
_NOT_IN_MENU = "---\norphan: true\n---"


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def _copy(path: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, copy)


def relinked(text: str, source: Path, root: Path, staged: Path) -> str:
    """The Markdown of `source`, with its links leading to the staged files."""
    staged_source = staged / source.relative_to(root)
    for target in set(markdown.targets(text)):
        name, _, anchor = target.partition("#")
        if not name or links.is_external(target):
            continue
        page = _destination(root, (source.parent / name).resolve(), staged)
        link = os.path.relpath(page, staged_source.parent)
        is_file_page = page.is_relative_to(staged / "files")  # such a page has no anchors
        if anchor and not is_file_page:
            link += f"#{anchor}"
        text = text.replace(f"]({target})", f"]({link})")
    return text


def _destination(root: Path, path: Path, staged: Path) -> Path:
    """The staged source that stands for `path`."""
    if path in (root, root / "README.md"):
        return staged / "index.md"
    same_place = staged / path.relative_to(root)
    if path in sources.pages(root) or path in sources.lessons(root):
        return same_place
    if path.suffix in _PICTURE_SUFFIXES:
        _copy(path, same_place)
        return same_place
    return _file_page(root, path, staged)


def _file_page(root: Path, path: Path, staged: Path) -> Path:
    """A page for a linked script or folder, which a browser would otherwise only download."""
    name = path.relative_to(root)
    page = staged / "files" / f"{name}.md"
    if page.exists():
        return page
    if path.is_dir():
        body = _folder_listing(root, path, staged, page)
    else:
        _copy(path, staged / "downloads" / name)
        text = path.read_text("utf-8", errors="replace")
        code = markdown.fence(text, _LANGUAGES.get(path.suffix, ""))
        body = f"{{download}}`Download it </downloads/{name}>`\n\n{code}"
    write_text(page, f"{_NOT_IN_MENU}\n# `{name}`\n\n{body}\n")
    return page


def stage_scripts(root: Path, staged: Path) -> None:
    """A page for each job script and site file, also if nothing links to it, for the search."""
    for pattern in ("*.sbatch", "*.sh", "sites/*.toml"):
        for path in (root / "slurm").glob(pattern):
            _file_page(root, path, staged)


def _folder_listing(root: Path, folder: Path, staged: Path, page: Path) -> str:
    items = []
    for file in sorted(folder.iterdir()):
        if file.is_file():
            link = os.path.relpath(_destination(root, file, staged), page.parent)
            items.append(f"- [`{file.name}`]({link})")
    return "\n".join(items)
