"""The checks of lesson 10."""

import re

import pytest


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
#SBATCH --partition=practice
vllm serve $MODEL $FLAGS --uds "$(mktemp -d)/api.sock"
"""


@pytest.mark.full
def test_a_broken_job_is_repaired_fault_by_fault(site, tries, saved):
    lab = tries("broken-job", site=site)
    lab.wrong(saved(ONE_NODE.replace("$MODEL", "HuggingFaceTB/SmolLM2-135M-instruct")), "cache")
    lab.wrong(saved(ONE_NODE.replace("$FLAGS", "$FLAGS -tp 2")), "9 attention heads")
    lab.right(saved(ONE_NODE.replace("$FLAGS", "$FLAGS -pp 2")), "Paris")


@pytest.mark.slow
def test_a_broken_job_without_vllms_own_start(with_stand_in, tries, saved):
    lab = tries("broken-job", site=with_stand_in)
    lab.wrong(saved(ONE_NODE.replace("practice", "gpu")), "Slurm refused")
    lab.wrong(saved(ONE_NODE.replace("$FLAGS", "")), r"Is \$FLAGS")
    lab.right(saved(ONE_NODE))


@pytest.mark.slow
def test_without_slurm_the_job_runs_as_a_process(tries, without_slurm, saved):
    tries("broken-job", site=without_slurm).right(saved(ONE_NODE))
