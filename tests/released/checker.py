"""Compares xrl with `api.txt`. Each check returns the ways in which a released program would break.

It reaches xrl only by public names, so private modules can move freely.
"""

import dataclasses
import enum
import functools
import importlib
import inspect
import json
import pkgutil
import re
import runpy
from inspect import Parameter
from pathlib import Path
from unittest import mock

import click

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def sections(kind):
    """The entries under each heading `[kind name]`, by name. An indented line continues one."""
    text = Path(__file__).with_name("api.txt").read_text()
    found, entries = {}, []
    for line in re.sub(r"\n +", " ", text).splitlines():
        if line.startswith("["):
            heading, _, name = line.strip("[]").partition(" ")
            entries = found.setdefault(name, []) if heading == kind else []
        elif line and not line.startswith("#"):
            entries.append(line)
    assert found, f"api.txt has no [{kind}]"
    return found


def look_up(root, path):
    return functools.reduce(getattr, path.split("."), root)


def signature_of(function):
    try:
        from annotationlib import Format
    except ImportError:
        return inspect.signature(function)
    # Python 3.14 would evaluate annotations, whose names may exist only for type checkers.
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def parse_signature(text):
    scope = {}
    exec(f"def released{text}: pass", scope)
    return inspect.signature(scope["released"])


def plain(value):
    """A value as api.txt writes it."""
    if dataclasses.is_dataclass(value):
        return dataclasses.asdict(value)
    return str(value) if isinstance(value, enum.Enum) else value


def is_same(old, new):
    return old == new and isinstance(old, bool) == isinstance(new, bool)


def signature_problems(released, present):
    old, new = list(released.parameters.values()), present.parameters
    old_kinds, new_kinds = {p.kind for p in old}, {p.kind for p in new.values()}
    places = [p for p in new.values() if p.kind in POSITIONAL]
    problems, matched = [], set()
    for place, was in enumerate(old):
        if was.kind in POSITIONAL:
            now = places[place] if place < len(places) else None
            if was.kind in NAMED and now and (now.name != was.name or now.kind not in NAMED):
                now = None
        elif was.kind in NAMED:
            now = new[was.name] if was.name in new and new[was.name].kind in NAMED else None
            if now is None and was.default is ... and Parameter.VAR_KEYWORD in new_kinds:
                continue
        else:
            now = next((p for p in new.values() if p.kind == was.kind), None)
        if now is None:
            problems.append(f"{was.name} was removed, renamed or moved")
            continue
        matched.add(now.name)
        if was.default is not was.empty and now.default is now.empty:
            problems.append(f"{was.name} is now required")
        elif was.default not in (was.empty, ...) and not is_same(was.default, plain(now.default)):
            problems.append(f"{was.name} defaults to {now.default!r}, not {was.default!r}")
        if was.kind not in NAMED and now.kind in NAMED and Parameter.VAR_KEYWORD in old_kinds:
            problems.append(f"{now.name} takes a keyword that used to be passed on")
    for now in new.values():
        if now.name in matched or now.kind not in (*POSITIONAL, *NAMED):
            continue
        if now.default is now.empty:
            problems.append(f"{now.name} is new and required")
        elif now.kind in POSITIONAL and Parameter.VAR_POSITIONAL in old_kinds:
            problems.append(f"{now.name} takes an argument that used to be passed on")
    return problems


def name_problems(root, entries):
    """Check the entries of a module or an object."""
    return [
        f"{entry.partition('(')[0]}: {problem}"
        for entry in entries
        for problem in _entry_problems(root, entry)
    ]


def _entry_problems(root, entry):
    path, rest = re.fullmatch(r"([\w.]+) ?(.*)", entry).groups()
    try:
        value = look_up(root, path)
    except AttributeError:
        return ["it is gone"]
    if rest.startswith("("):
        if not callable(value):
            return ["it cannot be called"]
        return signature_problems(parse_signature(rest), signature_of(value))
    if not rest:
        return []
    relation, *others = rest.split()
    holds = {"<": issubclass, "is": lambda one, other: one is other}[relation]
    return [f"not so for {name}" for name in others if not holds(value, pkgutil.resolve_name(name))]


def module_problems(modules):
    """Run this in a new process, where nothing has imported the modules yet."""
    import xrl

    problems = []
    for name in modules:  # as after a bare `import xrl`, before the imports below bind them
        problems += name_problems(xrl, name.split(".", 1)[1:])
    for name, entries in modules.items():
        found = name_problems(importlib.import_module(name), entries)
        problems += [f"{name}.{problem}" for problem in found]
    return problems


def settings_problems(module, entries):
    """An entry is `Class(name=default, ...)`, and starts from the entry `all(...)`."""
    listed = {
        name: {p.name: p.default for p in parse_signature(f"({rest}").parameters.values()}
        for name, _, rest in (entry.partition("(") for entry in entries)
    }
    common, problems = listed.pop("all"), []
    for name, own in listed.items():
        make = getattr(module, name)
        for key, default in {**common, **own}.items():
            try:
                make(**{key: default})
                value = plain(getattr(make(), key))
            except (TypeError, AttributeError) as error:
                problems.append(f"{name}: {key} does not work: {error}")
                continue
            if isinstance(value, dict) and default:  # inner settings can gain keys too
                value = {inner: value.get(inner) for inner in default}
            if not is_same(default, value):
                problems.append(f"{name}: {key} defaults to {value!r}, not {default!r}")
    return problems


def root_command():
    """The click command that `python -m xrl` runs."""
    with mock.patch.object(click.Command, "main", autospec=True) as main:
        runpy.run_module("xrl", run_name="__main__")
    return main.call_args.args[0]


def describe_command(command):
    """Its arguments, and its flags by name, as api.txt writes them."""
    arguments, flags = [], {}
    for param in command.get_params(click.Context(command)):
        if isinstance(param, click.Argument):
            word = param.name.upper() + "..." * (param.nargs == -1)
            arguments.append(word if param.required else f"[{word}]")
            continue
        default = param.default if isinstance(param.default, (int, float, str)) else None
        if param.is_flag:
            value = "(on)" if default is True else ""
        else:
            value = "=!" if param.required else "=?" if default is None else f"={default}"
        flags |= dict.fromkeys(param.opts, value + "..." * param.multiple)
        flags |= dict.fromkeys(param.secondary_opts, "")
    return arguments, flags


def command_problems(root, entries):
    problems = []
    for entry in entries:
        name, _, words = entry.partition(":")
        command = root
        for word in name.split()[1:]:
            is_group = isinstance(command, click.Group)
            command = command.get_command(click.Context(command), word) if is_group else None
        found = ["it is gone"] if command is None else _usage_problems(command, words.split())
        problems += [f"{name}: {problem}" for problem in found]
    return problems


def _usage_problems(command, words):
    arguments, flags = describe_command(command)
    old_arguments = [word for word in words if not word.startswith("-")]
    old_flags = dict(re.match(r"(-[\w-]+)(.*)", w).groups() for w in words if w.startswith("-"))
    problems = []
    for place, was in enumerate(old_arguments):
        now = arguments[place] if place < len(arguments) else ""
        if now not in (was, f"[{was}]"):
            problems.append(f"the argument {was} is now {now or 'gone'}")
    for flag, was in old_flags.items():
        now = flags.get(flag)
        if now is None:
            problems.append(f"{flag} is gone")
        elif now != was and not (was == "=!" and now.startswith("=")):
            problems.append(f"{flag}{was} is now {flag}{now}")
    required = [word for word in arguments[len(old_arguments) :] if not word.startswith("[")]
    required += [flag for flag, now in flags.items() if now[:2] == "=!" and flag not in old_flags]
    return problems + [f"{word} is new and required" for word in required]


def key_problems(value, wanted, records):
    """`wanted` lists keys. `key:record` says that the key holds a list of such records."""
    problems = []
    for word in wanted:
        key, _, record = word.partition(":")
        if not key:
            problems += key_problems(value, records[record], records)
        elif key not in value:
            problems.append(f"{key} is gone")
        elif record and not value[key]:
            problems.append(f"{key} is empty")
        elif record:
            problems += [
                f"{key}: {p}" for p in key_problems(value[key][0], [f":{record}"], records)
            ]
    return problems


def route_problems(fetch, entries, records):
    """`fetch(route)` gives the status and the body."""
    problems = []
    for route, *wanted in map(str.split, entries):
        status, body = fetch(route)
        if status != 200:
            problems.append(f"{route}: status {status}")
        elif wanted:
            problems += [f"{route}: {p}" for p in key_problems(json.loads(body), wanted, records)]
    return problems


def metric_problems(text, entries):
    samples = re.findall(r"^(\w+)(?:\{(.*)\})? ", text, re.MULTILINE)
    labels = {name: set(re.findall(r'(\w+)="', pairs)) for name, pairs in samples}
    return [
        f"{name} is gone, or lacks a label"
        for name, *wanted in map(str.split, entries)
        if name not in labels or not labels[name] >= set(wanted)
    ]
