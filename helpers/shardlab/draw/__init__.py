"""The lessons' pictures.

Each function takes data, and returns an image that has alt text and names the data's source.
"""

from shardlab.draw.anatomy import growing_cache, transformer
from shardlab.draw.charts import bars, lines, stacked
from shardlab.draw.diagrams import (
    cluster_map,
    decision_chart,
    job_anatomy,
    replica_layouts,
    split_layer,
    tunnel_routes,
)
from shardlab.draw.experts import expert_choices
from shardlab.draw.logs import log_map, three_questions
from shardlab.draw.memory import device_map, memory_plan, paged_cache, quantized_weights
from shardlab.draw.padding import padding_waste, token_grid
from shardlab.draw.sliders import explorer
from shardlab.draw.timelines import timeline

__all__ = [
    "bars",
    "cluster_map",
    "decision_chart",
    "device_map",
    "expert_choices",
    "explorer",
    "growing_cache",
    "job_anatomy",
    "lines",
    "log_map",
    "memory_plan",
    "padding_waste",
    "paged_cache",
    "quantized_weights",
    "replica_layouts",
    "split_layer",
    "stacked",
    "three_questions",
    "timeline",
    "token_grid",
    "transformer",
    "tunnel_routes",
]
