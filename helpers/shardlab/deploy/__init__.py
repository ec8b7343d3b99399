"""Deployments of a server for Run:ai or Kubernetes. This writes text, and contacts no cluster."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shardlab import InputError, gpu_specs, memory, models
from shardlab.deploy.rendering import render
from shardlab.deploy.replica import revision_in_pod, size
from shardlab.deploy.service import Service, name_after
from shardlab.memory.report.notes import uncounted_notes
from shardlab.memory.report.plan import objection
from shardlab.models import traits
from shardlab.plumbing.arguments import reads_arguments
from shardlab.plumbing.options import check_counts
from shardlab.plumbing.suggestions import suggestion
from shardlab.vllm import (
    deep_gemm,
    engine_options,
    release_choice,
    releases,
    revision_flag,
    user_flags,
)
from shardlab.vllm.engine_options import EngineOptions
from shardlab.vllm.releases import RELEASE
from shardlab.vllm.user_flags import ADDRESS_FLAGS, LAYOUT_FLAGS, SECRET_FLAGS

__all__ = ["Manifest", "manifest"]

FORMATS = ("runai", "knative", "lws")
MOST_REPLICAS = 1024
MOST_QUOTA_GPUS = 10**8


@dataclass(frozen=True)
class Manifest:
    """What `manifest` returns.

    Attributes:
        text: The YAML for kubectl, or the commands for runai.
        warnings: What to know before using it, each as a sentence.
        plan: The plan of one replica, or None if nothing was planned.
    """

    text: str
    warnings: tuple[str, ...]
    plan: memory.Plan | None


def _check_counts(
    replicas: int, max_replicas: int | None, concurrency: int | None, quota: int | None
) -> None:
    check_counts(max_replicas=max_replicas, concurrency=concurrency)
    if not 0 <= replicas <= MOST_REPLICAS:
        raise InputError(f"--replicas must be from 0 to {MOST_REPLICAS:,}, not {replicas}.")
    if quota is not None and not 0 <= quota <= MOST_QUOTA_GPUS:
        raise InputError(f"--quota must be from 0 to {MOST_QUOTA_GPUS:,}, not {quota}.")
    if concurrency and (max_replicas or 0) <= replicas:
        raise InputError(
            "--concurrency says when to add a replica. "
            "Give a larger --max-replicas, or leave it out."
        )


def _options_from_flags(flags: Sequence[str]) -> EngineOptions:
    reasons = {
        SECRET_FLAGS: "A secret must not be in a manifest. Store it, and name it with --secret.",
        user_flags.JOB_FLAGS: user_flags.NOT_A_VLLM_FLAG,
        ADDRESS_FLAGS: "The probes and the service expect port 8000.",
        LAYOUT_FLAGS: "The layout comes from --tp, --pp and --replicas, given before the two "
        "dashes.",
    }
    for names, reason in reasons.items():
        user_flags.refuse(flags, names, reason)
    return user_flags.with_flags(EngineOptions(), flags)


def _over_quota(service: Service, quota: int) -> str:
    gpus_each = service.replica.layout.gpus
    excess = (
        f"{service.max_replicas} x {gpus_each} = {service.most_gpus} GPUs "
        f"is over the quota of {quota}."
    )
    fitting = quota // gpus_each
    if not fitting:
        return (
            f"{excess} Not even one replica would start. Use fewer GPUs for each, or ask for more."
        )
    runs_on_knative = service.format != "lws" and service.replica.pods == 1  # also under Run:ai
    if runs_on_knative and fitting < service.replicas:
        return (
            f"{excess} The service would never become ready, because it waits until its minimum "
            f"of replicas runs. Lower --replicas to {fitting}."
        )
    return f"{excess} Replicas beyond {fitting} would stay pending."


def _warnings(service: Service, quota: int | None) -> Iterator[str]:
    yield from service.replica.warnings
    layout = service.replica.layout
    yield from layout.warnings
    if layout.plan:
        yield from uncounted_notes(layout.options)
        if not layout.plan.can_start:
            yield objection(layout.plan)
        elif layout.plan.verdict == "tight":
            yield (
                "The plan is tight: with a little more overhead, it would not fit. "
                "Shorten --max-model-len, or add GPUs."
            )
    if quota is not None and service.most_gpus > quota:
        yield _over_quota(service, quota)
    if not service.replicas:
        yield "With no replica running, the first request waits minutes for one, and may time out."
    if service.public:
        yield "--public: anyone who can reach the address can use the model, with no login."


def _does_without_deep_gemm(of_model: traits.Traits, release: str) -> bool:
    """We cannot look for nvcc in a pod's image, so a model that has other kernels gets those."""
    has_the_choice = of_model.has_fp8_weights and not of_model.has_sparse_attention
    return has_the_choice and deep_gemm.takes_deep_gemm_unchecked(releases.version_of(release))


@reads_arguments
def manifest(
    model: str | os.PathLike[str],
    format: str,
    *,
    revision: str | None = None,
    engine_version: str | None = None,
    gpu: str | None = None,
    gpu_memory: float | None = None,
    tp: int | None = None,
    pp: int | None = None,
    pods: int | None = None,
    gpus_per_node: int | None = None,
    max_model_len: int | None = None,
    dtype: str = "auto",
    quantization: str | None = None,
    kv_cache_dtype: str = "auto",
    replicas: int = 1,
    max_replicas: int | None = None,
    concurrency: int | None = None,
    quota: int | None = None,
    name: str | None = None,
    project: str | None = None,
    pvc: str = "model-store",
    secret: str | None = None,
    image: str | None = None,
    node_pool: str | None = None,
    public: bool = False,
    force: bool = False,
    flags: Sequence[str] = (),
) -> Manifest:
    """A deployment of a model for Run:ai or Kubernetes.

    Without `tp`, `pp` and `pods`, a replica gets the fewest GPUs that hold one request.

    Args:
        model: A Hub id, a built-in name such as Llama-3.1-70B, or a folder.
        format: runai for its commands, knative for a Knative service, or lws for a
            LeaderWorkerSet.
        revision: A branch, a tag or a commit of a Hub model. Default: its main branch.
        engine_version: The release of vLLM, as X.Y.Z. Default: the image's, or the course's.
        gpu: The GPU, such as L4 or H100. Without one, nothing is planned.
        gpu_memory: That GPU's visible memory in GiB, if it is not the usual.
        tp: The GPUs that share each layer, within a pod.
        pp: The pipeline stages. For runai and lws, each gets a pod.
        pods: The pods of one replica, to put several stages in a pod.
        gpus_per_node: The GPUs that a node has. Default: 4, or 8 if a pod needs more than that.
        max_model_len: The longest request, in tokens. Default: the model's longest, which
            costs most.
        dtype: The number type of the weights, such as bfloat16. With auto, the model's own.
        quantization: A smaller format for the weights: nf4, int8, fp8, awq or gptq.
        kv_cache_dtype: The number type of the KV cache, such as fp8. With auto, the model's.
        replicas: The fewest copies of the model. With 0, an idle service gives its GPUs back.
        max_replicas: Add copies under load, up to this many. Default: none are added.
        concurrency: The requests that fill a replica. Default: from the size of its cache.
        quota: Your project's GPUs. You get a warning if the replicas need more.
        name: The service's name. Default: after the model.
        project: The project or namespace. Default: the one that runai or kubectl is set to.
        pvc: The persistent volume claim that stores the models.
        secret: The secret that holds the key HF_TOKEN, or empty text for none. Default:
            hf-token, or for runai, genericsecret-hf-token.
        image: The container image, as NAME:TAG. Default: vLLM's own, of `engine_version`.
        node_pool: The nodes with that GPU: a pool for runai, and otherwise LABEL=VALUE.
        public: Open the service to anyone who can reach its address.
        force: Write it even if, by the plan, it cannot start.
        flags: Further flags for `vllm serve`. The plan takes them into account.

    Raises:
        InputError: The arguments do not go together, or the model does not fit.
    """
    if format not in FORMATS:
        hint = suggestion(format, FORMATS)
        raise InputError(f"--format {format} is unknown.{hint} Use runai, knative or lws.")
    check_counts(tp=tp, pp=pp, pods=pods, gpus_per_node=gpus_per_node)
    _check_counts(replicas, max_replicas, concurrency, quota)
    options = engine_options.options_from_user(
        max_model_len=max_model_len,
        dtype=dtype,
        quantization=quantization,
        kv_cache_dtype=kv_cache_dtype,
    ).over(_options_from_flags(flags))
    resolved = models.resolve(model, revision_flag.one_revision(options, revision))
    options = revision_flag.with_revision(options, revision_in_pod(resolved))

    if format == "knative" and pods is None:
        pods = 1
    if secret is None:
        secret = "genericsecret-hf-token" if format == "runai" else "hf-token"
    spec = gpu_specs.named_gpu(gpu, gpu_memory) if gpu else None
    of_model = traits.of(resolved)
    of_image = releases.release_of_image(image or "")
    stated = release_choice.agreed_release(
        {"--engine-version": engine_version, "--image": of_image}
    )
    release = release_choice.release_for(
        of_model.architectures, stated, is_fixed=of_image is not None
    )
    release = release or RELEASE
    replica = size(
        resolved, spec, options, release, tp=tp, pp=pp, pods=pods, gpus_per_node=gpus_per_node
    )
    plan = replica.layout.plan
    if plan and not plan.can_start and not force:
        raise InputError(f"{objection(plan)} (--force writes it all the same.)")

    amd = spec is not None and gpu_specs.is_amd(spec)
    service = Service(
        format=format,
        name=name_after(replica.model) if name is None else name,
        project=project,
        replica=replica,
        replicas=replicas,
        max_replicas=max_replicas or replicas,
        concurrency=concurrency or replica.concurrency,
        image=image or releases.pod_image(amd, release),
        release=release,
        without_deep_gemm=not amd and _does_without_deep_gemm(of_model, release),
        amd=amd,
        pvc=pvc,
        secret=secret,
        node_pool=node_pool,
        public=public,
    )
    warnings = [
        *_warnings(service, quota),
        *release_choice.notes_on_release(of_model.architectures, release),
    ]
    if gpu_memory is not None and not gpu:
        warnings.append("--gpu-memory has no effect without the GPU's name. Give --gpu too.")
    return Manifest(render(service), tuple(warnings), plan)
