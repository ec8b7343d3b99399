"""Filling a service into the Jinja templates in templates/."""

import json
import re
import shlex
from pathlib import Path

import jinja2

from shardlab.deploy.replica import STORE
from shardlab.deploy.service import Service
from shardlab.vllm.deep_gemm import WITHOUT_DEEP_GEMM
from shardlab.vllm.variables import pod_variables

LOAD_S = 1800  # a first start downloads the model
PULL_S = 900  # and the image
CORES_PER_GPU = 4
MEMORY_GIB_PER_GPU = 16
SHM_GIB_PER_GPU = 4


def _as_json(word: str) -> str:
    """JSON's strings are YAML's too."""
    return json.dumps(word, ensure_ascii=False)


def _as_one_argument(groups: list[list[str]]) -> str:
    """Run:ai takes a pod's arguments as one string, in which the LWS variables must stand bare."""
    words = []
    for group in groups:
        for word in group:
            is_variable = re.fullmatch(r"\$\(LWS_\w+\)", word)
            words.append(word if is_variable else shlex.quote(word))
    return shlex.quote(" ".join(words))


def _template_name(service: Service) -> str:
    if service.format != "runai":
        return f"{service.format}.yaml"
    return "runai_distributed.sh" if service.replica.pods > 1 else "runai.sh"


def render(service: Service) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"json": _as_json, "shell": shlex.join, "one_argument": _as_one_argument}
    gpus = service.replica.gpus_per_pod
    variables = pod_variables(LOAD_S)
    if service.without_deep_gemm:
        variables |= WITHOUT_DEEP_GEMM
    in_project = ""
    if service.project:
        flag = "-p" if service.format == "runai" else "-n"
        in_project = f" {flag} {service.project}"
    templates.globals |= {
        "service": service,
        "replica": service.replica,
        "in_project": in_project,
        "store": STORE,
        "load_s": LOAD_S,
        "pull_s": PULL_S,
        "variables": variables,
        "gpus": gpus,
        "cores": gpus * CORES_PER_GPU,
        "memory_gib": gpus * MEMORY_GIB_PER_GPU,
        "shm_gib": gpus * SHM_GIB_PER_GPU,
    }
    return templates.get_template(_template_name(service)).render()
