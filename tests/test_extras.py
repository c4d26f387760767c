"""What the errors and the docs tell people to install."""

import re
import shlex
import sys

import pytest

from tests.support import ROOT
from xrl.utils._extras import EXTRAS

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def requirements(extra):
    found = set()
    for entry in PROJECT["optional-dependencies"][extra]:
        others = re.fullmatch(r"xrl\[(.*)\]", entry)
        found.update(*map(requirements, others[1].split(",")) if others else [[entry]])
    return found


def advised(error):
    return set(shlex.split(error.partition("Run: pip install ")[2]))


@pytest.mark.parametrize("extra", EXTRAS)
def test_errors_know_the_extras_as_pyproject_has_them(extra):
    assert set(EXTRAS[extra]) == requirements(extra)


def test_training_without_torch_names_all_that_training_needs(box):
    result = box.script(
        """
        import sys
        from xrl.__main__ import main
        sys.modules["torch"] = None
        sys.argv[1:] = "train ppo CartPole-v1 --steps 1".split()
        main()
        """,
        check=False,
    )
    assert result.stderr.startswith("Error: Training needs torch.")
    assert advised(result.stderr) == requirements("train")


@pytest.mark.slow
def test_yaml_without_its_parser_names_all_that_training_needs(box):
    result = box.script("""
        import sys
        sys.modules["ruamel.yaml"] = None
        from xrl.train.config.files import parse
        try:
            parse("[1, two]", "a setting")
        except ModuleNotFoundError as error:
            print(error)
    """)
    assert advised(result.stdout) == requirements("train")


def test_nothing_asks_an_index_for_xrl_and_the_docs_versions_are_pyprojects():
    known = {entry for extra in PROJECT["optional-dependencies"] for entry in requirements(extra)}
    patterns = "README.md", "docs/*.md", "examples/*.py", "xrl/**/*.py", "deploy/Dockerfile"
    for path in (path for pattern in patterns for path in ROOT.glob(pattern)):
        text = path.read_text()
        assert not re.search(r"""\bxrl\[|pip install ['"]?xrl\b""", text), path
        assert set(re.findall(r"pip install '([\w.-]+>=[\d.]+)'", text)) <= known, path
        for extras in re.findall(r"pip install '\.\[(.*?)\]'", text):
            assert set(extras.split(",")) <= PROJECT["optional-dependencies"].keys(), path
