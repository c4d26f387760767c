"""What importing xrl costs, and what a type checker sees."""

from tests.support import ROOT


def test_importing_and_decorating_load_nothing_heavy_and_start_nothing(box):
    result = box.script("""
        import sys, threading
        import psutil
        from xrl import *

        @remote_class(n_cpu=2)
        class Actor:
            pass

        options(Actor, name="a"), Actor._original(), put([1]).get()
        print(sorted({"torch", "flask", "gymnasium", "numpy"} & sys.modules.keys()))
        print(threading.active_count(), psutil.Process().children())
    """)
    assert result.stdout == "[]\n1 []\n"


def test_type_checker_sees_an_actors_methods(box):
    path = box.write(
        "typed.py",
        """
        import xrl

        @xrl.remote_class
        class Bare:
            def step(self, action: int) -> float: ...

        @xrl.remote_class(n_cpu=2)
        class Sized(Bare): ...

        reveal_type(Bare().step(1))
        reveal_type(xrl.spawn(Sized, 2)[0].step(1))
        reveal_type(xrl.options(Sized, name="a")().step(1))
        Sized().stop()
        """,
    )
    # Reading only the modules that declare these names keeps this quick.
    declaring = [ROOT / "xrl/__init__.py", ROOT / "xrl/remote/client/decorator.py"]
    flags = "--follow-imports=skip", "--cache-dir=/dev/null", "--no-site-packages"
    output = box.python("-m", "mypy", *flags, path, *declaring, check=False).stdout
    lines = [line for line in output.splitlines() if line.startswith("typed.py")]
    assert len([line for line in lines if "Revealed" in line and "float" in line]) == 3, output
    assert any('"Sized" has no attribute "stop"' in line for line in lines), output
