"""The options that several commands have. Those that batch.run has too are in plumbing/options.py.

A group's field has no default here: the call that gets the option has it.
"""

from typing import Annotated

from shardlab.plumbing.options import Revision, Tp, tokens

Model = Annotated[str, "a Hub id, a folder, or a built-in name such as Llama-3.1-70B", "MODEL"]
Site = Annotated[str | None, "see shardlab site; or a .toml file (default: $SHARDLAB_SITE)"]
Job = Annotated[str | None, "its number, if you have several servers", "JOB"]
Json = Annotated[bool, "print one JSON object"]
Force = Annotated[bool, "go on even if it seems bound to fail"]
ClassSite = Annotated[str | None, "for its modules, folders and model (default: $SHARDLAB_SITE)"]
StagedModels = Annotated[
    str | None, "work offline, from a folder made by shardlab fetch --into", "DIR"
]

Account = Annotated[str, "the Slurm account that pays for the job"]
Partition = Annotated[str, "the Slurm partition; if its GPUs differ, give --gpu too"]
Gpu = Annotated[str, "such as L4, A100-40GB or H100"]
GpuMemory = Annotated[float, "the GPU's visible memory, if unusual", "GIB"]

Nodes = Annotated[int, "default: the fewest that the model needs"]
GpusPerNode = Annotated[int, "default with --nodes: all of them"]
Backend = Annotated[str, "how vLLM joins the nodes (default: native)", "native|ray"]
ExpertParallel = Annotated[
    bool,
    "give each GPU whole experts, in place of a part of every expert",
    "--enable-expert-parallel",
]
KvCacheDtype = Annotated[str, "default: the same as --dtype", "auto|fp8"]
EngineVersion = Annotated[
    str,
    "vLLM's release, for the image, the flags and the plan "
    "(default: the course's, or a newer one if the model needs it)",
    "X.Y.Z",
]
FLAGS_OF_A_JOB = (
    "Flags for vLLM go last, after two dashes, and the plan takes them into account. "
    "An option above wins over such a flag, which wins over the site's vllm_flags. "
    "Two different revisions are refused. "
    "With --enable-auto-tool-choice, the job gets the model's --tool-call-parser if we know it. "
    "An adapter or a draft model must be downloaded first: "
    "give shardlab script --fetch the same flags."
)


class Loading:
    """How the model is loaded."""

    max_model_len: Annotated[
        int, "prompt plus answer (default: the model's longest, which costs most)", "TOKENS", tokens
    ]
    dtype: Annotated[str, "bfloat16, float16 or float32 (default: the model's)"]
    quantization: Annotated[
        str, "nf4, int8 or fp8 while loading, or awq or gptq for such a checkpoint", "FORMAT"
    ]
    kv_cache_dtype: KvCacheDtype
    engine_version: EngineVersion


class SiteKeys:
    """In place of the site file's values."""

    account: Account
    partition: Partition
    qos: Annotated[str, "Slurm's quality of service"]
    reservation: Annotated[str, "a Slurm reservation, such as a class's"]
    gpu: Gpu
    gpu_memory: GpuMemory
    time: Annotated[str, "the job's time limit", "HH:MM:SS"]
    runtime: Annotated[str, "venv, apptainer, singularity or shifter"]
    image: Annotated[str, "a container image with vLLM", "FILE"]
    venv: Annotated[str, "a virtual environment with vLLM", "DIR"]
    scratch: Annotated[str, "for models and caches", "DIR"]


class ServerJob:
    """The job.

    A commit needs 7 characters or more. For a branch, the job uses the commit that fetch.sh last
    downloaded. If the model is a folder, it must be that revision's snapshot in a Hub cache.
    """

    site: Site
    revision: Revision
    idle_minutes: Annotated[float, "end the job after this long without a request (default: never)"]


class ServerLayout:
    """The layout (default: the fewest GPUs that the planner finds enough).

    The GPUs that --tp and --replicas leave become pipeline stages. With --nodes, the default is
    tensor parallelism inside each node. Replicas are vLLM's data parallelism: each must fit within
    a node, and they do not work with Ray. Ray must be 2.52 or later, and vLLM's own image has none.
    A model that cannot be planned needs --nodes, except an embedding model, which gets one GPU.
    """

    nodes: Nodes
    gpus_per_node: GpusPerNode
    tp: Tp
    replicas: Annotated[int, "copies of the model behind the one socket (default: 1)"]
    expert_parallel: ExpertParallel
    backend: Backend
