"""The lessons' labs: each check runs what the learner wrote, and judges the result.

The modules import torch only inside their functions, because `lesson.start` must come first.
"""

from . import (
    attention,
    batching,
    broken_job,
    budget,
    crowd,
    download,
    experts,
    labelling,
    sizing,
    slow,
    slow_service,
    tunnel,
    two_nodes,
    waiting,
)
from ._lab import Lab

__all__ = ["LABS", "Lab", "slow_job", "slow_model"]

slow_job = slow_service.slow_job
slow_model = slow.slow_model

LABS = {
    "offline-model": Lab(download.judge),
    "size-a-model": Lab(sizing.judge),
    "memory-budget": Lab(budget.judge),
    "batching-loop": Lab(batching.judge),
    "slow-model": Lab(slow.judge),
    "room-for-a-crowd": Lab(crowd.judge),
    "split-attention": Lab(attention.judge),
    "two-nodes": Lab(two_nodes.judge),
    "own-tunnel": Lab(tunnel.judge),
    "waiting-time": Lab(waiting.judge),
    "broken-job": Lab(broken_job.judge),
    "good-labels": Lab(labelling.judge),
    "deal-experts": Lab(experts.judge),
    "slow-job": Lab(slow_service.judge),
}
