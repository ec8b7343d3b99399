"""The transformers engine: loading, sizing the batches, and surviving a lack of memory."""

import functools
import gc
import logging
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import torch
import transformers

from shardlab.batch import tokenizing
from shardlab.batch.engines.layout import Replica
from shardlab.batch.engines.transformers import attention, decode, generate, labels
from shardlab.batch.engines.transformers.labels import Rounds, Thinking
from shardlab.batch.engines.transformers.sampling import Row
from shardlab.batch.labels.labeller import Labeller
from shardlab.batch.notes import Notify
from shardlab.batch.request import Answer, OnReady, Request, RowError, failed

WINDOW_ROWS = 4096  # that are sorted by length together
CACHE_SHARE = 2 / 3  # of the GPUs' free memory
# `generate` reads all prompts of a batch in one pass, so working memory limits its tokens.
GENERATE_BUDGET_ON_GPU = 16384
GENERATE_BUDGET_ON_CPU = 4096
_OUT_OF_MEMORY_TEXTS = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "CUBLAS_STATUS_ALLOC_FAILED",
)

Decoder = Callable[[Any, list[Row], int], Iterator[Row]]


def _quantization_config(replica: Replica, config: Any) -> Any:
    if replica.quantization == "int8":
        # Otherwise bitsandbytes logs a line for every multiplication.
        logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
        return transformers.BitsAndBytesConfig(load_in_8bit=True)
    compute_dtype = replica.dtype
    if compute_dtype == "auto":
        compute_dtype = config.dtype or "bfloat16"
    return transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=compute_dtype,
    )


def _model_class(config: Any) -> Any:
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    if (
        hasattr(config, "vision_config")
        and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    ):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _load(replica: Replica, config: Any) -> tuple[Any, Decoder]:
    """The model, and the decoding function that suits it."""
    # cuDNN's attention is the default on an H100. It plans anew for each shape, so at each step.
    torch.backends.cuda.enable_cudnn_sdp(False)
    trust = replica.trust_remote_code

    options: dict[str, Any] = {"dtype": replica.dtype, "trust_remote_code": trust}
    if replica.gpus:
        options["device_map"] = "auto"
    elif replica.quantization:
        options["device_map"] = "cpu"
    if replica.quantization:
        options["quantization_config"] = _quantization_config(replica, config)
    decoder: Decoder = generate.decode
    if attention.suits(config) and not trust:
        options["attn_implementation"] = attention.ATTENTION
        decoder = decode.decode

    return _model_class(config).from_pretrained(replica.folder, **options), decoder


def _end_tokens(model: Any, tokenizer: Any) -> set[int]:
    configured = model.generation_config.eos_token_id
    if not isinstance(configured, list):
        configured = [configured]
    return {*configured, tokenizer.eos_token_id} - {None}


def _reset_generation_config(model: Any, tokenizer: Any) -> None:
    """Remove the checkpoint's sampling settings and penalties, which the user did not ask for."""
    model.generation_config = transformers.GenerationConfig(
        bos_token_id=model.generation_config.bos_token_id,
        decoder_start_token_id=model.generation_config.decoder_start_token_id,
        pad_token_id=tokenizer.pad_token_id or 0,
        use_cache=True,
    )


def _cache_budget(model: Any, replica: Replica) -> int:
    """How many tokens of KV cache fit in the memory that is free after loading."""
    config = model.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    kv_heads = getattr(config, "num_key_value_heads", None) or heads
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // heads
    bytes_per_token = 2 * config.num_hidden_layers * kv_heads * head_dim * model.dtype.itemsize
    if not replica.gpus:
        return int(replica.cpu_cache_bytes // bytes_per_token)
    # The layers, and so the cache, are spread evenly. The fullest GPU sets the limit.
    gpus = len(replica.gpus)
    least_free_bytes = min(torch.cuda.mem_get_info(gpu)[0] for gpu in range(gpus))
    return int(CACHE_SHARE * least_free_bytes * gpus // bytes_per_token)


def _budget(model: Any, replica: Replica, decoder: Decoder) -> int:
    """How many tokens run at once."""
    if replica.batch_tokens:
        return replica.batch_tokens
    budget = _cache_budget(model, replica)
    if decoder is generate.decode:
        limit = GENERATE_BUDGET_ON_GPU if replica.gpus else GENERATE_BUDGET_ON_CPU
        return min(budget, limit)
    return budget


def _context(model: Any, replica: Replica) -> int | None:
    model_limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    limits = [limit for limit in (replica.max_model_len, model_limit) if limit]
    return min(limits, default=None)


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return any(text in str(error) for text in _OUT_OF_MEMORY_TEXTS)


class Engine:
    """Decodes rows, and halves its budget of tokens whenever memory runs out."""

    def __init__(self, model: Any, decoder: Decoder, budget: int, notify: Notify) -> None:
        self.model = model
        self.decoder = decoder
        self.budget = budget
        self.notify = notify

    def answers(self, rows: list[Row]) -> Iterator[Answer]:
        """A row fails for lack of memory only if it does so when it runs alone."""
        while rows:
            yield from self._attempt(rows)
            rows = [row for row in rows if not row.finish_reason]

    def _attempt(self, rows: list[Row]) -> Iterator[Answer]:
        longest = max(rows, key=lambda row: row.max_length)
        runs_alone = longest.max_length >= self.budget or len(rows) == 1
        attempted = [longest] if runs_alone else rows
        unreported = {row.request.row: row for row in attempted}
        try:
            for row in self.decoder(self.model, attempted, self.budget):
                del unreported[row.request.row]
                yield row.answer()
            return
        except (RuntimeError, MemoryError) as error:
            if not _is_out_of_memory(error):
                raise

        # Only outside the handler does the error no longer hold the tensors of the failed pass.
        gc.collect()
        torch.cuda.empty_cache()
        for row in unreported.values():
            row.restart()
        if runs_alone:
            longest.finish_reason = "error"
            yield failed(
                longest.request.row,
                f"Out of memory with this row alone ({longest.max_length:,} tokens). "
                "Run the same command with more memory, or shorten this row in a file of its own.",
            )
        else:
            attempted_tokens = sum(row.max_length for row in rows)
            self.budget = min(self.budget, attempted_tokens) // 2
            self.notify(f"Out of memory, so batches now hold at most {self.budget:,} tokens.")


def _note_slow_paths(model: Any, replica: Replica, decoder: Decoder, notify: Notify) -> None:
    if decoder is generate.decode:
        notify(
            f"This kind of model ({model.config.model_type}) runs through plain generate, "
            "which is slower."
        )
    devices = getattr(model, "hf_device_map", {}).values()
    if replica.gpus and ("cpu" in devices or "disk" in devices):
        notify(
            "Some layers did not fit on the GPUs, which is very slow. "
            "Try --quantization nf4, or more GPUs."
        )


def _windows(requests: Iterator[Request]) -> Iterator[list[Request]]:
    return iter(lambda: list(islice(requests, WINDOW_ROWS)), [])


def _texts(
    engine: Engine,
    requests: Iterator[Request],
    tokenizer: Any,
    end_tokens: set[int],
    context: int | None,
) -> Iterator[Answer]:
    for window in _windows(requests):
        rows = []
        for request in window:
            try:
                prompt = tokenizing.encode(request, tokenizer, tokenizing.SAMPLING)
                tokenizing.check_length(len(prompt), request.options["max_tokens"], context)
                rows.append(Row(request, prompt, tokenizer, end_tokens))
            except RowError as error:
                yield failed(request.row, error)
        yield from engine.answers(rows)


def _labels(
    engine: Engine,
    requests: Iterator[Request],
    tokenizer: Any,
    end_tokens: set[int],
    labeller: Labeller,
) -> Iterator[Answer]:
    read = labels.with_our_cache if engine.decoder is decode.decode else labels.with_generate
    reader = Engine(engine.model, read, engine.budget, engine.notify)
    thinking_row = functools.partial(Thinking, tokenizer=tokenizer, end_tokens=end_tokens)
    rounds = Rounds(reader.answers, engine.answers, thinking_row)
    has_own_decoder = engine.model.config.is_encoder_decoder
    for window in _windows(requests):
        steps = {}
        for request in window:
            try:
                prompt = tokenizing.encode(request, tokenizer, tokenizing.SAMPLING)
                continues_text = (
                    tokenizing.continues_text(request, tokenizer) and not has_own_decoder
                )
                steps[request.row] = labeller.steps(request, prompt, continues_text)
            except RowError as error:
                yield failed(request.row, error)
        yield from rounds.answers(steps)


def _facts(model: Any, replica: Replica, config: Any) -> dict[str, Any]:
    stored_format = (getattr(config, "quantization_config", None) or {}).get("quant_method")
    return {
        "software": [f"transformers {transformers.__version__}"],
        "number_type": str(model.dtype).removeprefix("torch."),
        "weight_format": replica.quantization or stored_format,
    }


def answers(
    replica: Replica, requests: Iterator[Request], notify: Notify, on_ready: OnReady
) -> Iterator[Answer]:
    trust = replica.trust_remote_code
    # The config comes first, because its error names a kind of model that transformers lacks.
    config = transformers.AutoConfig.from_pretrained(replica.folder, trust_remote_code=trust)
    tokenizer = transformers.AutoTokenizer.from_pretrained(replica.folder, trust_remote_code=trust)
    vocabulary = tokenizing.vocabulary(tokenizer)
    vocabulary.check_thinking(replica.thinking)
    model, decoder = _load(replica, config)
    end_tokens = _end_tokens(model, tokenizer)
    _reset_generation_config(model, tokenizer)
    _note_slow_paths(model, replica, decoder, notify)
    if not tokenizer.chat_template:
        notify(tokenizing.NO_TEMPLATE_NOTE)
    context = _context(model, replica)
    engine = Engine(model, decoder, _budget(model, replica, decoder), notify)
    gc.freeze()  # The libraries' millions of objects need never be searched for garbage again.
    gc.enable()
    on_ready(_facts(model, replica, config))

    if replica.choices:
        labeller = Labeller(
            vocabulary,
            replica.choices,
            replica.thinking,
            context,
            keeps_cache=True,
            exact_spelling=replica.exact_spelling,
        )
        return _labels(engine, requests, tokenizer, end_tokens, labeller)
    return _texts(engine, requests, tokenizer, end_tokens, context)
