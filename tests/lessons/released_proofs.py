"""What the lessons of the first release must show, where today's lessons show something else."""

import re
import shutil
from pathlib import Path

import lesson_proofs
import pytest
from lesson_proofs import numbers, planned_cpu_cache_tokens


def will_it_fit(text, pictures):
    pattern = r"calculated: +([\d,]+) parameters.*?measured here: ([\d,]+) parameters"
    by_hand, loaded = numbers(pattern, text)
    assert by_hand == pytest.approx(loaded, rel=1e-3)
    by_hand, held = numbers(r"so ([\d,]+) for 100 tokens\nmeasured here: ([\d,]+)", text)
    assert by_hand == held
    assert "the weights are 454 GiB" in text
    assert "FITS" in text


def why_is_it_slow(text, pictures):
    assert "calculated floor 34 ms" in text
    assert "calculated floor 45 ms" in text
    assert re.search("Four tokens pass.*Split by layers: busy", pictures)
    for cause in ("cache off", "half offloaded", "wrong dtype", "prefill counted"):
        assert cause in pictures
    assert "SDPA, best kernel" in pictures
    pattern = r"fixed shapes: (\d+).*?the default: +(\d+).*?static cache: +(\d+)"
    assert numbers(pattern, text) == [4, 2, 1]
    if shutil.which("g++"):
        assert "s to compile" in text
    one_tile, default = numbers(r"prompt tokens: one tile (\d+).*?2,048 pixels (\d+)", pictures)
    assert 64 < one_tile < 100 < 512 < default
    assert re.search("(?s)Paris.*Tokyo.*Rome.*Cairo.*from one replica: True", text)


def what_vllm_does(text, pictures):
    assert "Paris" in text
    assert "Tokyo" in text
    predicted, logged = numbers(r"whole blocks: ([\d,]+) tokens.*?KV cache size: ([\d,]+)", text)
    if "CPU KV cache" in text:
        assert predicted == logged
    else:
        assert predicted == pytest.approx(logged, rel=0.25)


def split_one_model(text, pictures):
    pattern = r"(?m)^(?:unsplit|TP \d|PP 2) +(.*)  log-probabilities differ by up to (\S+)"
    runs = re.findall(pattern, text)
    assert len(runs) == 3
    largest_gap = max(float(gap) for _, gap in runs)
    pattern = r"calculated: (unsplit.*); tokens, from vLLM's log: (.*) \("
    predicted, logged = re.findall(pattern, pictures)[0]
    assert predicted == logged
    if "on cpu: " not in text:
        assert largest_gap < 0.5
        return

    assert len({answer for answer, _ in runs}) == 1
    assert largest_gap < 0.01
    unsplit, tensor_parallel, pipeline = numbers(r"unsplit (\S+), TP 3 (\S+), PP 2 (\S+)", logged)
    assert unsplit == planned_cpu_cache_tokens(layers=30, tp=1)
    assert tensor_parallel == planned_cpu_cache_tokens(layers=30, tp=3)
    assert pipeline == planned_cpu_cache_tokens(layers=15, tp=1)


def several_nodes(text, pictures):
    assert "rank 0 is on node1" in text
    assert "rank 1 is on node2" in text
    assert "1: rank 1 in world size 2 is assigned as PP rank 1" in text
    assert re.search("The answer: .*Paris", text)
    # Another practice cluster may have a job of the same number, so take the folder's whole name.
    folder = re.findall(r"socket=/tmp/(vllm-\d+\.\w+)/", text)[0]
    assert not list(Path("/tmp").glob(f"{folder}*"))


def from_my_laptop(text, pictures):
    assert re.search(r"-J \S+@login:2222 .*@node1", text)
    assert re.search("Through the tunnel: .*Paris", text)
    assert re.search("with history: .*Biscuit", text)
    assert not re.search("alone: .*Biscuit", text)
    assert "/invocations" in text
    assert "streamed" in pictures


def more_people(text, pictures):
    assert text.count("KV cache size") == 2
    answered = [float(count) for count in re.findall(r"'replica \d': ([\d.]+)", text)]
    assert len(answered) == 2
    assert sum(answered) == 12
    assert min(answered) >= 3
    few, many = numbers(r" 4 users ([\d.]+) s.*24 users ([\d.]+) s", text)
    assert many > few
    assert "over the quota of 3" in text
    assert re.search(r"worker: vllm serve .*--headless", text)


def it_broke(text, pictures):
    first, last = numbers(r"these are errors: (\d+).* (\d+) \(", pictures)
    assert last - first > 20
    if "on cpu, in float32" in text:
        # The lesson's 8 MiB are then one block, which vLLM reserves, so it suggests no length.
        assert "Set --max-model-len (max_model_len in Python) lower." in text
    else:
        assert re.search(r"--max-model-len .* to \d+ or lower", text)
    one_line = " ".join(text.split())
    causes = ("1, 3, 9", "HF_HUB_OFFLINE", "ended as FAILED", "SIGKILL", "DUE TO TIME LIMIT")
    for cause in causes:
        assert cause in one_line
    assert "--time" in one_line
    assert re.search(r"Line 2 \(rank 2\)", text)
    assert "No fault found" not in text


def capstone(text, pictures):
    (saved,) = numbers(r"Cancelled with (\d+) of 120", text)
    assert 31 < saved < 120
    assert f"120 of 120 rows answered ({saved:.0f} by an earlier run)" in text
    assert "120 answers for 120 rows. Answered twice: 0." in text
    assert numbers(r"Quality: (\d+) of 40", text)[0] > 20
    files = "answers.jsonl answers.jsonl.progress batch.sbatch report.md sample_notes.csv submit.sh"
    assert files in text


PROOFS = lesson_proofs.PROOFS | {
    "01": will_it_fit,
    "04": why_is_it_slow,
    "05": what_vllm_does,
    "06": split_one_model,
    "07": several_nodes,
    "08": from_my_laptop,
    "09": more_people,
    "10": it_broke,
    "11": capstone,
}
