"""The exercises of lessons 00 to 02."""

from shardlab.exercises.exercise import Exercise, in_any_order
from shardlab.plumbing.units import GIB

DeviceMap = dict[str, int | str]


def _conversations(budget: float, weights: float, overhead: float, each: float) -> int:
    cache = budget - weights - overhead
    return max(0, int(cache // each))


def _conversations_not_rounded(
    budget: float, weights: float, overhead: float, each: float
) -> float:
    cache = budget - weights - overhead
    return max(0, cache / each)


def _modules_on(device_map: DeviceMap, *devices: str) -> list[str]:
    return [name for name, device in device_map.items() if device in devices]


def _modules_not_on_gpu_0(device_map: DeviceMap) -> list[str]:
    return [name for name, device in device_map.items() if device != 0]


def _offload_devices(device_map: DeviceMap) -> list[int | str]:
    return [device for device in device_map.values() if device in ("cpu", "disk")]


def _gptq_as_awq(answer: object) -> object:
    return "awq" if answer == "gptq" else answer


EXERCISES = {
    "where-to-download": Exercise(
        right="c",
        praise=(
            "Download where the network is, into a place that has room and that the compute nodes "
            "can see."
        ),
        mistakes=[
            ("a", "The job would stall: this cluster's compute nodes have no internet."),
            (
                "b",
                "That fills your home after 40 GB, and a full home breaks much else, "
                "logins included.",
            ),
            ("d", "Each node has its own /tmp. The compute node would find nothing there."),
        ],
        hint='Answer with one letter in quotes, such as "a".',
    ),
    "weights-gib": Exercise(
        right=32.8e9 * 2 / GIB,
        praise=(
            "61 GiB: too much for a 48 GB card, and an 80 GB card has little left for the cache."
        ),
        mistakes=[
            (65.6, "That is in GB. GPUs report GiB: divide the bytes by 2**30."),
            (32.8e9 / GIB, "Half the size. 16 bits are two bytes."),
            (
                32.8e9 * 16 / GIB,
                "Eight times too large. 16 is the number of bits; how many bytes is that?",
            ),
            (32.8e9 * 2, "Those are bytes. Divide by 2**30."),
        ],
        hint="Multiply the parameters by the bytes in each, then divide by 2**30.",
        tolerance=0.01,
    ),
    "kv-bytes": Exercise(
        right=2 * 64 * 8 * 128 * 2,
        praise="256 KiB for each token, so a 32,768-token conversation takes 8 GiB.",
        mistakes=[
            (
                2 * 64 * 64 * 128 * 2,
                "Eight times too large. Not all 64 heads store something; only the KV heads do.",
            ),
            (
                64 * 8 * 128 * 2,
                "Half the size. There is a key and a value, and each number takes two bytes.",
            ),
            (
                2 * 64 * 8 * 80 * 2,
                "5120 / 64 gives 80, but this model sets its own head_dim. Use that.",
            ),
            (256, "Right in KiB. The question asks for bytes."),
            (2 * 8 * 128 * 2, "That is one layer. Every layer keeps its own keys and values."),
        ],
        hint="Start with one KV head in one layer: how many bytes does it keep for one token?",
    ),
    "conversations": Exercise(
        right=_conversations,
        praise="Everyone shares the weights and the overhead; what is left goes to conversations.",
        mistakes=[
            (
                lambda budget, weights, overhead, each: int((budget - weights - overhead) // each),
                "When the weights alone do not fit, yours goes below zero.",
            ),
            (
                lambda budget, weights, overhead, each: int((budget - weights - overhead) / each),
                "When the weights alone do not fit, yours goes below zero.",
            ),
            (
                lambda budget, weights, overhead, each: max(0, int((budget - weights) // each)),
                "The overhead needs memory too.",
            ),
            (
                _conversations_not_rounded,
                "Part of a conversation is no use. Round down.",
            ),
            (
                lambda budget, weights, overhead, each: (budget - weights - overhead) / each,
                "Round down to whole conversations, and never go below zero.",
            ),
        ],
        hint=(
            "Subtract the weights and the overhead. "
            "Then count how many conversations fit in the rest."
        ),
        cases=[(72, 15, 2, 1.125), (20, 15, 1, 1.5), (20, 61, 2, 2)],
    ),
    "nf4-bits": Exercise(
        right=4 + 8 / 64 + 32 / (64 * 256),
        praise="4.127 bits. The saving of 0.37 bits is 3 GiB on a 70B model.",
        mistakes=[
            (
                4.5,
                "That is with one 32-bit scale for each block. Double quantization stores it in 8.",
            ),
            (
                4.13,
                "That is close, so your method is probably right. "
                "Give three decimals, or the sum itself.",
            ),
            (4, "The scales need memory too."),
            (
                4.125,
                "Nearly. The 8-bit scales have a 32-bit scale of their own, "
                "one for every 256 of them.",
            ),
            (
                4 + 8 / 64 + 32 / 256,
                "The 32-bit scale serves 256 blocks, which is 256 x 64 weights.",
            ),
        ],
        hint=(
            "Add three terms: the weight, its share of the block's scale, "
            "and its share of the scales' scale."
        ),
        tolerance=2e-4,
    ),
    "offloaded": Exercise(
        right=lambda device_map: _modules_on(device_map, "cpu", "disk"),
        praise="Run it on model.hf_device_map whenever a model on GPUs is slower than you expect.",
        mistakes=[
            (
                lambda device_map: _modules_on(device_map, "cpu"),
                "Modules on disk are offloaded too, and slower still.",
            ),
            (
                lambda device_map: _modules_on(device_map, "disk"),
                "For a model on GPUs, cpu means offloaded too.",
            ),
            (_modules_not_on_gpu_0, "A module on GPU 1 is not offloaded."),
            (
                _offload_devices,
                "Return the modules' names, not their devices.",
            ),
        ],
        hint=(
            "Go through device_map.items(), and keep the names whose device is not a GPU's number."
        ),
        cases=[({"embed": 0, "layers.0": 1, "layers.1": "cpu", "head": "disk"},), ({"": 0},)],
        tidy=in_any_order,
    ),
    "which-format": Exercise(
        right="awq",
        praise=(
            "About 37 GiB of weights leaves half of the 73 GiB for the cache, "
            "and vLLM runs AWQ and GPTQ without any extra package."
        ),
        mistakes=[
            ("bf16", "131 GiB of weights do not fit in 73 GiB."),
            ("fp8", "68 GiB of weights fit in 73 GiB, but leave almost no cache for your users."),
            (
                "nf4",
                "The size is right, but NF4 is bitsandbytes' format, "
                "which vLLM no longer has built in.",
            ),
        ],
        hint=(
            'Answer "bf16", "fp8", "nf4" or "awq". '
            "First work out which of them leave room for a cache."
        ),
        tidy=_gptq_as_awq,
    ),
}
