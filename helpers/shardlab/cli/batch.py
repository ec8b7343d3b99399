"""`shardlab batch`."""

import argparse
import json
import signal
import sys
from contextlib import ExitStack
from typing import Any

from shardlab import ShardlabError
from shardlab.cli import batch_job
from shardlab.cli.common import Commands, revision_option, tokens
from shardlab.cli.reach import address_of

_HOW_TO_RESUME = "The answers so far are kept, and the same command carries on."


def _on_sigterm(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm and a job script may each send one
    raise ShardlabError(f"Told to stop, as at a job's time limit. {_HOW_TO_RESUME}")


def _batch(source: str, output: str, **options: Any) -> int:
    if sys.platform == "win32":
        raise ShardlabError("shardlab batch needs Linux or macOS. On Windows, run it in WSL 2.")
    if "site" in options:
        return batch_job.submit(source, output, **options)
    batch_job.refuse_options_of_a_job(options)
    from shardlab import batch

    previous_handler = signal.signal(signal.SIGTERM, _on_sigterm)
    try:
        with ExitStack() as stack:
            if "server" in options:
                options["server"] = stack.enter_context(address_of(options["server"]))
            summary = batch.run(source, output, **options)
    except KeyboardInterrupt:
        print(f"Interrupted. {_HOW_TO_RESUME}", file=sys.stderr)
        raise
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    print(summary)
    if summary.failed and options.get("overwrite"):
        print("Leave out --overwrite when you try again, or every row is done anew.")
    return 1 if summary.failed or summary.not_redone else 0


def with_line_breaks(text: str) -> str:
    return text.replace("\\n", "\n")


def json_object(text: str) -> dict[str, Any]:
    return dict(json.loads(text))


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "batch",
        help="answer a file of prompts; the same command resumes",
        usage="shardlab batch IN OUT (--model MODEL | --server ADDRESS) [--site NAME] [options]",
        argument_default=argparse.SUPPRESS,
        epilog="Exit status: 0 if no row failed, 1 if some did, 2 for bad input.",
    )
    parser.set_defaults(run=_batch)
    parser.add_argument(
        "source",
        metavar="IN",
        help="JSONL, CSV, TSV, xlsx, Parquet, or text with one prompt a line",
    )
    parser.add_argument(
        "output", metavar="OUT", help="ending in .jsonl, .csv, .tsv, .xlsx or .parquet"
    )
    _add_engine_options(parser)
    _add_prompt_options(parser)
    _add_input_options(parser)
    _add_model_options(parser)
    _add_server_options(parser)
    _add_run_options(parser)
    batch_job.add_options(parser)


def _add_engine_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what answers").add_argument
    add(
        "--model",
        help="a Hub id or a folder; with --server, the name that it serves (default: ask it)",
    )
    revision_option(add)
    add(
        "--engine",
        metavar="auto|transformers|vllm",
        help="default: auto, the one that should finish first",
    )
    add(
        "--server",
        metavar="ADDRESS",
        help="a URL, a socket, or a job of shardlab serve; a key goes in VLLM_API_KEY",
    )


def _add_prompt_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to ask").add_argument
    add(
        "--column",
        metavar="NAME",
        help="default: prompt, messages, or the one column with a name like them",
    )
    add(
        "--template",
        metavar="TEXT",
        help="a prompt made of columns, such as 'Translate into {language}: {text}'",
    )
    add("--system", metavar="TEXT", help="a system prompt for rows that have none")
    add("--system-column", metavar="NAME", help="the column with each row's system prompt")
    add(
        "--raw",
        action="store_true",
        help="continue each prompt as it stands, with no chat template",
    )
    add(
        "--row-settings",
        metavar="on|off",
        help="whether columns such as max_tokens, temperature and system are each row's settings",
    )
    add(
        "--choices",
        metavar="A,B,C",
        help="answer with one of these labels, and give the probability of each; "
        "for a comma or a leading minus, write --choices='-1,\"a, b\"'",
    )
    add("--thinking", metavar="on|off", help="for a reasoning model (default: the model's own)")
    add("--samples", type=int, metavar="N", help="answer each row N times; needs --temperature")
    add(
        "--max-new-tokens",
        type=tokens,
        metavar="N",
        help="thinking included (default: 256); raising it redoes only the rows cut short",
    )
    add("--temperature", type=float, metavar="T", help="default: 0, which is greedy")
    add(
        "--top-p",
        type=float,
        metavar="P",
        help="sample among the likeliest tokens that add up to P",
    )
    add("--top-k", type=int, metavar="K", help="sample among the K likeliest tokens")
    add("--seed", type=int, metavar="N", help="make sampling repeatable")
    add(
        "--stop",
        action="append",
        type=with_line_breaks,
        metavar="TEXT",
        help="end an answer here; \\n is a line break",
    )
    add("--json-schema", metavar="FILE", help="make each answer fit this schema")


def _add_input_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how to read IN, where that cannot be told").add_argument
    add("--format", metavar="FORMAT", help="jsonl, csv, xlsx, parquet, lines or paragraphs")
    add("--encoding", metavar="NAME", help="such as cp1252")
    add("--separator", metavar="CHARACTER", help="such as ';', or tab, or none")
    add("--quoting", metavar="on|off", help='whether " encloses cells, or is only text')
    add(
        "--header-row",
        type=int,
        metavar="N",
        help="counted from 1; with 0, columns are column_1, column_2 ...",
    )
    add("--sheet", metavar="NAME", help="of a workbook")


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how to run --model").add_argument
    add(
        "--dtype",
        help="bfloat16, float16 or float32 (default: what suits the model and the device)",
    )
    add(
        "--quantization",
        metavar="FORMAT",
        help="while loading: nf4 or int8 with transformers, fp8 with vllm",
    )
    add(
        "--tp",
        "--tensor-parallel-size",
        type=int,
        metavar="N",
        help="vllm (default: what the model needs)",
    )
    add("--pp", "--pipeline-parallel-size", type=int, metavar="N", help="vllm")
    add(
        "--replicas",
        type=int,
        metavar="N",
        help="copies of the model (default: as many as the GPUs hold)",
    )
    add(
        "--max-model-len",
        type=tokens,
        metavar="TOKENS",
        help="longer rows fail (default: the longest possible)",
    )
    add(
        "--batch-tokens",
        type=tokens,
        metavar="TOKENS",
        help="how much to run at once (default: from free memory)",
    )
    add("--trust-remote-code", action="store_true", help="run the model's own Python code")
    add(
        "--engine-options",
        type=json_object,
        metavar="JSON",
        help='more for vllm.LLM: \'{"kv_cache_dtype": "fp8"}\'',
    )


def _add_server_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how to use --server").add_argument
    add("--concurrency", type=int, metavar="N", help="requests at a time (default: 64)")
    add("--retries", type=int, metavar="N", help="for a busy or failing server (default: 5)")
    add("--timeout", type=float, metavar="SECONDS", help="for one whole request (default: 600)")


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the run").add_argument
    add("--limit", type=int, metavar="N", help="only the first N rows, to try things out")
    add(
        "--pilot",
        type=int,
        metavar="N",
        help="only N random rows, with a report and the cost of all; their results are kept",
    )
    add(
        "--shard",
        metavar="K/N",
        help="do every Nth row, K counted from 0; the last shard to finish writes OUT",
    )
    add("--overwrite", action="store_true", help="start again, and set the earlier answers aside")
    add("--quiet", action="store_true", help="no notes and no progress bar")
