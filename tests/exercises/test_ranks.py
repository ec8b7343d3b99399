"""What the labs of lessons 06 and 12 say when the learner's function fails.

The functions are lambdas, which reach the ranks without an import of this file.
"""

import pytest
import torch.distributed as dist


@pytest.mark.full
@pytest.mark.parametrize(
    ("function", "words", "never"),
    [
        (lambda rank, ranks, x, *_: x.typo(), "'typo'.*Which line", "shape|return"),
        (lambda rank, ranks, x, *_: None, "return a tensor", "shape"),
        (
            lambda rank, ranks, x, *_: dist.all_reduce(x.new_ones(1000 * (1 + rank))),
            "preamble.*one shape",
            None,
        ),
    ],
)
def test_the_question_follows_from_the_error(function, words, never, tries):
    tries("split-attention").wrong(function, words, never)
