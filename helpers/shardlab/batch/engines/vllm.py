"""The vLLM engine.

Requests are added as others finish, so vLLM always has work, and each answer is saved at once.
`LLM.generate` returns only when all its prompts are done, so this calls `add_request` and `step` of
its `LLMEngine`. A private `vllm serve` would be slower, as docs/measurements.md shows.
"""

from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import vllm
from vllm import LLM, SamplingParams
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

from shardlab.batch import tokenizing
from shardlab.batch.engines.layout import Replica
from shardlab.batch.labels.labeller import Labeller, Read, Steps, Write, advance
from shardlab.batch.notes import Notify
from shardlab.batch.request import Answer, OnReady, Request, RowError, answered, failed

BATCHES_IN_FLIGHT = 2  # one runs, and one waits
SUPPORTED_OPTIONS = tokenizing.SAMPLING | tokenizing.ONLY_IN_VLLM


def _structured_outputs(response_format: dict[str, Any]) -> Any:
    kind = response_format.get("type", "text")
    if kind == "text":
        return None
    if kind == "json_schema":
        return StructuredOutputsParams(json=response_format["json_schema"]["schema"])
    if kind == "json_object":
        return StructuredOutputsParams(json_object=True)
    raise RowError(f"This engine has no response_format {kind}. Use json_schema, or --server.")


def _as_request(step: Read | Write) -> tuple[list[int], dict[str, Any]]:
    """The tokens and the arguments of SamplingParams."""
    if isinstance(step, Read):
        ((path, tokens),) = step.branches.items()
        options: dict[str, Any] = {"max_tokens": 1, "temperature": 0, "detokenize": False}
        return [*step.prompt, *path], options | {"logprob_token_ids": tokens}
    options = dict(step.options)
    options.pop("chat_template_kwargs", None)
    options["structured_outputs"] = _structured_outputs(options.pop("response_format", {}))
    return step.prompt, options


class _Engine:
    """Each row has one request in vLLM at a time."""

    def __init__(self, replica: Replica) -> None:
        self.llm = LLM(replica.folder, **replica.vllm_options())
        self.tokenizer = self.llm.get_tokenizer()
        self.context = self.llm.llm_engine.model_config.max_model_len
        vocabulary = tokenizing.vocabulary(self.tokenizer)
        vocabulary.check_thinking(replica.thinking)
        self.labeller = None
        if replica.choices:
            self.labeller = Labeller(
                vocabulary,
                replica.choices,
                replica.thinking,
                self.context,
                exact_spelling=replica.exact_spelling,
            )
        self.in_flight: dict[str, tuple[Request, Steps | None, Read | Write]] = {}
        self._numbers = count()

    def _add(self, request: Request, steps: Steps | None, step: Read | Write) -> None:
        tokens, options = _as_request(step)
        (prompt,) = self.llm.renderer.render_cmpl([{"prompt_token_ids": tokens}])
        sampling = SamplingParams(**options, output_kind=RequestOutputKind.FINAL_ONLY)
        request_id = str(next(self._numbers))
        self.llm.llm_engine.add_request(request_id, prompt, sampling)
        self.in_flight[request_id] = request, steps, step

    def _continue(self, request: Request, steps: Steps, result: object) -> Answer | None:
        step = advance(request.row, steps, result)
        if isinstance(step, dict):
            return step
        self._add(request, steps, step)
        return None

    def start(self, request: Request) -> Answer | None:
        """Returns the row's answer if it has one already."""
        prompt = tokenizing.encode(request, self.tokenizer, SUPPORTED_OPTIONS)
        if self.labeller:
            continues_text = tokenizing.continues_text(request, self.tokenizer)
            steps = self.labeller.steps(request, prompt, continues_text)
            return self._continue(request, steps, None)
        tokenizing.check_length(len(prompt), request.options["max_tokens"], self.context)
        self._add(request, None, Write(prompt, request.options))
        return None

    def finish(self, output: Any) -> Answer | None:
        """Returns the row's answer, unless the row needs another request."""
        request, steps, step = self.in_flight.pop(output.request_id)
        completion = output.outputs[0]
        reason = completion.finish_reason
        if reason not in ("stop", "length"):
            return failed(request.row, f"vLLM did not finish this row ({reason}).")
        generated = list(completion.token_ids)
        if steps is None:
            prompt = step.prompt
            answer = answered(request.row, completion.text, reason, len(prompt), len(generated))
            return tokenizing.with_thinking_apart(
                answer, request, self.tokenizer, prompt, generated
            )
        if isinstance(step, Write):
            return self._continue(request, steps, generated)
        ((path, tokens),) = step.branches.items()
        logprobs = {(*path, token): completion.logprobs[0][token].logprob for token in tokens}
        return self._continue(request, steps, logprobs)


def _started(engine: _Engine, request: Request) -> Answer | None:
    try:
        return engine.start(request)
    except Exception as error:
        if type(error).__name__ == "EngineDeadError":
            raise
        return failed(request.row, error)


def answers(
    replica: Replica, requests: Iterator[Request], notify: Notify, on_ready: OnReady
) -> Iterator[Answer]:
    engine = _Engine(replica)
    core = engine.llm.llm_engine
    on_ready(
        {
            "software": [f"vLLM {vllm.__version__}"],
            "number_type": str(core.model_config.dtype).removeprefix("torch."),
            "weight_format": core.model_config.quantization,
        }
    )
    if not getattr(engine.tokenizer, "chat_template", True):
        notify(tokenizing.NO_TEMPLATE_NOTE)

    most_in_flight = BATCHES_IN_FLIGHT * core.vllm_config.scheduler_config.max_num_seqs
    while True:
        new_requests = list(islice(requests, most_in_flight - len(engine.in_flight)))
        if not new_requests and not engine.in_flight:
            break
        results = [_started(engine, request) for request in new_requests]
        if engine.in_flight:
            results += [engine.finish(output) for output in core.step() if output.finished]
        yield from filter(None, results)
    core.engine_core.shutdown()
