"""The page of commands, from the parser that `shardlab` itself uses."""

import argparse
import re

from shardlab.cli import parsing
from shardlab_dev.site import markdown

_USAGE_COLUMNS = 88
_OPENING = """# Commands

`shardlab COMMAND --help` prints the same in a terminal.
The exit status is 0 on success, 2 for bad input and 1 for any other failure."""


def _escaped(text: str) -> str:
    """Help is plain text, so nothing in it may be read as markup."""
    return re.sub(r"([\\`*_<>\[\]|{}&])", r"\\\1", " ".join(text.split()))


def _capitalized(text: str) -> str:
    return _escaped(text[:1].upper() + text[1:])


def _row(action: argparse.Action, formatter: argparse.HelpFormatter) -> tuple[str, str]:
    spellings = formatter._format_action_invocation(action).split(", ")
    names = ", ".join(f"`{spelling}`" for spelling in spellings)
    meaning = _escaped(formatter._expand_help(action))
    return names.replace("|", r"\|"), meaning


def _section(name: str, summary: str, parser: argparse.ArgumentParser) -> list[str]:
    formatter = argparse.HelpFormatter(parser.prog, width=_USAGE_COLUMNS)
    formatter.add_usage(parser.usage, parser._actions, [], prefix="")
    parts = [f"## shardlab {name}", f"{summary}."]
    parts.append(markdown.fence(formatter.format_help()))
    for group in parser._action_groups:
        actions = [action for action in group._group_actions if action.dest != "help"]
        if actions:
            title = _capitalized(group.title or "").replace("Positional arguments", "Arguments")
            rows = [_row(action, formatter) for action in actions]
            parts.append(markdown.table((title, "Meaning"), rows))
        if group.description:
            parts.append(_escaped(group.description))
    if parser.epilog:
        parts.append(_escaped(parser.epilog))
    return parts


def page() -> str:
    rows = []
    sections = []
    for name, purpose in parsing.COMMANDS.items():
        summary = _capitalized(purpose)
        rows.append((f"[`{name}`](#shardlab-{name})", summary))
        sections += _section(name, summary, parsing.parser_of(name))
    overview = markdown.table(("Command", "Use it to"), rows)
    return "\n\n".join([_OPENING, overview, *sections]) + "\n"
