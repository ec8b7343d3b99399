"""A fix takes account of the flags and variables that the log shows."""

import pytest

from shardlab.diagnosis import explain_text
from shardlab.diagnosis.advice import parts
from shardlab.diagnosis.advice.remedies import advised_in, fitted
from shardlab.diagnosis.catalogue import entries
from shardlab.diagnosis.reading import blocks
from shardlab.diagnosis.reading.arguments import Given, Setting

STUCK = "TimeoutError: RPC call to execute_model timed out."
NO_CACHE = "ValueError: No available memory for the cache blocks."
ALREADY = "The log shows that the job already had "


def arguments(**values):
    return f"(APIServer pid=1) INFO 05-02 10:00:00 [utils.py:9] non-default args: {values}"


def config(text):
    return f"INFO 05-02 10:00:00 [core.py:9] Initializing an engine (v0.32.0) with config: {text}"


def fix_for(*lines):
    return explain_text("\n".join(lines) + "\n")[0].fix


def advice_in(fix):
    """The fix without its sentences about what the job had."""
    if fix.startswith(ALREADY):
        fix = fix.partition("). ")[2]
    return fix.partition(" This run had ")[0]


@pytest.mark.parametrize(
    "evidence",
    [
        arguments(model="m", enforce_eager=True),
        config("model='m', speculative_config=None, enforce_eager=True, seed=0"),
        "INFO 05-02 10:00:00 [a.py:1] args: Namespace(model='m', enforce_eager=True)",
        "+ srun vllm serve m --enforce-eager --port 8000",
        "vllm serve m \\\n  -tp 2 \\\n  --enforce_eager",
        "Starting: ['vllm', 'serve', 'm', '--enforce-eager']",
        "python -m vllm.entrypoints.openai.api_server --model m --enforce-eager",
        "job.sh: serving with apptainer exec --nv a.sif vllm serve m --enforce-eager",
        '  File "a.py", line 1, in <module>\n    llm = LLM("m", enforce_eager=True)',
    ],
)
def test_a_flag_that_was_given_is_named_and_the_next_remedy_follows(evidence):
    fix = fix_for(evidence, STUCK)
    assert fix.startswith(f"{ALREADY}--enforce-eager (line ")
    assert "--enforce-eager" not in advice_in(fix)
    assert "try --disable-custom-all-reduce and NCCL_P2P_DISABLE=1, one at a time." in fix


@pytest.mark.parametrize(
    "lines",
    [
        [config("model='m', enforce_eager=False")],
        [arguments(speculative_config={"enforce_eager": True})],
        [config("model='m', speculative_config=SpeculativeConfig(enforce_eager=True)")],
        ["INFO 05-02 10:00:00 [a.py:1] If it hangs, try vllm serve m --enforce-eager"],
        ["WARNING 05-02 10:00:00 [a.py:1] export NCCL_P2P_DISABLE=1 may help"],
        ["+ export NCCL_P2P_DISABLE=1", "+ unset NCCL_P2P_DISABLE"],
        ["+ export NCCL_P2P_DISABLE=0"],
        [arguments(enforce_eager=True), config("model='m', enforce_eager=True"), arguments(seed=1)],
        ["+ vllm serve m --enforce-eager", arguments(enforce_eager=True), "+ vllm serve m"],
        ["+ vllm serve m --enforce-eager", arguments(enforce_eager=True), arguments(seed=1)],
    ],
)
def test_advice_a_draft_and_an_earlier_start_give_this_job_no_flag(lines):
    assert fix_for(*lines, STUCK) == fix_for(STUCK)


def test_a_later_start_does_not_change_the_fix_for_an_earlier_one():
    assert fix_for(STUCK, arguments(enforce_eager=True)) == fix_for(STUCK)


@pytest.mark.parametrize(
    "evidence",
    [
        "+ export NCCL_P2P_DISABLE=1",
        "NCCL_P2P_DISABLE=1 vllm serve m",
        "docker run -e NCCL_P2P_DISABLE=1 image",
        "n:1:1 [0] NCCL INFO NCCL_P2P_DISABLE set by environment to 1.",
    ],
)
def test_a_variable_that_was_set_is_not_advised(evidence):
    fix = fix_for(evidence, STUCK)
    assert fix.startswith(f"{ALREADY}NCCL_P2P_DISABLE=1 (line 1). ")
    assert "NCCL_P2P_DISABLE" not in advice_in(fix)


def test_arguments_count_in_later_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 200)
    fix = fix_for(*["waiting"] * 99, arguments(enforce_eager=True), *["loading"] * 99, STUCK)
    assert fix.startswith(f"{ALREADY}--enforce-eager (line 100). ")


def test_a_value_is_raised_only_where_there_is_room():
    low = fix_for(arguments(gpu_memory_utilization=0.8), NO_CACHE)
    assert low.startswith("Raise --gpu-memory-utilization")
    assert low.endswith("This run had --gpu-memory-utilization 0.8.")
    high = fix_for(arguments(gpu_memory_utilization=0.97), NO_CACHE)
    assert high.startswith(f"{ALREADY}--gpu-memory-utilization 0.97 (line 1). Lower --max-model")


def test_a_flag_that_was_not_passed_need_not_be_left_out():
    error = "ValueError: odd awq layer"
    assert "out --quantization" in fix_for(arguments(quantization="awq"), error)
    assert "out --quantization" in fix_for(error)
    assert "out --quantization" not in fix_for(arguments(model="m"), error)


def test_the_messages_own_advice_is_not_repeated_if_it_was_followed():
    error = "ValueError: odd. Please pass --enable-odd."
    assert "--enable-odd" in fix_for(error)
    assert "--enable-odd" not in fix_for(arguments(enable_odd=True), error)


def test_a_warning_does_not_advise_the_cache_type_that_is_in_use():
    load = "Running: 9 reqs, Waiting: 9 reqs, GPU KV cache usage: 99.0%"
    log = "\n".join([arguments(kv_cache_dtype="fp8"), load, load])
    (warning,) = explain_text(log).warnings
    assert "fp8" not in advice_in(warning.fix)
    assert "more GPUs" in warning.fix


def test_no_secret_comes_back_among_the_values():
    error = "openai.AuthenticationError: Error code: 401"
    assert "sesame" not in fix_for("+ vllm serve m --api-key sesame", error)
    assert "sesame" not in fix_for(arguments(api_key="sesame"), error)


def test_no_fix_advises_what_was_given_or_loses_another_flag_with_it():
    fixes = [entry.filled({})[1] for entry in entries() if entry.kind != "harmless"]
    fixes += [part.fix for part in parts.PARTS]
    # Each of these goes with the other, on another platform or in a sentence about both.
    alternatives = {"nv", "rocm", "gpus", "no_home", "cleanenv", "PYTHONUTF8", "LC_ALL"}
    faults = []
    for fix in fixes:
        settings = list(advised_in(fitted(fix, Given())))
        for setting in settings:
            given = Given({setting.name: Setting(setting.value, 1)})
            left = list(advised_in(advice_in(fitted(fix, given))))
            lost = {one.name for one in settings if one.test == "is"} - {one.name for one in left}
            if any(one.is_followed(given) for one in left) or lost - alternatives - {setting.name}:
                faults.append((setting.flag, lost, fix))
    assert faults == []


def test_the_jobs_own_options_are_suspected_only_where_the_message_leaves_room():
    options = arguments(speculative_config={"method": "mtp"}, kv_cache_dtype="fp8")
    crash = "RuntimeError: CUDA error: an illegal memory access was encountered"
    assert "without --speculative-config, then without --kv-cache-dtype." in fix_for(options, crash)
    assert "--speculative-config" not in fix_for(options, "OSError: Disk quota exceeded")
    defaults = config("model='m', speculative_config=None, decode_context_parallel_size=1")
    assert fix_for(defaults, crash) == fix_for(crash)
