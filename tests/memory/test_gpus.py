"""The names that people, drivers and Slurm give to GPUs."""

import pytest

from shardlab import InputError, gpu_specs, memory
from shardlab.hardware import Gpu
from shardlab.memory import workloads

SPELLINGS = {
    "T4": ["Tesla T4"],
    "L4": ["L4 24GB", "NVIDIA L4"],
    "L40": ["NVIDIA L40", "l40", "nvidia_l40", "L40 48GB"],
    "L40S": ["l40s", "NVIDIA L40S"],
    "A10": ["A10"],
    "A10G": ["a10g"],
    "A30": ["NVIDIA A30", "a30_24gb"],
    "A100-40GB": ["a100_40g"],
    "A100-80GB": ["NVIDIA A100-SXM4-80GB"],
    "H100-80GB": ["NVIDIA H100 80GB HBM3", "h100"],
    "H100-NVL": ["NVIDIA H100 NVL", "h100nvl", "nvidia_h100_nvl", "H100 NVL 94GB"],
    "H200": ["NVIDIA H200"],
    "H200-NVL": ["NVIDIA H200 NVL", "h200_nvl"],
    "GH200": ["NVIDIA GH200 120GB", "NVIDIA GH200 480GB", "nvidia_gh200_120gb", "GH200-96GB"],
    "GH200-144GB": ["NVIDIA GH200 144G HBM3e", "nvidia_gh200_144g_hbm3e"],
    "MI250X-GCD": ["MI250X", "AMD Instinct MI250X / MI250"],
    "MI300A": ["AMD Instinct MI300A", "mi300a"],
    "RTX-A4000": ["NVIDIA RTX A4000", "a4000"],
    "RTX-6000-Ada": ["NVIDIA RTX 6000 Ada Generation", "rtx6000ada"],
    "RTX-PRO-6000": ["NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition"],
    "RTX-3060-12GB": ["NVIDIA GeForce RTX 3060", "rtx3060"],
    "RTX-4060-Ti-16GB": ["NVIDIA GeForce RTX 4060 Ti", "4060 Ti 16 GB"],
    "RTX-4070-Ti-Super": ["NVIDIA GeForce RTX 4070 Ti SUPER"],
    "RTX-4080": ["NVIDIA GeForce RTX 4080"],
    "RTX-4080-Super": ["NVIDIA GeForce RTX 4080 SUPER"],
    "RTX-4090": ["GeForce RTX 4090"],
    "RTX-5060-Ti-16GB": ["NVIDIA GeForce RTX 5060 Ti"],
    "RTX-5070-Ti": ["nvidia_geforce_rtx_5070_ti"],
}


@pytest.mark.parametrize("name", memory.GPUS)
def test_every_spelling_finds_its_gpu(name):
    for spelling in (name, *SPELLINGS.get(name, [])):
        assert memory.gpu(spelling).name == name, spelling


@pytest.mark.parametrize(
    "name",
    [
        "NVIDIA GeForce RTX 4070 Ti",
        "NVIDIA GeForce RTX 3060 Ti",
        "RTX 4060 Ti 8GB",
        "Quadro RTX 6000",
        "NVIDIA RTX A400",
        "L40 24GB",
        "A100 24GB",
        "NVIDIA A100-SXM4-80GB MIG 3g.40gb",
    ],
)
def test_a_card_with_a_similar_name_is_not_taken_for_one_of_ours(name):
    with pytest.raises(InputError, match=r"Unknown GPU.*--gpu-memory"):
        memory.gpu(name)


@pytest.mark.parametrize("name", ["NVIDIA GeForce RTX 4090 Laptop GPU", "RTX 5080 Mobile"])
def test_a_laptop_part_is_not_the_desktop_card(name):
    with pytest.raises(InputError, match=r"less memory than the desktop card.*--gpu-memory"):
        memory.gpu(name)


@pytest.mark.parametrize(
    ("name", "capability", "expected"),
    [
        ("NVIDIA GeForce RTX 4090 Laptop GPU", 8.9, ("8.9", True, True)),
        ("Quadro RTX 6000", 7.5, ("7.5", False, False)),
        ("AMD Instinct MI210", 9.0, ("gfx90a", True, False)),  # not a Hopper, which is 9.0 too
        ("AMD Instinct MI325X", 9.4, ("gfx942", True, True)),
    ],
)
def test_an_installed_card_that_is_not_listed_is_known_by_its_capability(
    name, capability, expected
):
    spec = workloads.installed_gpu(Gpu("0", name, 15.6, 15.0, capability))
    assert (spec.architecture, spec.native_bf16, spec.native_fp8) == expected
    assert spec.memory_gib == 15.6


@pytest.mark.parametrize(("capability", "gb_s"), [(7.5, 16), (8.6, 32), (10.3, 64), (13.0, 64)])
def test_a_card_that_is_not_listed_has_a_link_to_its_neighbours(capability, gb_s):
    spec = workloads.installed_gpu(Gpu("0", "A new card", 48, 48, capability))
    assert gpu_specs.link_gb_s(spec) == gb_s
