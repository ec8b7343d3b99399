"""The index for static/searchtools.js: each section's whole text, so that any part can be found.

Sphinx's own index keeps only word stems, and so loses numbers, flags and addresses.
"""

import json
from pathlib import Path

from bs4 import BeautifulSoup, Tag

_NOT_SEARCHED = ("search.html", "genindex.html")
_NOT_TEXT = ".headerlink, .toctree-wrapper, .hide-cell, .tag_hide-cell, script, style"
_BLOCKS = ("p", "li", "td", "th", "pre", "dt", "dd", "div")


def _text(element: Tag) -> str:
    return " ".join(element.get_text().split())


def _sections(page: Path) -> list[tuple[str, str, str]]:
    """The anchor, the title and the text of each section, without that of the sections in it."""
    article = BeautifulSoup(page.read_text("utf-8"), "html.parser").article
    if article is None:  # a deck of slides, which only repeats its lesson
        return []
    for element in article.select(_NOT_TEXT):
        element.extract()
    for block in article.find_all(_BLOCKS):
        block.append(" ")
    found = []
    for term in article.select("dl.glossary > dt"):
        meaning = term.find_next_sibling("dd")
        assert isinstance(meaning, Tag)
        found.append((str(term["id"]), _text(term.extract()), _text(meaning.extract())))
    for section in reversed(article.find_all("section")):
        heading = section.find(["h1", "h2", "h3", "h4", "h5", "h6"])
        assert isinstance(heading, Tag)
        title = _text(heading.extract())
        found.append((str(section["id"]), title, _text(section.extract())))
    return found[::-1]


def write_index(site: Path) -> None:
    entries = []
    for page in sorted(site.rglob("*.html")):
        sections = [] if page.name in _NOT_SEARCHED else _sections(page)
        for anchor, title, text in sections:
            address = f"{page.relative_to(site).as_posix()}#{anchor}"
            entries.append(
                {"address": address, "page": sections[0][1], "title": title, "text": text}
            )
    # A script, because a page that is opened from disk may not fetch a file.
    (site / "searchindex.js").write_text(f"showResults({json.dumps(entries)});\n", "utf-8")
