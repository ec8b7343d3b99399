"""Stage 5: how fast is a layout that fits, and what does it cost?"""

from shardlab.memory.fit import Fit
from shardlab.memory.inputs.load import Load
from shardlab.memory.speed import timing, work


def estimate(fit: Fit, load: Load) -> timing.Speed:
    """Count the work, then time it. `fit` must have room for a request."""
    return timing.of(work.of(fit, load))
