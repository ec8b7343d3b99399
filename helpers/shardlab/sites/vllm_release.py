"""Which vLLM a job gets at a site, and from which image."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from shardlab import InputError, gpu_specs
from shardlab.sites.gpu_keys import gpu_of
from shardlab.sites.keys import Site
from shardlab.vllm import release_choice, releases
from shardlab.vllm.architectures import added_in
from shardlab.vllm.releases import CUDA_13_DRIVER, RELEASE

_KEYS_OF_THE_SOFTWARE = ("image", "image_source", "venv")
# Shifter's module with NCCL's plug-in for Slingshot has one build for each CUDA.
_PLUGIN_FOR_CUDA_12 = "nccl-plugin"
_PLUGIN_FOR_CUDA_13 = "nccl-cu13-plugin"


def _is_fixed(site: Site) -> bool:
    """Whether the site names its own vLLM, so that we cannot choose an image."""
    return site.runtime == "venv" or bool(site.image or site.image_source)


def _is_amd(site: Site) -> bool:
    gpu = gpu_of(site)
    return gpu_specs.is_amd(gpu) if gpu else "rocm" in site.image.rpartition("/")[2]


def _sources(site: Site) -> dict[str, str | None]:
    sources: dict[str, str | None] = {"the site's vllm_version": site.vllm_version}
    if site.runtime != "venv":
        sources["the image's name"] = releases.release_of_image(site.image)
        if not (site.runtime == "shifter" and site.image):  # it pulls `image` itself
            sources["the site's image_source"] = releases.release_of_image(site.image_source)
    return sources


def release_of(site: Site) -> str | None:
    """The release that jobs get here, if the file says so or the image's name does."""
    return release_choice.agreed_release(_sources(site))


def image_source(site: Site) -> str:
    """What the site's image is made from."""
    own_image = releases.image(_is_amd(site), release_of(site) or RELEASE)
    return site.image_source or f"docker://{own_image}"


def outdated_release(site: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Empty values for what described the site's own vLLM, if `changes` name another one."""
    named = [changes[key] for key in _KEYS_OF_THE_SOFTWARE if changes.get(key)]
    if not named:
        return {}
    names_a_release = any(releases.release_of_image(name) for name in named)
    if names_a_release or "venv" in changes or site.get("image") or site.get("venv"):
        return {"vllm_version": ""}
    return {}


def _gets_cuda_13(site: Site) -> bool:
    """Whether the image is known to be a CUDA 13 build. The user's own build may be any."""
    release = release_of(site)
    if site.runtime == "venv" or release is None or _is_amd(site):
        return False
    names = (site.image, site.image_source)
    if _is_fixed(site) and not any(map(releases.release_of_image, names)):
        return False
    return not releases.has_cuda_12_build(release) and not any("cu12" in name for name in names)


def _check_driver(site: Site, is_for_the_model: bool) -> None:
    if not 0 < site.driver < CUDA_13_DRIVER:
        return
    need = "This model needs a newer vLLM than this site can run. " if is_for_the_model else ""
    instead = "another model or site" if is_for_the_model else f"vLLM {RELEASE}"
    raise InputError(
        f"{need}The image of vLLM {release_of(site)} is built for CUDA 13, which needs NVIDIA "
        f"driver {CUDA_13_DRIVER} or later, and the site has {site.driver}. Use {instead}, or "
        "your own build for CUDA 12, as the key image or venv of a site file. If nvidia-smi on a "
        "node now shows a newer driver, set the key driver there."
    )


def with_release(site: Site, asked: str | None, architectures: Sequence[str]) -> Site:
    """The site with the one release that the user, the site or else the model asks for."""
    if asked and not _is_fixed(site):
        site = replace(site, vllm_version="")
    stated = release_choice.agreed_release({"--engine-version": asked, **_sources(site)})
    is_pinned = _is_fixed(site) and release_of(site) is not None
    site = replace(
        site, vllm_version=release_choice.release_for(architectures, stated, is_pinned) or ""
    )
    if not _gets_cuda_13(site):
        return site
    _check_driver(site, is_for_the_model=added_in(architectures) is not None)
    if site.runtime != "shifter":
        return site
    flags = (flag.replace(_PLUGIN_FOR_CUDA_12, _PLUGIN_FOR_CUDA_13) for flag in site.runtime_flags)
    return replace(site, runtime_flags=tuple(flags))


def notes_on_release(site: Site, chosen: Site, architectures: Sequence[str]) -> Iterator[str]:
    """`chosen` is what `with_release` has made of `site`."""
    release = release_of(chosen)
    yield from release_choice.notes_on_release(architectures, release)
    if _gets_cuda_13(chosen) and not site.driver:
        yield (
            f"The image of vLLM {release} needs NVIDIA driver {CUDA_13_DRIVER} or later, and "
            "the site file names no driver. Check with nvidia-smi on a node."
        )
    is_in_doubt = release or (site.runtime != "venv" and "latest" in site.image)
    if is_in_doubt and _is_fixed(site) and not release_of(site):
        own = "environment" if site.runtime == "venv" else "image"
        yield (
            f"The job is made for vLLM {release or RELEASE}, and the {own} may hold another "
            "release. The check before the queue reads it; by hand: CHECK_ONLY=1 bash -l SCRIPT"
        )
