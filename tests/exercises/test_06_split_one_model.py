"""The checks of lesson 06."""

import pytest


def test_layout(tries):
    nodes, gpus_in_a_node = 5, 4
    exercise = tries("layout")
    exercise.right((gpus_in_a_node, nodes), "NVLink")
    exercise.wrong((nodes, gpus_in_a_node), "5 does not divide")
    exercise.wrong((nodes * gpus_in_a_node, 1), "20 does not divide")
    exercise.wrong((1, nodes * gpus_in_a_node), "one GPU at a time")
    exercise.wrong((gpus_in_a_node, gpus_in_a_node), "four of the five nodes")
    exercise.wrong((2, 10), "half of each node")


def test_tp_sizes(tries):
    by_heads = {1, 2, 4, 7}  # these divide 28
    by_kv_heads = {1, 2, 4, 8}  # these divide 4, or are multiples of it
    exercise = tries("tp-sizes")
    exercise.right(by_heads & by_kv_heads)
    exercise.wrong(by_heads, "neither divided nor copied")
    exercise.wrong(by_kv_heads, "does not divide the 28 heads")
    exercise.wrong((by_heads & by_kv_heads) - {1}, "1 is missing")


# The lab. Its functions are local, so that they are sent whole, as from a notebook.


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


@pytest.mark.slow
def test_gathering_the_parts_is_right_too(lab):
    lab.right(splitter("gather"), "busiest of 3 processes did 3[34]%")
    lab.not_tried(lambda rank, ranks, x, query, key, value, output: ...)


@pytest.mark.slow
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
