"""A new user's account at an invented centre, which runs on the practice cluster."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shardlab import InputError, hub, serving
from shardlab.cluster import Cluster, for_labs, slurm
from shardlab.exercises.lesson_15_first_day import software
from shardlab.exercises.lesson_15_first_day.centres import CENTRES, Centre
from shardlab.exercises.runners import jobs, practice_hub, shell
from shardlab.exercises.runners.vllm_calls import Recorder
from shardlab.plumbing.secrets import redact
from shardlab.vllm import variables

LOGIN_TIMEOUT_S = 600
# A login gets only these of the notebook's variables, and so none of its tokens or caches.
_INHERITED = ("SLURM_CONF", "USER", "LANG", "LD_LIBRARY_PATH", "OMP_NUM_THREADS", "OMP_WAIT_POLICY")
_QUIET = {
    **variables.QUIET,
    **variables.FEWER_PROCESSES,
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "NO_COLOR": "1",
}


class Account:
    """Your account at an invented centre. `new_account` makes one.

    Attributes:
        guide: The centre's page for new users.
        has_containers: Whether Apptainer works here. If not, the centre offers an environment.
    """

    def __init__(self, centre: Centre, site: Cluster) -> None:
        self.centre = centre
        self.has_containers = False
        self.guide = centre.guide(has_containers=True)
        self._site = site

    def run(self, commands: str) -> None:
        """Log in, run shell commands, print what they print, and log out.

        Args:
            commands: One or more lines. They run in the notebook's folder.
        """
        print("There is no Slurm here, so these commands do not run. The text describes them.")


class PracticeAccount(Account):
    """An account where there is a practice cluster."""

    def __init__(self, centre: Centre, site: Cluster, folder: Path) -> None:
        super().__init__(centre, site)
        self.home = folder / "user"
        self.scratch = folder / "scratch"
        self.log = shell.LOGS / f"{centre.name.lower()}-login.log"
        self.home.mkdir()
        self.scratch.mkdir()
        self.software = folder / "software"
        real_vllm = Path(jobs.vllm_of(site))
        self.record: Recorder = software.install(self.software, real_vllm, centre.python_module)

        of_notebook = for_labs.environment(site)
        slurm_commands = of_notebook["PATH"].split(os.pathsep)[0]
        self._env = {name: of_notebook[name] for name in _INHERITED if name in of_notebook}
        self._env |= _QUIET | {"PATH": f"{slurm_commands}{os.pathsep}{os.defpath}"}
        self._env |= software.container_variables(self.software, real_vllm, self.home, self.scratch)
        self.has_containers = software.add_image(self.software, centre.container_module, self._env)
        self.guide = centre.guide(self.has_containers)
        self._env |= {
            "HOME": str(self.home),
            centre.scratch_variable: str(self.scratch),
            "SOFTWARE": str(self.software),
            "BASH_ENV": str(self.software / "profile"),
            "SINFO_PARTITION": ",".join(centre.partitions),
            "MODEL": site.model,
        }
        self._add_partitions()

    def _add_partitions(self) -> None:
        existing = slurm.call(["sinfo", "--noheader", "--format=%R"], self._env).split()
        for name, limit in self.centre.partitions.items():
            if name not in existing:
                keys = [f"PartitionName={name}", "Nodes=ALL", f"MaxTime={limit}", "DefaultTime=15"]
                slurm.call(["scontrol", "create", *keys], self._env)

    def reset(self) -> None:
        """Make it a new account again."""
        for_labs.check_open(self._site)
        for folder in (self.home, self.scratch):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        self.record.forget()
        software.forget_last_container(self.software)

    @contextmanager
    def connected(self) -> Iterator[Cluster]:
        """The cluster with this user's variables, while a Hub answers on the login node."""
        for_labs.check_open(self._site)
        model = self._site.model
        with practice_hub.running(model, hub.fetch(model)) as practice:
            env = self._env | {"HF_ENDPOINT": practice.address}
            yield for_labs.with_environment(self._site, env)

    def log_in(self, commands: str, site: Cluster) -> serving.Server:
        """Start the commands, with their output in `log`.

        An unset variable is an error. At Birch, $SCRATCH/x would otherwise be this machine's /x.
        """
        pairs = [f"{name}={value}" for name, value in for_labs.environment(site).items()]
        return serving.start(["env", "-i", *pairs, "bash", "-uc", commands], log=self.log)

    def run(self, commands: str) -> None:
        with self.connected() as site:
            self.log_in(commands, site).wait(LOGIN_TIMEOUT_S)
        print(redact(self.log.read_text(errors="replace")), end="")


def new_account(site: Cluster, centre: str) -> Account:
    """An empty account at an invented computing centre. It ends with the practice cluster.

    Args:
        site: The result of `cluster.connect`, for the practice cluster.
        centre: "alder" or "birch".
    """
    if centre not in CENTRES:
        raise InputError(f"There is no centre {centre!r}. Choose {' or '.join(CENTRES)}.")
    if site.kind == "slurm":
        raise InputError("The invented centres run only on the practice cluster. Use submit=False.")
    for_labs.check_open(site)
    folder = for_labs.practice_folder(site)
    if folder is None:
        return Account(CENTRES[centre], site)
    own_folder = tempfile.mkdtemp(prefix=f"{centre}.", dir=folder)
    return PracticeAccount(CENTRES[centre], site, Path(own_folder))
