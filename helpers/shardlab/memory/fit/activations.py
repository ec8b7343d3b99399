"""The tensors that exist only while a step runs."""

from shardlab.memory.fit import runner
from shardlab.memory.weights import mxfp4
from shardlab.memory.weights.sizes import Ranks
from shardlab.memory.workloads import Counted
from shardlab.models.kv_caches import Compressed
from shardlab.models.shape import Layer, Shape, Tensor
from shardlab.plumbing.units import MIB
from shardlab.vllm.engine_options import GPU_BLOCK_TOKENS

NUMBER_BYTES = 2
_USUAL_MLP_RATIO = 4  # of the feed-forward width to the hidden size
# Tensors of the hidden size: the embeddings, the residual, and a part's input and output.
_HIDDEN_COPIES = 4
_HIDDEN_COPIES_IF_COMPILED = 5  # each compiled piece also holds on to its input
_SAMPLER_BYTES_PER_LOGIT = 15  # the logits, their float32 copy, and the sort for top-p
_LEAST_COMPRESSED_HEADS = 64
_MOST_UNPACKED_TOKENS = 64 * 1024
_INDEX_SCORES = 512 * MIB  # sparse attention scores a prompt's tokens in parts of this size
_FIRST_VERSION_THAT_TUNES_WHILE_COMPILING = (0, 12)
_FIRST_VERSION_THAT_KEEPS_EXPERT_BUFFERS = (0, 13)


def _up_projections(shape: Shape, routed: bool) -> list[Tensor]:
    found = []
    for tensor in shape.distinct_tensors:
        is_counted = tensor.name.endswith("up_proj") and tensor.columns > 1
        if is_counted and (tensor.expert == "routed") == routed:
            found.append(tensor)
    return found


def _in_experts(shape: Shape, ranks: Ranks) -> float:
    """The numbers for one token. Every GPU gets the tokens of all the replicas.

    vLLM has two buffers with a row for each of a token's experts, wherever those are.
    """
    numbers: float = 0
    for up in _up_projections(shape, routed=True):
        width = up.rows if shape.whole_experts else up.rows / ranks.of_experts
        numbers = ranks.replicas * up.active * (max(width, up.columns) + max(2 * width, up.columns))
    return numbers


def _in_mlp(shape: Shape, tp: int) -> float:
    """The numbers for one token: the gate's and up's outputs, and their product."""
    widths = [up.rows for up in _up_projections(shape, routed=False)]
    is_counted = bool(_up_projections(shape, routed=True))
    return 3 * max(widths, default=0 if is_counted else _USUAL_MLP_RATIO * shape.hidden_size) / tp


def _in_attention(layer: Layer, tp: int) -> float:
    """The numbers for one token: the projections, their rotated or convolved copies, the result."""
    numbers: float = 0
    if isinstance(layer.cache, Compressed):  # its kernel pads the queries and the result
        numbers = 2 * _LEAST_COMPRESSED_HEADS * layer.cache.head_dim
    for tensor in layer.tensors:
        if tensor.columns == 1 or tensor.name.endswith(("up_proj", "gate_proj", "down_proj")):
            continue
        if tensor.split == "rows":
            numbers += 2 * tensor.rows / min(tp, tensor.most_parts or tp)
        elif tensor.split == "columns":
            numbers += tensor.columns / tp
    return numbers


def _keeps_expert_buffers(workload: Counted, ranks: Ranks) -> bool:
    is_divided_up = workload.shape.whole_experts or ranks.replicas > 1
    if (
        mxfp4.uses_triton(workload.weights, workload.gpu) and not is_divided_up
    ):  # one call, with buffers of its own
        return False
    return workload.version >= _FIRST_VERSION_THAT_KEEPS_EXPERT_BUFFERS


def kept_for_experts(workload: Counted, ranks: Ranks) -> float:
    """The bytes of the experts' buffers, where vLLM keeps them between steps."""
    if not _keeps_expert_buffers(workload, ranks):
        return 0
    _, tokens = runner.batch_limits(workload)
    return tokens * _in_experts(workload.shape, ranks) * NUMBER_BYTES


def token_bytes(workload: Counted, ranks: Ranks) -> float:
    """One token at the widest point of a layer in vLLM, without the buffers that are kept."""
    shape = workload.shape
    widths = [_in_mlp(shape, ranks.tp)]
    widths += [_in_attention(layer, ranks.tp) for layer in shape.layer_of_each_cache]
    if not _keeps_expert_buffers(workload, ranks):
        widths.append(_in_experts(shape, ranks))
    copies = _HIDDEN_COPIES_IF_COMPILED if _is_compiled(workload) else _HIDDEN_COPIES
    return (max(widths) + copies * shape.hidden_size) * NUMBER_BYTES


def _is_compiled(workload: Counted) -> bool:
    has_compiler = workload.version >= runner.FIRST_VERSION_WITH_V1_ENGINE
    return has_compiler and not workload.options.enforce_eager


def _unpacked_latents(workload: Counted, tp: int) -> float:
    """Latent attention unpacks the keys and values of earlier tokens, many thousands at a time."""
    if workload.version < runner.FIRST_VERSION_WITH_V1_ENGINE:
        return 0
    tensors = workload.shape.distinct_tensors
    counted = [tensor for tensor in tensors if tensor.columns > 1]
    width = max((tensor.rows for tensor in counted if tensor.name.endswith("kv_b_proj")), default=0)
    requests, _ = runner.batch_limits(workload)
    wanted = max(8 * workload.context, 4 * requests * GPU_BLOCK_TOKENS)
    return min(wanted, _MOST_UNPACKED_TOKENS) * width / tp * NUMBER_BYTES


def _while_compiling(workload: Counted, ranks: Ranks) -> float:
    """The compiler times its kernels on random inputs, and one input is the embedding table.

    That happens inside vLLM's measurement, unless the compiled model is cached from before.
    """
    shape = workload.shape
    tunes = _is_compiled(workload) and workload.version >= _FIRST_VERSION_THAT_TUNES_WHILE_COMPILING
    if not tunes or shape.tower:  # with images, the table is read outside the compiled part
        return 0
    _, tokens = runner.batch_limits(workload)
    outputs = 2 * tokens * shape.hidden_size * NUMBER_BYTES  # the embeddings, and their norm
    # The experts' buffers do not exist yet, so this uses their room first.
    return workload.weights.table / ranks.tp + outputs - kept_for_experts(workload, ranks)


def _while_sampling(workload: Counted) -> float:
    shape = workload.shape
    requests, tokens = runner.batch_limits(workload)
    logits = requests * shape.vocab_size
    if runner.is_second(workload) and not runner.has_growing_cache(workload):
        # Here vLLM measures greedy requests, whose logits are not copied.
        return (logits + tokens * shape.hidden_size) * NUMBER_BYTES
    return logits * _SAMPLER_BYTES_PER_LOGIT


def peak_in_vllm(workload: Counted, ranks: Ranks, is_first: bool, is_last: bool) -> float:
    """The peak that vLLM measures as it starts, on a GPU of the first, last or another stage."""
    _, tokens = runner.batch_limits(workload)
    of_index = _INDEX_SCORES if workload.shape.is_sparse else 0
    for_context = max(of_index, _unpacked_latents(workload, ranks.tp))
    return max(
        tokens * token_bytes(workload, ranks) + for_context,
        _while_compiling(workload, ranks) if is_first else 0,
        _while_sampling(workload) if is_last else 0,
    )


def row_in_transformers(shape: Shape, context: int) -> float:
    """The activations of one prompt. `generate` runs all of them through each layer at once."""
    widest = max(_in_mlp(shape, tp=1), _in_experts(shape, Ranks()))
    return context * (widest + _HIDDEN_COPIES * shape.hidden_size) * NUMBER_BYTES
