"""The exercises of lesson 09."""

import math

from shardlab.exercises.exercise import Exercise

EXERCISES = {
    "longest-wait": Exercise(
        right=lambda users, replicas, seats, answer_s: (
            (math.ceil(users / (replicas * seats)) - 1) * answer_s
        ),
        praise=(
            "So when all seats are taken, the next person waits for as long as a whole answer "
            "takes."
        ),
        mistakes=[
            (
                lambda users, replicas, seats, answer_s: (
                    math.ceil(users / (replicas * seats)) * answer_s
                ),
                "That is when their answer ends. When does it begin?",
            ),
            (
                lambda users, replicas, seats, answer_s: (math.ceil(users / seats) - 1) * answer_s,
                "Those are the seats of one replica. Each has that many.",
            ),
            (
                lambda users, replicas, seats, answer_s: users // (replicas * seats) * answer_s,
                "If there are exactly as many users as seats, does anybody wait?",
            ),
            (
                lambda users, replicas, seats, answer_s: (
                    max(0, users - replicas * seats) * answer_s
                ),
                "Many waiting people get a seat at the same time, and not one by one.",
            ),
        ],
        hint=(
            "People are served in rounds, each as large as all the seats together. "
            "Count the rounds before the last."
        ),
        cases=[(12, 2, 4, 3), (5, 2, 4, 3), (50, 3, 8, 10), (16, 4, 4, 2)],
    ),
    "cache-by-layout": Exercise(
        right=[16, 46, 61],
        praise="Going from four copies of the weights to two nearly triples the cache.",
        mistakes=[
            ([4, 23, 61], "That is the cache of one replica. Multiply by how many there are."),
            ([4, 11.5, 15.25], "That is the cache on one GPU. There are four."),
            ([61, 46, 16], "Right figures, in the opposite order. Four replicas come first."),
            (
                [16, 16, 16],
                "A pair holds one copy of the weights between its two GPUs, not one on each.",
            ),
        ],
        hint=(
            "Give a list of three numbers. "
            "From the four GPUs' 76 GiB, take the weights once for each replica."
        ),
        tolerance=0.02,
    ),
    "class-of-30": Exercise(
        right=4,
        praise=(
            "Each replica holds eight such conversations, or more short ones. "
            "(One pair of GPUs would also be enough.)"
        ),
        mistakes=[
            (3, "Three replicas hold 24 conversations, so six people wait. Round up."),
            (30 / 8, "Nearly. A number of replicas is a whole number, so round up."),
            (8, "That is how many conversations one replica holds. How many replicas hold 30?"),
            (
                30,
                "A replica answers many people at once. "
                "How many conversations does its cache hold?",
            ),
        ],
        hint="First count the whole conversations that fit in one cache. Replicas are whole too.",
    ),
}
