"""A lesson's slides as one HTML file, and the page that lists those files."""

import html
from pathlib import Path

from shardlab.teaching import selection
from shardlab_dev.site import markdown, sources
from shardlab_dev.site.branding import Branding
from shardlab_dev.site.slides import ChoiceError, Slide, slides, to_html

_OPENING = """# Slides

Each lesson has a deck of 12 to 20 slides, which are taken from its notebook: the formulas, the
commands, the pictures, the questions for the room, and the lab's brief. The results are the stored
ones: from a CPU, or from the recorded runs on a GPU.

| Key | Does |
|---|---|
| The arrows, the space bar, or a click | Moves |
| F | Fills the screen |
| N | Shows the speaker's notes under the slide. Printing then includes them |
| S | Opens the notes in a window of their own, for your laptop's screen |

Printing gives one slide to a page. A deck is one file that needs no network, so you can copy it to
the lecture room's computer.
"""


def _slides_of(lesson: Path) -> list[Slide]:
    try:
        return slides(sources.notebook(lesson).cells)
    except ChoiceError as error:
        raise ChoiceError(f"notebooks/{lesson.name}: {error}") from error


def deck(lesson: Path, branding: Branding) -> str:
    title = html.escape(selection.title(lesson))
    slides = _slides_of(lesson)
    sections = []
    for number, slide in enumerate(slides, start=1):
        heading = to_html(f"# {slide.title}")
        brand = branding.on_title_slide if slide.kind == "title" else ""
        main = f"<main>{brand}{heading}{slide.body}</main>"
        in_footer = (title, html.escape(branding.title), f"{number} / {len(slides)}")
        footer = f"<footer>{''.join(f'<span>{text}</span>' for text in in_footer)}</footer>"
        notes = f"<aside>{slide.notes}</aside>"
        sections.append(
            f'<section id="{number}" class="{slide.kind}">{main}{footer}{notes}</section>'
        )
    template = Path(__file__).with_name("deck.html").read_text("utf-8")
    return template.replace("{title}", title).replace("{slides}", "\n".join(sections))


def page(lessons: list[Path]) -> str:
    rows = []
    for lesson in lessons:
        title = html.escape(selection.title(lesson))
        deck_link = f'<a href="slides/{lesson.stem}.html">{title}</a>'
        slide_count = len(_slides_of(lesson))
        lesson_link = f"[Lesson {selection.number(lesson)}](notebooks/{lesson.name})"
        rows.append((deck_link, str(slide_count), lesson_link))
    table = markdown.table(("Deck", "Slides", "Made from"), rows)
    return f"{_OPENING}\n{table}\n"
