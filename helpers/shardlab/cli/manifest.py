"""`shardlab manifest`."""

import sys
from typing import Annotated, Any

from shardlab.cli import shared_options as shared
from shardlab.plumbing.options import Pp, Revision, Tp


class Replica:
    """One replica (default: the fewest GPUs that the planner finds enough).

    Without --gpu, nothing is planned. The GPUs of --tp are in one pod.
    For runai and lws, each stage has a pod.
    With --tp or --pp, a model whose own context does not fit gets the longest that does.
    """

    gpu: shared.Gpu
    gpu_memory: shared.GpuMemory
    tp: Tp
    pp: Pp
    pods: Annotated[int, "to put several stages in a pod"]
    gpus_per_node: Annotated[int, "default: 4, or 8 if --tp is more than that"]


class Scaling:
    """How many.

    By default, a replica is full at as many requests of 4,096 tokens as its cache holds, and at 64
    at most. An update needs GPUs for the old and the new replicas at the same time.
    """

    replicas: Annotated[int, "default: 1; 0 gives the GPUs back when idle", "--min-replicas"]
    max_replicas: Annotated[int, "scale up to this many under load"]
    concurrency: Annotated[int, "requests that fill a replica (default: from its cache)"]
    quota: Annotated[int, "your project's; warns if the replicas need more", "GPUS"]


class Cluster:
    """Your cluster.

    The claim is mounted at /models, as HF_HOME. Copy a model from a local folder there.
    Kubernetes starts a pod whose secret is missing, but Run:ai needs --no-secret.
    """

    name: Annotated[str, "up to 47 lower-case letters, digits or dashes (default: after the model)"]
    project: Annotated[str, "default: the one that runai or kubectl is set to", "--namespace"]
    pvc: Annotated[str, "the model store (default: model-store)", "CLAIM"]
    secret: Annotated[
        str, "holds the key HF_TOKEN (default: hf-token; runai: genericsecret-hf-token)"
    ]
    no_secret: Annotated[bool, "for a model that is not gated"]
    image: Annotated[str, "default: vLLM's own, of --engine-version", "NAME:TAG"]
    node_pool: Annotated[
        str, "the nodes with that GPU: a pool for runai, and otherwise LABEL=VALUE"
    ]
    public: Annotated[bool, "open it to anyone who can reach the address"]


GROUPS = (Replica, shared.Loading, Scaling, Cluster)
USAGE = (
    "shardlab manifest MODEL --format runai|knative|lws --gpu NAME [options] "
    "[-- flags for vllm serve]"
)
EPILOG = (
    "Give --revision a commit if pods that start later must serve the same files. "
    "Without --engine-version, the name of --image gives the release. "
    "From vLLM 0.33 on, there is no image for an NVIDIA driver before 580. "
    "Before 0.34, FP8 weights get VLLM_USE_DEEP_GEMM=0, as the image may lack nvcc, "
    "unless the model has sparse attention."
)


def run(
    model: shared.Model,
    *,
    format: Annotated[str, "runai commands, Knative, or a LeaderWorkerSet", "runai|knative|lws"],
    revision: Revision = None,
    force: shared.Force = False,
    **options: Any,
) -> None:
    from shardlab import deploy

    if options.pop("no_secret", False):
        options["secret"] = ""
    written = deploy.manifest(model, format, revision=revision, force=force, **options)
    for warning in written.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    print(written.text, end="")
