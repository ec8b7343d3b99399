"""Other users for a test. Their accounts and all mounts exist only in the test's namespaces."""

import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from shardlab import serving

CLASS = Path("/srv")
NEW_NAMESPACES = ["--mount", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
# The shell stays as process 1 of the namespace, where it collects the orphans that have ended.
UNDER_A_SHELL = ["sh", "-c", '"$@"; exit', "sh"]


def run_in_namespaces(test_file, variables, log):
    """Run a file with one test, as root, in namespaces that have no network."""
    run_pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", test_file]
    command = ["unshare", *NEW_NAMESPACES, *UNDER_A_SHELL, *run_pytest]
    run = serving.start(command, variables, log=log)
    assert run.wait(timeout_s=3600) == 0, run.log.read_text()[-8000:]
    assert "1 passed" in run.log.read_text()


def sh(*command, **options):
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, capture_output=True, text=True, **options).stdout


def cover_with_empty_folder(folder):
    sh("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)


def make_readable_for_all(folders):
    """Mount the folders read-only, and cover any parent that others cannot enter, such as /root."""
    second_mounts = {}
    closed_parents = set()
    for folder in folders:
        second_mounts[folder] = tempfile.mkdtemp(dir=CLASS)
        sh("mount", "--bind", "-o", "ro", folder, second_mounts[folder])
        for parent in folder.parents:
            if not parent.stat().st_mode & stat.S_IXOTH:
                closed_parents.add(parent)
    for parent in sorted(closed_parents):
        if parent.exists():  # it is gone if its own parent has just been covered
            cover_with_empty_folder(parent)
    for folder, second_mount in second_mounts.items():
        folder.mkdir(parents=True, exist_ok=True)
        sh("mount", "--bind", "-o", "ro", second_mount, folder)


def add_users(uids):
    users = Path("/etc/passwd").read_text()
    groups = Path("/etc/group").read_text()
    for name, uid in uids.items():
        users += f"{name}:x:{uid}:{uid}::{CLASS / name}:/bin/bash\n"
        groups += f"{name}:x:{uid}:\n"
    (CLASS / "passwd").write_text(users)
    (CLASS / "group").write_text(groups)
    for file in ("passwd", "group"):
        sh("mount", "--bind", CLASS / file, f"/etc/{file}")
    for name, uid in uids.items():
        (CLASS / name).mkdir(mode=0o700)
        os.chown(CLASS / name, uid, uid)


def set_up(root, uids):
    """These users with their homes, and the checkout at `root`, which they can only read."""
    assert list(psutil.net_if_addrs()) == ["lo"], "run this through run_in_namespaces"
    sh("ip", "link", "set", "lo", "up")
    cover_with_empty_folder(CLASS)
    (CLASS / "models").mkdir()
    sh("mount", "--bind", os.environ["STAGED_MODELS"], CLASS / "models")
    (CLASS / "scratch").mkdir()
    (CLASS / "scratch").chmod(0o1777)
    make_readable_for_all([root, Path(sys.base_prefix).resolve()])
    add_users(uids)
