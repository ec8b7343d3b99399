"""The catalogue of known messages as Markdown, which the site adds to its troubleshooting page.

`python -m shardlab_dev.troubleshooting` prints it.
"""

import re
import sys
from collections import Counter

from shardlab.diagnosis.advice import general_advice
from shardlab.diagnosis.catalogue import EVIDENCE, KINDS, Entry, entries
from shardlab_dev.site import markdown

# An underscore inside a word is not markup, so it needs no backslash.
_MARKUP = re.compile(r"([*<$~`\\[]|(?<![^\W_])_|_(?![^\W_]))")

_ORIGINS = {
    "source": 'Evidence: "{quote}" is in {source}.',
    "report": 'Evidence: "{quote}" is in the report {source}.',
    "run": 'Evidence: {source} printed "{quote}".',
    "rule": "This is a general rule for unknown errors from {source}. Its example is made up.",
    "unverified": "**Unverified.** The message is expected from {source}.",
}


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\1", text)


def _section(entry: Entry) -> str:
    cause, fix = general_advice(entry)
    source = f"`{entry.source}`" if entry.evidence == "report" else _escaped(entry.source)
    origin = _ORIGINS[entry.evidence].format(source=source, quote=_escaped(entry.quote))
    if entry.kind != "cause":
        origin += f" Kind: {entry.kind}."
    paragraphs = [
        f"### {entry.title}",
        markdown.fence(entry.example, "text"),
        _escaped(cause),
        f"**Fix:** {_escaped(fix)}",
        origin,
    ]
    return "\n\n".join(paragraphs)


def known_messages() -> str:
    """The topics, the kinds of message and of evidence, and a section for each message."""
    topics: dict[str, list[Entry]] = {}
    for entry in entries():
        topics.setdefault(entry.topic, []).append(entry)
    contents = []
    for topic, group in topics.items():
        contents.append(f"- [{topic}](#{markdown.anchor(topic)}) ({len(group)})")
    counts = Counter(entry.evidence for entry in entries())
    evidence = [(name, str(counts[name]), meaning) for name, meaning in EVIDENCE.items()]
    parts = [
        "## Topics",
        "\n".join(contents),
        "A message is of the kind `cause` unless its section names another:",
        markdown.table(("Kind", "Meaning"), KINDS.items()),
        "Its evidence shows that the message exists, and not that its fix works:",
        markdown.table(("Evidence", "Messages", "Meaning"), evidence),
    ]
    for topic, group in topics.items():
        parts.append(f"## {topic}")
        parts += [_section(entry) for entry in group]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(known_messages().encode("utf-8"))
