"""Our decode loop against `generate`, with this device's kernels and its real allocator."""

import copy
import random
import sys
import time

import gauges
import pytest
import stand_ins
import torch
import transformers

from shardlab import hub
from shardlab.models import built_in
from shardlab.plumbing.units import MIB

pytestmark = pytest.mark.needs("filelock", "httpx", "openpyxl", "pydantic")

VOCABULARY = 1024
END_TOKENS = list(range(3, 40))  # so many that some rows end early
LENGTHS = (1, 2, 5, 9, 30, 31, 64, 65, 300)  # around the kernels' tiles, and over one prefill pass
# The most that our token's logit may lie below the largest, in standard deviations of the logits.
# A wrong token lies about 3 below. Rounding alone decides only between nearly equal ones.
NEAR_TIE = {"float32": 0.001, "float16": 0.05, "bfloat16": 0.25}
# Rounding can also change a token's experts, and with them its logits by any amount.
WITH_EXPERTS = ("mixtral", "qwen3_moe")


@pytest.fixture(autouse=True)
def as_in_batch():
    torch.backends.cuda.enable_cudnn_sdp(False)
    yield
    gauges.release()


def small(family, dtype="float32", **changes):
    """A small model whose heads have a size that real models use, and so get the same kernels."""
    settings = {
        "vocab_size": VOCABULARY,
        "hidden_size": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 4 if family.startswith("gpt") else 2,
        "head_dim": 64,
        "intermediate_size": 128,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 3,
        "initializer_range": 0.08,  # large enough for the attention to decide the answer
        "tie_word_embeddings": False,
    }
    if family in ("mistral", "gemma3_text", "phi3"):
        settings["sliding_window"] = 6
    if family == "qwen3_moe":
        settings |= {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    return stand_ins.model(family, dtype, **settings | changes)


def with_our_attention(model):
    from shardlab.batch.engines.transformers import attention

    model = copy.deepcopy(model)
    model.config._attn_implementation = attention.ATTENTION
    return model


def make_rows(lengths=LENGTHS, end_tokens=END_TOKENS, **options):
    from shardlab.batch.engines.transformers.sampling import Row
    from shardlab.batch.request import Request

    rng = random.Random(1)
    tokenizer = stand_ins.tokenizer(VOCABULARY)
    rows = []
    for index, length in enumerate(lengths):
        prompt = [70, 80, 90, *(rng.randrange(40, VOCABULARY) for _ in range(length))]
        request = Request(index, "", {"max_tokens": 8, "temperature": 0, "seed": index} | options)
        rows.append(Row(request, prompt, tokenizer, end_tokens))
    return rows


def decoded(model, rows, budget=10_000):
    from shardlab.batch.engines.transformers import decode

    assert len(list(decode.decode(model, rows, budget))) == len(rows)
    return rows


def gap_to_generate(model, row):
    """0 if `generate` gives the same answer. Else how much worse our first other token is."""
    prompt = torch.tensor([row.prompt], device=model.device)
    output = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=row.max_new_tokens,
        eos_token_id=END_TOKENS,
        output_logits=True,
        return_dict_in_generate=True,
    )
    theirs = output.sequences[0, len(row.prompt) :].tolist()
    for our_token, their_token, (logits,) in zip(
        row.generated, theirs, output.logits, strict=False
    ):
        if our_token != their_token:
            return float((logits[their_token] - logits[our_token]) / logits.std())
    assert row.generated == theirs
    return 0


def largest_gap(model, rows):
    return max(gap_to_generate(model, row) for row in rows)


@pytest.mark.parametrize("dtype", NEAR_TIE)
def test_each_family_answers_as_generate_does(dtype, device, half_dtype, report):
    from shardlab.batch.engines.transformers import attention

    if dtype == "bfloat16" and half_dtype != "bfloat16":
        pytest.skip("this GPU has no bfloat16")
    families = sorted(attention.SUITED)
    if dtype != "float32":
        families = [family for family in families if family not in WITH_EXPERTS]
    gaps = {}
    for family in families:
        model = small(family, dtype).to(device)
        gaps[family] = largest_gap(model, decoded(with_our_attention(model), make_rows(), 700))
    report.measured.append(
        f"decode loop against generate, {len(families)} families in {dtype}: "
        f"largest gap {max(gaps.values()):.3f}, where {NEAR_TIE[dtype]} is allowed"
    )
    assert {family: gap for family, gap in gaps.items() if gap > NEAR_TIE[dtype]} == {}


def test_a_wrong_mask_is_not_taken_for_rounding(device, half_dtype):
    model = small("mistral", half_dtype).to(device)
    without_window = with_our_attention(model)
    without_window.config.sliding_window = None
    assert largest_gap(model, decoded(without_window, make_rows())) > 4 * NEAR_TIE["bfloat16"]


@pytest.mark.parametrize("family", WITH_EXPERTS)
def test_experts_in_16_bits_mostly_answer_as_generate_does(family, device, half_dtype):
    model = small(family, half_dtype).to(device)
    rows = decoded(with_our_attention(model), make_rows(range(1, 41), max_tokens=2))
    agreeing = [row for row in rows if gap_to_generate(model, row) <= NEAR_TIE[half_dtype]]
    assert len(agreeing) >= 0.75 * len(rows)


@pytest.mark.parametrize(
    "second_place",
    [
        "disk",
        pytest.param("cpu", marks=pytest.mark.gpus(1)),
        pytest.param(1, marks=pytest.mark.gpus(2), id="second GPU"),
    ],
)
def test_a_model_in_two_places(second_place, device, tmp_path):
    from shardlab.batch.engines.transformers import attention

    model = small("llama")
    model.save_pretrained(tmp_path)
    first = ("model.embed_tokens", "model.rotary_emb", "model.layers.0")
    second = ("model.layers.1", "model.norm", "lm_head")
    places = dict.fromkeys(first, 0 if device == "cuda" else "cpu")
    spread = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path,
        device_map=places | dict.fromkeys(second, second_place),
        offload_folder=tmp_path / "offload",
        attn_implementation=attention.ATTENTION,
    )
    assert largest_gap(model.to(device), decoded(spread, make_rows())) <= NEAR_TIE["float32"]


@pytest.mark.gpus(1)
def test_a_seed_gives_the_same_sample_as_on_the_cpu():
    from shardlab.batch.engines.transformers.sampling import choose

    options = {"lengths": [1] * 64, "temperature": 0.8, "top_p": 0.9, "top_k": 20}
    logits = torch.randn(64, VOCABULARY, generator=torch.Generator().manual_seed(0))
    assert choose(logits.cuda(), make_rows(**options)) == choose(logits, make_rows(**options))


@pytest.mark.parametrize("loop", ["ours", "generate"])
def test_a_real_lack_of_memory_fails_only_the_row_that_never_fits(loop, device, report):
    from shardlab.batch.engines.transformers import decode, generate
    from shardlab.batch.engines.transformers.engine import Engine

    if device == "cpu" and sys.platform != "linux":
        pytest.skip("only Linux limits a process's main memory")
    # Its cache takes 32 KiB a token: 375 MiB for the 48 short rows, and 625 for the long one.
    plain = small("llama", hidden_size=32, num_key_value_heads=4, head_dim=512).to(device)
    model = with_our_attention(plain) if loop == "ours" else plain
    decoder = decode.decode if loop == "ours" else generate.decode
    rows = make_rows([*[240] * 48, 20_000], max_tokens=4)
    list(decoder(model, make_rows([240] * 2), 1000))  # starts the threads and loads the kernels
    live_before = gauges.live_bytes()

    notes = []
    engine = Engine(model, decoder, 10**6, notes.append)
    with gauges.only_more(192 * MIB, device):
        answers = list(engine.answers(rows))
    report.measured.append(
        f"out of memory ({loop}): {len(notes)} retries, to a budget of {engine.budget:,} tokens"
    )
    assert notes, "The memory never ran out."
    assert sorted(answer["row"] for answer in answers) == list(range(len(rows)))
    assert [answer["row"] for answer in answers if "error" in answer] == [48]
    assert gauges.live_bytes() <= live_before
    assert largest_gap(plain, rows[:48:6]) <= NEAR_TIE["float32"]


@pytest.mark.gpus(1)
def test_both_loops_at_the_size_of_the_lessons_model(half_dtype, report):
    """The speeds are reported and not judged."""
    from shardlab.batch.engines.transformers import attention, decode, generate

    settings = built_in.CONFIGS[hub.GPU_MODEL] | {"dtype": half_dtype, "pad_token_id": 0}
    with torch.device("cuda"):
        model = stand_ins.model(settings.pop("model_type"), **settings)
    model.generation_config.eos_token_id = None
    lengths = [20 + 3 * index for index in range(64)]
    loops = {
        "generate": ("sdpa", generate.decode),
        "ours": (attention.ATTENTION, decode.decode),
    }
    for name, (implementation, decoder) in loops.items():
        model.config._attn_implementation = implementation
        for new_tokens in (4, 64):  # the first is the warm-up
            rows = make_rows(lengths, end_tokens=[], max_tokens=new_tokens)
            start = time.perf_counter()
            list(decoder(model, rows, 8192))  # each step reads its tokens, and so waits for the GPU
        speed = len(rows) * new_tokens / (time.perf_counter() - start)
        report.measured.append(
            f"{name}, 64 rows with the 1.7B model's shape: {speed:,.0f} tokens/s"
        )
        assert {row.finish_reason for row in rows} == {"length"}
