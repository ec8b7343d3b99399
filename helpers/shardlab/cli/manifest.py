"""`shardlab manifest`."""

import argparse
import sys
from typing import Any

from shardlab.cli.common import Commands, planner_options, revision_option


def _manifest(**options: Any) -> None:
    from shardlab import deploy

    written = deploy.manifest(**options)
    for warning in written.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    print(written.text, end="")


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "manifest",
        help="print a deployment for Run:ai or Kubernetes",
        argument_default=argparse.SUPPRESS,
        usage="shardlab manifest MODEL --format runai|knative|lws --gpu NAME [options] "
        "[-- flags for vllm serve]",
    )
    parser.set_defaults(run=_manifest)
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a Hub id, a built-in name such as Llama-3.1-70B, or a folder",
    )
    revision_option(add)
    add(
        "--format",
        required=True,
        metavar="runai|knative|lws",
        help="runai commands, Knative, or a LeaderWorkerSet",
    )
    add("--force", action="store_true", help="write it even if by the plan it cannot start")

    add = parser.add_argument_group(
        "one replica (default: the fewest GPUs that the planner finds enough)"
    ).add_argument
    add("--gpu", metavar="NAME", help="such as L4 or H100; without it, nothing is planned")
    add(
        "--gpu-memory", type=float, metavar="GIB", help="the GPU's visible memory, if not the usual"
    )
    add(
        "--tp",
        "--tensor-parallel-size",
        type=int,
        metavar="N",
        help="GPUs that share each layer, within a pod",
    )
    add(
        "--pp",
        "--pipeline-parallel-size",
        type=int,
        metavar="N",
        help="stages; for runai and lws, a pod for each",
    )
    add("--pods", type=int, metavar="N", help="to put several stages in a pod")
    add("--gpus-per-node", type=int, metavar="N", help="default: 4, or 8 if --tp is more than that")
    planner_options(add)

    add = parser.add_argument_group("how many").add_argument
    add(
        "--replicas",
        "--min-replicas",
        type=int,
        metavar="N",
        help="default: 1; 0 gives the GPUs back when idle",
    )
    add("--max-replicas", type=int, metavar="N", help="scale up to this many under load")
    add(
        "--concurrency",
        type=int,
        metavar="N",
        help="requests that fill a replica (default: from its cache)",
    )
    add("--quota", type=int, metavar="GPUS", help="your project's; warns if the replicas need more")

    add = parser.add_argument_group("your cluster").add_argument
    add("--name", metavar="NAME", help="default: after the model")
    add(
        "--project",
        "--namespace",
        metavar="NAME",
        help="default: the one that runai or kubectl is set to",
    )
    add("--pvc", metavar="CLAIM", help="the model store (default: model-store)")
    add(
        "--secret",
        metavar="NAME",
        help="holds the key HF_TOKEN (default: hf-token; runai: genericsecret-hf-token)",
    )
    add(
        "--no-secret",
        dest="secret",
        action="store_const",
        const="",
        help="for a model that is not gated",
    )
    add("--image", metavar="NAME:TAG", help="default: vLLM's own, of --engine-version")
    add(
        "--node-pool",
        metavar="NAME",
        help="the nodes with that GPU: a pool for runai, and otherwise LABEL=VALUE",
    )
    add("--public", action="store_true", help="open it to anyone who can reach the address")
