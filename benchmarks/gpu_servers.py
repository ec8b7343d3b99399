"""The GPU benchmark's vLLM servers: their start, their speed under a load, and their answers."""

import json
import random
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import batch_prompts
import gpu_models
import httpx

from shardlab import InputError, ShardlabError, batch, hub, lesson, memory, serving
from shardlab.exercises.runners.servers import complete, metric, metrics_page
from shardlab.plumbing.units import GIB

CONTEXT_TOKENS = 8192
MEMORY_SHARE = 0.92
LEAST_ROOM_GIB = 4  # beside the weights, for the overhead and the cache of one request
WIDENED_GIB = 14
START_TIMEOUT_S = 1800
REPEATED_PROMPTS = 2000
# Random weights would send every token to the same few experts.
RANDOM_EXPERTS = {"VLLM_MOE_ROUTING_SIMULATION_STRATEGY": "uniform_random"}
# The messages of a log that the lessons read. Each is kept up to where its pattern ends.
_KEPT = re.compile(
    r"non-default args|Initializing a V1 LLM engine|Chunked prefill is enabled.*"
    r"|Model loading took.*|torch.compile took.*|Graph capturing finished.*"
    r"|Available KV cache memory.*|\w+ KV cache size: .*|Free memory on device.*CUDAGraph memory\."
    r"|Starting vLLM server|Avg prompt throughput.*Waiting: [1-9].*"
)


class Load(NamedTuple):
    input_tokens: int
    output_tokens: int
    users: int
    requests: int


CROWDS = [Load(512, 128, users, max(3, 2 * users)) for users in (1, 4, 16, 32, 64, 128, 256)]
LOADS = {
    "Llama-3.1-8B": [
        *CROWDS,
        Load(128, 512, 128, 128),
        Load(4096, 128, 16, 32),
        Load(4096, 128, 1, 2),
        Load(128, 1, 1, 8),
        Load(1024, 1, 1, 8),
        Load(8000, 1, 1, 4),
    ],
    "Qwen3-32B": [
        CROWDS[0],
        CROWDS[2],
        CROWDS[4],
        Load(256, 512, 48, 48),
        Load(256, 512, 128, 128),
    ],
    "Qwen3-30B-A3B": [CROWDS[0], CROWDS[2], CROWDS[4]],
}
TINY_LOADS = [Load(16, 8, 1, 2), Load(16, 8, 4, 8), Load(16, 1, 1, 2)]


class CannotRunHere(Exception):
    """This machine lacks what a part needs. That is no failure."""


def kept_lines(log: Path) -> list[str]:
    """The lines that the lessons read, each as its time and its message. They hold no path."""
    lines = []
    for line in log.read_text(errors="replace").splitlines():
        clock = re.search(r"INFO \d\d-\d\d (\d\d:\d\d:\d\d) ", line)
        message = _KEPT.search(line)
        if clock and message:
            lines.append(f"{clock[1]} {message[0]}")
    return lines


def _mean_ms(before: str, after: str, name: str) -> float | None:
    """The mean of a histogram between two readings of /metrics. None if nothing was counted."""
    seconds = metric(after, f"{name}_sum") - metric(before, f"{name}_sum")
    count = metric(after, f"{name}_count") - metric(before, f"{name}_count")
    return round(1000 * seconds / count, 2) if count else None


def under_load(client: httpx.Client, load: Load, vocabulary: int) -> dict[str, Any]:
    """Each user sends the next request when the last one is answered."""
    rng = random.Random(str(load))  # other prompts for each load, so the prefix cache has none
    tokens = range(2, vocabulary)
    prompts = [rng.choices(tokens, k=load.input_tokens) for _ in range(load.requests)]
    before = metrics_page(client)
    start = time.perf_counter()
    with ThreadPoolExecutor(load.users) as users:
        list(users.map(lambda prompt: complete(client, prompt, load.output_tokens), prompts))
    seconds = time.perf_counter() - start
    after = metrics_page(client)
    preemptions = metric(after, "num_preemptions_total") - metric(before, "num_preemptions_total")
    return load._asdict() | {
        "tokens_per_s": round(load.requests * load.output_tokens / seconds, 1),
        "tpot_ms": _mean_ms(before, after, "inter_token_latency_seconds"),
        "ttft_ms": _mean_ms(before, after, "time_to_first_token_seconds"),
        "preemptions": round(preemptions),
    }


@dataclass(frozen=True)
class Bench:
    settings: lesson.Settings
    is_tiny: bool
    folder: Path  # for the models
    logs: Path

    @property
    def _engine(self) -> lesson.Engine:
        engine = self.settings.engine
        if engine is None or engine.device != self.settings.device:
            raise CannotRunHere("vLLM is not installed for this device. Run: make setup.")
        return engine

    def _require_room(self, name: str, weights_gib: float) -> None:
        if self.is_tiny:
            return
        gpu = self._engine.gpus[0]
        if gpu.free_gib < MEMORY_SHARE * gpu.total_gib:
            raise CannotRunHere("Another process uses this GPU, and would change the timings.")
        if weights_gib + LEAST_ROOM_GIB > MEMORY_SHARE * gpu.total_gib:
            raise CannotRunHere(f"{name} has {weights_gib:.0f} GiB of weights, and does not fit.")

    @contextmanager
    def _serving(self, model: Path, *flags: str) -> Iterator[serving.Server]:
        engine = self._engine
        sizes = [f"--max-model-len={CONTEXT_TOKENS}", f"--gpu-memory-utilization={MEMORY_SHARE}"]
        own = engine.flags if self.is_tiny else [f"--dtype={engine.dtype}", *sizes]
        # An empty compile cache makes every start a first one.
        env = engine.env() | {"VLLM_CACHE_ROOT": str(model / "cache")}
        if engine.gpus:  # the CPU build's kernel for experts fails with it
            env |= RANDOM_EXPERTS
        command = ["vllm", "serve", str(model), "--uds", str(serving.new_socket()), *own, *flags]
        server = serving.start(command, env, log=self.logs / f"{model.name}.log")
        try:
            server.wait_until_ready(START_TIMEOUT_S)
            yield server
        except httpx.HTTPError as error:
            raise serving.failure(f"A request failed: {error}", server.log) from error
        finally:
            server.stop()

    def _server(self, name: str) -> dict[str, Any]:
        config = gpu_models.config_of(name, self.is_tiny)
        gpu_models.save_without_weights(config, self.folder / name)
        start = time.perf_counter()
        with self._serving(self.folder / name, "--load-format=dummy") as server:
            start_s = round(time.perf_counter() - start)
            transport = httpx.HTTPTransport(
                uds=str(server.socket), limits=httpx.Limits(max_connections=None)
            )
            with httpx.Client(
                transport=transport, base_url="http://localhost", timeout=None, trust_env=False
            ) as client:
                complete(client, "Warm up.", 8)
                loads = [
                    under_load(client, load, config.vocab_size)
                    for load in (TINY_LOADS if self.is_tiny else LOADS[name])
                ]
        return {"start_s": start_s, "log": kept_lines(server.log), "loads": loads}

    def _servers(self, names: Sequence[str]) -> dict[str, Any]:
        """All or none, because a lesson compares them."""
        for name in names:
            self._require_room(name, 2 * memory.describe(name).parameters / GIB)
        return {"models": {name: self._server(name) for name in names}}

    def small_dense(self) -> dict[str, Any]:
        return self._servers(["Llama-3.1-8B"])

    def dense_and_experts(self) -> dict[str, Any]:
        return self._servers(["Qwen3-32B", "Qwen3-30B-A3B"])

    def _answers(self, source: Path, server: serving.Server, users: int) -> list[str]:
        output = self.folder / f"answers-{users}.jsonl"
        length = 8 if self.is_tiny else 256
        summary = batch.run(
            source, output, server=server.socket, concurrency=users, max_new_tokens=length
        )
        if summary.failed:
            raise ShardlabError(f"{summary.failed} requests failed. See {server.log}.")
        return [json.loads(line)["response"] for line in output.read_text().splitlines()]

    def repeated(self) -> dict[str, Any]:
        """The same greedy requests twice, in other batches."""
        import widen

        self._require_room("The widened model", WIDENED_GIB)
        try:
            small = hub.fetch(hub.SMALL_MODEL)
        except InputError as error:
            raise CannotRunHere(str(error)) from error
        model = self.folder / "widened"
        widen.save(small, model, widen.TINY if self.is_tiny else widen.SEVEN_BILLION)
        prompts = batch_prompts.prompts(6 if self.is_tiny else REPEATED_PROMPTS, seed=1)
        source = self.folder / "prompts.jsonl"
        source.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in prompts))
        with self._serving(model, "--no-enable-prefix-caching") as server:
            first = self._answers(source, server, users=2 if self.is_tiny else 128)
            second = self._answers(source, server, users=256)
        same = sum(one == other for one, other in zip(first, second, strict=True))
        return {"dtype": self._engine.dtype, "prompts": len(prompts), "same_answers": same}
