"""Checks of links that need no network. Each returns one line for each fault."""

import functools
import re
from collections.abc import Callable
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

from shardlab_dev.site import markdown, sources

_WELL_FORMED = re.compile(
    r"https?://(localhost|[\w-]+(\.[\w-]+)+)(:\d+)?([/?#]\S*)?|mailto:\S+@\S+"
)


def is_external(target: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.-]*:|//", target))


def _external_fault(address: str) -> str | None:
    return None if _WELL_FORMED.fullmatch(address) else "is not a well-formed address"


def _source_fault(root: Path, source: Path, target: str) -> str | None:
    if is_external(target):
        return _external_fault(target)
    name, _, anchor = target.partition("#")
    path = (source.parent / name).resolve() if name else source
    if not path.is_relative_to(root):
        return "leaves the repository"
    if not path.exists():
        return "does not exist"
    has_headings = path.suffix in (".md", ".ipynb")
    if anchor and has_headings and anchor not in markdown.anchors(sources.prose(path)):
        return "names no heading"
    return None


def in_sources(root: Path) -> list[str]:
    """Check the links of the README, the docs and the lessons, as a code host would follow them."""
    root = root.resolve()
    faults = []
    for source in sources.pages(root) + sources.lessons(root):
        for target in markdown.targets(sources.prose(source)):
            fault = _source_fault(root, source, target)
            if fault:
                faults.append(f"{source.relative_to(root)}: {target} {fault}")
    return faults


class _Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.ids: set[str | None] = set()
        self.links: list[str] = []
        self.loads: list[str] = []  # what the browser fetches without a click
        self.pictures_without_alt = 0
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        self.ids.add(attributes.get("id"))
        if tag == "img" and not attributes.get("alt"):
            self.pictures_without_alt += 1
        for name in ("href", "src"):
            target = attributes.get(name)
            if not target or target.startswith("data:"):
                continue
            if tag == "a":
                self.links.append(target)
            else:
                self.loads.append(target)


def _internal_fault(
    site: Path, page: Path, target: str, parse: Callable[[Path], _Page]
) -> str | None:
    parts = urlsplit(target)
    path = (page.parent / unquote(parts.path)).resolve() if parts.path else page
    if not path.is_relative_to(site) or not path.is_file():
        return "does not exist"
    anchor = unquote(parts.fragment)
    if anchor and path.suffix == ".html" and anchor not in parse(path).ids:
        return "names no anchor"
    return None


def _page_faults(site: Path, page: Path, parse: Callable[[Path], _Page]) -> list[str]:
    content = parse(page)
    faults = []
    for target in dict.fromkeys(content.links + content.loads):
        if not is_external(target):
            fault = _internal_fault(site, page, target, parse)
        elif target in content.loads:
            fault = "is loaded from another site"
        else:
            fault = _external_fault(target)
        if fault:
            faults.append(f"{target} {fault}")
    for _ in range(content.pictures_without_alt):
        faults.append("a picture has no alt text")
    return faults


def in_site(site: Path) -> list[str]:
    """Check every link, anchor, image, script and style sheet of the built pages."""
    site = site.resolve()
    parse = functools.cache(_Page)
    faults = []
    for page in sorted(site.rglob("*.html")):
        for fault in _page_faults(site, page, parse):
            faults.append(f"{page.relative_to(site)}: {fault}")
    return faults
