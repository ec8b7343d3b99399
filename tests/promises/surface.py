"""Prints the public surface as JSON. A release's folder keeps what this printed for it."""

import argparse
import dataclasses
import importlib
import inspect
import json

from shardlab.cli import parser as shardlab_parser

MODULES = [
    "shardlab",
    "shardlab.batch",
    "shardlab.chat",
    "shardlab.cluster",
    "shardlab.deploy",
    "shardlab.diagnosis",
    "shardlab.doctor",
    "shardlab.draw",
    "shardlab.exercises",
    "shardlab.hardware",
    "shardlab.hub",
    "shardlab.lesson",
    "shardlab.memory",
    "shardlab.serving",
]


def parameters(function):
    """Each as [name, kind, default]. A required one has None as its default."""
    found = []
    for parameter in inspect.signature(function).parameters.values():
        default = None if parameter.default is parameter.empty else repr(parameter.default)
        found.append([parameter.name, parameter.kind.name, default])
    return found


def members(cls):
    """A class's public methods with their parameters, and its attributes with None."""
    found = {}
    if dataclasses.is_dataclass(cls):
        found = {field.name: None for field in dataclasses.fields(cls)}
    for name, member in inspect.getmembers(cls):
        if inspect.isfunction(member):
            found[name] = parameters(member)
        elif isinstance(member, property):
            found[name] = None
    return {name: member for name, member in found.items() if not name.startswith("_")}


def python_names():
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            thing = getattr(module, name)
            path = f"{module.__name__}.{name}"
            found[path] = parameters(thing) if inspect.isfunction(thing) else None
            if inspect.isclass(thing):
                found |= {f"{path}.{key}": member for key, member in members(thing).items()}
    found["shardlab.chat.Conversation"] = parameters(
        importlib.import_module("shardlab.chat").Conversation
    )
    return found


def command_line():
    """Each flag or positional argument as [how many values it takes, whether it is required]."""
    (commands,) = [
        a for a in shardlab_parser()._actions if isinstance(a, argparse._SubParsersAction)
    ]
    found = {}
    for command, parser in commands.choices.items():
        positionals = [action for action in parser._actions if not action.option_strings]
        for number, action in enumerate(positionals, start=1):
            found[f"{command} argument {number}"] = [action.nargs, action.nargs is None]
        for action in parser._actions:
            for flag in action.option_strings:
                found[f"{command} {flag}"] = [action.nargs, action.required]
    return found


if __name__ == "__main__":
    surface = python_names() | command_line()
    lines = [f"{json.dumps(name)}: {json.dumps(surface[name])}" for name in sorted(surface)]
    print("{\n" + ",\n".join(lines) + "\n}")
