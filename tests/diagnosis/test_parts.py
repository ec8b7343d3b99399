"""The traceback's frames say which part of a job failed."""

import pytest

from shardlab.diagnosis import explain_text

PIPELINE = "NotImplementedError: Pipeline parallelism is not supported for this model."
OOM = "torch.OutOfMemoryError: CUDA out of memory."
ODD = "KeyError: 'odd'"
DRAFT = "vllm/v1/spec_decode/eagle.py:load_model"
CAPTURE = "vllm/v1/worker/gpu/model_runner.py:capture_model"


def traceback(*frames, error, prefix=""):
    lines = ["Traceback (most recent call last):"]
    for frame in frames:
        path, function = frame.split(":")
        lines += [f'  File "/env/site-packages/{path}", line 9, in {function}', "    call()"]
    return [prefix + line for line in [*lines, *error.split("\n")]]


def first(*lines):
    return explain_text("\n".join(lines) + "\n")[0]


@pytest.mark.parametrize(
    ("frames", "error", "place", "remedy"),
    [
        (["vllm/config/speculative.py:_verify_args"], PIPELINE, "draft", "--speculative-config"),
        ([DRAFT, *["torch/nn/module.py:f"] * 90], OOM, "draft", "--speculative-config"),
        (["vllm/model_executor/models/qwen3_next_mtp.py:load_weights"], ODD, "draft", "alone"),
        (["vllm/lora/worker_manager.py:_load_adapter"], ODD, "LoRA", "adapter_config.json"),
        (["vllm/models/a.py:embed_multimodal"], OOM, "images", "--language-model-only"),
        (["transformers/tokenization_utils_base.py:f"], ODD, "tokenizer", "--tokenizer"),
        (["torch/_dynamo/convert_frame.py:_compile"], ODD, "torch.compile", "--enforce-eager"),
        ([CAPTURE], ODD, "CUDA graphs", "--enforce-eager"),
        ([CAPTURE, "flashinfer/jit/core.py:build"], ODD, "FlashInfer", "download-kernels"),
        (["vllm/utils/deep_gemm.py:fp8_gemm_nt"], "AssertionError", "DeepGEMM", "DEEP_GEMM=0"),
        (["triton/compiler/compiler.py:compile"], ODD, "Triton", "TRITON_CACHE_DIR"),
        (["vllm/v1/structured_output/backend.py:f"], ODD, "structured output", "schema"),
    ],
)
def test_the_part_is_named_with_its_remedy(frames, error, place, remedy):
    finding = first(*traceback(*frames, error=error))
    assert place in finding.cause.partition("The traceback shows")[2]
    assert remedy in finding.fix


def test_the_model_is_not_blamed_for_its_draft():
    assert first(*traceback(DRAFT, error=PIPELINE)).cause.startswith("This draft model")


def test_the_frames_are_found_from_the_second_line_of_a_message():
    error = "pydantic.ValidationError: 1 validation error for SpeculativeConfig\n" + (
        "  Value error, Model architectures ['A'] are not supported for now."
    )
    finding = first(*traceback("vllm/engine/arg_utils.py:create_speculative_config", error=error))
    assert "draft model's architecture" in finding.cause


@pytest.mark.parametrize(
    "lines",
    [
        traceback("vllm/model_executor/models/eagle2_5_vl.py:forward", error=OOM),
        traceback("vllm/lora/layers/base_linear.py:apply", error=OOM),
        traceback("torch/_dynamo/eval_frame.py:_fn", error=ODD),
        traceback("transformers/tokenization_utils_base.py:f", error="Disk quota exceeded"),
        [*traceback(DRAFT, error=ODD), PIPELINE],
        [*traceback(DRAFT, error=ODD), *traceback("vllm/config/model.py:f", error=PIPELINE)],
    ],
)
def test_frames_that_only_pass_a_call_on_or_are_another_errors_name_no_part(lines):
    assert "traceback shows" not in first(*lines).cause


def test_each_rank_has_its_own_frames():
    draft = traceback(DRAFT, error=ODD, prefix="[rank0]: ")
    model = traceback("vllm/config/model.py:f", error=OOM, prefix="[rank1]: ")
    mixed = [line for pair in zip(model, draft, strict=True) for line in pair]
    assert "draft" not in first(*mixed).cause


@pytest.mark.parametrize(
    ("caller", "error", "library"),
    [
        (
            "accelerate",
            "TypeError: Int8Params.__new__() got an unexpected keyword argument 'a'",
            "bitsandbytes",
        ),
        (
            "peft",
            "ImportError: cannot import name 'A' from 'transformers.utils' (a.py)",
            "transformers",
        ),
        ("vllm", "AttributeError: module 'triton.language' has no attribute 'a'", "triton"),
    ],
)
def test_a_mismatch_of_versions_names_both_packages(caller, error, library):
    finding = first(*traceback(f"{caller}/a.py:f", error=error))
    assert finding.fix.startswith(
        f"Upgrade {library}. If {library} is new already, upgrade {caller}"
    )


def test_an_unknown_error_between_two_libraries_names_both():
    finding = first(*traceback("vllm/a.py:f", "transformers/b.py:g", error=ODD))
    assert "upgrade vllm, or install the older transformers" in finding.fix
    assert "older" not in first(*traceback("vllm/a.py:f", "torch/b.py:g", error=ODD)).fix


def test_a_packages_folder_and_its_pip_name_are_one_package():
    error = "AttributeError: 'QuantizationArgs' object has no attribute 'x'"
    assert (
        "compressed_tensors" not in first(*traceback("compressed_tensors/a.py:f", error=error)).fix
    )
    finding = first(*traceback("vllm/a.py:f", "compressed_tensors/b.py:g", error=ODD))
    assert "install the older compressed-tensors" in finding.fix
