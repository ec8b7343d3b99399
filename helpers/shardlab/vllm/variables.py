"""The environment variables that vLLM gets from us. The job scripts set their own."""

import os
from collections.abc import Sequence
from pathlib import Path

from shardlab.vllm.deep_gemm import WITHOUT_DEEP_GEMM, compiles_here

QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
# Most of a start on a CPU is each process importing vLLM. With this variable, an engine of one rank
# runs the model itself and starts no worker process. A server's engine of several ranks ignores it.
FEWER_PROCESSES = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
PLUGIN_FOLDER = Path(__file__).with_name("plugin")  # vLLM loads it from PYTHONPATH


def tuning_variables(on_gpus: bool, ranks: int, threads: int) -> dict[str, str]:
    """The variables that only make vLLM start or run better, which a user may want to override."""
    if on_gpus:
        # FlashInfer's sampler is compiled at start-up, with a CUDA toolkit that most nodes lack.
        sampler = {"VLLM_USE_FLASHINFER_SAMPLER": "0"}
        return sampler if compiles_here() else sampler | WITHOUT_DEEP_GEMM
    variables = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": str(threads)}
    if ranks == 1:
        variables |= FEWER_PROCESSES
    return variables


def visible_gpu_variables(gpu_ids: Sequence[str]) -> dict[str, str]:
    """The variables that show a process only these GPUs."""
    variables = {"CUDA_VISIBLE_DEVICES": ",".join(gpu_ids)}
    if "HIP_VISIBLE_DEVICES" in os.environ:  # AMD's name for it; vLLM refuses two that differ
        variables["HIP_VISIBLE_DEVICES"] = variables["CUDA_VISIBLE_DEVICES"]
    return variables


def isolating_variables(gpu_ids: Sequence[str]) -> dict[str, str]:
    """The variables that keep an engine on its own GPUs, on loopback, and from sending reports."""
    variables = QUIET | visible_gpu_variables(gpu_ids)
    variables |= {
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NO_COLOR": "1",  # or the log is full of escape codes in an editor
    }
    if gpu_ids:
        variables["NCCL_SOCKET_IFNAME"] = "lo"
    return variables


def local_variables(gpu_ids: Sequence[str] = (), ranks: int = 1, cores: int = 1) -> dict[str, str]:
    """For an engine of `ranks` processes on this host: on these GPUs, or else on `cores` cores."""
    threads = max(1, cores // ranks)
    variables = isolating_variables(gpu_ids) | tuning_variables(bool(gpu_ids), ranks, threads)
    folders = [str(PLUGIN_FOLDER), os.environ.get("PYTHONPATH")]
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    if not gpu_ids:
        # A practice cluster has the variables for two ranks, but a job on it may start only one.
        variables |= FEWER_PROCESSES
    return variables


def pod_variables(ready_timeout_s: int) -> dict[str, str]:
    """For vLLM in a container of Kubernetes or Run:ai."""
    return {
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_ENGINE_READY_TIMEOUT_S": str(ready_timeout_s),
        # A cluster may choose a user id that has no name and no home in the image. torch and vLLM
        # ask for the name, and they, Triton and FlashInfer compile into folders under the home.
        "USER": "vllm",
        "HOME": "/tmp",
    }


def without_api_key() -> dict[str, str]:
    """A learner's VLLM_API_KEY is for the class's server. A lesson's server would demand it too."""
    return {"VLLM_API_KEY": ""} if os.environ.get("VLLM_API_KEY") else {}
