"""Which line of the ranks' log a failed job quotes. Slurm's own lines can arrive in any order."""

import re
import subprocess

import pytest

CAUSE = "0: ValueError: the real cause"
ENDED = "0: rank 0 on node1 ended with status 1"


@pytest.fixture
def last_line(root, tmp_path):
    script = (root / "slurm/serve.sbatch").read_text()
    function = re.search(r"(?ms)^fail_if_a_rank_ended\(\) \{.*?^\}", script)[0]

    def after(*lines):
        (tmp_path / "ranks.log").write_text("\n".join(lines) + "\n")
        program = f'fail() {{ echo "$1"; }}\n{function}\nprivate=. srun_pid=\nfail_if_a_rank_ended'
        return subprocess.check_output(["bash", "-c", program], cwd=tmp_path, text=True)

    return after


@pytest.mark.parametrize(
    "consequence",
    [
        "srun: error: node1: task 0: Exited with exit code 1",
        "srun: error: node2: tasks 1-3: Terminated",
        "1: slurmstepd: error: *** STEP 7.0 ON node2 CANCELLED AT 2027-01-02T19:20:01 ***",
    ],
)
def test_slurms_report_of_the_end_is_not_the_cause(last_line, consequence):
    assert f"First error: {CAUSE}" in last_line(consequence, CAUSE, ENDED)


@pytest.mark.parametrize(
    "cause",
    [
        "srun: error: Unable to create step for job 7: More processors requested than permitted",
        "0: slurmstepd: error: *** STEP 7.0 ON node1 CANCELLED AT 19:20:01 DUE TO NODE FAILURE ***",
    ],
)
def test_an_error_of_slurm_itself_is_quoted(last_line, cause):
    assert f"First error: {cause}" in last_line(cause)
