"""The script of `shardlab batch --site`: a server, and a client with which the job ends."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from shardlab.cluster.launch import Launch
from shardlab.cluster.scripts import bash_words, server, site_values, steps
from shardlab.plumbing import shell
from shardlab.sites import time_limits

TIME_WARNING_S = 60  # Slurm may send the warning up to a minute earlier


@dataclass(frozen=True, kw_only=True)
class Client:
    """A command that uses the server inside its job. It also gets --server, and maybe --shard."""

    name: str  # of the job
    program: Sequence[str]
    arguments: Sequence[str]
    variables: Mapping[str, str]
    # The job sets these two to its number of GPUs, and to the seconds that its start took.
    gpus_variable: str
    start_variable: str
    # It sets these to the server's "revision", "number_type" and "weight_format", if it knows them.
    fact_variables: Mapping[str, str]


def client_script(launch: Launch, client: Client, array: int | None) -> str:
    """A job, or an array of jobs, that ends when its client does."""
    seconds = 60 * time_limits.minutes(launch.site.time)
    warning_s = round(min(TIME_WARNING_S, seconds / 10))
    names = [f"--job-name={client.name}", f"--signal=B:USR1@{warning_s}"]
    if array:
        names += [f"--array=0-{array - 1}", "--output=batch-%A_%a.log"]
    else:
        names.append("--output=batch-%j.log")
    variables = (f"{name}={shell.quoted(value)}" for name, value in client.variables.items())
    in_bash = {
        "program": " ".join(map(shell.quoted, client.program)),
        "arguments": bash_words.elements(client.arguments),
        "variables": " ".join(variables),
    }
    return server.assemble(
        "serve_and_batch.sbatch",
        launch,
        replace(steps.used_by(launch), own_steps=True),
        client=asdict(client) | in_bash,
        names=site_values.sbatch_lines(names),
        array=array,
    )
