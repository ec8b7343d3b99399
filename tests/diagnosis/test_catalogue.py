import re
import subprocess
import sys

import pytest

from shardlab.diagnosis import explain_text
from shardlab.diagnosis.advice import general_advice
from shardlab.diagnosis.catalogue import EVIDENCE, KINDS, UNVERIFIED_NOTE, entries
from shardlab.diagnosis.catalogue.patterns import Pattern
from shardlab.diagnosis.matching.values import with_calculated
from shardlab_dev import troubleshooting
from shardlab_dev.site import markdown

BY_TITLE = {entry.title: entry for entry in entries()}


@pytest.mark.parametrize("topic", dict.fromkeys(entry.topic for entry in entries()))
def test_each_example_gets_its_own_entry(topic):
    for entry in entries():
        if entry.topic != topic:
            continue
        titles = [finding.title for finding in explain_text(entry.example)]
        if entry.kind in ("harmless", "stop", "done", "teardown", "ending"):
            assert titles == [], entry.title
        else:
            assert titles[:1] == [entry.title]
        patterns = BY_TITLE.get(entry.refines, entry).patterns or entry.inside or entry.about
        assert any(pattern.values(entry.example) is not None for pattern in patterns), entry.title


def test_entries_are_well_formed():
    assert len(BY_TITLE) == len(entries())
    for entry in entries():
        assert entry.kind in KINDS, entry.title
        assert entry.in_warning in ("nothing", "clue", "fault"), entry.title
        matches_by_itself = bool(entry.patterns or entry.inside or entry.about)
        assert matches_by_itself != bool(entry.refines), entry.title
        assert bool(entry.refines) == bool(entry.near or entry.needs or entry.given), entry.title
        # A pattern without a whole word would be tried on every block.
        assert all(pattern.words for pattern in entry.patterns), entry.title


def test_advice_uses_only_values_that_a_log_can_give():
    sizes = "total capacity of 9 GiB 0 bytes free this process has 1 GiB"
    calculated = set(with_calculated({"heads": "8"}, sizes)) | {"library", "caller"}
    for entry in entries():
        available = set(calculated)
        matching = BY_TITLE[entry.refines or entry.title]
        for pattern in matching.patterns + matching.details:
            available.update(pattern.regex.groupindex)
        optional_text = "".join(re.findall(r"\[\[.*?\]\]", entry.cause + entry.fix))
        used = set(re.findall(r"\{(\w+)\}", optional_text))
        assert used <= available, entry.title
        assert not re.search(r"\{[a-z]+\}|\[\[|<[<?]|[>?]>|  ", " ".join(general_advice(entry))), (
            entry.title
        )


@pytest.mark.parametrize(
    ("pattern", "text", "values"),
    [
        ("out of memory", "OUT  of Memory!", {}),
        ("out of memory", "layout of memory", None),
        ("killed$", "Killed \r\nnext", {}),
        ("killed$", "killed by", None),
        ("model `{name}` does", "model 'a/B-1.5' does", {"name": "a/B-1.5"}),
        ("class {name} is", "class 'A' is", {"name": "A"}),
        ("length is {n}", "length is 2304. Try", {"n": "2304"}),
        ("symbol: nccl{}", "symbol: ncclCommRegister", {}),
        ("a ... b", "a x\nb", None),
        ("a ... b", f"a {'x' * 400} b", None),
        ("(a+)+", "aaa", None),
    ],
)
def test_what_a_pattern_means(pattern, text, values):
    assert Pattern(pattern).values(text) == values


def test_the_list_has_each_message_under_its_title():
    text = troubleshooting.known_messages()
    for entry in entries():
        assert f"### {entry.title}\n\n```text\n{entry.example}\n```" in text
    targets = list(markdown.targets(text))
    assert len(targets) == len({entry.topic for entry in entries()})
    assert {target.removeprefix("#") for target in targets} <= markdown.anchors(text)


def test_the_command_on_the_page_prints_the_list(root):
    page = (root / "docs/troubleshooting.md").read_text("utf-8")
    assert "python -m shardlab_dev.troubleshooting" in page
    assert "**Fix:**" not in page
    command = [sys.executable, "-m", "shardlab_dev.troubleshooting"]
    printed = subprocess.check_output(command, encoding="utf-8")
    assert printed == troubleshooting.known_messages()


def test_the_job_scripts_check_of_the_ssh_ports_is_known(root):
    message = "SSH_PORT and NODE_SSH_PORT must be numbers."
    assert message in (root / "slurm/serve.sbatch").read_text()
    assert explain_text(f"FAILED: {message}\n")[0].title == "The job script's own check failed"


def test_each_entry_has_evidence_or_says_that_it_has_none():
    for entry in entries():
        assert entry.evidence in EVIDENCE, entry.title
        assert bool(entry.quote) == (entry.evidence in ("source", "report", "run")), entry.title
        if entry.evidence == "source":
            assert re.fullmatch(r"[^,;]+, [\w./+-]+", entry.source), entry.title  # program, file
        elif entry.evidence == "report":
            assert re.fullmatch(r"https://\S+/\d+", entry.source), entry.title
        elif entry.evidence == "rule":
            assert entry.kind == "family", entry.title
            assert entry.cause.startswith("shardlab does not know"), entry.title


def test_an_unverified_entry_is_marked_in_its_finding_and_in_the_list():
    sections = troubleshooting.known_messages().split("\n### ")[1:]
    for section, entry in zip(sections, entries(), strict=True):
        is_unverified = entry.evidence == "unverified"
        assert ("**Unverified.**" in section) == is_unverified, entry.title
        assert (UNVERIFIED_NOTE in general_advice(entry)[0]) == is_unverified, entry.title
    finding = explain_text("ModuleNotFoundError: No module named 'fcntl'\n")[0]
    assert UNVERIFIED_NOTE in str(finding)


def test_only_messages_about_the_driver_blame_it():
    blaming = {entry.title for entry in entries() if "driver" in entry.cause}
    assert blaming == {
        "Driver older than the CUDA build",
        "Container started without the GPU",
        "Driver and its libraries differ",
    }


@pytest.mark.parametrize(
    "message",
    [
        "RuntimeError: CUDA error: device kernel image is invalid",
        "RuntimeError: CUDA error: invalid configuration argument",
        "RuntimeError: CUDA driver error: invalid argument",
        "RuntimeError: NCCL error: unhandled cuda error",
        "n:1:1 [0] NCCL WARN Cuda failure 1 'invalid argument'",
        "RuntimeError: CUDA unknown error",
        "RuntimeError: No CUDA GPUs are available",
        "ValueError: this option is odd on a CUDA GPU",
    ],
)
def test_a_gpu_error_alone_does_not_point_to_the_driver(message):
    finding = explain_text(message)[0]
    assert "driver" not in finding.cause + finding.fix


@pytest.mark.parametrize(
    ("message", "checks"),
    [
        ("Killed", ["OUT_OF_MEMORY", "TIMEOUT", "failed earlier"]),
        ("Worker proc W died unexpectedly, shutting down", ["sacct", "PYTHONFAULTHANDLER"]),
        ("TimeoutError: RPC call to f timed out.", ["py-spy", "nvcc", "NCCL_P2P_DISABLE"]),
        ("NCCL WARN Call to ibv_reg_mr failed", ["ulimit -l", "NCCL_NET_GDR_LEVEL"]),
        ("RuntimeError: CUDA error: initialization error", ["torch.zeros", "spawn", "--exclude"]),
        ("RuntimeError: Gloo connectFullMesh failed", ["earlier error", "GLOO_SOCKET_IFNAME"]),
        ("openai.InternalServerError: Error code: 503", ["--noproxy", "server's log"]),
    ],
)
def test_a_message_with_several_causes_gets_a_check_for_each(message, checks):
    finding = explain_text(message)[0]
    assert re.search(r"\b(fits|Either|too)\b", finding.cause)
    assert [check for check in checks if check not in finding.fix] == []


@pytest.mark.parametrize(
    ("log", "title"),
    [
        ("RuntimeError: HIP error: invalid device ordinal", "No GPU of that number"),
        (
            "(RayWorkerWrapper pid=7) RuntimeError: CUDA error: invalid device ordinal",
            "No GPU of that number under Ray",
        ),
        ("NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.", "Faulty GPU"),
        (
            "RuntimeError: Worker failed with error 'odd'\n\n\n"
            "Worker proc W died unexpectedly, shutting down executor.",
            "A worker's error, passed on by the engine",
        ),
        ("RuntimeError: Worker failed with error 'CUDA out of memory.'", "GPU out of memory"),
        ("RuntimeError: odd in /workspace/cuda/ray/a.cpp:9", ""),
        ("ValueError: odd setting for org/model-FP8", ""),
        ("ValueError: odd answer from https://huggingface.co/a", "Another error from the Hub"),
    ],
)
def test_the_log_decides_between_entries(log, title):
    assert explain_text(log)[0].title == title


def test_the_token_budget_is_taken_from_the_message():
    message = "ValueError: block_size (4000) must be <= max_num_batched_tokens (2048)."
    assert explain_text(message)[0].fix.endswith("to 4000 or more.")
