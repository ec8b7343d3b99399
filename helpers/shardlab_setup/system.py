"""Programs that pip cannot install: Slurm, ssh, and the tools that only the tests need."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from shardlab_setup import TOOLS, announce

# Each program, with the Debian package that has it.
PRACTICE = {
    "slurmctld": "slurmctld",
    "slurmd": "slurmd",
    "sbatch": "slurm-client",
    "munged": "munge",
    "ip": "iproute2",
    "curl": "curl",
    "nsenter": "util-linux",
}
SSH = {"sshd": "openssh-server", "ssh": "openssh-client"}
UNPACKED_SSHD = TOOLS / "ssh/usr/sbin/sshd"
OWN_SLURM = TOOLS / "slurm"  # what someone who is not root has unpacked or built
_WITHOUT_ROOT = 'Without root, see "Slurm and SSH for the later lessons" in docs/setup.md.'


def _missing(programs: dict[str, str]) -> list[str]:
    """The packages whose program is not installed."""
    own = [str(OWN_SLURM / folder) for folder in ("bin", "sbin", "usr/bin", "usr/sbin")]
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin", *own])
    packages = []
    for program, package in programs.items():
        if not shutil.which(program, path=path):
            packages.append(package)
    return packages


def _first_on_path(*programs: str) -> str | None:
    for program in programs:
        path = shutil.which(program)
        if path:
            return path
    return None


def _may_use_apt() -> bool:
    return os.geteuid() == 0 and shutil.which("apt-get") is not None


def _apt(packages: list[str]) -> bool:
    announce(f"Running as root, so installing with apt-get: {' '.join(packages)}")
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    # This finishes an install that was interrupted.
    subprocess.run(["dpkg", "--configure", "-a"], env=environment)
    subprocess.run(["apt-get", "-qq", "update"], env=environment)
    command = ["apt-get", "-qq", "install", "-y", "--no-install-recommends", *packages]
    return subprocess.run(command, env=environment, stdout=subprocess.DEVNULL).returncode == 0


def ensure_slurm() -> None:
    """Install what the practice cluster needs if that is allowed, or else print what is missing.

    The packages are Debian's. The slurmd of conda-forge's 22.05 cannot load any select plug-in.
    """
    missing = _missing(PRACTICE)
    if not missing:
        return
    if "slurm-client" not in missing and "slurmctld" in missing:
        # This is a cluster's own client. Debian's packages could replace it, so never offer them.
        advice = f"Set SUBMIT = True there to use your real cluster. {_WITHOUT_ROOT}"
    elif _may_use_apt() and _apt(missing):
        return
    elif shutil.which("apt-get"):
        advice = (
            f"To get the cluster: sudo apt-get install --no-install-recommends {' '.join(missing)}"
        )
    else:
        advice = f"To get the cluster, install your system's packages for: {' '.join(missing)}"
    announce(f"The lessons will use local processes in place of the practice cluster. {advice}")


def ensure_nss_wrapper() -> None:
    """Where namespaces are forbidden, the practice cluster needs this library.

    Whether a class's nodes forbid them is not known here, so `shardlab doctor` says that.
    """
    if _may_use_apt() and not any(Path("/usr/lib").glob("*/libnss_wrapper.so")):
        _apt(["libnss-wrapper"])


def check_compiler() -> None:
    """On a GPU, Triton compiles a small C file when vLLM starts."""
    python_header = Path(sysconfig.get_path("include"), "Python.h")
    if not _first_on_path("gcc", "clang") or not python_header.exists():
        announce(
            "On a GPU, vLLM needs a C compiler and Python.h, and one is missing here. "
            "On a cluster, load a GCC module and use conda's Python (environment.yml). "
            "On Debian or Ubuntu: sudo apt-get install gcc python3-dev"
        )


def ensure_ssh() -> None:
    """Provide an sshd for lesson 08's tunnel.

    Installing Debian's package would open this machine's port 22, so it is only unpacked.
    """
    if not _missing(SSH) or UNPACKED_SSHD.exists():
        return
    if _may_use_apt() and _apt(["openssh-client", "libwrap0"]):
        with tempfile.TemporaryDirectory() as folder:
            download = ["apt-get", "-qq", "download", "openssh-server"]
            subprocess.run(download, cwd=folder, capture_output=True)
            for package in Path(folder).glob("*.deb"):
                subprocess.run(["dpkg", "--extract", package, TOOLS / "ssh"])
    if not UNPACKED_SSHD.exists():
        announce("There is no sshd here, so lesson 08 will show its SSH tunnel without running it.")


def _from_conda_forge(program: str, *other_packages: str) -> bool:
    """Install the program into an environment of its own. Returns whether it is there now."""
    prefix = TOOLS / program
    if (prefix / "bin" / program).exists():
        return True
    conda = _first_on_path("micromamba", "mamba", "conda")
    if conda is None:
        return False
    command = [conda, "create", "--quiet", "--yes", "--prefix", str(prefix)]
    command += ["--override-channels", "--channel", "conda-forge", program, *other_packages]
    return subprocess.run(command).returncode == 0


def ensure_hub() -> None:
    """Install JupyterHub. As at a real site, its environment has none of the course's packages."""
    if not _from_conda_forge("jupyterhub", "jupyterlab", "jupyterlab_widgets"):
        announce("The JupyterHub test will be skipped. To run it, put micromamba on PATH.")


def ensure_test_tools() -> None:
    if not (shutil.which("apptainer") or _from_conda_forge("apptainer")):
        announce(
            "The container tests will be skipped. To run them, put apptainer or micromamba on PATH."
        )
    if not (shutil.which("socat") or (_may_use_apt() and _apt(["socat"]))):
        announce("A test of lesson 15 will be skipped. To run it: sudo apt-get install socat")
    if _first_on_path("chromium", "chromium-browser", "google-chrome"):
        return
    if not (_may_use_apt() and _apt(["chromium"])):
        announce("The browser test will be skipped. To run it: sudo apt-get install chromium")
