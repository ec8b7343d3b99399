"""The practice cluster starts, keeps to itself, and ends."""

import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from shardlab import ShardlabError
from shardlab.cluster.practice import start
from shardlab_dev import running

pytestmark = pytest.mark.slow

SESSION = """
set -e
trap 'shardlab practice stop' EXIT
eval "$(shardlab practice start | grep 'export PATH')"
shardlab practice start | grep -c 'is up'
srun --nodes=2 sh -c 'echo $(hostname) $(readlink /proc/self/ns/net)' | sort
srun sh -c 'setsid sleep 600 >/dev/null 2>&1 &'
if command -v laptop >/dev/null; then
    echo | laptop ssh -J login:2222 -W node1:22 node2 >ssh.txt
    if laptop ssh -o ConnectTimeout=2 node2 true; then exit 1; fi
fi
"""
KERNEL = """
import os
from shardlab.cluster.practice import start

print(start(os.getpid()).folder, flush=True)
input()
"""


@pytest.fixture
def env(tmp_path, unavailable, eventually):
    try:
        start(os.getpid()).stop()
    except ShardlabError as error:
        unavailable(str(error))
    mark = uuid.uuid4().hex
    yield os.environ | {"XDG_STATE_HOME": str(tmp_path), running.MARK: mark}
    eventually(lambda: not running.marked(mark))


# In a user namespace of its own, even root is an ordinary user without capabilities.
@pytest.mark.parametrize(
    "prefix",
    [[], ["unshare", "--user", "--map-user=daemon", "--map-group=daemon"]],
    ids=["as-is", "user"],
)
def test_one_command_starts_two_separate_nodes_and_one_ends_them(env, prefix, tmp_path, root):
    interfaces = set(psutil.net_if_addrs())
    done = subprocess.run(
        [*prefix, "bash", "-c", SESSION], env=env, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    _, first, second, stopped = done.stdout.splitlines()
    assert [first.split()[0], second.split()[0]] == ["node1", "node2"]
    networks = {first.split()[1], second.split()[1], str(Path("/proc/self/ns/net").readlink())}
    assert len(networks) == 3
    assert "has stopped" in stopped
    if shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin:{root / '.tools/ssh/usr/sbin'}"):
        assert (tmp_path / "ssh.txt").read_text().startswith("SSH-2.0")
    assert set(psutil.net_if_addrs()) == interfaces


def test_the_cluster_ends_with_a_killed_kernel(env, eventually):
    command = [sys.executable, "-c", KERNEL]
    with subprocess.Popen(
        command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as kernel:
        folder = Path(kernel.stdout.readline().strip())
        assert (folder / "slurm.conf").exists()
        kernel.kill()
    eventually(lambda: not folder.exists())
