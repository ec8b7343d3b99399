"""Everything that a manifest says, checked."""

import re
from dataclasses import dataclass

from shardlab import InputError
from shardlab.deploy.replica import Replica
from shardlab.vllm import commands, releases

API_PORT = 8000
LONGEST_NAME = 47  # Kubernetes allows 63, and adds to ours to name a pod
_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_NAME = rf"(?=[a-z].{{0,{LONGEST_NAME - 1}}}$){_LABEL}"
_OBJECT_NAME = rf"(?=.{{1,253}}$){_LABEL}(\.{_LABEL})*"
_LABEL_VALUE = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
_NODE_LABEL = rf"([a-z0-9.-]{{1,253}}/)?{_LABEL_VALUE}={_LABEL_VALUE}"
_IMAGE = r"\w[\w./:-]{0,300}(@sha256:[0-9a-f]{64})?"
_CHARACTERS = "lower-case letters, digits and inner dashes"


def _check(option: str, value: str, pattern: str, rule: str) -> None:
    # The message leaves the value out, as it could be a token that was pasted by mistake.
    if not re.fullmatch(pattern, value, re.ASCII):
        raise InputError(f"--{option} is not valid. {rule}.")


def name_after(model: str) -> str:
    """A valid name for a service, from the last part of the model's name."""
    last_part = model.rstrip("/").rpartition("/")[2]
    name = re.sub(r"[^a-z0-9]+", "-", last_part.lower()).strip("-")
    if not name[:1].isalpha() or name == "vllm":
        name = f"llm-{name}"
    return name[:LONGEST_NAME].rstrip("-")


def _as_plain_text(word: str) -> str:
    """In a container's arguments, Kubernetes fills in $(NAME), and reads $$ as a plain $."""
    return word.replace("$", "$$")


@dataclass(frozen=True)
class Service:
    format: str
    name: str
    project: str | None
    replica: Replica
    replicas: int
    max_replicas: int
    concurrency: int
    image: str
    release: str  # of vLLM
    without_deep_gemm: bool
    amd: bool
    pvc: str
    secret: str
    node_pool: str | None
    public: bool

    def __post_init__(self) -> None:
        self._check_names()
        self._check_combination()

    def _check_names(self) -> None:
        name_rule = f"Start with a letter, and use up to {LONGEST_NAME} {_CHARACTERS}"
        _check("name", self.name, _NAME, name_rule)
        if self.name == "vllm":
            raise InputError(
                "--name vllm would have Kubernetes set VLLM_PORT in pods, which vLLM misreads. "
                "Change it."
            )
        if self.project is not None:
            _check("project", self.project, _LABEL, f"Use up to 63 {_CHARACTERS}")
        _check("pvc", self.pvc, _OBJECT_NAME, f"Give the claim's name, in {_CHARACTERS}")
        if self.secret:
            secret_rule = f"Give the secret's name, in {_CHARACTERS}, and never the token"
            _check("secret", self.secret, _OBJECT_NAME, secret_rule)
        _check("image", self.image, _IMAGE, "Write it as REGISTRY/NAME:TAG")
        if self.node_pool is not None and self.format == "runai":
            _check("node-pool", self.node_pool, _LABEL, f"Use {_CHARACTERS}")
        elif self.node_pool is not None:
            label_rule = "Give a label of the nodes, such as nvidia.com/gpu.product=NVIDIA-L4"
            _check("node-pool", self.node_pool, _NODE_LABEL, label_rule)
        words = (self.replica.model, *self.replica.layout.options.flags())
        if not all(word.isprintable() for word in words):
            raise InputError(
                "The model or a flag has a line break or another control character. Take it out."
            )

    def _check_combination(self) -> None:
        if self.max_replicas < self.replicas:
            raise InputError(
                f"--max-replicas {self.max_replicas} is below --replicas {self.replicas}. Raise it."
            )
        if not self.max_replicas:
            raise InputError(
                "--replicas 0 would serve nobody. To start on demand, add --max-replicas."
            )
        if self.format == "knative" and self.replica.pods > 1:
            raise InputError(
                "A Knative replica is one pod. For a model across pods, use --format lws or runai."
            )
        if self.scales and (self.format == "lws" or self.replica.pods > 1):
            raise InputError(
                "Groups of pods are not autoscaled. "
                "Give a fixed --replicas, without --max-replicas."
            )
        if self.format == "lws" and self.public:
            raise InputError(
                "--format lws has no outside address. "
                "Leave out --public, and add an ingress with a login."
            )
        if self.format == "runai" and self.amd:
            raise InputError(
                "The runai commands ask for NVIDIA GPUs. For AMD's, use --format knative or lws."
            )

    @property
    def scales(self) -> bool:
        return self.max_replicas > self.replicas

    @property
    def most_gpus(self) -> int:
        return self.max_replicas * self.replica.layout.gpus

    @property
    def command(self) -> list[str]:
        return [*releases.launcher(self.image), "vllm", "serve"]

    @property
    def needs_new_driver(self) -> bool:
        """Whether the image is vLLM's own CUDA 13 build."""
        is_vllms_own = self.image == releases.pod_image(release=self.release)
        has_another = releases.image(release=self.release) != self.image
        return is_vllms_own and (has_another or not releases.has_cuda_12_build(self.release))

    @property
    def image_for_older_drivers(self) -> str | None:
        return (
            releases.image(release=self.release)
            if releases.has_cuda_12_build(self.release)
            else None
        )

    def arguments(self, worker: bool = False) -> list[list[str]]:
        """The arguments of `vllm serve` in the leader's pod or a worker's, grouped by flag."""
        layout = self.replica.layout
        words = [_as_plain_text(self.replica.model)]
        words += commands.parallel_flags(layout.tp, layout.pp if layout.pp > 1 else None)
        if self.replica.pods > 1:
            rank = "$(LWS_WORKER_INDEX)" if worker else 0
            words += commands.node_flags(self.replica.pods, rank, "$(LWS_LEADER_ADDRESS)")
        if not worker:
            words += ["--port", str(API_PORT)]
        words += map(_as_plain_text, layout.options.flags(releases.version_of(self.release)))
        return commands.grouped(words)
