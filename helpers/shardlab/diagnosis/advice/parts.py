"""Which part of a job failed, by the frames of the error's traceback."""

import re
from dataclasses import dataclass

from shardlab.diagnosis.advice.remedies import advised_in, sentences


@dataclass(frozen=True)
class Part:
    place: str  # it completes "The traceback shows that this happened ..."
    frames: str  # a regular expression for a `File ...` line
    fix: str
    # The part has weights of its own, so even an exact message may be about it and not the model.
    has_weights: bool = False
    called: str = ""  # what a message's "model" means here


# Of those with weights, the first that has a frame wins. Of the others, the innermost does.
PARTS = (
    Part(
        "in speculative decoding, so it is about the draft model or its settings, "
        "and not about the main model",
        r"config/speculative\.py|/(?:v1|gpu)/spec_decode/|[_/](?:eagle3?|mtp|dflash2?|dspark)\.py"
        r"|/(?:medusa|mlp_speculator|candidate_generator)\.py"
        r"|in (?:create_speculative_config|propose_draft_token_ids)$",
        "The main model may work alone: start it without --speculative-config. To keep "
        "speculative decoding, take the draft model and the method that the model card names.",
        has_weights=True,
        called="draft model",
    ),
    Part(
        "in the code for a LoRA adapter, so the base model may be sound",
        r"vllm/lora/(?:worker_manager|model_manager|lora_model|models|peft_helper|utils)\.py"
        r"|vllm/lora/(?:ops|punica_wrapper)/|/peft/(?:config|utils/save_and_load)\.py"
        r"|in (?:set_lora|add_lora|load_lora_model|load_lora_adapter|init_static_loras"
        r"|load_adapter|inject_adapter)$",
        "Check that the adapter's folder has adapter_config.json and its weights, and that it was "
        "trained on this base model. Or merge it into the model with merge_and_unload(), and "
        "serve the result with no adapter.",
        has_weights=True,
    ),
    Part(
        "in the part that reads images, video or sound, and not in the language model",
        r"/(?:\w*siglip\w*|clip|\w*_vit|moonvit|radio|\w*vision_model|vit_attn_wrappers"
        r"|mm_encoder_attention|encoder_runner|(?:image|video)_processing_\w+)\.py"
        r"|vllm/multimodal/(?:processing/processor|profiling|media|budget|encoder_budget)"
        r"|in (?:embed_multimodal|get_multimodal_embeddings|_execute_mm_encoder"
        r"|_process_(?:image|video|audio)_input|get_image_features)$",
        "If you send only text, pass --language-model-only to vLLM. Otherwise allow fewer or "
        "smaller inputs (--limit-mm-per-prompt, or max_pixels in --mm-processor-kwargs). For a "
        "kernel's error, try --mm-encoder-attn-backend TORCH_SDPA.",
        has_weights=True,
    ),
    Part(
        "in the tokenizer, and not in the model's weights",
        r"/tokenization_\w+\.py|vllm/tokenizers/|transformers_utils/tokenizer|/mistral_common/",
        "Check that the tokenizer's files are whole, and that transformers is as new as the model "
        "card asks. For a fine-tuned or quantized copy, try the original model's tokenizer "
        "(--tokenizer in vLLM).",
    ),
    Part(
        "while FlashInfer compiled or fetched a kernel",
        r"/flashinfer/jit/",
        "Run vllm download-kernels on a login node, or load a CUDA toolkit of torch's version. "
        "Delete ~/.cache/flashinfer after a failed build. To do without FlashInfer, try "
        "<<VLLM_USE_FLASHINFER_SAMPLER=0 | and --attention-backend TRITON_ATTN>>.",
    ),
    Part(
        "in DeepGEMM, which compiles its kernels with nvcc as the job runs",
        r"/deep_gemm(?:_warmup)?(?:\.py|/)",
        "Export VLLM_USE_DEEP_GEMM=0, so that vLLM uses other kernels. To keep DeepGEMM, the job "
        "needs nvcc 12.9 or newer (CUDA_HOME).",
    ),
    Part(
        "while Triton compiled or loaded a kernel",
        r"/triton/(?:compiler/|runtime/(?:build|cache)\.py|backends/\w+/compiler\.py)",
        "Point TRITON_CACHE_DIR at an empty folder on the node's own disk. Triton also needs gcc, "
        "Python's headers, and the version of itself that torch asks for.",
    ),
    Part(
        "while torch.compile compiled the model",
        r"/_dynamo/(?:convert_frame|symbolic_convert|output_graph|exc|aot_compile)\.py"
        r"|/_inductor/(?:compile_fx|codecache|graph|scheduler|standalone_compile)\.py.*"
        r"in (?!__call__|run$|<lambda>)|compilation/(?:backends|compiler_interface)\.py.*"
        r"in (?:compile|load)$",
        "Try an empty folder as VLLM_CACHE_ROOT, in case the compile cache is stale. "
        "--enforce-eager skips compiling, at some cost in speed.",
    ),
    Part(
        "while vLLM recorded CUDA graphs, after the weights had loaded",
        r"in (?:capture_model|_capture_cudagraphs|profile_cudagraph_memory)$",
        "--enforce-eager skips the graphs, at some cost in speed.",
    ),
    Part(
        "in structured output, and not in the model",
        r"/structured_output/|/xgrammar/|/llguidance/|/outlines(?:_core)?/",
        "Try the request without its schema. Then simplify the schema, or choose another backend "
        "with --structured-outputs-config.",
    ),
    Part(
        "in the parser for tool calls or reasoning, and not in the model",
        r"vllm/(?:\w+/)*(?:tool_parsers|reasoning)/",
        "Use the parsers that the model card names for vLLM, in the vLLM version that it names.",
    ),
    Part(
        "in the connector that moves or offloads the KV cache",
        r"/kv_connector/v1/|/kv_offload/|/lmcache/|/nixl/",
        "Start without --kv-transfer-config and --kv-offloading-size. To keep the connector, "
        "install the version of its package that is made for this vLLM.",
    ),
)


def failed_part(frames: list[str], is_exact: bool) -> Part | None:
    """The part that the frames show. An exact message needs none, unless it has other weights."""
    for part in PARTS:
        if part.has_weights and any(re.search(part.frames, frame) for frame in frames):
            return part
    if is_exact:
        return None
    for frame in reversed(frames):
        for part in PARTS:
            if re.search(part.frames, frame):
                return part
    return None


def placed(part: Part, cause: str, fix: str, is_known: bool) -> tuple[str, str]:
    """Cause and fix for an error in this part. For an unknown error, the part's fix leads."""
    if part.called:
        cause = re.sub(r"\b([Tt]h(?:e|is)) model\b", rf"\1 {part.called}", cause)
    cause = f"{cause} The traceback shows that this happened {part.place}."
    first, second = (fix, part.fix) if is_known else (part.fix, fix)
    said = {advised.name for advised in advised_in(first)}
    further = []
    for sentence in sentences(second):
        names = {advised.name for advised in advised_in(sentence)}
        if not names or not names <= said or re.search("<[<?]", sentence):
            further.append(sentence)
    return cause, " ".join([first, *further])
