"""Job scripts that hold what their job uses, assembled from the shell files in slurm/parts."""

import os
from collections.abc import Sequence
from dataclasses import replace

from shardlab.cluster.launch import Launch, prepare
from shardlab.cluster.scripts import server, steps
from shardlab.plumbing.arguments import reads_arguments


@reads_arguments
def script(
    model: str | os.PathLike[str],
    site: str | os.PathLike[str] | None = None,
    *,
    revision: str | None = None,
    engine_version: str | None = None,
    nodes: int | None = None,
    gpus_per_node: int | None = None,
    tp: int | None = None,
    replicas: int = 1,
    expert_parallel: bool = False,
    backend: str = "native",
    max_model_len: int | None = None,
    dtype: str = "auto",
    quantization: str | None = None,
    kv_cache_dtype: str = "auto",
    idle_minutes: float = 0,
    account: str | None = None,
    partition: str | None = None,
    qos: str | None = None,
    reservation: str | None = None,
    gpu: str | None = None,
    gpu_memory: float | None = None,
    time: str | None = None,
    runtime: str | None = None,
    image: str | os.PathLike[str] | None = None,
    venv: str | os.PathLike[str] | None = None,
    scratch: str | os.PathLike[str] | None = None,
    flags: Sequence[str] = (),
) -> str:
    """A Slurm job script that serves a model at a site. It needs nothing of this package.

    Without `nodes`, `gpus_per_node` and `tp`, the job gets the fewest GPUs that hold one request.
    The arguments from `account` to `scratch` replace the site file's values.

    Args:
        model: A Hub id, a folder, or a built-in name such as Llama-3.1-70B.
        site: The cluster, by a name that `shardlab site` lists or by its site file. Default:
            $SHARDLAB_SITE.
        revision: A branch, a tag or a commit of a Hub model. Default: its main branch.
        engine_version: The release of vLLM, as X.Y.Z. Default: the site's, or the course's.
        nodes: How many nodes. The layers are divided between them.
        gpus_per_node: How many GPUs of each node. Default with `nodes`: all of them.
        tp: The GPUs that share each layer. The other GPUs become pipeline stages.
        replicas: Copies of the model behind the one socket.
        expert_parallel: Give each GPU whole experts, in place of a part of every expert.
        backend: What joins the nodes: native or ray.
        max_model_len: The longest request, in tokens. Default: the model's longest, which
            costs most.
        dtype: The number type of the weights, such as bfloat16. With auto, the model's own.
        quantization: A smaller format for the weights: nf4, int8, fp8, awq or gptq.
        kv_cache_dtype: The number type of the KV cache, such as fp8. With auto, the model's.
        idle_minutes: End the job after this long without a request. With 0, never.
        account: The project that pays for the job.
        partition: Slurm's partition.
        qos: Slurm's quality of service. Empty text removes the site's.
        reservation: A reservation in Slurm. Empty text removes the site's.
        gpu: The GPU of the nodes, such as H100. Without one, nothing is planned.
        gpu_memory: That GPU's visible memory in GiB, if it is not the usual.
        time: The job's time limit, as HH:MM:SS.
        runtime: What runs vLLM: venv, apptainer, singularity or shifter.
        image: A container image with vLLM.
        venv: A virtual environment with vLLM.
        scratch: The folder for models and caches.
        flags: Further flags for `vllm serve`. The plan takes them into account.

    Returns:
        The script's text, to save and give to sbatch.

    Raises:
        InputError: The model cannot be planned, or the site does not allow the job.
    """
    return job_script(prepare(**locals()))


def job_script(launch: Launch, *, lease: bool = False) -> str:
    """The script of a server that people reach from outside its job.

    With `lease`, the job ends when the file that $LEASE_FILE names stops changing.
    """
    uses = replace(steps.used_by(launch), tunnel=True, lease=lease)
    return server.assemble("serve.sbatch", launch, uses)
