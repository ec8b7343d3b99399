"""Which line is the root cause. The logs are made up, around the programs' real messages."""

import re

import pytest

from shardlab.cluster.job_progress import ending
from shardlab.diagnosis import explain_text
from shardlab.serving import failure

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
RESET = "[rank0]: RuntimeError: Connection reset by peer"
ENGINE = "(APIServer pid=1) RuntimeError: Engine core initialization failed. See root cause above."
STARTED = "INFO:     Application startup complete."
ANSWERED = 'INFO:     10.0.0.1:4000 - "POST /v1/completions HTTP/1.1" 200 OK'
TRACEBACK = "Traceback (most recent call last):"
CHAIN = "\nDuring handling of the above exception, another exception occurred:\n"
LIMIT = (
    "slurmstepd: error: *** JOB 7 ON node1 CANCELLED AT 2026-05-02T10:00:00 DUE TO TIME LIMIT ***"
)
CANCELLED = LIMIT.replace(" DUE TO TIME LIMIT", "")
DIED = (
    "1: ERROR 05-02 10:00:00 [multiproc_executor.py:315] "
    "Worker proc VllmWorker-1 died unexpectedly (exit code: {}), x"
)
STEP = "srun: Job 7 step creation temporarily disabled, retrying (Requested nodes are busy)"
NCCL = "INFO 05-02 10:00:00 [pynccl.py:70] vLLM is using nccl==2.27.3"
OLD_DRIVER = (
    "a.py:9: UserWarning: CUDA initialization: "
    "The NVIDIA driver on your system is too old (found version 1)"
)
TOKENS = "Token indices sequence length is longer than 512. This will result in indexing errors"
TOO_LONG = (
    "ERROR 05-02 10:00:00 [serving.py:9] "
    "ValueError: This model's maximum context length is 512 tokens."
)
STEP_ENDED = CANCELLED.replace("JOB 7", "STEP 7.0")
IB = "n:1:1 [0] misc/ibvwrap.cc:9 NCCL WARN Call to ibv_reg_mr failed"
LAYOUT = "Another error about the parallel layout"
KILLED = "A process was killed by SIGKILL"


def explain(*lines):
    return explain_text("\n".join(lines) + "\n")


# In each, > marks the line that should be named.
FAILURES = {
    "a cause after another rank's symptom": (
        [RESET, f">[rank1]: {OOM}", ENGINE],
        "GPU out of memory",
    ),
    "an unknown error before a timeout": (
        [">[rank1]: KeyError: 'x'", "", "", "RuntimeError: NCCL error: x"],
        "",
    ),
    "an unknown error after symptoms": ([RESET, ">ValueError: odd", ENGINE], ""),
    "an unknown ERROR before a symptom": (
        [">ERROR 05-02 10:00:00 [a.py:1] odd", "cleaning up", ENGINE],
        "",
    ),
    "an unknown last line": (["starting", ">mytool: error: odd"], ""),
    "a chain that ends in a known error": (
        ["KeyError: 'x'", CHAIN, TRACEBACK, ">openai.APIConnectionError: Connection error."],
        "Nothing listens there",
    ),
    "source that quotes a message": (
        [
            TRACEBACK,
            '  File "a.py", line 1, in f',
            '    check("CUDA out of memory")',
            ">ValueError: odd",
        ],
        "",
    ),
    "a notebook's source": (
        ['----> 3 print("Disk quota exceeded")', '      4 x = "Bus error"', ">KeyError: 1"],
        "",
    ),
    "an error that was survived": ([STARTED, OOM, ANSWERED, f">{LIMIT}"], "Time limit reached"),
    "a refused request, then a crash": ([TOO_LONG, ANSWERED, f">{DIED.format(-9)}"], KILLED),
    "a refused request alone": ([f">{TOO_LONG}", ANSWERED], "Request longer than the context"),
    "200 from a dead engine": (
        [f">{OOM}", "EngineDeadError: x", ANSWERED, DIED.format(None)],
        "GPU out of memory",
    ),
    "an error before a restart": (
        [OOM, STARTED, f">{DIED.format(None)}"],
        "A worker died without an error",
    ),
    "a retried error": (["Disk quota exceeded, retrying in 1 s", ">Killed"], KILLED),
    "one rank goes on after another failed": (
        [f">[rank1]: {OOM}", "Loading checkpoint shards: 100%", "RuntimeError: NCCL error: x"],
        "GPU out of memory",
    ),
    "a warning that explains a vague error": (
        [f">{OLD_DRIVER}", "RuntimeError: No CUDA GPUs are available"],
        "Driver older than the CUDA build",
    ),
    "srun kills the other ranks": (
        [">1: rank 1 on node2 ended with status 0", "srun: error: node1: task 0: Killed"],
        "A launcher reports a failed rank",
    ),
    "a warning before a kill": ([TOKENS, ">Killed"], KILLED),
    "a cancellation that hides the reason": (
        [CANCELLED, ">slurmstepd: error: Detected 1 oom-kill event(s) in step 7.batch cgroup."],
        "Killed for using too much main memory",
    ),
    "a script that says it has finished": (
        [">curl: (7) Failed to connect", "Job finished"],
        "Nothing listens there",
    ),
    "a warning beside an exact error": ([TOKENS, f">{OOM}"], "GPU out of memory"),
    "a wait that ran into the limit": ([f">{STEP}", LIMIT], "A job step waits for another"),
    "a wait that ended": (
        [STEP, "srun: Step created for job 7", f">{LIMIT}"],
        "Time limit reached",
    ),
    "a hang that ran into the limit": (
        [f">{NCCL}", "n:1:1 [0] NCCL INFO Channel 00", LIMIT],
        "Hang as NCCL starts",
    ),
    "the limit ends the workers": (
        [f">{LIMIT}", DIED.format(-15), DIED.format(-9), ENGINE],
        "Time limit reached",
    ),
    "why it was killed": (
        [DIED.format(-9), ">slurmstepd: error: Detected 1 oom_kill event in StepId=7.0."],
        "Killed for using too much main memory",
    ),
    "a rank of our job script": (
        [STARTED, RESET, ">1: rank 1 on node2 ended with status 137", "Job done"],
        KILLED,
    ),
    "an error before a scancel": ([f">{OOM}", CANCELLED], "GPU out of memory"),
    "padding matters less than a crash": (
        ["right-padding was detected!", f">{OOM}"],
        "GPU out of memory",
    ),
    "an unknown error's subject": (
        [">ValueError: odd is not supported with tensor parallelism", ENGINE],
        LAYOUT,
    ),
    "an unknown last line's subject": (["starting", ">Error: the world size is odd"], LAYOUT),
    "NCCL's warning as the last word": (
        [f">{IB}", "n:1:1 [0] NCCL INFO init.cc:9 -> 2"],
        "Locked memory too small for InfiniBand",
    ),
    "the library before the subject": (
        ['  File "/a/transformers_modules/m.py", line 1, in f', ">TypeError: odd dtype"],
        "Another error in a model's own code",
    ),
    "a step cancelled by a failure": (
        [f">{OOM}", STEP_ENDED, "srun: error: n: task 0: Killed"],
        "GPU out of memory",
    ),
    "only symptoms": (
        [f">{ENGINE}", "srun: error: n: task 0: Exited with exit code 1"],
        "The engine or a worker died",
    ),
}


@pytest.mark.parametrize(("lines", "title"), FAILURES.values(), ids=FAILURES)
def test_the_root_cause_comes_first(lines, title):
    lines = "\n".join(lines).split("\n")
    first = explain(*(line.removeprefix(">") for line in lines))[0]
    assert first.title == title
    assert lines[first.line - 1].startswith(">")
    if not title:
        assert "does not know" in first.cause


HEALTHY = {
    "nothing": [],
    "advice": ["INFO 05-02 10:00:00 [a.py:1] If CUDA out of memory occurs, lower it"],
    "a warning with a traceback": [
        "WARNING 05-02 10:00:00 [a.py:1] ModuleNotFoundError: No module named 'amdsmi'"
    ],
    "a clue with no failure": [TOKENS, "12 answers"],
    "an ERROR and more work": ["ERROR 05-02 10:00:00 [a.py:1] odd", "12 answers"],
    "an exception before the start": [TRACEBACK, "ImportError: x", STARTED],
    "an exception that Python ignored": [
        "Exception ignored in: <function f>",
        TRACEBACK,
        "AttributeError: x",
    ],
    "polling": ["curl: (7) Failed to connect to localhost port 8000", "ready after 20 s"],
    "a retried download": [
        "'ReadTimeoutError(x)' thrown while requesting HEAD x",
        "Retrying in 1s",
        "12 answers",
    ],
    "NCCL got going": [NCCL, "INFO 05-02 10:00:01 [a.py:1] Model loading took 2 s"],
    "a model's answer": ["Prompt: 'Explain: CUDA out of memory', Generated text: 'ValueError: x'"],
    "a traced command": ["+ grep 'Disk quota exceeded' old.log"],
    "a number": ["largest error: 0.001"],
    "scancel": [
        STARTED,
        CANCELLED,
        DIED.format(-15),
        "ValueError: closed",
        "STOPPED: the job was cancelled.",
    ],
    "an idle stop": [
        STARTED,
        RESET,
        DIED.format(None),
        "STOPPED: no request for 600 s, so the GPUs go back.",
    ],
    "a script ends its step": ["12 answers", STEP_ENDED, "srun: error: node1: task 0: Terminated"],
    "a clean-up that fails": [
        TRACEBACK,
        '  File "multiprocessing/resource_tracker.py", line 1',
        "KeyError: '/psm_1'",
    ],
    "an engine that shut down": [
        "INFO 05-02 10:00:00 [core.py:1] Shutdown complete",
        "Engine core proc E died unexpectedly",
    ],
    "a job that was accepted": ["sbatch: error: a note from the site", "Submitted batch job 7"],
    "an ERROR on a known subject, and more work": ["ERROR: the world size is odd", "12 answers"],
    "NCCL did without": [IB, "n:1:1 [0] NCCL INFO comm 0x1 rank 0 - Init COMPLETE"],
    "graphs were captured": [
        "Capturing CUDA graph shapes:   0%| |\rCapturing CUDA graph shapes: 100%|#|"
    ],
    "a fallback": ["Unknown quantization type, got x. Hence, we will skip the quantization."],
    "Jupyter without an extension": [
        "ImportError: x",
        "[I ServerApp] Jupyter Server 2.14.0 is running at:",
    ],
    "a noisy shutdown": [
        STARTED,
        "INFO:     Shutting down",
        TRACEBACK,
        "RuntimeError: closed",
        RESET,
    ],
}


@pytest.mark.parametrize("lines", HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_log_raises_no_alarm(lines):
    assert explain(*lines) == ()


def test_the_advice_has_the_logs_own_numbers():
    cache = (
        "ValueError: max seq len (8192), (1 GiB KV cache is needed, "
        "which is larger than the available KV cache memory"
    )
    with_estimate = f"{cache}. So the estimated maximum model length is 2304. Try"
    assert "Python) to 2304 or lower" in explain(with_estimate)[0].fix
    assert "Python) lower." in explain(cache)[0].fix
    heads = (
        "Value error, Total number of attention heads (28) "
        "must be divisible by tensor parallel size (8)."
    )
    assert "one of 1, 2, 4, 7, 14, 28." in explain(heads)[0].fix


@pytest.mark.parametrize(
    ("own", "title"), [(39, "GPU out of memory"), (9, "GPU memory held by another process")]
)
def test_memory_that_pytorch_does_not_account_for_is_another_processes(own, title):
    # In a container, PyTorch lists the process itself as if it were another.
    message = (
        f"{OOM} GPU 0 has a total capacity of 40.00 GiB of which 512.00 MiB is free. "
        "Process 7 has 39.50 GiB memory in use. "
        f"Of the allocated memory {own}.00 GiB is allocated by PyTorch"
    )
    assert explain(message)[0].title == title


@pytest.mark.parametrize(
    ("message", "start"),
    [
        (
            "ValueError: odd. Please pass --even. It helps.",
            'First try what the message says: "Please pass --even". ',
        ),
        (
            "ValueError: odd. Set HF_TOKEN=abc",
            'First try what the message says: "Set HF_TOKEN=[hidden]',
        ),
        ("ValueError: odd. Please report it.", "Read the lines"),
        (f"{OOM} Please buy more.", "Check with nvidia-smi"),
    ],
)
def test_an_unknown_errors_own_advice_comes_first(message, start):
    assert explain(message)[0].fix.startswith(start)


def test_findings_print_who_wrote_them_and_what_only_follows():
    found = explain(f"1: (Worker_TP1 pid=7) ERROR 05-02 10:00:00 [a.py:1] [rank3]: {OOM}", ENGINE)
    assert [finding.follows for finding in found] == [False, True]
    assert repr(found).startswith("Line 1 (task 1, rank 3, Worker_TP1): torch.OutOfMemoryError")
    assert "Line 2 (APIServer) probably only follows" in repr(found)


def test_a_jobs_ending_adds_cause_and_fix_to_its_last_line(tmp_path):
    log = tmp_path / "job.log"
    last = "FAILED: rank 1 on node2 ended with status 1."
    state = 'STATE {"state": "failed", "cause": "rank-ended"}'
    log.write_text(f"1: {OOM}\n{state}\n{last}\n")
    assert ending(log).startswith(f"{last}\nLine 1 (task 1): ")
    assert "\nFix: Check with nvidia-smi" in ending(log)
    state = 'STATE {"state": "stopped", "cause": "cancelled"}'
    log.write_text(f"{state}\nSTOPPED: the job was cancelled.\n")
    assert ending(log) == f"STOPPED: the job was cancelled.\nThe whole log is {log}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{RESET}\n{OOM} HF_TOKEN=abc\n", "Line 2: torch.*\nCause: The GPU.*\nFix: "),
        ("HF_TOKEN=abc\n", "Last lines:"),
    ],
)
def test_a_failed_server_reports_the_root_cause_or_else_its_last_lines(text, expected, tmp_path):
    log = tmp_path / "vllm.log"
    log.write_text(text)
    message = str(failure("It ended.", log))
    assert re.match(f"It ended.\n{expected}", message)
    assert "TOKEN=[hidden]" in message


def test_an_unknown_error_comes_before_the_death_of_its_worker():
    log = (
        "KeyError: 'frobnicate'\nERROR Worker proc VllmWorker-1 died unexpectedly, shutting down\n"
    )
    assert explain_text(log)[0].line == 1


@pytest.mark.parametrize("end", ["", "\n", "\n\n \n"])
def test_blank_lines_at_the_end_of_a_log_change_nothing(end):
    error = "ERROR could not refresh the index"
    assert not explain_text(f"{error}\nstep 2 of 9{end}")
    assert len(explain_text(f"step 2 of 9\n{error}{end}")) == 1


def test_the_model_option_is_a_fault_only_where_vllm_refuses_it():
    advice = "With `vllm serve`, you should provide the model as a positional argument."
    warning = f"{advice} The `--model` option will be removed in a future version.\n"
    assert not explain_text(warning)
    assert explain_text(f"{warning}vllm: error: unrecognized arguments: --no\n")[0].line == 2
    assert explain_text(f"ValueError: {advice}\n")[0].title == "A flag is not understood"
