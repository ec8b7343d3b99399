"""The engine of a run, with what identifies it and its model."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from shardlab import InputError, ShardlabError, hardware, hub, models
from shardlab.batch import resuming
from shardlab.batch.engines import auto, layout, replicas
from shardlab.batch.engines.server import client, served_model
from shardlab.batch.notes import Notify
from shardlab.batch.options import Options
from shardlab.batch.progress import run_identity
from shardlab.batch.progress.pace import Meter
from shardlab.batch.progress.run_identity import START_AGAIN, Identity
from shardlab.batch.request import Answer, Request
from shardlab.batch.task import Task
from shardlab.endpoint import Endpoint
from shardlab.memory.report.plan import capacity_text
from shardlab.plumbing.units import with_unit


@dataclass(frozen=True)
class Engine:
    identity: Identity
    # Called once the progress folder is claimed, with the requests, their number, and the meter.
    answers: Callable[[Iterator[Request], int, Meter], Generator[Answer, None, None]]
    could_be_transformers: bool = False  # vLLM was chosen only for its speed


def commits_of(model: str, begun: Identity) -> dict[str | None, str]:
    """The revisions that mean the commit with which the run began, even if a branch has moved."""
    is_same_model = models.resolve(model).name in (begun.get("model_name"), begun.get("model"))
    if not is_same_model or not begun.get("revision"):
        return {}
    return dict.fromkeys([None, begun.get("revision_asked", "main")], str(begun["revision"]))


def _check_served_revision(asked: str | None, facts: Identity, endpoint: Endpoint) -> None:
    served = facts.get("revision")
    if asked and not (served and served.startswith(asked)):
        serves = f"serves revision {served}" if served else "does not say which commit it serves"
        raise InputError(
            f"{endpoint} {serves}. With --server, the revision was settled when the server "
            "started. Leave out --revision, or start the server with it."
        )


def _on_server(task: Task, endpoint: Endpoint, notify: Notify) -> Engine:
    options = task.options
    model = str(options.model or endpoint.model())
    job = os.environ
    identity = served_model.identity(model, job.get(served_model.JOB_PRECISION, ""))
    with suppress(ShardlabError):  # A finished run needs no server. Any other asks again.
        identity |= served_model.facts(endpoint, model)
    _check_served_revision(options.revision, identity, endpoint)

    def check_model() -> None:
        stored = task.progress.identity()
        # A job serves what it was submitted with. Any other server must show what earlier ones did.
        shown = [name for name in ("root", "revision") if stored.get(name) and "root" in stored]
        must_show = [] if served_model.JOB_GPUS in job else shown
        try:
            facts = served_model.facts(endpoint, model, must_list=bool(must_show))
        except ShardlabError:
            if must_show:
                raise
            return  # It may still answer.
        if facts.get("root") in (None, stored.get("root")) and not facts.keys() >= set(must_show):
            raise InputError(
                f"{task.progress.folder} holds answers from {stored['root']}, and {endpoint} does "
                "not show that it serves the same model and revision. Serve it as before; vLLM "
                f"shows a revision only with HF_HUB_OFFLINE=1. {START_AGAIN}"
            )
        resuming.record(task, facts, notify)

    def answers(
        requests: Iterator[Request], rows: int, meter: Meter
    ) -> Generator[Answer, None, None]:
        gpus = int(job[served_model.JOB_GPUS]) if served_model.JOB_GPUS in job else None
        meter.engine_is_ready(gpus, earlier_s=float(job.get(served_model.JOB_START_S, 0)))
        run = task.progress.identity()
        if "sampling_defaults" not in run:
            notify(
                "An earlier shardlab began this run, with the server's own sampling defaults, such "
                "as the checkpoint's top_k. It continues with them. To start again without them, "
                "add --overwrite."
            )
        server = client.Server(endpoint, model, check_model)
        return client.answers(server, requests, options, run, notify)

    return Engine(identity, answers)


def _loading_note(placement: layout.Placement) -> str:
    first = placement.replicas[0]
    gpus = len(first.gpus)
    where = f"on {with_unit(gpus, 'GPUs')}" if gpus else "on the CPU"
    if first.engine == "vllm" and first.tp * first.pp > 1:
        where += f" (TP {first.tp}, PP {first.pp})"
    if len(placement.replicas) > 1:
        where = f"{len(placement.replicas)} replicas, each {where}"
    note = f"Loading with {first.engine}: {where}, in {first.quantization or first.dtype}."
    if placement.plan:
        note += f" By the plan: {capacity_text(placement.plan)}"
    return note


def _fetched(options: Options, begun: Identity) -> models.Model:
    revision = commits_of(str(options.model), begun).get(options.revision, options.revision)
    try:
        folder = hub.fetch(str(options.model), revision=revision)
    except InputError as error:
        if revision == options.revision:
            raise
        raise InputError(
            f"This run began with revision {revision}, and needs it. {error}"
        ) from error
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} has no config.json. Name a model's folder or its Hub id.")
    return models.resolve(folder)


def _on_this_machine(task: Task, notify: Notify, engine: str | None) -> Engine:
    begun = task.begun()
    model = _fetched(task.options, begun)
    assert model.folder
    digest = run_identity.model_digest(model.folder)
    options = replace(task.options, engine=engine or task.options.engine)
    is_continued = begun.get("model") == digest
    if is_continued and options.dtype == begun["dtype"] == "auto":  # this may be another device
        options = replace(options, dtype=begun.get("number_type", "auto"))
    needs = auto.needs_of(task)
    situation = auto.Situation(options, model, needs, hardware.machine)
    choice = auto.choose(situation, begun["engine"] if is_continued else None)

    def answers(
        requests: Iterator[Request], rows: int, meter: Meter
    ) -> Generator[Answer, None, None]:
        placement = situation.placement(choice.engine, rows)
        for note in filter(None, (choice.reason, _loading_note(placement), *placement.warnings)):
            notify(note)
        if placement.is_quick:
            notify("This job is short, so vLLM starts without compiling and without CUDA graphs.")
        gpus = sum(len(replica.gpus) for replica in placement.replicas)

        def on_ready(facts: Identity) -> None:
            meter.engine_is_ready(gpus)
            resuming.record(task, facts, notify)

        is_exact = task.progress.identity().get("label_spellings") != "usual"
        copies = [replace(replica, exact_spelling=is_exact) for replica in placement.replicas]
        log = task.progress.folder / f"{task.shard_name}.log"
        return replicas.answers(copies, requests, log, notify, on_ready)

    identity = {
        "model": digest,
        "model_name": model.hub_id or model.name,
        "revision": model.commit,
        "engine": choice.engine,
        "dtype": task.options.dtype,
        "quantization": options.quantization,
        "engine_options": options.engine_options or None,
    }
    if options.revision:
        identity["revision_asked"] = options.revision
    return Engine(identity, answers, choice.is_for_speed and choice.engine == "vllm")


def choose(task: Task, notify: Notify, engine: str | None = None) -> Engine:
    """`engine` takes the place of the option."""
    if task.options.server:
        return _on_server(task, Endpoint(task.options.server), notify)
    return _on_this_machine(task, notify, engine)
