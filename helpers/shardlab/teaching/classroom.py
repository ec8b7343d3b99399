"""What a class has in common, from a site file and the command line."""

import os
from dataclasses import dataclass
from pathlib import Path

from shardlab import InputError, sites
from shardlab.plumbing.paths import COURSE, typed_folder
from shardlab.sites import overrides
from shardlab.sites.keys import Site
from shardlab.teaching import selection
from shardlab.teaching.edition import Edition


@dataclass(frozen=True)
class Classroom:
    site: Site
    site_name: str  # as it was given; empty if there is no site
    own_site_file: Path | None  # None for a built-in site
    models: Path | None  # the shared folder

    @property
    def edition(self) -> Edition:
        # A learner cannot find a site by name in the instructor's own folder of sites.
        return Edition(self.site, str(self.own_site_file or self.site_name))


def _with_named_home(path: str) -> str:
    """A site's paths know only a bare ~, each user's own home. Here ~name is filled in too."""
    first_part = path.split("/")[0]
    if first_part.startswith("~") and first_part != "~":
        return str(typed_folder(path))
    return path


def _own_site_file(site_name: str) -> Path | None:
    if not site_name:
        return None
    file = sites.find(site_name).absolute()
    if file.is_relative_to(COURSE / "slurm"):
        return None
    return file


def load(site_name: str | None, models: str | None = None, scratch: str | None = None) -> Classroom:
    """The class at this site. `models` and `scratch` replace the site's keys of those names."""
    site_name = site_name or os.environ.get("SHARDLAB_SITE", "")
    site = sites.chosen(site_name)
    options = {
        "models": _with_named_home(models or site.models),
        "scratch": _with_named_home(scratch or site.scratch),
    }
    site = overrides.with_options(site, options)
    try:
        selection.lessons(site.lessons)
    except InputError as error:
        raise InputError(f"{site_name}: {error}") from error
    return Classroom(
        site=site,
        site_name=site_name,
        own_site_file=_own_site_file(site_name),
        models=overrides.shared_models(site),
    )
