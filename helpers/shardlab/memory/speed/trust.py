"""How far a speed can be trusted. `python -m shardlab_dev.fit_speed` finds the two ranges."""

from collections.abc import Iterator

from shardlab.memory.fit import Fit
from shardlab.memory.speed.work import Work

# Of the runs left out of a fitting, 85% lie between these multiples of the estimate.
RANGE = (0.56, 1.35)
# For `Work.is_well_known`. No such run was slower, whether it was fitted or not.
NARROW_RANGE = (0.79, RANGE[1])
# Those with enough published runs behind the constants.
FITTED_GPUS = frozenset(
    {
        "A100-40GB",
        "A100-80GB",
        "H100-80GB",
        "H200",
        "B200",
        "MI300X",
        "RTX-4090",
        "RTX-5090",
        "RTX-PRO-6000",
    }
)
_EXTRAPOLATED_WIDENING = (0.5, 1.2)  # a judgement: what the model lacks mostly costs time
SEVERAL_NODES = "several nodes"


def _unlike_the_runs(fit: Fit) -> Iterator[str]:
    workload = fit.workload
    if workload.gpu.name not in FITTED_GPUS:
        yield f"the {workload.gpu.name}"
    if fit.pp > 1:
        yield "pipeline stages"
    if fit.ranks.replicas > 1:
        yield "replicas that share experts"
    if fit.spans_nodes:
        yield SEVERAL_NODES
    if "fp4" in workload.weights.precision and workload.weights.precision != "mxfp4":
        yield "NVFP4"
    if workload.options.enforce_eager:
        yield "--enforce-eager"


def extrapolated(fit: Fit) -> tuple[str, ...]:
    """What this layout has, and the fitted runs lack."""
    return tuple(_unlike_the_runs(fit))


def likely_range(work: Work) -> tuple[float, float]:
    """The real speed is likely between these two multiples of the estimate."""
    if extrapolated(work.fit):
        return RANGE[0] * _EXTRAPOLATED_WIDENING[0], RANGE[1] * _EXTRAPOLATED_WIDENING[1]
    return NARROW_RANGE if work.is_well_known else RANGE
