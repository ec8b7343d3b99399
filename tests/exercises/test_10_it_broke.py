"""The checks of lesson 10."""

import os
import re
import time

import pytest

from shardlab import exercises


def test_which_rank(tries, root):
    lesson = (root / "notebooks/10_it_broke.ipynb").read_text()

    def rank_that_says(words):
        """In the log that the lesson shows for this exercise."""
        return int(re.search(rf"\[rank(\d)\]: .*{words}", lesson)[1])

    exercise = tries("which-rank")
    exercise.right(rank_that_says("CUDA out of memory"), "ran out of memory")
    exercise.wrong(rank_that_says("No device found"), "a warning")
    exercise.wrong(rank_that_says("collective operation timeout"), "waited for another rank")
    exercise.wrong(rank_that_says("remote process exited"), "comes last")


def test_smallest_reproduction(tries):
    exercise = tries("smallest-reproduction")
    exercise.right("c", "network between the nodes")
    exercise.wrong("a", "wait in the queue")
    exercise.wrong("b", "already works on one node")
    exercise.wrong("d", "Three changes")


# The lab.

ONE_NODE = """#!/bin/bash
#SBATCH --partition=practice -G 2 -c 8 --mem=16G
vllm serve $MODEL $FLAGS -pp 2 --uds "$(mktemp -d)/api.sock"
"""


@pytest.mark.full
def test_a_broken_job_is_repaired_fault_by_fault(site, tries, saved):
    lab = tries("broken-job", site=site)
    lab.wrong(saved(ONE_NODE.replace("$MODEL", "HuggingFaceTB/SmolLM2-135M-instruct")), "cache")
    lab.wrong(saved(ONE_NODE.replace("-pp 2", "-tp 2")), "9 attention heads")
    lab.right(saved(ONE_NODE), "Paris")


@pytest.mark.slow
def test_a_broken_job_without_vllms_own_start(with_stand_in, tries, saved):
    lab = tries("broken-job", site=with_stand_in)
    lab.wrong(saved(ONE_NODE.replace("practice", "gpu")), "Slurm refused")
    lab.wrong(saved(ONE_NODE.replace("$FLAGS", "")), r"Is \$FLAGS")
    lab.right(saved(ONE_NODE), "hello'$")


@pytest.mark.slow
def test_the_job_must_use_both_of_its_gpus(with_stand_in, tries, saved):
    lab = tries("broken-job", site=with_stand_in)
    lab.wrong(saved(ONE_NODE.replace("-pp 2", "")), "2 GPUs at work.* use 1")
    for line_end in ("\n", "\\ \n"):
        broken_line = ONE_NODE.replace("-pp 2", f"{line_end}  --pipeline-parallel-size 2")
        lab.wrong(saved(broken_line), "starts with --pipeline-parallel-size.*backslash")
    lab.wrong(saved(ONE_NODE.replace("-G 2", "-G 1")), "need 2 GPUs, but the job has 1")
    lab.wrong(saved(ONE_NODE.replace("16G", "16")), "only 16 MiB")
    lab.wrong(saved(ONE_NODE.replace(" --mem=16G", "")), "default amount of main memory")
    lab.right(saved(ONE_NODE.replace("-pp 2", "--data-parallel-size=2")))


@pytest.mark.slow
def test_vllms_own_error_is_quoted(with_stand_in, tries, saved):
    script = saved(ONE_NODE.replace("vllm serve", "STAND_IN=rank0-fails vllm serve"))
    tries("broken-job", site=with_stand_in).wrong(script, "ValueError: the real cause", "Likely")


def test_the_check_says_when_the_file_is_older_than_an_edit_could_be(without_slurm, saved, capsys):
    def printed_by_check():
        exercises.check("broken-job", script, site=without_slurm)
        return capsys.readouterr().out

    script = saved("if true")  # bash refuses it, so no job starts
    ten_minutes_ago = time.time() - 600
    os.utime(script, (ten_minutes_ago, ten_minutes_ago))
    assert "job.sbatch as it was saved 10 minutes ago.\nIf you have edited" in printed_by_check()
    assert "the same as in your last check" in printed_by_check()
    saved("if false")
    assert "was saved" not in printed_by_check()


@pytest.mark.slow
def test_without_slurm_the_job_runs_as_a_process(tries, without_slurm, saved):
    tries("broken-job", site=without_slurm).right(saved(ONE_NODE))
