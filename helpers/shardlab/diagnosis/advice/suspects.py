"""What to try first for an error whose message does not name its cause."""

from shardlab.diagnosis.reading.arguments import Given, name_of

# vLLM runs without these, and each brings in code that fewer people use.
_OPTIONAL = (
    "--speculative-config",
    "--kv-transfer-config",
    "--decode-context-parallel-size",
    "--enable-dbo",
    "--enable-eplb",
    "--enable-lora",
    "--enable-sleep-mode",
    "--kv-cache-dtype",
    "--attention-backend",
    "--moe-backend",
)


def without_options(given: Given, fix: str) -> str:
    """The fix, led by the job's own optional features that it does not already say to leave out."""
    flags = []
    for flag in _OPTIONAL:
        name = name_of(flag)
        is_on = given.has(name) and given.value(name) != "1"
        if is_on and f"out {flag}" not in fix:
            flags.append(flag)
    if not flags:
        return fix
    trials = ", then without ".join(flags)
    return f"To see whether one of this job's options is the cause, run without {trials}. {fix}"
