"""Where namespaces are forbidden, the practice cluster is on loopback, and keeps to itself."""

import ipaddress
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from shardlab import ShardlabError, cluster, lesson
from shardlab.cluster import practice, slurm
from shardlab.cluster.practice import programs
from shardlab.exercises.runners import jobs
from shardlab_dev import running

pytestmark = pytest.mark.slow

NOBODY = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": "/"}
WHERE_AM_I = r"""
own=$(ip route get "$(getent ahostsv4 node2 | awk 'NR == 1 {print $1}')" | grep -oP 'src \K\S+')
echo "$(hostname) $own $(hostname -i) $(ip -o address show to "$own" | cut -d' ' -f2)"
"""
KERNEL = """
import os, subprocess
from shardlab.cluster.practice import start

cluster = start(os.getpid())
env = cluster.environment(os.environ)
job = "srun sh -c 'setsid sleep 600 >/dev/null 2>&1 &'; touch begun; srun sleep 600"
subprocess.run(["sbatch", "-Q", "--nodes=2", f"--wrap={job}"], env=env, check=True)
print(cluster.folder, flush=True)
input()
"""


@pytest.fixture(autouse=True)
def without_namespaces(forbidden_namespaces, monkeypatch, tmp_path, unavailable):
    if programs.nss_wrapper() is None or programs.find("slurmctld") is None:
        unavailable("the loopback cluster needs Slurm and nss_wrapper")
    monkeypatch.setenv("PATH", str(forbidden_namespaces), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start():
    started = []

    def go():
        started.append(one := practice.start(os.getpid()))
        assert one.on_loopback
        return one

    yield go
    with ThreadPoolExecutor(max_workers=30) as pool:
        list(pool.map(practice.Practice.stop, started))


def call(started, *command):
    return slurm.call(command, started.environment(slurm.clean_environment()))


def listening_addresses(started):
    addresses = set()
    for process in started.keeper.children(recursive=True):
        try:
            connections = process.net_connections()
        except psutil.NoSuchProcess:
            continue
        addresses |= {one.laddr for one in connections if one.status == psutil.CONN_LISTEN}
    return addresses


def test_each_node_has_a_name_and_an_address_of_its_own(start):
    started = start()
    first, second = started.node_addresses
    lines = call(started, "srun", "--nodes=2", "bash", "-c", WHERE_AM_I).splitlines()
    assert sorted(lines) == [f"node1 {first} {first} lo", f"node2 {second} {second} lo"]
    assert first != second


def test_a_failed_job_ends_and_leaves_its_nodes_usable(start):
    started = start()
    script = "bash -c 'fail() { exit 3; }; export -f fail; srun --kill-on-bad-exit bash -c fail'"
    with pytest.raises(ShardlabError, match="status 3"):
        call(started, "sbatch", "--wait", "--no-requeue", "--nodes=2", f"--wrap={script}")
    assert "drain" not in call(started, "sinfo", "--format=%T")
    assert "NOT ENDING" not in next(Path().glob("slurm-*.out")).read_text()


def test_slurm_listens_only_on_loopback(start, eventually):
    started = start()
    call(started, "sbatch", "--nodes=2", "--wrap=srun sh -c 'touch begun; sleep 600'")
    eventually(Path("begun").exists)
    addresses = listening_addresses(started)
    assert len(addresses) > 3, "three daemons, and srun"
    assert {address.ip for address in addresses} == {"127.0.0.1", *started.node_addresses}


def test_lesson_07s_solution_answers_and_opens_no_port_to_the_network(
    root, vllm_installed, monkeypatch
):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    site = cluster.connect(lesson.start())
    try:
        with jobs.submitted(root / "slurm/short.sbatch", site) as attempt:
            head, _ = attempt.calls(expected=2)
            assert "Paris" in attempt.answer(head)
            addresses = listening_addresses(site._practice)
    finally:
        site.close()
    assert (head.host_ip, head.count("--master-port")) in addresses
    assert all(ipaddress.ip_address(address.ip).is_loopback for address in addresses), addresses


def test_another_user_cannot_submit(start, unavailable, eventually):
    if os.geteuid() != 0:
        unavailable("acting as another user needs root")
    started = start()
    submit = [programs.find("sbatch"), "--output=/dev/null", "--wrap=true"]
    with tempfile.TemporaryDirectory(dir="/tmp") as theirs:
        # The other user knows the port, and has a copy of the settings and a munge of their own.
        settings = (started.folder / "slurm.conf").read_text().replace(str(started.folder), theirs)
        Path(theirs, "slurm.conf").write_text(settings)
        Path(theirs, "key").write_bytes(os.urandom(128))
        Path(theirs, "key").chmod(0o600)
        for path in (theirs, f"{theirs}/key"):
            shutil.chown(path, NOBODY["user"])
        munged = [programs.find("munged"), "--foreground", "--force", f"--key-file={theirs}/key"]
        munged += [f"--socket={theirs}/munge.sock", f"--pid-file={theirs}/pid"]
        with subprocess.Popen([*munged, f"--seed-file={theirs}/seed"], **NOBODY) as their_munge:
            try:
                eventually(Path(theirs, "munge.sock").exists)
                env = {"SLURM_CONF": f"{theirs}/slurm.conf"}
                done = subprocess.run(submit, env=env, capture_output=True, **NOBODY)
            finally:
                their_munge.terminate()
    assert done.returncode != 0
    assert "Invalid credential" in (started.folder / "daemons.log").read_text()
    assert call(started, "squeue", "--noheader", "--states=all") == ""
    assert subprocess.run(["test", "-r", started.folder / "munge.key"], **NOBODY).returncode == 1


def test_inside_a_real_job_the_real_slurm_is_never_contacted(start, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as controller:
        _, port = controller.getsockname()
        Path("real.conf").write_text(
            f"ClusterName=real\nSlurmctldHost=localhost\nSlurmctldPort={port}\n"
        )
        Path("srun").write_text(f"#!/bin/sh\ntouch {tmp_path}/the-sites-script-has-run\n")
        Path("srun").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        of_the_job = {
            "SLURM_CONF": str(tmp_path / "real.conf"),
            "SLURM_CONF_SERVER": f"127.0.0.1:{port}",
            "SLURM_CLUSTER_NAME": "real",
            "SLURM_JOB_ID": "4711",
            "SLURM_MEM_PER_NODE": "999999",
            "SBATCH_PARTITION": "gpu",
        }
        for name, value in of_the_job.items():
            monkeypatch.setenv(name, value)
        started = start()
        assert call(started, "srun", "hostname") == "node1\n"  # as a lesson runs it
        in_a_terminal = [started.commands / "sbatch", "--wait", "--output=out", "-N2"]
        subprocess.run([*in_a_terminal, "--wrap=srun hostname | sort"], check=True)
        assert Path("out").read_text() == "node1\nnode2\n"

        controller.setblocking(False)
        with pytest.raises(BlockingIOError):
            controller.accept()
    assert not Path("the-sites-script-has-run").exists()


def test_nothing_is_left_after_a_killed_kernel(eventually):
    mark = uuid.uuid4().hex
    env = os.environ | {running.MARK: mark}
    with subprocess.Popen(
        [sys.executable, "-c", KERNEL], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as kernel:
        folder = Path(kernel.stdout.readline().decode().strip())
        eventually(Path("begun").exists)
        processes = psutil.Process(kernel.pid).children(recursive=True)
        assert sum(process.name() == "sleep" for process in processes) >= 2
        kernel.kill()
    eventually(lambda: not folder.exists())
    assert psutil.wait_procs(processes, timeout=30)[1] == []
    assert running.marked(mark) == []


@pytest.mark.parametrize("count", [3, pytest.param(30, marks=pytest.mark.full)])
def test_clusters_that_start_together_each_run_only_their_own_job(count, start):
    def start_and_run(number):
        started = start()
        call(started, "srun", "--nodes=2", f"--job-name=of-{number}", "true")
        return started

    with ThreadPoolExecutor(max_workers=count) as pool:
        clusters = list(pool.map(start_and_run, range(count)))
    for number, started in enumerate(clusters):
        assert call(started, "squeue", "-h", "--states=all", "--format=%j") == f"of-{number}\n"
    assert len({started.node_addresses[0] for started in clusters}) == count


def test_without_its_library_both_causes_are_named(monkeypatch):
    monkeypatch.setattr(programs, "nss_wrapper", lambda: None)
    with pytest.raises(ShardlabError, match=r"forbids new namespaces.*nss_wrapper.*docs/setup"):
        practice.start(os.getpid())


def test_a_private_tmp_is_refused():
    with pytest.raises(ShardlabError, match="Without --private-tmp"):
        practice.start(os.getpid(), private_tmp=True)
