"""What the room sees and what the speaker reads must stand without the notebook."""

import re

import pytest

from shardlab_dev.running import LESSONS
from shardlab_dev.site import slides, sources


def deck(lesson):
    return slides.slides(sources.notebook(lesson).cells)


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.stem)
def test_no_slide_or_note_points_to_a_cell(lesson):
    for slide in deck(lesson):
        pointers = re.findall(
            r"(?i)(?:next|this) cell|cell after|is folded", slide.body + slide.notes
        )
        assert pointers == [], slide.title


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("The script runs only on the first node", ["0: node1", "1: node2"]),
        (
            "With single quotes, each node fills in its own value",
            [
                "0: double quotes: I am task 0",
                "1: double quotes: I am task 0",
                "0: single quotes: I am task 0",
                "1: single quotes: I am task 1",
            ],
        ),
    ],
)
def test_deck_07_shows_both_tasks(title, expected):
    (slide,) = [slide for slide in deck(LESSONS[7]) if slide.title == title]
    assert re.findall(r"\d: [^\n<]+", slide.body) == expected
