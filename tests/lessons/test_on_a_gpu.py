"""What the lessons would do on a GPU, checked against the logs and findings of a real H100."""

import json
import re
from pathlib import Path

import nbformat
import pytest

from shardlab import serving
from shardlab.teaching import course_copy
from shardlab_dev.running import LESSONS

H100_LOGS = sorted((Path(__file__).parents[1] / "diagnosis/h100").glob("*.log"))
CUDNN_OFF = "torch.backends.cuda.enable_cudnn_sdp(False)"


def programs(lesson):
    """The code that runs in one process: each recipe, each written file, and the other cells."""
    apart, together = [], []
    for cell in nbformat.read(lesson, 4).cells:
        if "recipe" in cell.metadata.get("tags", []) or cell.source.startswith("%%writefile"):
            apart.append(cell.source)
        elif cell.cell_type == "code":
            together.append(cell.source)
    return [*apart, "\n".join(together)]


@pytest.mark.parametrize("lesson", LESSONS[1:], ids=lambda lesson: lesson.stem)
def test_whatever_calls_generate_switches_cudnns_attention_off_first(lesson):
    """Lesson 00 writes one short answer, and times nothing."""
    for program in programs(lesson):
        if "model.generate(" in program:
            assert CUDNN_OFF in program.partition("model.generate(")[0]


@pytest.mark.parametrize("log", H100_LOGS, ids=lambda log: log.stem)
def test_a_cell_that_wants_the_caches_size_gets_only_that_line(log):
    code = "\n".join(program for lesson in LESSONS for program in programs(lesson))
    patterns = re.findall(r'log_lines\([\w.]+, "([^"]*KV cache[^"]*)"', code)
    assert len(patterns) >= 2
    for pattern in patterns:
        (line,) = serving.log_lines(log, pattern)
        assert f"{serving.cache_tokens(log):,} tokens" in line


def test_a_learners_copy_has_the_recorded_runs_with_their_machine_and_method(tmp_path):
    course_copy.copy(tmp_path)
    recorded = json.loads((tmp_path / "notebooks/recorded.json").read_text())
    parts = recorded.keys() - {"about", "method", "machines"}
    assert parts == recorded["method"].keys()
    for part in parts:
        machine = recorded["machines"][recorded[part]["gpu"]]
        assert machine["hardware"]
        assert {"torch", "transformers", "vllm"} <= machine["versions"].keys()
