"""Isambard's shell lines under real Slurm and Apptainer, with stand-ins for what the site has."""

import json
from pathlib import Path

import pytest

from shardlab import sites

pytestmark = [pytest.mark.slow, pytest.mark.full]

# Like the site's, it greets, puts its own NCCL first, and runs its arguments.
ADAPT = """#!/bin/bash
printf '\\nA greeting\\n\\n'
export LD_LIBRARY_PATH=/host/nccl/lib:/host/plug-in/lib:$LD_LIBRARY_PATH:/host/hpc_sdk/lib64
exec "$@"
"""


def write_program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.mark.parametrize(("nodes", "driver"), [(2, "565.57.01"), (1, "580.95.05")])
def test_what_vllm_gets(nodes, driver, launch, container, root, tmp_path):
    write_program(tmp_path / "host/adapt.sh", ADAPT)
    write_program(tmp_path / "bin/nvidia-smi", f"#!/bin/bash\necho {driver}\n")
    stand_ins = [
        f"export PATH={tmp_path}/bin:$PATH USER=ada.a5k LOGIN=",
        f"module() {{ export APPTAINER_BINDPATH={tmp_path}/host:/host NCCL_NET=plug-in; }}",
    ]
    isambard = sites.load("isambard")
    keys = container(root / "tests/cluster/stand_in")
    keys["setup"] = [*keys["setup"], *stand_ins, *isambard.setup]
    keys |= {"on_each_node": isambard.on_each_node, "login": "", "node_ssh_port": 0}
    _, job = launch(site=keys, nodes=nodes)
    job.wait_until_ready(120, poll_s=0.5)

    assert "@a5k.aip2.isambard " in job.tunnel
    for rank in range(nodes):
        env = json.loads(Path(f"rank{rank}.json").read_text())["env"]
        folders = env["LD_LIBRARY_PATH"].split(":")
        assert "/.singularity.d/libs" in folders  # the driver's
        assert "/host/nccl/lib" not in folders
        assert not [folder for folder in folders if "hpc_sdk" in folder]
        # NCCL fails if it is told to use a plug-in that it cannot find.
        assert (folders[0] == "/host/plug-in/lib") == ("NCCL_NET" in env) == (nodes > 1)
        assert ("VLLM_ENABLE_CUDA_COMPATIBILITY" in env) == driver.startswith("565")
