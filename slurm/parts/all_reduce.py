"""The speed of an all-reduce within each node, and between the nodes."""

import os
import time
from datetime import timedelta

import torch
import torch.distributed as dist

GPUS, NODES, NODE = (int(os.environ[name]) for name in ("GPUS", "SLURM_NNODES", "SLURM_PROCID"))


def seconds(size, group, device, repeats):
    tensor = torch.zeros(size // 4, device=device)
    for count in (1, repeats):  # the first round opens the connections
        started = time.perf_counter()
        for _ in range(count):
            dist.all_reduce(tensor, group=group)
        tensor[0].item()  # waits for the GPU
    return (time.perf_counter() - started) / repeats


def rank(local):
    on_gpu = torch.cuda.is_available()  # also true for AMD GPUs, where "nccl" means RCCL
    device, backend, size = (f"cuda:{local}", "nccl", 2**28) if on_gpu else ("cpu", "gloo", 2**21)
    if on_gpu:
        torch.cuda.set_device(local)
    me = NODE * GPUS + local
    meeting = f"tcp://{os.environ['HEAD']}:{int(os.environ['PORT']) + 1}"
    dist.init_process_group(backend, meeting, timedelta(minutes=3), NODES * GPUS, me)
    if me == 0:
        print("Device:", torch.cuda.get_device_name() if on_gpu else "CPU", flush=True)
    groups = {}
    if GPUS > 1:
        groups = {f"within node {n}": range(n * GPUS, (n + 1) * GPUS) for n in range(NODES)}
    if NODES > 1:
        groups["between nodes"] = range(NODES * GPUS)
    for name, ranks in groups.items():
        group = dist.new_group(list(ranks))
        if me in ranks:
            small_s = seconds(2**14, group, device, 50)
            large_s = seconds(size, group, device, 5)
            bus = 2 * (len(ranks) - 1) / len(ranks) * size / large_s  # as nccl-tests counts it
            speeds = f"{bus / 1e9:.3g} GB/s, and {small_s * 1e6:.0f} microseconds for 16 KiB"
            if me == ranks[0]:
                print(f"All-reduce {name}: {speeds}", flush=True)
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(rank, nprocs=GPUS)
