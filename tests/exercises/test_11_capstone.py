"""The checks of lesson 11."""

import io

import pytest

from shardlab.exercises.lesson_11_capstone import survey


def gpu_hours(tasks=8, gpus=2, start_minutes=6):
    task_minutes = start_minutes + 16 * 60 / tasks
    return sum(gpus * task_minutes for _ in range(tasks)) / 60


def test_array_cost(tries):
    exercise = tries("array-cost")
    exercise.right(gpu_hours())
    exercise.wrong(gpu_hours(start_minutes=0), "6 minutes starting")
    exercise.wrong(gpu_hours(gpus=1), "holds two GPUs")
    exercise.wrong(gpu_hours(tasks=1), "That is one job")
    exercise.wrong(gpu_hours(gpus=1) / 8, "how long you wait")


# The lab.

CHOICES = "--choices traffic,housing,crime,pollution"


@pytest.fixture
def lab(tries):
    return tries("good-labels")


def test_the_file_is_what_the_program_builds_and_lacks_the_checks_sentences(root):
    built = io.StringIO()
    survey.write(built)
    assert (root / "notebooks/survey.csv").read_text() == built.getvalue()
    for sentences in survey.SENTENCES.values():
        assert not any(one in built.getvalue() for one in sentences[survey.SENTENCES_IN_THE_FILE :])


def test_tries_that_need_no_model(lab):
    lab.not_tried(...)
    lab.wrong("--template '{answer}' --site leonardo", "does not take --site")
    lab.wrong(["--template", "{topic}", "--raw"], "the right label")
    lab.wrong("--template '{answer}", "quote")
    lab.wrong(f"--template '{{text}}' {CHOICES}", "no column 'text'")


@pytest.mark.slow
def test_a_second_right_answer(lab):
    codebook = (
        "traffic: cars, roads, jams and parking\nhousing: rents, homes and landlords\n"
        "crime: theft, violence and drugs\npollution: dirty air, dirty water and waste\n"
    )
    template = f"Each survey answer has one topic.\n{codebook}\nAnswer: {{answer}}\nTopic:"
    lab.right(f"--raw --template '{template}' {CHOICES}", "of 24")


@pytest.mark.slow
def test_a_plain_question_is_no_better_prompt(lab):
    lab.wrong(f"--template 'What is the topic? {{answer}}' {CHOICES}", "plain question.*under 0.1%")


@pytest.mark.full
def test_nearly_all_right_is_enough_although_the_labels_are_unlikely(lab):
    lab.right(f"--raw --template '{{answer}} This is about' {CHOICES}", "2[234] of 24")


@pytest.mark.full
def test_the_usual_wrong_answers(lab):
    lab.wrong("--template 'What is the topic? {answer}'", "no topic's name.*Which option")
    lab.wrong("--template '{answer}' --choices 1,2,3,4", "your --choices exactly", "Which option")
    listed = "{answer}\nIs this about traffic, housing, crime or pollution? Answer with one word."
    lab.wrong(f"--template '{listed}' {CHOICES}", "'traffic' was given")
