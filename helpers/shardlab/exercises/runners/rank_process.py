"""python -m ... FOLDER RANKS: run a learner's function in that many processes."""

import datetime
import json
import pickle
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.flop_counter import FlopCounterMode

from shardlab.exercises.answers import error_text

_PATIENCE = datetime.timedelta(seconds=20)


def _work(rank: int, ranks: int, folder: Path) -> None:
    function, inputs = pickle.loads((folder / "work.pickle").read_bytes())
    meeting_point = f"file://{folder}/meet"
    dist.init_process_group("gloo", meeting_point, _PATIENCE, world_size=ranks, rank=rank)
    try:
        with FlopCounterMode(display=False) as counter:
            result = function(rank, ranks, *inputs)
        report = {"result": result.tolist(), "operations": counter.get_total_flops()}
    except Exception as error:
        report = {"error": error_text(error)}
    (folder / f"{rank}.json").write_text(json.dumps(report))
    dist.destroy_process_group()


if __name__ == "__main__":
    count = int(sys.argv[2])
    # Forking saves each rank the import of torch.
    torch.multiprocessing.start_processes(
        _work, args=(count, Path(sys.argv[1])), nprocs=count, start_method="fork"
    )
