"""The real cluster as a lesson uses it: its site file, and the job script for that site."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from shardlab import InputError, hub, models, sites
from shardlab.cluster import submitting
from shardlab.cluster.launch import Launch, prepare
from shardlab.cluster.scripts import job_script
from shardlab.models import hub_caches, revisions
from shardlab.plumbing import shell
from shardlab.sites.overrides import with_options


class LessonSite:
    """The site that SHARDLAB_SITE names, or else the generic one, with the lesson's own keys."""

    def __init__(self, model: str, overrides: dict[str, Any]) -> None:
        self.name = os.environ.get("SHARDLAB_SITE") or None
        self.keys = with_options(sites.chosen(), overrides)
        self._model = model
        self._overrides = overrides

    @property
    def has_own_vllm(self) -> bool:
        """Whether its jobs may get vLLM from somewhere other than our environment."""
        keys = self.keys
        return keys.runtime != "venv" or bool(keys.venv or keys.setup or keys.practice)

    @cached_property
    def model_cache(self) -> dict[str, str]:
        """The variable that leads a job to the notebook's own cache, if the model is in that one.

        A job learns the class's folder from SHARED_MODELS, and still needs the user's own cache
        for any other model.
        """
        if models.resolve(self._model).folder:
            return {}
        snapshot = hub.fetch(self._model)  # CACHE/models--OWNER--NAME/snapshots/COMMIT
        own_cache = hub_caches.folders()[0]
        is_own = snapshot.parents[2].resolve() == own_cache.resolve()
        return {"HF_HUB_CACHE": str(snapshot.parents[2])} if is_own else {}

    def checked_script(
        self, flags: Sequence[str], request: dict[str, Any], env: Mapping[str, str]
    ) -> str:
        """`request` has arguments of `prepare`. This prints the job's cost and the notes on it."""
        launch = prepare(self._model, self.name, flags=flags, **request, **self._overrides)
        if launch.certain_failure:
            raise InputError(
                f"{launch.doubts}{launch.certain_failure} Ask for more GPUs, or a smaller model."
            )
        site = submitting.with_our_vllm(launch.site)
        if site.setup:  # it may name another cache
            exports = [f"export {name}={shell.quoted(to)}" for name, to in self.model_cache.items()]
            site = replace(site, setup=(*site.setup, *exports))
        text = job_script(replace(launch, site=site), lease=True)
        try:
            submitting.check(text, site, {**env, **self.model_cache})
        except submitting.CheckFailed as error:
            if not error.needs_download:
                raise
            raise InputError(f"{error}\n{self._how_to_fetch(launch)}") from error

        # The job goes to the real cluster, so it has a cost even if the site is a practice one.
        print(replace(launch, site=replace(site, practice=False)))
        for note in launch.notes:
            print(f"Note: {note}")
        return text

    def _how_to_fetch(self, launch: Launch) -> str:
        command = f"shardlab script {revisions.as_arguments(launch.model, launch.revision)}"
        command += f" --site {shell.quoted(self.name or 'generic')} --nodes 1"
        if launch.site.account:  # it may be part of the scratch folder's name
            command += f" --account {shell.quoted(launch.site.account)}"
        return f"In a terminal, run: {command} --fetch > fetch.sh && {launch.site.fetch_command}"
