"""slurm/batch.sbatch under real Slurm."""

import json
from pathlib import Path

import pytest

from shardlab.cluster import slurm

pytestmark = pytest.mark.slow


def test_an_array_shares_the_rows_and_its_parts_merge(practice_env, server, root):
    prompts = [f"row {number}" for number in range(30)]
    Path("my $(prompts).txt").write_text("\n".join(prompts))
    script = str(root / "slurm/batch.sbatch")
    arguments = ["my $(prompts).txt", "out.jsonl", "--server", server.server_address]
    command = ["sbatch", "--wait", "--array=1-3", script, *arguments]
    slurm.call(command, practice_env)

    lines = Path("out.jsonl").read_text().splitlines()
    assert [json.loads(line)["response"] for line in lines] == prompts
    assert len(server.seen) == 30
    logs = [path.read_text() for path in Path().glob("batch-*.log")]
    assert [log.count("10 of 10 rows answered") for log in logs] == [1, 1, 1]
