"""The context, where the user has left it to the planner."""

import bisect

from shardlab.memory.fit import Fit
from shardlab.memory.workloads import Counted

_STEP = 256
_WORKING_CONTEXT = 4096  # a layout that the planner chooses must hold this much


def for_choosing(workload: Counted) -> Counted:
    """The workload by which layouts are compared."""
    if not workload.has_open_context:
        return workload
    needed = max(_WORKING_CONTEXT, workload.load.least_context if workload.load else 0)
    return workload.with_context(min(workload.shape.max_context, needed))


def longest(fit: Fit, allow_tight: bool = False) -> int:
    """The workload's own context if that fits, else the longest shorter one that does, else 0."""
    workload = fit.workload
    accepted = ("fits", "tight") if allow_tight else ("fits",)
    if fit.verdict in accepted:
        return workload.context

    def is_too_long(context: int) -> bool:
        return fit.again(workload.with_context(context)).verdict not in accepted

    contexts = range(_STEP, min(workload.context, workload.shape.max_context + 1), _STEP)
    fitting = bisect.bisect(contexts, False, key=is_too_long)
    return contexts[fitting - 1] if fitting else 0


def _best(fit: Fit) -> int:
    load = fit.workload.load
    safe = longest(fit)
    if load is None:
        return max(safe, min(fit.workload.context, _STEP))
    if safe >= load.least_context:
        return safe
    # A short context refuses many of the requests. Give up the margin if that doubles the context.
    wanted = max(_WORKING_CONTEXT, load.least_context)
    if_tight = min(wanted, longest(fit, allow_tight=True))
    return max(load.tokens, if_tight if if_tight >= 2 * safe else safe)


def settled(fit: Fit) -> Fit:
    """`fit`, with an open context made as long as its layout allows."""
    if not fit.workload.has_open_context:
        return fit
    return fit.again(fit.workload.with_context(_best(fit)))
