"""The user's token, and what the Hub lets it download."""

import os
import stat
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path

import httpx
from huggingface_hub import constants

from shardlab import hub
from shardlab.doctor import model_files
from shardlab.doctor.examination import Examination
from shardlab.doctor.privacy import TOKEN_VARIABLES
from shardlab.doctor.report import Result
from shardlab.models import files

_LOG_IN = "run `hf auth login`."
_GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO
# A request ends before the deadline if it can, so that the report can say why it failed.
_SPARE_S = 2
_SHORTEST_REQUEST_S = 3


def _token_and_source() -> tuple[str, str]:
    """The library's own get_token() is not used: it may renew a token, which writes to disk."""
    for variable in TOKEN_VARIABLES:
        value = os.environ.get(variable, "").strip()
        if value:
            return value, variable
    file = Path(constants.HF_TOKEN_PATH)
    value = file.read_text(errors="replace").strip() if file.exists() else ""
    return value, str(file)


def token(_: Examination) -> Iterator[Result]:
    file = Path(constants.HF_TOKEN_PATH)
    try:
        value, source = _token_and_source()
    except PermissionError:
        fix = "Run `export HF_TOKEN_PATH=~/.cache/huggingface/token`."
        yield Result("problem", f"You may not read {file}.", fix)
        return
    mode = 0
    if os.name == "posix" and file.exists():
        mode = stat.S_IMODE(file.stat().st_mode)
    if mode & _GROUP_AND_OTHERS:
        fix = f"Run `chmod 600 {file}`. On a shared machine, replace the token too."
        yield Result("problem", f"{file} is not private (mode {mode:o}).", fix)
    elif value:
        yield Result("ok", f"There is one, in {source}.")
    else:
        yield Result("ok", "None. Only gated and private models need one.")


def models_to_ask_about(named_models: list[str]) -> list[str]:
    return named_models or [os.environ.get("SHARDLAB_MODEL") or hub.SMALL_MODEL]


def access(examination: Examination, name: str) -> Iterator[Result]:
    """Whether the Hub would let this user download the model."""
    if constants.HF_HUB_OFFLINE:
        yield Result("ok", f"HF_HUB_OFFLINE is set, so the Hub was not asked about {name}.")
        return
    model = model_files.resolved(name)
    state = files.state(model)
    if model.folder or state == "not found":
        return
    result = _ask_hub(examination, model.name)
    if result.status == "problem" and state == "whole":
        fix = "The model is cached, so run `export HF_HUB_OFFLINE=1` and nothing will ask the Hub."
        yield Result("note", result.found, fix)
    else:
        yield result


def _ask_hub(examination: Examination, hub_id: str) -> Result:
    headers = {}
    if not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN:
        value, _ = _token_and_source()
        if value:
            headers["Authorization"] = f"Bearer {value}"
    seconds_left = examination.seconds_left
    wanted_s = max(_SHORTEST_REQUEST_S, seconds_left - _SPARE_S)
    try:
        reply = httpx.head(
            f"{constants.ENDPOINT}/{hub_id}/resolve/main/config.json",
            headers=headers,
            follow_redirects=True,  # httpx drops the token on leaving the endpoint
            timeout=min(seconds_left, wanted_s),
        )
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        kind = type(error).__name__  # the error's text may quote the token or a password
        found = f"{constants.ENDPOINT} is out of reach ({kind}), as on many compute nodes."
        fix = (
            f"Run `shardlab fetch {hub_id}` where there is a network (a login node, or a small "
            "job), and `export HF_HUB_OFFLINE=1` here."
        )
        return Result("problem", found, fix)
    if reply.is_success:
        return Result("ok", f"{constants.ENDPOINT} lets you download {hub_id}.")
    reason, fix = _refusal(hub_id, reply, sent_token="Authorization" in headers)
    return Result("problem", f"{reason} (HTTP {reply.status_code}).", fix)


def _refusal(hub_id: str, reply: httpx.Response, sent_token: bool) -> tuple[str, str]:
    """Why the Hub refused, and the fix."""
    status = reply.status_code
    code = reply.headers.get("X-Error-Code")
    is_gated = code == "GatedRepo"
    says_invalid = "invalid" in reply.headers.get("X-Error-Message", "").lower()
    accept_terms = f"Accept its terms at https://huggingface.co/{hub_id}"

    if status == HTTPStatus.UNAUTHORIZED and sent_token and (is_gated or says_invalid):
        fix = f"See `hf auth whoami`; unset an old HF_TOKEN, and {_LOG_IN}"
        return f"The Hub rejects your token for {hub_id}", fix
    if is_gated and sent_token:
        fix = f"{accept_terms}, and wait for approval."
        return f"{hub_id} is gated, and your account has no access yet", fix
    if is_gated:
        return f"{hub_id} is gated, and no token was sent", f"{accept_terms}, then {_LOG_IN}"
    if code == "EntryNotFound":
        return f"{hub_id} has no config.json", "Name a repository in transformers' format."
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.NOT_FOUND):
        return f"The Hub shows you no {hub_id}", f"Check the spelling; if it is private, {_LOG_IN}"
    if status == HTTPStatus.FORBIDDEN:
        fix = "Let your token read gated repositories, or ask if a proxy blocks the Hub."
        return f"{hub_id} is forbidden", fix
    fix = "Try again later, and check HF_ENDPOINT if it is set."
    return f"The Hub does not serve {hub_id} now", fix
