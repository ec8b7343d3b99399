"""What each lesson's outputs must show. A proof gets the text, and the pictures' alt texts."""

import re
import shutil

import nbformat
import pytest

from shardlab import hardware, hub, memory
from shardlab_dev import running

FIRST_LESSON_WITH_VLLM = "05"
MOST_PRINTED_CHARACTERS = 20_000
CPU_CACHE_BYTES = 2**28
CPU_BLOCK_TOKENS = 128
FLOAT32_BYTES = 4


def outputs_of(notebook):
    outputs = []
    for cell in nbformat.read(notebook, 4).cells:
        outputs += cell.get("outputs", [])
    return outputs


def printed(notebook):
    parts = []
    for output in outputs_of(notebook):
        if output.get("text"):
            parts.append(output.text)
        else:
            parts.append(output.get("data", {}).get("text/plain", "") + "\n")
    return "".join(parts)


def alt_texts(notebook):
    texts = []
    for output in outputs_of(notebook):
        if "image/png" in output.get("data", {}):
            texts.append(output.metadata["image/png"]["alt"])
    return "\n".join(texts)


def numbers(pattern, text):
    found = re.search(pattern, text, re.DOTALL)
    assert found, f"{pattern!r} is not in:\n{text}"
    return [float(group.replace(",", "")) for group in found.groups()]


def where_am_i(text, pictures):
    assert "model.safetensors" in text
    assert re.search(r"A supercomputer is \w+", text)
    assert "Ready for offline use" in text


def will_it_fit(text, pictures):
    assert re.search(r"self_attn.k_proj.weight +\[\d+, \d+\]", text)
    by_hand, held = numbers(r"so ([\d,]+) for 100 tokens\nmeasured here: ([\d,]+)", text)
    assert by_hand == held
    calculated, logged = numbers(r"cache, tokens +(\S+) +(\S+)", text)
    assert calculated == pytest.approx(logged, rel=0.001)
    assert "overhead, GiB: Llama-3.1-8B" in pictures
    assert "the weights are 454 GiB" in text
    assert "FITS" in text
    assert "fields in the config" in pictures
    assert "KV cache grows" in pictures


def smaller_and_where(text, pictures):
    half, int8, nf4 = numbers(r"MiB: 16 bits ([\d,]+), int8 ([\d,]+), NF4 ([\d,]+)", pictures)
    assert half > int8 > nf4 > half / 4
    pattern = r"better\): 16 bits ([\d.]+), int8 ([\d.]+), NF4 (\d+\.?\d*)"
    half, int8, nf4 = numbers(pattern, pictures)
    assert int8 == pytest.approx(half, rel=0.1)
    assert half < nf4 < 2 * half
    assert re.search("speed, on one .*rest in main memory.*speed, here.*rest on disk", pictures)
    assert "disk has layers" in pictures
    assert "4 × L4: cpu has layers" in pictures
    assert "4 × A100-40GB: cpu" not in pictures


def many_prompts(text, pictures):
    right, left = re.findall(r"padded on the \w+:\n  (.*)", text)
    assert "Paris" in left
    assert right != left
    assert "3 of 3 answers are identical" in text
    assert "greedy answers were the same in two runs" in text
    assert re.search("recorded on one .* goes from 1 to .*measured here.* goes from 1 to", pictures)
    assert "out of memory with" in text
    assert "12 of 12 answers are as before" in text


def why_is_it_slow(text, pictures):
    pattern = r"step, %: here: transformers (\d+).*?Instruct (\d+).*?-8B (\d+).*?-32B (\d+)"
    here, small, llama, qwen = numbers(pattern, pictures)
    assert here > 0
    assert 3 * small < llama < qwen < 100
    assert numbers(r"almost no weights, a step still takes (\S+) ms", text)[0] > 0
    assert "H100, calculated: memory-bound up to a batch of 295" in text
    pattern = r"TPOT goes from (\S+) to (\S+); calculated floor goes from (\S+) to (\S+) "
    one_user, crowd, one_users_floor, crowds_floor = numbers(pattern, pictures)
    assert one_users_floor < one_user < crowd
    assert one_users_floor < crowds_floor < crowd
    assert re.search("2 tokens.*busy 25% of the time", pictures)
    assert re.search("Tokens pass.*Split by layers: busy", pictures)
    for cause in ("cache off", "half offloaded", "wrong dtype"):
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
    assert re.search(r"vLLM was [\d.]+ times as fast as transformers", text)
    assert "Tokyo" in text
    predicted, logged = numbers(r"whole blocks: ([\d,]+) tokens.*?KV cache size: ([\d,]+)", text)
    if "CPU KV cache" in text:
        assert predicted == logged
    else:
        assert predicted == pytest.approx(logged, rel=0.25)


def planned_cpu_cache_tokens(layers, tp):
    """The planner's cache size for a rank that holds `layers` layers of the small model."""
    shape = memory.describe(hub.SMALL_MODEL)
    tokens = CPU_CACHE_BYTES // (layers * shape.stack[0].cache.token_bytes(FLOAT32_BYTES, tp))
    return tokens // CPU_BLOCK_TOKENS * CPU_BLOCK_TOKENS


def split_one_model(text, pictures):
    (gap,) = numbers(r"log-probabilities differ by at most (\S+)\.\n", text)
    unsplit, tensor_parallel, pipeline = numbers(r".*?cache for (\S+) tokens" * 3, text)
    (tp,) = numbers(r"TP (\d): +cache for", text)
    assert tensor_parallel == pytest.approx(tp * unsplit, rel=0.01)
    assert pipeline == pytest.approx(2 * unsplit, rel=0.01)
    assert len(re.findall(r"parallel, \d ranks over \w+: differs", text)) == 2
    assert "TP over NVLink 17.9, TP over InfiniBand 215" in pictures
    if "on cpu: " not in text:
        assert gap < 0.5
        return

    assert "they wrote the same text" in text
    assert gap < 0.01
    assert tensor_parallel == planned_cpu_cache_tokens(layers=30, tp=3)
    assert pipeline == planned_cpu_cache_tokens(layers=15, tp=1)


def several_nodes(text, pictures):
    # The slides show these lines from the first to the last, so their order matters.
    assert "The script runs on node1\n0: node1\n1: node2\n" in text
    assert "0: double quotes: I am task 0\n1: double quotes: I am task 0\n" in text
    assert "0: single quotes: I am task 0\n1: single quotes: I am task 1\n" in text
    assert "worker, on node2 at 10.77.0.12 (eth0). The first node is at 10.77.0.11." in text
    assert re.search("The answer came through node1 and node2: .*Paris", text)


def from_my_laptop(text, pictures):
    assert re.search(r"-J \S+@login:2222 .*@node1", text)
    assert re.search("Through your tunnel, the model says: .*Paris", text)
    assert re.search("with history: .*Biscuit", text)
    assert not re.search("alone: .*Biscuit", text)
    assert "/invocations" in text
    assert "streamed" in pictures


def more_people(text, pictures):
    answered = numbers(r"on each replica: \[(\S+), (\S+)\]", text)
    assert sum(answered) == 12
    assert min(answered) >= 3
    few, many = numbers(r"waiting in the queue goes from (\S+) to (\S+);", pictures)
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
    assert "DUE TO TIME LIMIT" in one_line
    assert re.search("The repaired job answers: .*Paris", text)
    assert "--time" in one_line
    assert re.search(r"Line 2 \(rank 2\)", text)
    assert "No fault found" not in text


def capstone(text, pictures):
    assert numbers(r"(\d+) responses are a bare number", text)[0] < 5
    assert numbers(r"chosen at random:\n +\d+ +(\d+)%  1\n", text)[0] > 90
    assert "All labels together had only" in text
    assert re.search(r"198 of 200 rows answered \(198 by an earlier run\)(?s:.*)Skipped: 2", text)
    assert numbers(r"(\d+)% of 198 are right", text)[0] > 75
    for column, topic in enumerate(("crime", "housing", "pollution", "traffic")):
        assert numbers(rf"(?m)^{topic}(?: +\d+){{{column}}} +(\d+)", text)[0] > 20
    assert re.search(r"skipped the empty ones. The model was .*revision [0-9a-f]{40}", text)
    assert numbers(r"The least confident quarter holds (\d+)%", text)[0] > 35


def experts(text, pictures):
    assert "1.33 billion parameters, of which 0.43 are active" in text
    pattern = r"measured here goes from (\S+) to (\S+); .*? goes from 8 to (\S+) "
    one_request, batch, at_random = numbers(pattern, pictures)
    assert one_request == 8
    assert 24 < batch < at_random
    alone, crowd = numbers(r" 1 at once: .*?(\S+) times.*?16 at once: .*?(\S+) times", text)
    assert alone > 2 * crowd > 2
    pattern = r"in a step: 1 at once, MoE (\S+), .*? 16 at once, MoE (\S+),"
    assert numbers(pattern, pictures) == pytest.approx([3.35, 20.2], rel=0.01)
    assert len(re.findall(r"\w visits (?:\d+, ){7}\d+", pictures)) > 8
    assert re.search("The server answers: .*Paris", text)
    for formula, planner in re.findall(r"our formula (\S+), planner (\S+)", text):
        assert float(formula) == pytest.approx(float(planner), rel=0.1)
    assert text.count("our formula") == 2


def how_fast(text, pictures):
    efficiencies = [float(value) for value in re.findall(r"ours (\S+), the planner's", text)]
    assert len(efficiencies) == 3
    assert all(0.3 < value < 1 for value in efficiencies)
    short, long = numbers(
        r"128 tokens: .*?efficiency (\S+).*8,000 tokens: .*?efficiency (\S+)", text
    )
    assert short < long
    (ridge,) = numbers(r"the two times are equal at (\d+) tokens", pictures)
    no_cache, chat = numbers(
        r"of 0 goes from \S+ to (\S+);.*? of 1,000 goes from \S+ to (\S+);", pictures
    )
    assert chat < ridge < no_cache
    curve = r"recorded goes from (\S+) to (\S+); our estimate goes from (\S+) to (\S+) "
    ends = numbers(curve, pictures)
    assert ends[2:] == pytest.approx(ends[:2], rel=0.2)
    assert numbers(r"Qwen3-32B, 128 at a time, \d+ preemptions ([\d.]+)", pictures)[0] < 0.7
    assert numbers(r"A3B, 1 at a time, 0 preemptions ([\d.]+)", pictures)[0] > 2
    expected, published = numbers(r"TP 4 should take (\S+) ms. Published: (\S+) ms", text)
    assert expected == pytest.approx(published, rel=0.05)
    rows = re.findall(r"(?m)^TP \d, +\d+ at a time +(\S+) +(\S+)$", text)
    assert len(rows) == 6
    for published, planner in ([float(n.replace(",", "")) for n in row] for row in rows):
        assert planner == pytest.approx(published, rel=0.2)
    assert re.search(r"we estimate \d+ GPU-hours", text)


def slow_server(text, pictures):
    assert re.search(r"Successful requests: +640?\b", text)
    assert "KV cache too small for the load" in text
    before, limited = numbers(r"preemptions: before (\d+), --max-num-seqs \d+ (\d+)", pictures)
    assert before > limited == 0
    assert re.search(r"Waiting: [1-9]\d* reqs, GPU KV cache usage: 100", text)
    assert re.search(
        r"preemptions: 1 at once: \S+ tokens 0,.* tokens [1-9].*÷ the planner", pictures
    )
    assert "With our solution: The cause was" in text
    assert "sends: PP 2 7.86, TP 2 94.4" in pictures
    pattern = r"of 64 tokens: copy, plain (\d+), copy, n-gram (\d+),.* story, n-gram (\d+)"
    plain, copy, story = numbers(pattern, pictures)
    assert plain == 0
    assert copy > max(16, 2 * story)


def first_day(text, pictures):
    assert re.search(r"first login: \S+/hf\nsecond login: no hf", text)
    assert re.search(r"2\d\dM\t\S+/scratch\n\S+: 1 of 100 MB used", text)
    assert "Hub: no\nwithout --bind: nothing\nwith --bind: hub" in text
    assert re.search("vLLM answered from a container .*Paris", text)
    for from_the_site in ("--partition=gpu", "module load Apptainer", "/project/scratch/"):
        assert from_the_site in text


def my_own_code(text, pictures):
    assert re.search(r"'seed': 7}\n(.+)\n\1\n{'temperature': 0}\n(.+)\n\2\n", text)
    assert not re.search(r"(?m)^{}\n(.+)\n\1\n", text)
    assert re.search(r"guided_json: +.[^{].*\nresponse_format: .{.*topic", text)
    pattern = r"valid JSON (\d+), right topic (\d+), quote is in the ticket (\d+)"
    valid, right, quoted = numbers(pattern, pictures)
    assert 20 <= valid > right
    assert text.count("\nquote:  ") == min(2, valid - quoted)
    assert quoted > valid / 2
    assert re.search(r"job_state\(job_id=4711\)\nresult: .*\nanswer: .*(?i:pending)", text)
    assert re.search(r"With our solution: [5-8] of 8 rows .* ended by itself", text)


def good_enough(text, pictures):
    assert "320 rows, of which 280 have a label" in text
    assert re.search(r"weights: [48] bits, type int", text)
    (accuracy,) = numbers(r"reference +([\d.]+)%", text)
    assert accuracy > 70
    (varied,) = numbers(r"without quantization\s+changed (\d+) of 320", text)
    (quantized,) = numbers(r"\nW\w+ +[\d.]+% +\S+ +\S+ +(\d+)", text)
    assert varied <= quantized < 100
    (p_value,) = numbers(r"135M +wins[^\n]* p = (\S+),", text)
    assert p_value < 0.05
    assert re.search(r"revision [0-9a-f]{40}\) in vLLM \d", text)
    pattern = (
        r"reference: [^;]* (\S+) GPU-hours;.* W\w+: [^;]* (\S+) GPU-hours;.* (\S+) GPU-hours \("
    )
    of_reference, of_quantized, of_small = numbers(pattern, pictures)
    assert of_small < 0.8 * of_reference < of_quantized  # quantizing saves few GPU-hours


PROOFS = {
    "00": where_am_i,
    "01": will_it_fit,
    "02": smaller_and_where,
    "03": many_prompts,
    "04": why_is_it_slow,
    "05": what_vllm_does,
    "06": split_one_model,
    "07": several_nodes,
    "08": from_my_laptop,
    "09": more_people,
    "10": it_broke,
    "11": capstone,
    "12": experts,
    "13": how_fast,
    "14": slow_server,
    "15": first_day,
    "16": my_own_code,
    "17": good_enough,
}


def run_cleanly(notebook, env=None, opens_a_port=False):
    """Run a learner's copy of a lesson, which must pass, stay private and leave nothing."""
    run = running.run_in_place(notebook, env)
    assert run.passed, run.report
    assert run.left_running == []
    assert opens_a_port or run.open_ports == set()


def run_whole(notebook, unavailable, opens_a_port=False):
    """Run a learner's copy of a lesson, in which each check must run and each solution pass."""
    if notebook.name[:2] >= FIRST_LESSON_WITH_VLLM and not hardware.vllm_folders():
        unavailable("vLLM needs Linux")
    cells = nbformat.read(notebook, 4).cells
    tags = [tag for cell in cells for tag in cell.metadata.get("tags", [])]

    run_cleanly(notebook, opens_a_port=opens_a_port)
    text = printed(notebook)
    if "local processes instead" in text or re.search("(?i)no pretend laptop", text):
        unavailable("the lesson passed, but the practice cluster or its sshd cannot start here")
    if "Apptainer does not run" in text:
        unavailable("the lesson passed, but with no container; see make test-tools")
    assert text.count("Not tried yet") == tags.count("exercise") + tags.count("lab")
    assert text.count("With our solution: ") == tags.count("lab")
    assert len(text) < MOST_PRINTED_CHARACTERS, "the lesson prints too much"


def run_and_prove(notebook, unavailable, proofs=PROOFS):
    """Run a learner's copy of a lesson, and check its outputs against the lesson's proof."""
    run_whole(notebook, unavailable)
    proofs[notebook.name[:2]](printed(notebook), alt_texts(notebook))
