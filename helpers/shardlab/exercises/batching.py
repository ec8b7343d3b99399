"""The exercises of lessons 03 to 05."""

import math

from shardlab.exercises.exercise import Exercise

Rows = list[list[int]]


def _pad_left(rows: Rows, pad_id: int) -> tuple[Rows, Rows]:
    longest = max(len(row) for row in rows)
    ids = []
    mask = []
    for row in rows:
        missing = longest - len(row)
        ids.append([pad_id] * missing + row)
        mask.append([0] * missing + [1] * len(row))
    return ids, mask


def _pad_right(rows: Rows, pad_id: int) -> tuple[Rows, Rows]:
    longest = max(len(row) for row in rows)
    ids = []
    mask = []
    for row in rows:
        missing = longest - len(row)
        ids.append(row + [pad_id] * missing)
        mask.append([1] * len(row) + [0] * missing)
    return ids, mask


def _pad_and_mask_by_token(rows: Rows, pad_id: int) -> tuple[Rows, Rows]:
    ids, _ = _pad_left(rows, pad_id)
    mask = []
    for row in ids:
        mask.append([int(token != pad_id) for token in row])
    return ids, mask


def _pad_with_inverted_mask(rows: Rows, pad_id: int) -> tuple[Rows, Rows]:
    ids, mask = _pad_left(rows, pad_id)
    inverted = []
    for row in mask:
        inverted.append([1 - bit for bit in row])
    return ids, inverted


def _shared_prefix(earlier: list[int], new: list[int]) -> int:
    """How many tokens are equal, from the start up to the first difference."""
    count = 0
    for earlier_token, new_token in zip(earlier, new, strict=False):
        if earlier_token != new_token:
            break
        count += 1
    return count


def _equal_anywhere(earlier: list[int], new: list[int]) -> int:
    return sum(a == b for a, b in zip(earlier, new, strict=False))


def _as_if_not_in_blocks(answer: object) -> object:
    """4,000 tokens, rounded down to whole blocks of 128, are right too."""
    return 4000 if answer == 4000 // 128 * 128 else answer


EXERCISES = {
    "left-pad": Exercise(
        right=_pad_left,
        praise=(
            "The mask comes from the lengths, so a real token that happens to equal the pad token "
            "stays visible."
        ),
        mistakes=[
            (
                _pad_right,
                "That pads on the right. The padding goes first.",
            ),
            (
                _pad_and_mask_by_token,
                "Your mask hides every token equal to pad_id, but one row has a real one. "
                "Make the mask from the lengths.",
            ),
            (
                _pad_with_inverted_mask,
                "The mask is inverted: 1 is real, 0 is padding.",
            ),
        ],
        hint=(
            "Return two lists of lists, ids and mask. "
            "Each row needs (longest - its length) pads in front."
        ),
        cases=[([[5, 2, 7], [8]], 2), ([[4], [6, 7], [9, 9]], 0)],
    ),
    "batch-from-memory": Exercise(
        right=24,
        praise=(
            "24 rows at most. Stay a little lower: reading the prompts needs working memory too."
        ),
        mistakes=[
            (32, "The cache also grows with each new token, so count the answers as well."),
            (96, "The prompts are cached too, not just the answers."),
            (24 * 2048, "Those are tokens. How many rows do they make?"),
        ],
        hint=(
            "One row ends up with prompt + answer tokens, each costing 128 KiB. "
            "How many rows fit in 6 GiB?"
        ),
    ),
    "padded-tokens": Exercise(
        right=lambda lengths, new: len(lengths) * (max(lengths) + new),
        praise="One long prompt makes every row in its batch long.",
        mistakes=[
            (
                lambda lengths, new: sum(lengths) + new * len(lengths),
                "That leaves out the padding, which costs as much as real tokens.",
            ),
            (
                lambda lengths, new: sum(lengths) + new,
                "That leaves out the padding, and every row gets new tokens.",
            ),
            (lambda lengths, new: len(lengths) * max(lengths), "The answers need memory too."),
            (
                lambda lengths, new: len(lengths) * max(lengths) + new,
                "Every row gets the new tokens.",
            ),
        ],
        hint="A batch is a rectangle. How tall is it, and how wide at the end?",
        cases=[([10, 10, 4000], 50), ([7], 3)],
    ),
    "floor-ms": Exercise(
        right=39.5 / 300 * 1000,
        praise=(
            "132 ms, so 7.6 tokens a second at best. "
            "The GPUs take turns, and their bandwidths do not add up."
        ),
        mistakes=[
            (
                39.5 / 1200 * 1000,
                "That would need all four to read at once. In a layer split, they take turns.",
            ),
            (39.5 / 300, "That is in seconds."),
            (300 / 39.5, "That is tokens per second. How long does one take?"),
            (4 * 39.5 / 300 * 1000, "Each GPU reads only its quarter of the weights."),
        ],
        hint="Every byte is read once for each token, by one GPU at a time.",
        tolerance=0.02,
    ),
    "decode-speed": Exercise(
        right=20 / (5.0 - 4.0),
        praise="20 tokens a second. Dividing by the whole call would have said 4.2.",
        mistakes=[
            (21 / 5, "That counts the prefill as decoding."),
            (20 / 5, "That counts the prefill as decoding."),
            (21, "The first token came out of the prefill. How many came after it?"),
            (0.05, "That is seconds per token."),
        ],
        hint="Subtract the first call from the second, in both tokens and seconds.",
        tolerance=0.01,
    ),
    "empty-cache": Exercise(
        right=30.5,
        praise=(
            "The live tensors and the context stay. "
            "To free more, delete the tensors or end the process."
        ),
        mistakes=[
            (30, "nvidia-smi also counts the CUDA context, which only ending the process frees."),
            (0.5, "empty_cache never frees a tensor that is still in use."),
            (0, "empty_cache never frees a tensor that is still in use."),
            (38.5, "The 8 GiB that are reserved but not allocated are given back."),
        ],
        hint=(
            "empty_cache gives back what is reserved but not allocated. "
            "What else does nvidia-smi count?"
        ),
    ),
    "blocks-needed": Exercise(
        right=lambda lengths, block: sum(math.ceil(length / block) for length in lengths),
        praise="Each conversation wastes less than one block, however long it might have become.",
        mistakes=[
            (
                lambda lengths, block: sum(length // block for length in lengths),
                "A block that is partly full is still a block. Round up.",
            ),
            (
                lambda lengths, block: math.ceil(sum(lengths) / block),
                "Conversations do not share a last block. Round each one up.",
            ),
            (
                lambda lengths, block: sum(length // block + 1 for length in lengths),
                "32 tokens fill two blocks of 16 exactly.",
            ),
            (
                lambda lengths, block: len(lengths) * math.ceil(max(lengths) / block),
                "That pads to the longest, which paging avoids.",
            ),
        ],
        hint="Count the blocks of each conversation, then add them up.",
        cases=[([1, 17, 32], 16), ([130, 5], 128)],
    ),
    "context-for-users": Exercise(
        right=200_000 // 50,
        praise=(
            "4,000 tokens each. Shorter conversations leave room for more users, "
            "as blocks go only where needed."
        ),
        mistakes=[
            (32_768, "At that length only six conversations fit; the others would wait."),
            (
                200_000 // 32_768,
                "That is how many full-length conversations fit. "
                "How long may each of 50 conversations be?",
            ),
            (200_000, "That is the whole cache, which all 50 share."),
        ],
        hint="The cache is one pool of tokens, shared by all the running conversations.",
        tidy=_as_if_not_in_blocks,
    ),
    "reused-tokens": Exercise(
        right=lambda earlier, new, block: _shared_prefix(earlier, new) // block * block,
        praise="So put what is shared first, and whatever varies, such as a date or a name, last.",
        mistakes=[
            (
                lambda earlier, new, block: _shared_prefix(earlier, new),
                "Only whole blocks are reused. Round down.",
            ),
            (
                lambda earlier, new, block: _shared_prefix(earlier, new) // block,
                "That is the number of blocks. How many tokens?",
            ),
            (
                lambda earlier, new, block: _equal_anywhere(earlier, new) // block * block,
                "Nothing after the first difference can be reused: "
                "later keys depend on everything before them.",
            ),
        ],
        hint=(
            "Count the equal tokens from the start, stop at the first difference, "
            "and keep whole blocks."
        ),
        cases=[([1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 4, 5, 9, 7], 2), ([1, 2, 3, 4], [9, 2, 3, 4], 2)],
    ),
}
