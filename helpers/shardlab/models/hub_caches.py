"""The folders in which a model from the Hub may be already."""

import os
from pathlib import Path


def folders() -> list[Path]:
    """The user's cache, then the class's folder, if the site has one."""
    from huggingface_hub import constants

    found = [Path(constants.HF_HUB_CACHE)]
    if os.environ.get("SHARDLAB_SITE"):
        from shardlab import sites  # slow to import
        from shardlab.sites import overrides

        shared = overrides.shared_models(sites.chosen())
        if shared:
            found.append(shared)
    return found
