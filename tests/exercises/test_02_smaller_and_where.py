"""The checks of lesson 02."""

import pytest


def test_which_format(tries):
    exercise = tries("which-format")
    exercise.right("awq")
    exercise.right("GPTQ")
    exercise.wrong("bf16", "do not fit")
    exercise.wrong("fp8", "almost no cache")
    exercise.wrong("nf4", "bitsandbytes")


def test_nf4_bits(tries):
    weights = 16_384  # 256 blocks of 64, and so one scale of scales
    bits = 4 * weights + 8 * 256 + 32
    exercise = tries("nf4-bits")
    exercise.right(bits / weights)
    exercise.right(round(bits / weights, 3))
    exercise.wrong(round(bits / weights, 2), "three decimals")
    exercise.wrong(4, "scales need memory")
    exercise.wrong((4 * weights + 32 * 256) / weights, "one 32-bit scale for each block")
    exercise.wrong((bits - 32) / weights, "scale of their own")
    exercise.wrong((bits - 32) / weights + 32 / 256, "serves 256 blocks")


@pytest.mark.slow
def test_nf4_bits_are_those_that_bitsandbytes_stores(tries):
    import torch
    from bitsandbytes.functional import quantize_4bit

    matrix = torch.linspace(-1, 1, 256 * 256).view(256, 256)
    packed, state = quantize_4bit(matrix, blocksize=64, compress_statistics=True, quant_type="nf4")
    stored_bytes = packed.nbytes + state.absmax.nbytes + state.state2.absmax.nbytes
    tries("nf4-bits").right(8 * stored_bytes / matrix.numel())


# The lab.


def loader(bits=4, kind="nf4", skip=None, dtype="bfloat16"):
    def load(name):
        from transformers import AutoModelForCausalLM, BitsAndBytesConfig

        quantization = BitsAndBytesConfig(
            load_in_4bit=bits == 4,
            load_in_8bit=bits == 8,
            bnb_4bit_quant_type=kind,
            llm_int8_skip_modules=skip,
        )
        return AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, quantization_config=quantization, device_map="cpu"
        )

    return load


def unquantized(name):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(name)


def offloading(name):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(
        name, device_map="auto", max_memory={"cpu": "140MiB"}, offload_folder="offload"
    )


@pytest.fixture
def lab(tries):
    return tries("memory-budget")


@pytest.mark.slow
def test_other_modules_than_the_solutions_may_stay_in_16_bits(lab):
    lab.right(loader(skip=["lm_head", "down_proj"]), "143 MiB")
    lab.not_tried(lambda name: ...)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (loader(bits=8), "155 MiB.*Which format is smaller"),
        (loader(), "MiB to spare"),
        (loader(kind="fp4"), "It is in fp4"),
        (loader(dtype="float32"), "in float32"),
        (loader(skip=["v_proj"]), "lm_head"),
        (loader(skip=["lm_head", "key"]), "No module is named 'key'"),
        (unquantized, "It is not quantized"),
        (offloading, "offloaded"),
        (lambda name: name, "Where is the model"),
    ],
)
def test_usual_mistakes(answer, words, lab):
    lab.wrong(answer, words)
