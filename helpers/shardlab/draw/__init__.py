"""The lessons' pictures.

Each function takes data, and returns an image that has alt text and names the data's source.
"""

from shardlab.draw.charts import bars, lines, stacked
from shardlab.draw.cluster_diagrams import cluster_map, job_anatomy, tunnel_routes
from shardlab.draw.experts import expert_choices
from shardlab.draw.kv_cache import growing_cache, paged_cache
from shardlab.draw.memory import device_map, memory_plan, quantized_weights
from shardlab.draw.model_parts import transformer
from shardlab.draw.padding import padding_waste, token_grid
from shardlab.draw.parallelism import replica_layouts, split_layer
from shardlab.draw.sliders import explorer
from shardlab.draw.timelines import timeline
from shardlab.draw.troubleshooting import decision_chart, log_map, three_questions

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
