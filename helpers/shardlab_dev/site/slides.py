"""A lesson as slides. Its author chooses them in the cells' metadata: see docs/development.md.

A slide holds no text of its own but a title, so the lesson stays the only source.
"""

import html
import re
import textwrap
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from shardlab_dev.site import markdown, sources
from shardlab_dev.site.outputs import picture, plain

PREDICT = "**Predict.**"

_LINK = re.compile(r"\[([^]]+)\]\([^)\s]+\)")
_SENTENCE_BREAK = re.compile(r"(?:(?<=[.?!])|(?<=\.\))|(?<=\.\*\*))\s+(?=[A-Za-z`*(\"])")
_MARKUP = re.compile(r"[*`>|#]|^- ")
_ABOUT_THE_NOTEBOOK = re.compile(
    r"\b(?:next|first|this|that|its|the) cells?\b|(?:as|one|code) (?:above|below)\b", re.IGNORECASE
)


class Slide(NamedTuple):
    kind: str
    title: str
    body: str  # this and the notes are HTML
    notes: str


class ChoiceError(Exception):
    """A cell's metadata asks for something that the cell no longer has."""


def to_html(text: str) -> str:
    """Markdown as HTML. Links become plain text, since a deck is used without the site."""
    return markdown.inert_html(_LINK.sub(r"\1", text))


def _plain(text: str) -> str:
    return " ".join(_MARKUP.sub("", text).split())


def _is_paragraph(block: str) -> bool:
    return not block.startswith(("#", "```", "|", ">", "- ", "1. ", "<"))


def _pieces(source: str) -> Iterator[str]:
    """Each table, list, quotation and code block, each prediction, and each other sentence."""
    for block in markdown.blocks(source):
        if _is_paragraph(block):
            prose, predict, question = " ".join(block.split()).partition(PREDICT)
            yield from filter(None, [*_SENTENCE_BREAK.split(prose.strip()), predict + question])
        elif not block.startswith("#"):
            yield block


def _with_columns(table: str, columns: list[int]) -> str:
    rows = (row.strip("|").split("|") for row in table.split("\n"))
    return "\n".join(f"|{'|'.join(cells[column] for column in columns)}|" for cells in rows)


def _of_text(source: str, choice: dict[str, Any]) -> tuple[str, str]:
    pieces = list(_pieces(source))
    kind = "text"
    text = ""
    question = ""
    for start in choice["show"]:
        piece = next((one for one in pieces if _plain(one).startswith(start)), None)
        if piece is None:
            raise ChoiceError(f"nothing in its cell starts with {start!r}")
        if piece.startswith(PREDICT):
            kind = "predict"
            question = f'<div class="question">{to_html(piece)}</div>'
        elif piece.startswith("|") and "columns" in choice:
            text += f"\n\n{_with_columns(piece, choice['columns'])}\n\n"
        else:
            text += f"\n\n{piece}\n\n"
    return kind, to_html(text) + question


def _lines(text: str, choice: dict[str, Any]) -> str:
    """From the first line that has the first text, to the next that has the second."""
    lines = text.rstrip().split("\n")
    if "lines" in choice:
        first, last = choice["lines"]
        start = next((n for n, line in enumerate(lines) if first in line), len(lines))
        end = next((n for n in range(start, len(lines)) if last in lines[n]), None)
        if end is None:
            raise ChoiceError(f"its cell has no lines from {first!r} to {last!r}")
        lines = lines[start : end + 1]
    return textwrap.dedent("\n".join(lines))


def _of_code(cell: Any, choice: dict[str, Any]) -> tuple[str, str]:
    outputs = cell.get("outputs", [])
    match choice["show"]:
        case "picture":
            pictures = list(filter(None, map(picture, outputs)))
            if pictures:
                return "picture", pictures[0]
        case "output":
            text = "".join(plain(one) for one in outputs if one.get("name") != "stderr")
            if text:
                return "result", f"<pre>{html.escape(_lines(text, choice))}</pre>"
        case "code" if not sources.tagged(cell, "solution"):
            source = re.sub(r"\A%%writefile.*\n", "", cell.source)
            code = markdown.fence(_lines(source, choice), sources.language(source))
            return "code", markdown.inert_html(code)
    raise ChoiceError(f"its cell has no {choice['show']!r} to show")


def _blocks(cells: list[Any]) -> list[str]:
    """The lesson's text in these cells, without the hints."""
    texts = [cell.source for cell in cells if cell.cell_type == "markdown"]
    return [block for text in texts if "<details>" not in text for block in markdown.blocks(text)]


def _nearest_paragraph(blocks: Iterable[str]) -> list[str]:
    """The first that comes before any heading, without a question or a lead-in at its end."""
    for block in takewhile(lambda block: not block.startswith("#"), blocks):
        if not _is_paragraph(block):
            continue
        sentences = [one for one in _pieces(block) if not one.startswith(PREDICT)]
        if block.endswith(":"):
            sentences = sentences[:-1]
        if sentences:
            return [" ".join(sentences)]
    return []


def _about_text(blocks: list[str], starts: list[str]) -> list[str]:
    """The whole paragraphs from which the slide takes sentences, or else the one beside it."""
    shown = [one for one in blocks if any(start in _plain(one) for start in starts)]
    paragraphs = list(filter(_is_paragraph, shown))
    if paragraphs or not shown:
        return paragraphs
    at = blocks.index(shown[0])
    return _nearest_paragraph(blocks[at:]) or _nearest_paragraph(reversed(blocks[:at]))


def _for_a_speaker(paragraph: str) -> str:
    """Without the sentences that point to a place in the notebook, which a slide does not show."""
    return " ".join(one for one in _pieces(paragraph) if not _ABOUT_THE_NOTEBOOK.search(one))


def _notes(cells: list[Any], index: int, kind: str, choice: dict[str, Any]) -> str:
    """The author's own note, and then what the same section of the lesson says about this cell."""
    afterwards = _nearest_paragraph(_blocks(cells[index + 1 :]))
    if kind == "text":
        paragraphs = _about_text(_blocks([cells[index]]), choice["show"])
    elif kind == "predict":
        paragraphs = [f"*Afterwards:* {one}" for one in afterwards]
    else:
        paragraphs = afterwards or _nearest_paragraph(reversed(_blocks(cells[:index])))
    own = [f"**{choice['notes']}**"] if "notes" in choice else []
    return to_html("\n\n".join([*own, *map(_for_a_speaker, paragraphs)]))


def _title_slide(source: str) -> Slide:
    title, *blocks = markdown.blocks(source)
    # A syllabus has its own times and order, so the lesson's are only for the speaker.
    return Slide("title", title.removeprefix("# "), "", to_html("\n\n".join(blocks)))


def slides(cells: list[Any]) -> list[Slide]:
    deck = [_title_slide(cells[0].source)]
    for index, cell in enumerate(cells):
        for choice in cell.metadata.get("slides", []):
            try:
                if cell.cell_type == "markdown":
                    kind, body = _of_text(cell.source, choice)
                else:
                    kind, body = _of_code(cell, choice)
            except ChoiceError as error:
                raise ChoiceError(f"a slide of cell {index}: {error}") from error
            if "title" in choice:
                deck.append(Slide(kind, choice["title"], body, _notes(cells, index, kind, choice)))
            else:  # it continues the slide before it
                deck[-1] = deck[-1]._replace(body=deck[-1].body + body)
    return deck
