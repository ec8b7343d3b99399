"""Whether a plan meets DeepGEMM, which stops vLLM on a node without nvcc."""

from collections.abc import Iterator

from shardlab.memory.weights.schemes import Scheme, schemes_of
from shardlab.memory.workloads import Counted
from shardlab.vllm import deep_gemm
from shardlab.vllm.deep_gemm import WITHOUT_DEEP_GEMM

_MAJOR_CAPABILITIES = ("9", "10", "12")  # Hopper and Blackwell


def _is_on_offer(workload: Counted) -> bool:
    major = workload.gpu.architecture.partition(".")[0]
    return workload.engine == "vllm" and major in _MAJOR_CAPABILITIES


def variables(workload: Counted) -> dict[str, str]:
    """What must stand before a `vllm serve` line, so that it starts without nvcc."""
    shape = workload.shape
    if not _is_on_offer(workload) or shape.is_sparse:
        return {}
    schemes = schemes_of(shape.quantization, None, shape.has_experts)
    if Scheme.FP8_BLOCKS in schemes and deep_gemm.takes_deep_gemm_unchecked(workload.version):
        return WITHOUT_DEEP_GEMM
    return {}


def notes(workload: Counted) -> Iterator[str]:
    for name, value in variables(workload).items():
        yield (
            f"For these FP8 weights vLLM would choose DeepGEMM, which needs nvcc 12.9 or later. "
            f"With that compiler, leave {name}={value} out."
        )


def warnings(workload: Counted) -> Iterator[str]:
    if _is_on_offer(workload) and workload.shape.is_sparse:
        yield (
            "This model's sparse attention needs DeepGEMM, which compiles with nvcc 12.9 or later. "
            "Use vLLM's own image, or load a CUDA toolkit and set CUDA_HOME."
        )
