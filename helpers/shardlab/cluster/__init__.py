"""Jobs on a Slurm cluster. `connect` gives a lesson the cluster that its jobs go to.

That is the practice cluster, unless the lesson asks for the real one. Where Slurm's programs
are missing, local processes take the place of the jobs.
"""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from shardlab import InputError, ShardlabError, hardware, hub, serving
from shardlab.cluster import lease, practice, servers, slurm, submitting
from shardlab.cluster.job import Job, end_with_this_process, limit_polling
from shardlab.cluster.lesson_site import LessonSite
from shardlab.cluster.local_jobs import NODES, LocalServer
from shardlab.cluster.practice import Practice
from shardlab.cluster.practice.programs import SLURM_COMMANDS
from shardlab.cluster.scripts import script
from shardlab.cluster.servers import find
from shardlab.lesson import needs_vllm
from shardlab.settings import MAX_MODEL_LEN, Settings
from shardlab.vllm import variables

__all__ = ["Cluster", "Job", "connect", "find", "script"]

NO_SLURM_NOTICE = "Jobs will run as local processes instead."

_connected: list["Cluster"] = []


def _in_a_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Cluster:
    """Where a lesson's jobs go. `connect` makes one.

    Attributes:
        kind: "slurm" for the real cluster, "practice", or "local" where there is no Slurm.
        model: A model that suits the nodes.
        flags: The flags that `vllm serve` needs on them.
        options: The options that `submit` gives to every sbatch, such as the account.
    """

    def __init__(
        self,
        kind: str,
        model: str,
        flags: list[str],
        env: Mapping[str, str],
        practice: Practice | None = None,
        site: LessonSite | None = None,
    ) -> None:
        self.kind = kind
        self.model = model
        self.flags = flags
        self.options: list[str] = site.keys.sbatch_options if site else []
        self._env = {**env, **variables.without_api_key()}
        self._practice = practice
        self._site = site
        self._job: Job | None = None
        self._closed = False

    def _check_open(self) -> None:
        # Once the practice cluster's commands are gone, PATH leads to those of the real cluster.
        if self._closed:
            raise InputError("This connection is closed. Run the cell with cluster.connect again.")

    def _run(self, command: Sequence[str], env: Mapping[str, str]) -> str:
        print(f"$ {shlex.join(command)}")
        if self.kind == "local" and command[0] in SLURM_COMMANDS:
            return "(not run: there is no Slurm here)\n"
        return slurm.call(command, env)

    def run(self, command: Sequence[str]) -> str:
        """Show a command, run it as on a login node, and return what it printed.

        Args:
            command: The program and its arguments. Without Slurm, Slurm's commands are only shown.
        """
        self._check_open()
        return self._run(command, self._env)

    @property
    def has_laptop(self) -> bool:
        """Whether `laptop COMMAND` runs a command as if on your laptop: on a practice cluster."""
        return self._practice is not None and (self._practice.commands / "laptop").exists()

    def start(self, command: Sequence[str], *, log: str | os.PathLike[str]) -> serving.Server:
        """Show a command, and start it in the background.

        Args:
            command: The program and its arguments.
            log: The file for all that it prints.
        """
        self._check_open()
        print(f"$ {shlex.join(command)} &")
        return serving.start(command, self._env, log=log)

    @property
    def has_site_file(self) -> bool:
        """Whether this is the real cluster, and SHARDLAB_SITE names a site file for it."""
        return self._site is not None and self._site.name is not None

    def script(
        self, *, nodes: int = 1, gpus_per_node: int = 1, time: str = "15", backend: str = "native"
    ) -> str:
        """The job script that serves `model` at your site, as `shardlab serve` would write it.

        The script's own checks run here first, so that a fault does not cost a wait in the queue.
        Write the text to a file, and give that file to `submit`.

        Args:
            nodes: The number of nodes.
            gpus_per_node: The number of GPUs on each of them.
            time: The time limit, as sbatch's --time takes it. A bare number is minutes.
            backend: "native", or "ray" to span the nodes with Ray.
        """
        if self._site is None:
            raise InputError(
                "Only the real cluster has a site. Set SUBMIT = True, or submit serve.sbatch."
            )
        request = {"nodes": nodes, "gpus_per_node": gpus_per_node, "time": time, "backend": backend}
        return self._site.checked_script(self.flags, request, self._env)

    def submit(self, command: Sequence[str]) -> Job:
        """Show an sbatch command with `options` added, run it, and return its job.

        The job that was submitted before it is cancelled first. A job that a notebook submits
        is cancelled when the notebook's kernel ends. serve.sbatch and the text of `script` also
        end by themselves if the kernel's whole session is killed.

        Args:
            command: "sbatch", its options, the script, and the script's arguments.
        """
        if not command or command[0] != "sbatch":
            raise InputError("submit takes a command of the form: sbatch [options] SCRIPT [...]")
        self._check_open()
        if self._job:
            self._job.cancel()
        words = ["sbatch", *self.options, *command[1:]]
        if self.kind == "local":
            print(self._run(words, self._env), end="")
            self._job = LocalServer.for_sbatch(words, self._env)
        else:
            self._job = self._queue(words, self._env)
        return self._job

    def _queue(self, command: Sequence[str], env: Mapping[str, str]) -> Job:
        if self._site:
            env = {**env, **self._site.model_cache}
        ends_with_kernel = self.kind == "slurm" and _in_a_kernel()  # a practice cluster ends anyway
        lease_file = lease.lease_file()
        if ends_with_kernel:
            env = {**env, "LEASE_FILE": str(lease_file)}
        script = next(filter(os.path.isfile, command[1:]), None)
        if script:
            env = slurm.environment_for(Path(script).read_text(errors="replace"), env)
        answer = self._run(command, env)
        print(answer, end="")

        job_id = slurm.job_number(answer)
        job_env = slurm.environment_of_job(answer, self._env)
        try:
            log, errors = servers.logs_of(job_id, job_env)
        except ShardlabError:  # the job is queued, so the caller must get it all the same
            log = errors = Path(f"serve-{job_id}.log")
        job = Job(job_id, Path(log.name) if log.parent == Path.cwd() else log, job_env, errors)
        if self._site:
            limit_polling(job, self._site.keys.poll_s)
        if ends_with_kernel:
            end_with_this_process(job, lease_file)
            print("The job ends when this kernel does. For one that stays, use: shardlab serve")
        return job

    def close(self) -> None:
        """Cancel the job, and stop the practice cluster if that is what this is."""
        job = self._job
        self._job = None
        self._closed = True
        try:
            if job:
                job.cancel()
        finally:
            if self._practice:
                self._practice.stop()


def _real_cluster(settings: Settings, model: str, overrides: dict[str, str | None]) -> Cluster:
    if not settings.inventory.slurm:
        raise InputError(
            "No Slurm controller answers here (try: scontrol ping). Set SUBMIT = False to practise."
        )
    site = LessonSite(model, overrides)
    env = submitting.job_environment(slurm.clean_environment())
    if "cuda" in settings.inventory.vllm_builds:
        env["PATH"] = f"{hardware.vllm_folders()['cuda']}{os.pathsep}{env['PATH']}"
    elif not site.has_own_vllm:
        raise InputError(submitting.CPU_BUILD)
    hub.fetch(model)
    return Cluster("slurm", model, ["--max-model-len", str(MAX_MODEL_LEN)], env, site=site)


def _practice_or_local(settings: Settings) -> Cluster:
    engine = needs_vllm(settings.cpu_engine)
    local_env = submitting.job_environment({**os.environ, **engine.env(ranks=NODES)})
    try:
        started = practice.start(os.getpid())
    except ShardlabError as error:
        print(f"{error}\n{NO_SLURM_NOTICE}")
        return Cluster("local", engine.model, engine.flags, local_env)
    env = started.environment(slurm.clean_environment(local_env))
    env["OMP_NUM_THREADS"] = local_env["OMP_NUM_THREADS"]  # its nodes share this machine's cores
    print(f"{practice.IS_UP}: real Slurm, two nodes, all on this machine. It costs no allocation.")
    if started.on_loopback:
        print(practice.ON_LOOPBACK)
    return Cluster("practice", engine.model, engine.flags, env, started)


def connect(
    settings: Settings,
    submit: bool = False,
    model: str | None = None,
    *,
    account: str | None = None,
    partition: str | None = None,
    qos: str | None = None,
    reservation: str | None = None,
) -> Cluster:
    """The cluster for a lesson's jobs. The connection before this one is closed.

    Args:
        settings: What `lesson.start` returned.
        submit: False starts the practice cluster on this machine, which costs nothing. Where that
            cannot start, local processes take the place of the jobs. True takes the real cluster,
            where jobs cost allocation. Only then do the arguments below count.
        model: The model to serve. The default is `hub.larger_model()`.
        account: The project that pays, in place of the site file's.
        partition: The partition, in place of the site file's.
        qos: The quality of service, in place of the site file's.
        reservation: The reservation, in place of the site file's.

    Returns:
        The cluster. Its `kind` says which of the three it is.
    """
    while _connected:
        _connected.pop().close()
    if submit:
        keys = {"account": account, "partition": partition, "qos": qos, "reservation": reservation}
        connection = _real_cluster(settings, model or hub.larger_model(), keys)
    else:
        connection = _practice_or_local(settings)
    _connected.append(connection)
    return connection
