"""Taking secrets out of text that is about to be shown."""

import re

from shardlab.plumbing import api_keys

# A list in brackets, a quoted text, or a bare word.
_VALUE = r"""(?:\[[^]\n]{0,2000}\]?|"[^"\n]{0,2000}"?|'[^'\n]{0,2000}'?|[^\s,;&'")}\]]+)"""
# Not a constant, an empty value, a variable, or a placeholder such as <your key>.
_NOT_A_SECRET = (
    r"""(?!(?:None|True|False|null|true|false)\b|\[\]|''|""|["']?\$|["']?[<\[](?!["']))"""
)
# A tokenizer's tokens are not secrets, so a lower-case "token" counts only after certain words.
_NAME = (
    r"(?i:(?:api|access|secret|private)[_-]?key"
    r"|(?:hf|hub|auth|access|api|refresh|session|bearer)[_-]?token"
    r"|password|passwd|secret)"
    r"|(?<![A-Za-z0-9])(?<![BE]OS_)(?<!PAD_)(?<!PER_)(?:TOKEN|KEY|PASS)"
)

# In each pattern below, the group is kept, and the rest of the match is hidden.
_USER_IN_URL = r"(://)[^/\s]{1,512}(?=@)"
_IN_QUERY = (
    r"(?i)([?&](?:[\w-]{0,30}(?:token|signature|credential|key|key-pair-id)|sig|policy)=)"
    r"[^\s&'\")]+"
)
_AUTHORIZATION_HEADER = (
    r"(?i)(authorization['\"]?[:=] ?['\"]?(?>(?:bearer|basic|token) |))(?!\$)[^\s'\"]+"
)
_BEARER_TOKEN = r"(\bBearer )(?!tokens?\b)[\w.~+/=-]{6,}"
_AFTER_FLAG = (
    r"(--(?:(?:hf[-_]|auth[-_])?token|(?:\w{1,20}-)?password)(?:=| +|['\"], ))"
    rf"(?!-){_NOT_A_SECRET}(?:{_VALUE})"
)
_ASSIGNED = rf"((?:{_NAME})(?:=|['\"]: ?| = )){_NOT_A_SECRET}{_VALUE}"
# These forms are also common in ordinary text, so the value must be long and have a digit.
_LABELLED = (
    rf"((?:{_NAME}): |\btoken(?:=|['\"]: ?))"
    r"(?=['\"]?[\w.+/-]{0,80}\d)['\"]?[\w.+/=-]{8,}['\"]?"
)
_KNOWN_FORMAT = (
    r"()(?<![A-Za-z0-9])(?:"
    r"hf_[A-Za-z0-9]{20,}"  # Hugging Face
    r"|(?:sk|nvapi|glpat|xox[abp])-[\w-]{16,}"  # OpenAI, NVIDIA, GitLab, Slack
    r"|gh[pousr]_\w{20,}|github_pat_\w{20,}"  # GitHub
    r"|AKIA[A-Z0-9]{16}"  # AWS
    r"|eyJ[\w-]{10,500}\.[\w.-]{10,})"  # a JSON Web Token
)

_SECRETS = [
    re.compile(_USER_IN_URL),
    re.compile(_IN_QUERY),
    re.compile(_AUTHORIZATION_HEADER),
    re.compile(_BEARER_TOKEN),
    re.compile(_AFTER_FLAG),
    re.compile(_ASSIGNED),
    re.compile(_LABELLED),
    re.compile(_KNOWN_FORMAT),
]


def redact(text: str) -> str:
    """The text with tokens, keys and passwords replaced by [hidden]."""
    text = api_keys.hide(text)
    for secret in _SECRETS:
        text = secret.sub(r"\1[hidden]", text)
    return text
