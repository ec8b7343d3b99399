"""The steps that `shardlab serve`, `batch --site` and the lessons share on the way into a queue."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from shardlab import InputError, ShardlabError, hardware, sites
from shardlab.cluster import job_log, practice, queue, slurm, states
from shardlab.cluster.job import Job
from shardlab.cluster.launch import Launch
from shardlab.cluster.practice import detached
from shardlab.models import revisions
from shardlab.plumbing.secrets import redact
from shardlab.sites import overrides
from shardlab.sites.keys import Site

CPU_BUILD = "This is the CPU build, which would leave the GPUs idle. Run: make setup TARGET=cuda"
_CAUSES_THAT_FETCH_CURES = ("model-missing", "image-missing")


class CheckFailed(InputError):
    """The job script's own checks found a fault. The caller adds what its user can do."""

    def __init__(self, end: job_log.Ending) -> None:
        super().__init__(redact(end.sentence))
        self.needs_download = end.state.cause in _CAUSES_THAT_FETCH_CURES


def job_environment(base: Mapping[str, str]) -> dict[str, str]:
    """`base`, with what every job gets from us, whichever site it is for."""
    env = dict(base)
    # On a JupyterHub, PATH may not lead to us, and a job names `shardlab` in its tunnel command.
    env["PATH"] = f"{env['PATH']}{os.pathsep}{Path(sys.executable).parent}"
    # The path may have a variable that only a job has, and a job for another site may not need it.
    with contextlib.suppress(InputError):
        shared_models = overrides.shared_models(sites.chosen())
        if shared_models:
            env["SHARED_MODELS"] = str(shared_models)
    return env


def with_our_vllm(site: Site) -> Site:
    """The site, with our environment as its `venv` if it names no vLLM of its own."""
    if site.runtime != "venv" or site.venv or site.practice:
        return site
    ours = hardware.vllm_folders()
    if "cuda" in ours:
        return replace(site, venv=str(ours["cuda"].parent))
    on_path = shutil.which("vllm")
    if on_path and Path(on_path).parent == ours.get("cpu") and not site.setup:
        raise InputError(CPU_BUILD)
    return site


@contextlib.contextmanager
def _script_file(text: str) -> Iterator[str]:
    """The name of a temporary file with `text`, in the folder where the job's log will be."""
    try:
        with tempfile.NamedTemporaryFile("w", dir=".", prefix=".job-", suffix=".sbatch") as file:
            file.write(text)
            file.flush()
            yield Path(file.name).name
    except OSError as error:
        raise InputError(
            f"The job's log cannot go in this folder: {error.strerror}. Run this in another."
        ) from error


def check(text: str, site: Site, env: Mapping[str, str]) -> None:
    """Run a job's script in its check-only mode. After the queue, a fault costs hours."""
    variables = {**env, "CHECK_ONLY": "1", "SLURM_JOB_ACCOUNT": site.account}
    bash = ["bash", "-l"] if site.setup else ["bash"]  # a login shell defines `module`
    with _script_file(text) as path:
        done = subprocess.run(
            [*bash, path],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    lines = done.stdout.split("\n")
    end = job_log.ending_in(lines)
    # Any other cause may come from running the script outside a job.
    if end and end.state.cause in (*_CAUSES_THAT_FETCH_CURES, "settings"):
        raise CheckFailed(end)
    for state in map(states.from_line, lines):
        if isinstance(state, states.Checked) and state.warning:
            print(f"Warning: {redact(state.warning)}", file=sys.stderr)


def _check_or_advise(text: str, launch: Launch, env: Mapping[str, str]) -> None:
    try:
        check(text, launch.site, env)
    except CheckFailed as error:
        if not error.needs_download:
            raise InputError(f"{error} If this holds only outside a job, add --force.") from error
        model = revisions.as_arguments(launch.model, launch.revision)
        raise InputError(
            f"{error}\nWith the same options for the site, run: "
            f"shardlab script {model} ... --fetch > fetch.sh && "
            f"{launch.site.fetch_command} "
            "(or add --force, if only the compute nodes can see it)"
        ) from error


def checked_script(
    launch: Launch, force: bool, script_of: Callable[[Launch], str]
) -> tuple[str, dict[str, str]]:
    """The job's script, and the variables to submit it with. `force` skips the script's checks."""
    launch = replace(launch, site=with_our_vllm(launch.site))
    text = script_of(launch)
    env = slurm.clean_environment() if launch.site.practice else slurm.environment_here()
    env = job_environment(env)
    if not force:
        _check_or_advise(text, launch, env)
    return text, env


def refusal(arguments: Sequence[str], site: Site, env: Mapping[str, str]) -> str | None:
    """Why Slurm would refuse `sbatch` with these arguments, if it would. Nothing is submitted."""
    command = ["sbatch", "--test-only"]
    reservation = slurm.reservation(site.reservation, env) if site.reservation else {}
    if reservation.get("State") == "INACTIVE":  # a real job would wait, but a test is refused
        command.append(f"--begin={reservation['StartTime']}")
    try:
        slurm.call([*command, *arguments], env)
    except ShardlabError as error:
        return slurm.own_words(error)
    return None


def refusal_of_script(text: str, site: Site, env: Mapping[str, str]) -> str | None:
    with tempfile.NamedTemporaryFile("w", suffix=".sbatch") as file:
        file.write(text)
        file.flush()
        return refusal([file.name], site, slurm.environment_for(text, env))


def submit_script(text: str, site: Site, env: Mapping[str, str], log_name: str) -> Job:
    """Submit a script, and keep it beside its log."""
    if site.practice and not practice.is_reached_by(env):
        env = detached.start().environment(env)
    with _script_file(text) as path:
        answer = slurm.call(["sbatch", "--parsable", path], slurm.environment_for(text, env))
    job_id = slurm.job_number(answer)
    env = slurm.environment_of_job(answer, env)
    job = Job(job_id, Path(f"{log_name}-{job_id}.log").absolute(), env)
    with contextlib.suppress(OSError):  # the caller must still learn the number
        job.log.with_suffix(".sbatch").write_text(text)
    queue.remember_cluster(env)
    return job
