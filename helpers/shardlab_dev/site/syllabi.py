"""Linking the rows of the syllabi to their decks and slides, which exist only on the site."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from shardlab.teaching import selection

_ROW = re.compile(r"(?m)^\| \d+:\d\d \|.*")
_NUMBERS = r"\d+(?:(?:, | and | to )\d+)*"
_MENTION = re.compile(
    rf"(?P<before>{_NUMBERS} of )?"
    r"(?P<deck>(?:Lab|Show|[Dd]eck) (?P<lesson>\d\d))"
    rf"(?P<after> without slides? {_NUMBERS})?"
)


def _linked(decks: Mapping[str, str], mention: re.Match[str]) -> str:
    deck = decks.get(mention["lesson"])
    if deck is None:  # a class's course may lack it
        return mention[0]
    before, after = (
        re.sub(r"\d+", rf'<a href="{deck}#\g<0>">\g<0></a>', mention[side] or "")
        for side in ("before", "after")
    )
    return f'{before}<a href="{deck}">{mention["deck"]}</a>{after}'


def with_links(page: str, lessons: list[Path]) -> str:
    """`page` is the Markdown of a page in docs/."""
    decks = {selection.number(lesson): f"../slides/{lesson.stem}.html" for lesson in lessons}
    return _ROW.sub(lambda row: _MENTION.sub(partial(_linked, decks), row[0]), page)
