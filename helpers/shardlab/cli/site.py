"""`shardlab site`."""

from typing import Annotated

from shardlab import sites


def run(
    name: Annotated[str | None, "a site, or a .toml file (default: list them)"] = None,
    *,
    draft: Annotated[bool, "print a site file for this cluster, from sinfo"] = False,
    partition: Annotated[str | None, "for --draft (default: the one with the most GPUs)"] = None,
) -> None:
    if draft:
        from shardlab.cluster import site_draft

        print(site_draft.draft_site(partition), end="")
    elif name:
        sites.load(name)
        print(sites.text_of(sites.find(name)), end="")
    else:
        print(f"Sites: {', '.join(sites.known())}\nYour own go in {sites.own_folder()}")
