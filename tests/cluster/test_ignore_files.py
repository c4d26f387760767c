"""Ignore files, as people save them."""

import os

import pytest

from xrl.remote.client import ignore_rules
from xrl.remote.exceptions import ResourceError

RULES = "runs/\n# scratch\n\nold_*.py  \n!old_but_used.py\nmes données/\n"
FILES = ["main.py", "old_but_used.py", "old_a.py", "runs/b.py", "mes données/c.py"]


def make(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def shipped(root):
    found = ignore_rules.walk(str(root), ignoring=True)
    return sorted(os.path.relpath(path, root) for _, paths in found for path in paths)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encoding_and_line_ends_do_not_change_what_is_ignored(tmp_path, encoding, newline):
    make(tmp_path, FILES)
    (tmp_path / ".xrlignore").write_bytes(RULES.replace("\n", newline).encode(encoding))
    assert shipped(tmp_path) == ["main.py", "old_but_used.py"]


def test_accented_rule_applies_in_an_ascii_locale(box):
    make(box.project, FILES)
    (box.project / ".xrlignore").write_bytes(RULES.encode())
    code = "from xrl.remote.client.ignore_rules import walk\n"
    code += "print(sum(len(f) for _, f in walk('.', True)))"
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert box.python("-c", code, env=env).stdout == "2\n"


def test_xrlignore_overrules_gitignore_and_a_malformed_pattern_is_passed_over(tmp_path):
    make(tmp_path, ["a.py", "b.py"])
    (tmp_path / ".gitignore").write_text("!\nbroken\\\n*.py")
    (tmp_path / ".xrlignore").write_text("!a.py")
    assert shipped(tmp_path) == ["a.py"]


def test_rules_of_the_repository_apply_unless_they_ignore_the_project_itself(tmp_path):
    make(tmp_path, [".git/HEAD", "app/a.py", "app/tmp_b.py", "scratch/c.py"])
    (tmp_path / ".gitignore").write_text("tmp_*\nscratch/\n")
    assert shipped(tmp_path / "app") == ["a.py"]
    assert shipped(tmp_path / "scratch") == ["c.py"]


def test_folder_with_too_many_files_is_named_and_can_be_ignored(tmp_path, monkeypatch):
    monkeypatch.setattr(ignore_rules, "ENTRY_LIMIT", 10)
    make(tmp_path, ["main.py", *(f"frames/{i}.png" for i in range(20))])
    with pytest.raises(ResourceError, match=r"Most are in frames: list it in \.xrlignore"):
        shipped(tmp_path)
    (tmp_path / ".xrlignore").write_text("frames")
    assert shipped(tmp_path) == ["main.py"]
