"""Advice for an actor that lacks a module, file or variable, which only its caller can give."""

import importlib.util
import linecache
import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder

from xrl.remote.client.ignore_rules import compiled_part
from xrl.remote.program.modules import is_installed, location_of
from xrl.remote.serialize.missing import Missing

_FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(.*)", line (\d+), in .*$(?!\n    )', re.MULTILINE)


def add_source_lines(trace: str) -> str:
    """Fill in the lines of a notebook's cell that ran after the actor had been created."""
    return _FRAME_WITHOUT_SOURCE.sub(_with_source, trace)


def _with_source(frame: re.Match[str]) -> str:
    line = linecache.getline(frame[1], int(frame[2])) if frame[1] in linecache.cache else ""
    return f"{frame[0]}\n    {line.strip()}".rstrip()


def for_missing(missing: Missing) -> str:
    if missing.module:
        return _for_module(missing)
    if missing.needs_setup:
        return (
            "An actor has none of the flags or resolvers that this program has set up. Do that "
            "again in a function, and call xrl.connect(setup=function) before you create the actor."
        )
    if (name := missing.variable) in os.environ:
        return (
            f"This program has that variable. Call xrl.connect(env_vars={{{name!r}: "
            f"os.environ[{name!r}]}}) before you create the actor."
        )
    ship = next((_to_ship(path) for path in missing.paths if os.path.exists(path)), "")
    if missing.paths and missing.is_restarted:
        return (
            "It has restarted in a new copy of the project, without the files that it wrote "
            f"before: write those to an absolute path.{ship and ' If this is an input: ' + ship}"
        )
    return ship


def _to_ship(path: str) -> str:
    return (
        f"This program has {path}, but did not ship it. Call "
        f"xrl.connect(distributed_files=[{path!r}]) before you create the actor."
    )


def _for_module(missing: Missing) -> str:
    name, top = missing.module, missing.module.partition(".")[0]
    spec, install = _spec(name), f"Install {top!r} on {missing.host}"
    if spec is None:
        return f"{install}." if name == top else ""
    location = location_of(_spec(top) or spec)
    if missing.shipped and is_installed(location):
        if compiled_part(location):
            return f"{install}."
        return f"{install}, or call xrl.connect(modules=[{top!r}]) before you create the actor."
    if missing.shipped and (name not in sys.modules or compiled_part(location)):
        return _to_ship(location)
    return f"The actor was created before this program could import {name!r}. Create a new actor."


def _spec(name: str) -> ModuleSpec | None:
    """A module's spec, found without importing the module or its parents."""
    parent = name.rpartition(".")[0]
    try:
        if name in sys.modules or not parent:
            return importlib.util.find_spec(name)
        above = _spec(parent)
        return above and PathFinder.find_spec(name, list(above.submodule_search_locations or ()))
    except (ImportError, ValueError, KeyError):
        return None
