"""The planner's sums for transformers, against what loading and `generate` really allocate."""

import allocator
import gauges
import pytest
import stand_ins
import torch
import transformers

from shardlab import memory
from shardlab.memory.fit.overhead import ALLOCATOR_FACTOR
from shardlab.plumbing.units import GIB, MIB

# The proportions of Llama 3.1 8B, which has 14,336 and 128,256 for a hidden size of 4,096.
SHAPES = {
    "cuda": {"hidden_size": 2048, "intermediate_size": 7168, "vocab_size": 64128},
    "cpu": {"hidden_size": 256, "intermediate_size": 896, "vocab_size": 8016},
}
LAYERS = 8
CONTEXT = {"cuda": 2048, "cpu": 512}
ROWS = 4
NEW_TOKENS = 4
QUANTIZATIONS = [
    None,
    pytest.param("nf4", marks=pytest.mark.needs("bitsandbytes")),
    pytest.param("int8", marks=pytest.mark.needs("bitsandbytes")),
]


@pytest.fixture(autouse=True)
def released():
    gauges.release()


@pytest.fixture(scope="module")
def folder(device, half_dtype, tmp_path_factory):
    heads = SHAPES[device]["hidden_size"] // 64
    model = stand_ins.model(
        "llama",
        half_dtype,
        num_hidden_layers=LAYERS,
        num_attention_heads=heads,
        num_key_value_heads=heads // 4,
        pad_token_id=0,
        **SHAPES[device],
    )
    path = tmp_path_factory.mktemp("model")
    model.save_pretrained(path)
    return path


def plan_for(folder, device, dtype, gpus=1, **options):
    """The kind of GPU changes none of the sums that are compared here."""
    options |= {"engine": "transformers", "max_model_len": CONTEXT[device], "dtype": dtype}
    return memory.plan(folder, "A100-80GB", gpus=gpus, **options)


def load(folder, device_map, quantization=None):
    options = {}
    if quantization == "int8":
        options["quantization_config"] = transformers.BitsAndBytesConfig(load_in_8bit=True)
    if quantization == "nf4":
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
        )
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, device_map=device_map, **options
    )


def generate(model, rows, context):
    tokens = torch.randint(1, 1000, (rows, context - NEW_TOKENS), device=model.device)
    mask = torch.ones_like(tokens)
    model.generate(tokens, attention_mask=mask, max_new_tokens=NEW_TOKENS, do_sample=False)


def compare(report, what, planned_gib, measured_bytes):
    """Returns the measured size as a multiple of the planned one."""
    ratio = measured_bytes / (planned_gib * GIB)
    report.measured.append(
        f"{what}: planned {planned_gib * GIB / MIB:,.1f} MiB, "
        f"measured {measured_bytes / MIB:,.1f} MiB ({ratio:.2f} times)"
    )
    return ratio


@pytest.mark.parametrize("quantization", QUANTIZATIONS)
def test_the_weights(quantization, folder, device, half_dtype, report):
    plan = plan_for(folder, device, half_dtype, quantization=quantization)
    before = torch.cuda.memory_allocated() if device == "cuda" else 0
    gauges.reset_peaks()
    model = load(folder, device, quantization)
    if device == "cuda":
        measured = torch.cuda.memory_allocated() - before
        peak = torch.cuda.max_memory_allocated() - before
        compare(report, f"peak while loading in {plan.precision}", plan.weights_gib, peak)
    else:  # the weights are mapped from their file, so no allocator sees them
        measured = sum(tensor.nbytes for tensor in model.state_dict().values())
    ratio = compare(report, f"weights in {plan.precision}", plan.weights_gib, measured)
    assert ratio == pytest.approx(1, abs=0.03)


def test_the_cache_and_activations_of_a_batch(folder, device, half_dtype, report):
    plan = plan_for(folder, device, half_dtype)
    model = load(folder, device)
    generate(model, 1, 16)  # the libraries' workspaces count as overhead
    peak = gauges.extra_peak_bytes(lambda: generate(model, ROWS, CONTEXT[device]), device)
    what = f"peak of generate, {ROWS} rows of {CONTEXT[device]:,} tokens"
    ratio = compare(report, what, ROWS * plan.request_gib_per_gpu / ALLOCATOR_FACTOR, peak)
    assert 0.75 < ratio < 1.1


@pytest.mark.parametrize(
    ("layers", "hidden", "mlp", "heads", "kv_heads"),
    [(LAYERS, 2048, 7168, 32, 8), (32, 4096, 11008, 32, 32)],
    ids=["small cache", "large cache"],
)
def test_the_planned_batch_survives_the_allocators_rules(
    layers, hidden, mlp, heads, kv_heads, tmp_path
):
    """A narrow model on short prompts makes the same tensors in the same order, only smaller."""
    narrowing, tokens, context = 16, 64, 2048
    sizes = {"num_hidden_layers": layers, "vocab_size": 1000, "pad_token_id": 0}
    sizes |= {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "eos_token_id": None}
    transformers.LlamaConfig(hidden_size=hidden, intermediate_size=mlp, **sizes).save_pretrained(
        tmp_path
    )
    plan = memory.plan(tmp_path, "L4", engine="transformers", max_model_len=context)
    narrow = {"hidden_size": hidden // narrowing, "intermediate_size": mlp // narrowing}
    model = stand_ins.model("llama", "bfloat16", **narrow, **sizes)
    with allocator.Trace() as trace:
        generate(model, 1, tokens)

    room = plan.cache_gib_per_gpu * GIB
    row_scale = narrowing * context / tokens
    rows_by_tensors = int(plan.requests * ALLOCATOR_FACTOR)
    assert allocator.peak_bytes(trace.events) * row_scale * rows_by_tensors < room
    assert not allocator.runs_in(room, trace.events, row_scale * rows_by_tensors)
    assert allocator.runs_in(room, trace.events, row_scale * int(plan.requests))


@pytest.mark.gpus(1)
def test_the_planned_batch_size_runs_in_that_much_memory(folder, half_dtype, report):
    """The sums count tensors. This also counts what the allocator loses between them."""
    torch.backends.cuda.enable_cudnn_sdp(True)  # torch's default, which `batch` turns off
    plan = plan_for(folder, "cuda", half_dtype, gpu_memory=6)
    model = load(folder, "cuda")
    generate(model, 1, 16)
    rows = int(plan.requests)
    while rows:
        try:
            with gauges.only_more(plan.cache_gib_per_gpu * GIB, "cuda"):
                generate(model, rows, CONTEXT["cuda"])
            break
        except torch.OutOfMemoryError:
            rows -= 1
    report.measured.append(f"largest batch in 6 GiB: planned {int(plan.requests)}, {rows} ran")
    assert rows == int(plan.requests)


@pytest.mark.gpus(1)
def test_the_cuda_context(folder, half_dtype, inventory, report):
    plan = plan_for(folder, "cuda", half_dtype)
    generate(load(folder, "cuda"), 1, 16)
    gauges.release()
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    outside_torch = total_bytes - free_bytes - torch.cuda.memory_reserved()
    ratio = compare(report, "CUDA context", plan.overhead_gib_per_gpu, outside_torch)
    # The inventory's reading has its own context in it. Much more than that is someone else's.
    if inventory.gpus[0].total_gib - inventory.gpus[0].free_gib > 1:
        pytest.skip("other processes use this GPU, and their memory counts as our context")
    assert ratio < 1.25


@pytest.mark.gpus(2)
def test_the_fullest_gpu_of_a_layer_split(folder, half_dtype, gpu_count, report):
    plan = plan_for(folder, "cuda", half_dtype, gpus=gpu_count)
    before = [torch.cuda.memory_allocated(gpu) for gpu in range(gpu_count)]
    model = load(folder, "auto")
    fullest = max(torch.cuda.memory_allocated(gpu) - before[gpu] for gpu in range(gpu_count))
    what = f"weights on the fullest of {gpu_count} GPUs"
    ratio = compare(report, what, plan.weights_gib_per_gpu, fullest)
    assert len(set(model.hf_device_map.values())) > 1
    assert ratio == pytest.approx(1, abs=0.03)
