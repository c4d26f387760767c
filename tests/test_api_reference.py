"""docs/api.md is up to date, complete, and shows only public paths."""

import re
import subprocess
import sys

import pytest

from tests.released.checker import sections
from tests.support import ROOT

PAGE = (ROOT / "docs" / "api.md").read_text()
RELEASED = [*sections("module").items(), *sections("torch-module").items()]
#: Public modules that the released list may lack.
FOR_RECIPES = {"xrl.train.recipes", "xrl.train.parts", "xrl.algorithms.losses"}
FOR_PARL = {
    "xrl.env.atari_wrappers",
    "xrl.env.mujoco_wrappers",
    "xrl.env.multiagent_env",
    "xrl.utils.machine_info",
}
#: How the page words the special methods.
SPECIAL = {"__await__": "awaited", "__enter__": "`with` block", "__len__": "`len`"}


def description(path):
    """The text under a name's heading, and under those of its bases. An alias is followed."""
    module, _, name = path.rpartition(".")
    if alias := re.search(rf"^- `{name}` is \[`(.*)`\]", section(module), re.MULTILINE):
        return description(alias[1])
    entry = re.search(rf"^### `{re.escape(path)}`\n(.*?)(?=^##|\Z)", PAGE, re.MULTILINE | re.DOTALL)
    if entry is None:
        return ""
    bases = re.findall(r"\[`(.*?)`\]", "".join(re.findall(r"A subclass of .*", entry[1])))
    return entry[0] + "".join(map(description, bases))


def section(module):
    return PAGE.partition(f"\n## `{module}`\n")[2].partition("\n### ")[0].partition("\n## ")[0]


def is_described(module, entry):
    name, _, member = re.match(r"[\w.]+", entry)[0].partition(".")
    text = description(f"{module}.{name}")
    if not member:
        return bool(text) or f"`{name}`" in section(module)
    return re.search(SPECIAL.get(member, rf"`({name}\.)?{member}\b"), text) is not None


def test_page_is_what_the_docstrings_give():
    command = [sys.executable, ROOT / "docs" / "make_api.py", "--print"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr
    assert result.stdout == PAGE, "Run `make api`."


@pytest.mark.parametrize(("module", "entries"), RELEASED, ids=[name for name, _ in RELEASED])
def test_page_has_every_released_name(module, entries):
    assert [entry for entry in entries if not is_described(module, entry)] == []


def test_page_names_the_members_of_the_objects_that_xrl_returns():
    for entries in [*sections("object").values(), *sections("torch-object").values()]:
        for entry in entries:
            name = re.match(r"[\w.]+", entry)[0].rpartition(".")[2]
            assert re.search(SPECIAL.get(name, rf"`[\w.]*\b{name}\b"), PAGE), entry


def test_page_shows_no_private_module_path():
    public = {name for name, _ in RELEASED} | FOR_RECIPES | FOR_PARL
    for path in set(re.findall(r"\bxrl(?:\.\w+)+", PAGE)):
        module, _, name = path.rpartition(".")
        assert path in public or (module in public and is_described(module, name)), path
