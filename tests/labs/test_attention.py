"""Lesson 06's lab. Its functions are local, so that they are sent whole, as from a notebook."""

import pytest

pytestmark = pytest.mark.slow


def splitter(combine="sum", split=True, wrong_kv=False, cut_output=0):
    def split_attention(rank, ranks, x, query, key, value, output):
        import torch
        import torch.distributed as dist

        if split:
            query = query.chunk(ranks, 1)[rank]
            key, value = (
                matrix.chunk(ranks, 1)[0 if wrong_kv else rank] for matrix in (key, value)
            )
            output = output.chunk(ranks, cut_output)[rank]
        q, k, v = ((x @ m).view(len(x), -1, 64).transpose(0, 1) for m in (query, key, value))
        heads = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=True, enable_gqa=True
        )
        part = heads.transpose(0, 1).flatten(1) @ output
        if combine == "gather":
            parts = [torch.empty_like(part) for _ in range(ranks)]
            dist.all_gather(parts, part)
            return sum(parts)
        if combine == "on rank 0":
            dist.reduce(part, dst=0)
        elif combine:
            dist.all_reduce(part)
        return part / ranks if combine == "mean" else part

    return split_attention


@pytest.fixture
def lab(tries):
    return tries("split-attention")


def test_gathering_the_parts_is_right_too(lab):
    lab.right(splitter("gather"), "busiest of 3 processes did 3[34]%")
    lab.not_tried(lambda rank, ranks, x, query, key, value, output: ...)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"combine": None}, "only its own part"),
        ({"combine": None, "split": False}, "of the unsplit arithmetic"),
        ({"wrong_kv": True}, "KV head"),
        ({"cut_output": 1}, "Rank 0 raised RuntimeError"),
        pytest.param({"combine": "mean"}, "averaged", marks=pytest.mark.full),
        pytest.param({"split": False}, "3 times", marks=pytest.mark.full),
        pytest.param({"combine": "on rank 0"}, "Only rank 0", marks=pytest.mark.full),
    ],
)
def test_usual_mistakes(fault, words, lab):
    lab.wrong(splitter(**fault), words)
