"""The package, as someone who never saw the checkout gets it."""

import shutil
import subprocess
import zipfile

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


def test_wheel_installed_elsewhere_is_typed_and_runs_the_example_and_the_commands(box):
    source, site = box.root / "source", box.root / "site-packages"
    for name in ("xrl", "monitor"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip = "-m", "pip", "--disable-pip-version-check", "--no-cache-dir"
    offline = "--no-index", "--no-deps", "--no-build-isolation"
    box.python(*pip, "wheel", *offline, "--wheel-dir", box.root, source)
    (wheel,) = box.root.glob("xrl-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    modules = {str(path.relative_to(source)) for path in source.glob("xrl/**/*.py")}
    assert {"xrl/py.typed", *modules} <= names
    box.python(*pip, "install", *offline, "--no-compile", "--target", site, wheel)
    shutil.rmtree(source)

    box.env["PYTHONPATH"] = str(site)
    box.env["XRL_ADDRESS"] = box.start("--cpu-num", 2)
    where = """
        import xrl
        @xrl.remote_class
        class Where:
            def file(self):
                return xrl.__file__
        print(xrl.__file__, Where().file())
    """
    assert box.script(where).stdout.split() == [str(site / "xrl/__init__.py")] * 2
    example = shutil.copy(ROOT / "examples/quickstart.py", box.project)
    assert "Mean return" in box.python(example).stdout
    for command, words in {"status": "2 CPUs free", "stop": "Stopped the master"}.items():
        output = subprocess.check_output([site / "bin/xrl", command], env=box.env, text=True)
        assert words in output
