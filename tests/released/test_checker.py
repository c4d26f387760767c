"""The checker passes compatible changes, and names those that would break a program."""

import dataclasses
import json
from types import SimpleNamespace

import click
import pytest

from tests.released import checker


def compare(old, new):
    return "; ".join(checker.signature_problems(*map(checker.parse_signature, (old, new))))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(a, b=1, *, c=2)", "(a, b=1, *, c=2)"),
        ("(a, b=1)", "(a, b=1, c=2, *, d=3, **more)"),
        ("(*, a=1, b=2)", "(*, b=2, a=1)"),
        ("(a, *, b=1)", "(a, b=1)"),
        ("(a)", "(a=1)"),
        ("(a=1)", "(a=1.0)"),
        ("(a, /)", "(renamed)"),
        ("(*args, **kwargs)", "(*values, **options)"),
        ("(*, a=...)", "(**options)"),
        ("(*, a=...)", "(*, a=5)"),
    ],
)
def test_compatible_signature_passes(old, new):
    assert compare(old, new) == ""


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("(a, b=1)", "(a)", "b was removed"),
        ("(a)", "(b)", "a was removed"),
        ("(*, a=1)", "(*, b=1)", "a was removed"),
        ("(a, b)", "(b, a)", "a was removed, renamed or moved"),
        ("(a, b=1)", "(a, c=2, b=1)", "b was removed, renamed or moved"),
        ("(a, b=1)", "(a, *, b=1)", "b was removed, renamed or moved"),
        ("(a)", "(a, /)", "a was removed, renamed or moved"),
        ("(*, a=1)", "(**options)", "a was removed"),
        ("(*, a=...)", "()", "a was removed"),
        ("(*args)", "()", "args was removed"),
        ("(**kwargs)", "()", "kwargs was removed"),
        ("(a=1)", "(a=2)", "a defaults to 2, not 1"),
        ("(a=0)", "(a=False)", "a defaults to False, not 0"),
        ("(a=None)", "(a)", "a is now required"),
        ("(a)", "(a, b)", "b is new and required"),
        ("(a)", "(a, *, b)", "b is new and required"),
        ("(a, *args)", "(a, b=1, *args)", "b takes an argument"),
        ("(a, /, **kwargs)", "(a, **kwargs)", "a takes a keyword"),
    ],
)
def test_incompatible_signature_fails(old, new, words):
    assert words in compare(old, new)


class Thing:
    size = 1

    def load(self, path):
        pass


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("Thing", "Other"),
        ("Thing.size", "Thing.length"),
        ("Thing.size", "Thing.size(self)"),
        ("Thing.load(self, path)", "Thing.load(path)"),
        ("Error < builtins:LookupError", "Error < builtins:LookupError builtins:ValueError"),
        ("Error is builtins:KeyError", "Error is builtins:LookupError"),
    ],
)
def test_names(good, bad):
    module = SimpleNamespace(Thing=Thing, Error=KeyError)
    assert checker.name_problems(module, [good]) == []
    assert checker.name_problems(module, [bad])


def test_modules():
    assert checker.module_problems({"xrl.utils": ["NStep"]}) == []
    assert checker.module_problems({"xrl.utils": ["Step"]}) == ["xrl.utils.Step: it is gone"]
    with pytest.raises(ModuleNotFoundError):
        checker.module_problems({"xrl.moved": []})


def test_settings():
    def problems(*entries):
        config = dataclasses.make_dataclass("Config", [("seed", int, 0), ("lr", float, 0.1)])
        return checker.settings_problems(SimpleNamespace(Config=config), entries)

    assert problems("all(seed=0)", "Config()") == problems("all(lr=1)", "Config(lr=0.1)") == []
    assert problems("all(lr=1)", "Config()") == ["Config: lr defaults to 0.1, not 1"]
    assert "clip does not work" in problems("all()", "Config(clip=0.2)")[0]


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("xrl run: ALGO [ENV] --key=! --port=80 --set=?... --log(on) --no-log -f", None),
        ("xrl run: ALGO ENV --key=! --port=!", None),
        ("xrl walk:", "it is gone"),
        ("xrl run: ALGO --key=! --host=?", "--host is gone"),
        ("xrl run: ALGO --key=! --port=81", "--port=81 is now --port=80"),
        ("xrl run: ALGO --key=! --port", "--port is now --port=80"),
        ("xrl run: ALGO --key=! --log", "--log is now --log(on)"),
        ("xrl run: ALGO --key=?", "--key=? is now --key=!"),
        ("xrl run: ALGO", "--key is new and required"),
        ("xrl run: --key=!", "ALGO is new and required"),
        ("xrl run: [ALGO] --key=!", "[ALGO] is now ALGO"),
        ("xrl run: ENV ALGO --key=!", "ENV is now ALGO"),
        ("xrl run: ALGO [ENV] [MORE] --key=!", "[MORE] is now gone"),
    ],
)
def test_commands(entry, words):
    params = [
        click.Argument(["algo"]),
        click.Argument(["env"], required=False),
        click.Option(["--key"], required=True),
        click.Option(["--port"], default=80),
        click.Option(["--set"], multiple=True),
        click.Option(["--log/--no-log"], default=True),
        click.Option(["--follow", "-f"], is_flag=True),
    ]
    root = click.Group(commands=[click.Command("run", params=params)])
    problems = checker.command_problems(root, [entry])
    assert words in problems[0] if words else problems == []


@pytest.mark.parametrize(
    ("status", "body", "problems"),
    [
        (200, {"total": 1, "rows": [{"id": 1, "new": 2}], "new": 3}, []),
        (404, {}, ["/api: status 404"]),
        (200, {"rows": [{"id": 1}]}, ["/api: total is gone"]),
        (200, {"total": 1, "rows": [{"number": 1}]}, ["/api: rows: id is gone"]),
        (200, {"total": 1, "rows": []}, ["/api: rows is empty"]),
    ],
)
def test_routes(status, body, problems):
    def fetch(route):
        return status, json.dumps(body)

    assert checker.route_problems(fetch, ["/api total rows:row"], {"row": ["id"]}) == problems


def test_metrics():
    text = '# HELP gone Only a comment.\nup 1.0\ncpus{host="a",new="b"} 2.0\n'
    assert checker.metric_problems(text, ["up", "cpus host"]) == []
    assert len(checker.metric_problems(text, ["gone", "cpus host worker"])) == 2
