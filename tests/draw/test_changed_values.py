"""A learner changes a picture's values. What cannot be drawn truthfully is refused."""

import pytest

from shardlab import InputError, draw


def test_a_conversation_cannot_be_longer_than_its_reserved_room():
    with pytest.raises(InputError, match=r"700 tokens\. Raise max_tokens"):
        draw.paged_cache({"A": 700, "B": 20}, max_tokens=112, block_tokens=16)
    assert draw.paged_cache({"A": 700, "B": 20}, max_tokens=700, block_tokens=128).data


def test_an_empty_block_or_answer_is_named():
    with pytest.raises(InputError, match="block_tokens"):
        draw.paged_cache({"A": 7}, max_tokens=112, block_tokens=0)
    with pytest.raises(InputError, match="`answer`"):
        draw.growing_cache(prompt=["The"], answer=[])
