"""Jobs on a Slurm cluster, on the practice cluster, or as local processes."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from shardlab import InputError, ShardlabError, hardware, hub, serving, sites
from shardlab.cluster import (
    lease,
    practice,
    sbatch_command,
    servers,
    site_jobs,
    slurm,
    submitting,
)
from shardlab.cluster.job import Job, end_with_this_process, limit_polling
from shardlab.cluster.local_jobs import NODES, LocalJob, LocalServer
from shardlab.cluster.practice import Practice
from shardlab.cluster.practice.commands import SLURM_COMMANDS
from shardlab.cluster.sbatch_command import SbatchCommand
from shardlab.cluster.scripts import script
from shardlab.cluster.servers import find
from shardlab.lesson import needs_vllm
from shardlab.plumbing import lifeline
from shardlab.settings import MAX_MODEL_LEN, Settings

__all__ = ["Cluster", "Job", "connect", "find", "script"]

LAB_MINUTES = 15
NO_SLURM_NOTICE = "Jobs will run as local processes instead."

_connected: list["Cluster"] = []


def _in_a_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Cluster:
    """Where jobs go. `kind` is "slurm" for the real cluster, "practice" or "local".

    `model` and `flags` suit its nodes. `options` are the site file's options for sbatch: `submit`
    adds them, and a command's own override them.
    """

    def __init__(
        self,
        kind: str,
        model: str,
        flags: list[str],
        env: Mapping[str, str],
        practice: Practice | None = None,
    ) -> None:
        self.kind = kind
        self.model = model
        self.flags = flags
        self.options: list[str] = []
        self._env = env
        self._practice = practice
        self._site_name = ""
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
        """Show a command, run it, and return what it printed.

        Without Slurm, Slurm's commands are only shown.
        """
        self._check_open()
        return self._run(command, self._env)

    @property
    def has_laptop(self) -> bool:
        """Whether `laptop COMMAND` runs a command as if on your laptop: on a practice cluster."""
        return self._practice is not None and (self._practice.commands / "laptop").exists()

    def start(self, command: Sequence[str], *, log: str | os.PathLike[str]) -> serving.Server:
        """Show a command, and start it in the background."""
        self._check_open()
        print(f"$ {shlex.join(command)} &")
        return serving.start(command, self._env, log=log)

    def submit(self, command: Sequence[str]) -> Job:
        """Run an sbatch command for serve.sbatch or batch.sbatch, and return its job.

        A job that was submitted so earlier is cancelled first. On the real cluster, the site that
        SHARDLAB_SITE names is filled into the script, unless you have edited the script. A
        server that a notebook submits there ends with the notebook's kernel.
        """
        sbatch = sbatch_command.split(command)
        sbatch = replace(sbatch, options=(*self.options, *sbatch.options))
        self._check_open()
        if self._job:
            self._job.cancel()
        if self.kind == "local":
            self._job = self._start_locally(sbatch)
        elif self._site_name:
            self._job = self._queue_at_site(sbatch)
            limit_polling(self._job, sites.load(self._site_name).poll_s)
        else:
            self._job = self._queue(sbatch, self._env, sbatch.is_batch)
        return self._job

    def _start_locally(self, sbatch: SbatchCommand) -> Job:
        print(self._run(sbatch.words, self._env), end="")
        if sbatch.is_batch:
            command = ["shardlab", "batch", *sbatch.arguments]
            return LocalJob({"batch-local.log": command}, self._env)
        return LocalServer(sbatch.arguments, self._env)

    def _queue(self, sbatch: SbatchCommand, env: Mapping[str, str], is_batch: bool) -> Job:
        # The practice cluster ends with the kernel anyway, and a batch job ends by itself.
        ends_with_kernel = self.kind == "slurm" and not is_batch and _in_a_kernel()
        lease_file = lease.lease_file()
        if ends_with_kernel:
            env = {**env, "LEASE_FILE": str(lease_file)}
        answer = self._run(sbatch.words, env)
        print(answer, end="")
        job_id = slurm.job_number(answer)
        job_env = slurm.environment_of_job(answer, self._env)
        if sbatch.names_its_log:
            log = servers.log_of(job_id, job_env)
        else:
            name = "batch" if is_batch else "serve"
            log = Path(f"{name}-{job_id}.log")
        job = Job(job_id, log, job_env)
        if ends_with_kernel:
            end_with_this_process(job, lease_file)
            print("The job ends when this kernel does. For one that stays, use: shardlab serve")
        return job

    def _queue_at_site(self, sbatch: SbatchCommand) -> Job:
        submission = site_jobs.for_site(sbatch, self._site_name, self._env)
        for note in submission.notes:
            print(note)
        if submission.filled_script is None:
            return self._queue(submission.command, submission.env, submission.is_batch)
        with submitting.script_file(submission.filled_script) as path:
            filled = replace(submission.command, script=path)
            job = self._queue(filled, submission.env, submission.is_batch)
        kept = submitting.keep_beside(job.log, submission.filled_script)
        if kept:
            print(f"The filled-in script is kept as {kept}")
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


# What the labs' checks do with a connection.


def check_open(site: Cluster) -> None:
    site._check_open()


def search_path(site: Cluster) -> str:
    """The PATH that a job inherits."""
    return site._env["PATH"]


def poll_s(site: Cluster) -> float:
    """How long to wait between two questions to this cluster."""
    return sites.chosen().poll_s if site.kind == "slurm" else 0.5


def submit_as_written(site: Cluster, script: Path, variables: Mapping[str, str]) -> Job:
    """Submit a learner's own script, with nothing filled in. Without Slurm, bash runs it."""
    if site._job:
        site._job.cancel()
    env = {**site._env, **variables}
    if site.kind == "local":
        site._job = LocalJob({"serve-local.log": ["bash", str(script)]}, env)
        return site._job
    options = [*site.options, "--output=serve-%j.log", "--error=serve-%j.log"]
    if site.kind == "slurm":
        options.append(f"--time={LAB_MINUTES}")  # the lesson has stated the most that it can cost
    site._job = site._queue(SbatchCommand(tuple(options), str(script), ()), env, is_batch=False)
    return site._job


def run_on_node(site: Cluster, job: Job, node: str, command: Sequence[str]) -> str:
    step = [
        "srun",
        f"--jobid={job.id}",
        "--overlap",
        "--nodes=1",
        "--ntasks=1",
        f"--nodelist={node}",
    ]
    return slurm.call(command if site.kind == "local" else [*step, *command], site._env)


def run_on_laptop(site: Cluster, command: Sequence[str]) -> str:
    return slurm.call(["laptop", *command], site._env)


def start_on_laptop(site: Cluster, command: Sequence[str], log: Path) -> serving.Server:
    """A process that goes to the background there would escape us, so it has its own lifeline."""
    return serving.start(["laptop", *lifeline.command(command)], site._env, log=log)


def _real_cluster(settings: Settings, model: str | None) -> Cluster:
    if not settings.inventory.slurm:
        raise InputError(
            "No Slurm controller answers here (try: scontrol ping). Set SUBMIT = False to practise."
        )
    site_name = os.environ.get("SHARDLAB_SITE", "")
    site = sites.chosen()
    env = submitting.job_environment(slurm.clean_environment())
    if "cuda" in settings.inventory.vllm_builds:
        env["PATH"] = f"{hardware.vllm_folders()['cuda']}{os.pathsep}{env['PATH']}"
    elif not (site_name and site_jobs.has_own_vllm(site)):
        raise InputError(submitting.CPU_BUILD)
    model = model or hub.larger_model()
    hub.fetch(model)

    real = Cluster("slurm", model, ["--max-model-len", str(MAX_MODEL_LEN)], env)
    if site_name:
        real.options = site.sbatch_options
        real._site_name = site_name
    return real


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
    print(
        "The practice cluster is up: real Slurm, two nodes, all on this machine. "
        "It costs no allocation."
    )
    return Cluster("practice", engine.model, engine.flags, env, started)


def connect(settings: Settings, submit: bool = False, model: str | None = None) -> Cluster:
    """The real cluster if `submit` is true, and never otherwise. Closes the connection before it.

    `model` is for the real cluster.
    """
    while _connected:
        _connected.pop().close()
    connection = _real_cluster(settings, model) if submit else _practice_or_local(settings)
    _connected.append(connection)
    return connection
