"""The lessons' labs: each check runs what the learner wrote, and judges the result.

The modules import torch only inside their functions, because `lesson.start` must come first.
"""

from shardlab.exercises.labs import (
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
from shardlab.exercises.labs.lab import Judge, verdict

__all__ = ["LABS", "slow_job", "slow_model", "verdict"]

slow_job = slow_service.slow_job
slow_model = slow.slow_model

LABS: dict[str, Judge] = {
    "offline-model": download.judge,
    "size-a-model": sizing.judge,
    "memory-budget": budget.judge,
    "batching-loop": batching.judge,
    "slow-model": slow.judge,
    "room-for-a-crowd": crowd.judge,
    "split-attention": attention.judge,
    "two-nodes": two_nodes.judge,
    "own-tunnel": tunnel.judge,
    "waiting-time": waiting.judge,
    "broken-job": broken_job.judge,
    "good-labels": labelling.judge,
    "deal-experts": experts.judge,
    "slow-job": slow_service.judge,
}
