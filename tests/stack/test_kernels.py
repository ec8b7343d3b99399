"""The planner's table of formats and GPUs, against the pinned vLLM's own choice of kernels."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from shardlab import memory
from shardlab.memory.fit import kernels

pytestmark = pytest.mark.slow

SIMULATION = Path(__file__).with_name("simulated_gpu.py")
GPUS = {
    "7.5": "T4",
    "8.0": "A100-40GB",
    "8.9": "L4",
    "9.0": "H100",
    "10.0": "B200",
    "12.0": "RTX-5090",
    "gfx90a": "MI250X",
    "gfx942": "MI300X",
}
DENSE = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": 1,
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 1024,
    "max_position_embeddings": 2048,
    "dtype": "bfloat16",
}
WITH_EXPERTS = DENSE | {
    "architectures": ["MixtralForCausalLM"],
    "model_type": "mixtral",
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
}
GPT_OSS = WITH_EXPERTS | {
    "architectures": ["GptOssForCausalLM"],
    "model_type": "gpt_oss",
    "head_dim": 64,
    "layer_types": ["full_attention"],
    "sliding_window": 128,
}


def compressed(layout, weights, activations=None):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    return {
        "quant_method": "compressed-tensors",
        "format": layout,
        "ignore": ["lm_head", "re:.*gate$"],
        "config_groups": {"group_0": group},
    }


def numbers(bits, kind, strategy, **more):
    return {"num_bits": bits, "type": kind, "strategy": strategy, "symmetric": True} | more


def gptq(**changes):
    settings = {"bits": 4, "group_size": 128, "desc_act": False, "sym": True}
    return {"quant_method": "gptq"} | settings | changes


FP8_CHANNELS = numbers(8, "float", "channel")
FP8_TOKENS = numbers(8, "float", "token", dynamic=True)
INT4_GROUPS = numbers(4, "int", "group", group_size=128)
INT8_CHANNELS = numbers(8, "int", "channel")
NVFP4 = numbers(4, "float", "tensor_group", group_size=16)
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
FORMATS = {
    "fp8": FP8,
    "fp8 in blocks": FP8 | {"weight_block_size": [128, 128]},
    "fp8 dynamic": compressed("float-quantized", FP8_CHANNELS, FP8_TOKENS),
    "fp8 weights": compressed("naive-quantized", FP8_CHANNELS),
    "fbgemm": {
        "quant_method": "fbgemm_fp8",
        "modules_to_not_convert": [],
        "activation_scale_ub": 1200.0,
    },
    "modelopt fp8": {"quant_method": "modelopt", "quant_algo": "FP8"},
    "int8": compressed("int-quantized", INT8_CHANNELS, numbers(8, "int", "token", dynamic=True)),
    "w4a16": compressed("pack-quantized", INT4_GROUPS),
    "w8a16": compressed("pack-quantized", INT8_CHANNELS),
    "w4a8": compressed("pack-quantized", INT4_GROUPS, FP8_TOKENS),
    "nvfp4": compressed("nvfp4-pack-quantized", NVFP4, NVFP4 | {"dynamic": "local"}),
    "nvfp4 weights": compressed("nvfp4-pack-quantized", NVFP4),
    "awq": {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True},
    "gptq": gptq(),
    "gptq reordered": gptq(desc_act=True),
    "gptq in 3 bits": gptq(bits=3),
    "bitsandbytes": {"quant_method": "bitsandbytes", "load_in_4bit": True},
    "hqq": {"quant_method": "hqq"},
}
ALSO_WITH_EXPERTS = ("fp8 in blocks", "fp8 dynamic", "fp8 weights", "w4a16", "w8a16", "awq")


def cases():
    """Each case's config, and its options for the planner."""
    found = {
        "plain": (DENSE, {}),
        "fp8 while loading": (DENSE, {"quantization": "fp8"}),
        "fp8 cache": (DENSE, {"kv_cache_dtype": "fp8"}),
        "mxfp4": (GPT_OSS | {"quantization_config": {"quant_method": "mxfp4"}}, {}),
    }
    for name, quantization in FORMATS.items():
        found[name] = (DENSE | {"quantization_config": quantization}, {})
    for name in ALSO_WITH_EXPERTS:
        found[f"{name}, experts"] = (WITH_EXPERTS | {"quantization_config": FORMATS[name]}, {})
    return found


def write_model(folder, config):
    """The config, and a tensor's header, from which the planner counts formats that it lacks."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    tensor = {"dtype": "BF16", "shape": [1024, 512], "data_offsets": [0, 2**20]}
    header = json.dumps({"model.layers.0.mlp.down_proj.weight": tensor}).encode()
    content = len(header).to_bytes(8, "little") + header + bytes(2**20)
    (folder / "model.safetensors").write_bytes(content)


def test_every_column_of_the_table_has_a_gpu_here():
    assert tuple(memory.gpu(name).architecture for name in GPUS.values()) == kernels.ARCHITECTURES


@pytest.mark.parametrize(
    "architecture",
    [
        pytest.param(name, marks=[] if name in ("8.0", "gfx90a") else [pytest.mark.full])
        for name in GPUS
    ],
)
def test_a_plan_can_start_exactly_where_vllm_finds_kernels(architecture, vllm_installed, tmp_path):
    plans = {}
    arguments = {}
    for name, (config, options) in cases().items():
        write_model(tmp_path / name, config)
        plans[name] = memory.plan(tmp_path / name, GPUS[architecture], **options)
        arguments[name] = ["--model", name, "--skip-tokenizer-init", *plans[name].flags]
    done = subprocess.run(
        [vllm_installed / "python", SIMULATION, architecture],
        input=json.dumps(arguments),
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"},
    )
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    if architecture in ("10.0", "12.0"):
        # vLLM chooses CUTLASS, whose compiled code has no INT8 for Blackwell and raises later.
        assert "CutlassInt8ScaledMMLinearKernel" in outcomes["int8"].pop("kernels")

    disagreements = {}
    for name, plan in plans.items():
        kernels = outcomes[name].get("kernels", [])
        if plan.can_start != bool(kernels):
            disagreements[name] = plan.obstacles or outcomes[name]["error"]
        elif ("FlashInferBackend" in kernels) != ("download-kernels" in " ".join(plan.notes)):
            disagreements[name] = (kernels, plan.notes)
    assert not disagreements, json.dumps(disagreements, indent=1)
