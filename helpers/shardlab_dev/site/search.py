"""The index for static/search-ranking.js: each page's topics, and its sections' whole text.

Sphinx's own index keeps only word stems, and so loses numbers, flags and addresses.
"""

import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag

NOTES: dict[str, Any] = tomllib.loads(Path(__file__).with_name("search.toml").read_text("utf-8"))

_RECIPES = "recipes.html"
_TABLES_OF_CONTENTS = ("index.html", _RECIPES)
_NOT_SEARCHED = ("search.html", "genindex.html")
_NOT_TEXT = ".headerlink, .toctree-wrapper, .hide-cell, .tag_hide-cell, script, style"
_BLOCKS = ("p", "li", "td", "th", "pre", "dt", "dd", "div")


@dataclass
class _Section:
    address: str
    title: str
    text: str


@dataclass
class _Page:
    """One result of a search. Each recipe counts as a page."""

    title: str
    topics: list[str]
    weight: float
    sections: list[_Section]


def _text(element: Tag) -> str:
    return " ".join(element.get_text().split())


def _article(page: Path) -> Tag | None:
    article = BeautifulSoup(page.read_text("utf-8"), "html.parser").article
    if article is None:  # a deck of slides, which only repeats its lesson
        return None
    for element in article.select(_NOT_TEXT):
        element.extract()
    for block in article.find_all(_BLOCKS):
        block.append(" ")
    return article


def _glossary(article: Tag) -> Iterator[tuple[Tag, Tag]]:
    for term in article.select("dl.glossary > dt"):
        meaning = term.find_next_sibling("dd")
        assert isinstance(meaning, Tag)
        yield term, meaning


def _descriptions(name: str, article: Tag) -> Iterator[tuple[str, str]]:
    """An address, and words for it: a term that the lesson teaches, or its row in the contents."""
    described = [(meaning.select("a[href]")[-1:], [term]) for term, meaning in _glossary(article)]
    if name in _TABLES_OF_CONTENTS:
        for row in article.select("tbody tr"):
            described.append((row.select("a[href]")[:1], row.select("td:not(:has(a))")[:1]))
    for links, words in described:
        if links and words:
            address = urljoin(name, str(links[0]["href"]))
            page = address if address.startswith(_RECIPES) else address.partition("#")[0]
            yield page, _text(words[0])


def _sections(name: str, article: Tag) -> list[_Section]:
    """Take the article apart. A section's text leaves out that of the sections in it."""
    found = []
    for term, meaning in _glossary(article):
        title, text = _text(term.extract()), _text(meaning.extract())
        found.append(_Section(f"{name}#{term['id']}", title, text))
    for section in reversed(article.find_all("section")):
        heading = section.find(["h1", "h2", "h3", "h4", "h5", "h6"])
        assert isinstance(heading, Tag)
        title = _text(heading.extract())
        found.append(_Section(f"{name}#{section['id']}", title, _text(section.extract())))
    return found[::-1]


def _noted(table: str, name: str) -> list[Any]:
    """The values in a table of search.toml whose patterns match a page."""
    page = name.removesuffix(".html")
    return [value for pattern, value in NOTES[table].items() if fnmatch(page, pattern)]


def _page(name: str, title: str, sections: list[_Section], described: list[str]) -> _Page:
    topics = [topic for row in _noted("topics", name) for topic in row.split(", ")]
    for number in re.findall(r"^notebooks/(\d+)_", name):
        topics += [f"lesson {number}", f"lesson {int(number)}"]
    weight = min(_noted("weights", name), default=1.0)
    return _Page(title, [sections[0].title, *described, *topics], weight, sections)


def write_index(site: Path) -> None:
    sections_of = {}
    described = defaultdict(list)
    for path in sorted(site.rglob("*.html")):
        name = path.relative_to(site).as_posix()
        article = None if name in _NOT_SEARCHED else _article(path)
        if article is not None:
            for target, words in _descriptions(name, article):
                described[target].append(words)
            sections_of[name] = _sections(name, article)

    pages = []
    for name, sections in sections_of.items():
        if name == _RECIPES:
            sections, recipes = sections[:1], sections[1:]
            for recipe in recipes:
                address = recipe.address
                pages.append(_page(address, sections[0].title, [recipe], described[address]))
        if sections:
            pages.append(_page(name, sections[0].title, sections, described[name]))
    index = {"pages": [asdict(page) for page in pages], "synonyms": NOTES["synonyms"]}
    # A script, because a page that is opened from disk may not fetch a file.
    (site / "searchindex.js").write_text(f"showResults({json.dumps(index)});\n", "utf-8")
