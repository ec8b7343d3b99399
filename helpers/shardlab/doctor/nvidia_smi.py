"""The GPUs and their processes, from nvidia-smi, which allocates nothing on them."""

import os
import re
import shutil
from dataclasses import dataclass

from shardlab.doctor.examination import Examination
from shardlab.plumbing.units import GIB, MIB

_CARD_FIELDS = "index,uuid,name,driver_version,memory.total,memory.used,mig.mode.current"
_PROCESS_FIELDS = "gpu_uuid,pid,used_memory"


@dataclass(frozen=True)
class Card:
    """One physical GPU. A number is None where nvidia-smi cannot tell it."""

    index: str
    uuid: str
    name: str
    driver_version: str
    total_gib: float | None
    used_gib: float | None
    has_mig: bool
    capability: float | None


@dataclass(frozen=True)
class GpuProcess:
    gpu_uuid: str
    pid: int
    used_gib: float  # 0 where nvidia-smi cannot tell it


def _query(examination: Examination, subject: str, fields: str) -> tuple[list[dict[str, str]], str]:
    """The rows by field name, and nvidia-smi's whole output."""
    if not shutil.which("nvidia-smi"):
        return [], ""
    command = ["nvidia-smi", f"--query-{subject}={fields}", "--format=csv,noheader,nounits"]
    output = examination.run(*command).stdout
    names = fields.split(",")
    rows = []
    for line in output.splitlines():
        values = line.strip().split(", ")
        if len(values) == len(names):
            rows.append(dict(zip(names, values, strict=True)))
    return rows, output


def _number(text: str) -> float | None:
    """Any field may hold [N/A] or [Insufficient Permissions] in place of a number."""
    return float(text) if re.fullmatch(r"\d+(\.\d+)?", text) else None


def _gib(mib_text: str) -> float | None:
    mib = _number(mib_text)
    return None if mib is None else mib * MIB / GIB


def _card(row: dict[str, str]) -> Card:
    return Card(
        index=row["index"],
        uuid=row["uuid"],
        name=row["name"],
        driver_version=row["driver_version"],
        total_gib=_gib(row["memory.total"]),
        used_gib=_gib(row["memory.used"]),
        has_mig=row["mig.mode.current"] == "Enabled",
        capability=_number(row.get("compute_cap", "")),
    )


def cards(examination: Examination) -> tuple[list[Card], str]:
    """The node's GPUs, and nvidia-smi's output, which says why if there are none."""
    rows, output = _query(examination, "gpu", f"{_CARD_FIELDS},compute_cap")
    if "compute_cap" in output:  # an old driver has refused that field
        rows, output = _query(examination, "gpu", _CARD_FIELDS)
    return [_card(row) for row in rows], output


def processes(examination: Examination) -> list[GpuProcess]:
    rows, _ = _query(examination, "compute-apps", _PROCESS_FIELDS)
    found = []
    for row in rows:
        if row["pid"].isdigit():
            used_gib = _gib(row["used_memory"]) or 0
            found.append(GpuProcess(row["gpu_uuid"], int(row["pid"]), used_gib))
    return found


def _is_named(card: Card, name: str) -> bool:
    """A card's name is its index, or the start of its UUID."""
    return name != "" and (name == card.index or card.uuid.startswith(name))


def visible(all_cards: list[Card]) -> list[Card]:
    """The cards that CUDA_VISIBLE_DEVICES lets a program use."""
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES")
    if wanted is None:
        return all_cards
    if wanted.startswith("MIG-"):
        return [card for card in all_cards if card.has_mig]
    chosen = []
    for name in wanted.split(","):
        named = [card for card in all_cards if _is_named(card, name.strip())]
        if len(named) != 1:
            break  # CUDA too ignores everything after a bad name
        chosen += named
    return chosen
