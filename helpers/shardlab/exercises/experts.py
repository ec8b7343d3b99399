"""The exercise of lesson 12."""

from shardlab.exercises.exercise import Exercise

_LATENT_BYTES = 61 * (512 + 64) * 2  # DeepSeek-R1, for one token
_TOKENS = 20 * 2**30 // _LATENT_BYTES

EXERCISES = {
    "latent-cache": Exercise(
        right=4 * _TOKENS,
        tolerance=0.01,
        praise=(
            "One engine with TP 16 would hold a quarter of that in the same 20 GiB. "
            "So models with latent attention are often served as replicas with a small TP."
        ),
        mistakes=[
            (
                16 * _TOKENS,
                "The four GPUs of a replica each keep the same latent vectors. "
                "How many different caches are there?",
            ),
            (_TOKENS, "That is one replica's cache. How many replicas are there?"),
            (2 * _TOKENS, "The latent vector stands for both key and value. Leave out that 2."),
            (8 * _TOKENS, "Each number takes 2 bytes. Did you count them?"),
        ],
        hint="Start with the bytes of one token: layers x (512 + 64) x 2. A GiB is 2**30 bytes.",
    ),
}
