"""The checks of lesson 12."""

import numpy as np
import pytest


def test_experts_read(tries):
    rng = np.random.default_rng(0)
    batches = rng.random((2000, 16, 128)).argsort()[:, :, :8]  # each user's 8 different experts
    used = np.mean([len(np.unique(batch)) for batch in batches])
    exercise = tries("experts-read")
    exercise.right(100 * used / 128)
    exercise.right(64)
    exercise.wrong(100 * 16 * 8 / 128, "Some choose the same")
    exercise.wrong(100 * (128 - used) / 128, "nobody has chosen")
    exercise.wrong(used, "number of experts")
    exercise.wrong(0.64, "as a percentage")
    exercise.wrong(6.25, "one user")


def tokens(caches=4, vectors=1, dtype=np.float16):
    one_token = np.zeros((61, vectors, 512 + 64), dtype)
    return caches * 20 * 1024**3 / one_token.nbytes


def test_latent_cache(tries):
    exercise = tries("latent-cache")
    exercise.right(tokens())
    exercise.right(1_220_000)
    exercise.wrong(tokens(caches=16), "same latent vectors")
    exercise.wrong(tokens(caches=1), "one replica's cache")
    exercise.wrong(tokens(vectors=2), "both key and value")
    exercise.wrong(tokens(dtype=np.uint8), "2 bytes")


# The lab. Its functions are local, so that they are sent whole, as from a notebook.


def dealer(deal="in turn", combine=True, weigh=True, all_tokens=False, from_zero=False):
    def deal_experts(rank, ranks, x, chosen, routing_weights, gate_up, down):
        import torch
        import torch.distributed as dist

        mine = range(rank, 32, ranks) if deal == "in turn" else range(32)
        part = torch.zeros_like(x)
        for own_number, expert in enumerate(mine):
            wanted = chosen == (own_number if from_zero else expert)
            weights = (routing_weights * wanted).sum(1) if weigh else wanted.sum(1)
            rows = torch.arange(len(x)) if all_tokens else weights.nonzero()[:, 0]
            gate, up = (x[rows] @ gate_up[expert]).chunk(2, dim=1)
            result = (torch.nn.functional.silu(gate) * up) @ down[expert]
            part[rows] += weights[rows, None] * result
        if combine:
            dist.all_reduce(part)
        return part

    return deal_experts


@pytest.fixture
def lab(tries):
    return tries("deal-experts")


@pytest.mark.slow
def test_dealing_the_experts_in_turn_is_right_too(lab):
    lab.right(dealer(), r"busiest of 4 processes did [23]\d%")
    lab.not_tried(lambda rank, ranks, x, chosen, routing_weights, gate_up, down: ...)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"from_zero": True}, "own numbers"),
        ({"all_tokens": True}, "only on the tokens that chose it"),
        pytest.param({"weigh": False}, "routing weights", marks=pytest.mark.full),
        pytest.param({"combine": False}, "only its own part", marks=pytest.mark.full),
        pytest.param({"deal": "all"}, "4 times", marks=pytest.mark.full),
    ],
)
def test_usual_mistakes(fault, words, lab):
    lab.wrong(dealer(**fault), words)
