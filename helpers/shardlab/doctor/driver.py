"""Whether the GPU driver, the GPUs and the build of torch suit each other."""

import os
from collections.abc import Iterator
from pathlib import Path

from shardlab.doctor import nvidia_smi
from shardlab.doctor.examination import Examination
from shardlab.doctor.installed import TorchBuild, torch_build
from shardlab.doctor.nvidia_smi import Card
from shardlab.doctor.report import Result
from shardlab.vllm.releases import OLDEST_CAPABILITY

_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}  # by CUDA's major version
_OLDEST_DRIVER_FOR_SETUP = _OLDEST_DRIVER[12]  # `make setup` has no build for an older CUDA
AMD_DEVICE = Path("/dev/kfd")
_QUOTED_CHARACTERS = 200  # of nvidia-smi's output


def driver(examination: Examination) -> Iterator[Result]:
    cards, output = nvidia_smi.cards(examination)
    if cards:
        yield _with_nvidia_cards(cards, torch_build())
    else:
        yield _without_nvidia_cards(output, torch_build())


def _without_nvidia_cards(output: str, torch: TorchBuild) -> Result:
    quotation = f"nvidia-smi says: {output[:_QUOTED_CHARACTERS]}"
    if "mismatch" in output:
        fix = "The driver was updated while loaded: have the node rebooted."
        return Result("problem", quotation, fix)
    if AMD_DEVICE.exists() and torch.platform == "ROCm":
        return Result("ok", f"An AMD driver, and {torch}. Their versions are not compared.")
    if AMD_DEVICE.exists():
        fix = "To compute on AMD GPUs, use a ROCm build or your site's image."
        return Result("note", f"An AMD driver, but {torch}.", fix)
    found = f"No GPU here, and {torch}."
    if output:
        found += f" {quotation}"
    if os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0":
        fix = "Give a container `--nv`; else report the node."
        return Result("problem", f"{found} Slurm gave this job GPUs.", fix)
    fix = "None needed on a laptop or a login node. For a GPU, ask Slurm with `--gpus=1`."
    return Result("note", found, fix)


def _major(version: str) -> int:
    return int(version.split(".")[0])


def _is_too_old(card: Card) -> bool:
    return card.capability is not None and card.capability < OLDEST_CAPABILITY


def _with_nvidia_cards(cards: list[Card], torch: TorchBuild) -> Result:
    found = f"NVIDIA driver {cards[0].driver_version}, and {torch}."
    installed_driver = _major(cards[0].driver_version)
    setup_can_help = installed_driver >= _OLDEST_DRIVER_FOR_SETUP
    if setup_can_help:
        rebuild = "Run `make setup TARGET=auto` on this node, then restart the kernel."
    else:
        rebuild = (
            f"Ask for driver {_OLDEST_DRIVER_FOR_SETUP} or later. "
            "Until then, use `make setup TARGET=cpu`."
        )

    relevant_cards = nvidia_smi.visible(cards) or cards
    if all(_is_too_old(card) for card in relevant_cards):
        found += f" The {relevant_cards[0].name} is too old for vLLM."
        fix = "Ask for a T4 or newer, or use the CPU."
        return Result("problem" if torch.platform == "CUDA" else "note", found, fix)
    if torch.platform != "CUDA":
        found += " The GPUs cannot be used."
        is_wrong_build = torch.platform is not None and setup_can_help
        return Result("problem" if is_wrong_build else "note", found, rebuild)
    needed_driver = _OLDEST_DRIVER.get(_major(torch.version))
    if needed_driver is None:
        found += " What that CUDA needs is not known here."
        return Result("note", found, "Look it up in CUDA's release notes.")
    if installed_driver < needed_driver:
        return Result("problem", f"{found} That needs driver {needed_driver} or later.", rebuild)
    return Result("ok", found)
