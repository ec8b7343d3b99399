"""The checks of lesson 10: It broke. Now what?"""

from shardlab.cluster import Cluster
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.runners import jobs, resources
from shardlab.exercises.verdicts import NotYet

EXERCISES = {
    "which-rank": Exercise(
        right=2,
        praise=(
            "Only rank 2 ran out of memory, and on its GPU 30 GiB belong to somebody else. "
            "The other ranks failed because rank 2 was gone."
        ),
        mistakes=[
            (0, "Rank 0's error comes last, and says only that another rank is gone."),
            (1, "That is a warning, and rank 1 goes on after it."),
            (
                3,
                "A time-out means that rank 3 waited for another rank, which never answered. "
                "Which one?",
            ),
        ],
        hint="Give the number of the rank whose error does not depend on any other rank.",
    ),
    "smallest-reproduction": Exercise(
        right="c",
        praise=(
            "It takes seconds, and tests the one thing that differs: the network between the nodes."
        ),
        mistakes=[
            (
                "a",
                "That tells you more, but after another wait in the queue. "
                "Is there a quicker way to the same fault?",
            ),
            ("b", "It already works on one node, so this cannot show the fault."),
            (
                "d",
                "Three changes at once. If it works, you will not know why, and if not, "
                "you have learnt nothing.",
            ),
        ],
        hint="Give one letter. Keep what the fault needs, and take away all the rest.",
    ),
}


# The lab: repair a job script until its server answers.

LAB = "broken-job"
GPUS = 2


def judge_lab(answer: object, site: Cluster) -> str:
    """vLLM finds the script's faults itself, because the learner is to read its log."""
    script = jobs.script_in(answer)
    with jobs.submitted(script, site) as attempt:
        calls = attempt.calls(expected=1)
        for call in calls:
            jobs.require_machine_flags(call, site)
        with_api = [call for call in calls if call.value("--headless") is None]
        if not with_api:
            raise NotYet("Every vLLM in the job is --headless. Which one serves the API?")
        ranks = with_api[0].ranks
        if ranks != GPUS:
            raise NotYet(
                f"The lab asks for {GPUS} GPUs at work, but vLLM's parallel sizes use {ranks}. "
                "Which ways to use two GPUs does lesson 06 show?"
            )
        resources.check(attempt, ranks)
        sentence = attempt.answer(with_api[0])
    return f"The repaired job answers: {sentence!r}"
