"""The program that `CpuProgram` runs, to compile one graph with torch's AOTInductor.

Its arguments are the folder to make, and a descriptor from which it reads the pickled job. The
folder appears whole or not at all. It stops, with the compilers that it has started, as soon as its
standard input has a byte or is closed.
"""

import os
import pickle
import shutil
import signal
import sys
import threading
import zipfile
from contextlib import suppress
from pathlib import Path

import psutil


def compile_graph(job: bytes, scratch: Path) -> Path:
    os.environ.update(TMPDIR=str(scratch), TORCHINDUCTOR_CACHE_DIR=str(scratch))
    os.environ["AOT_INDUCTOR_ENABLE_LINE_TABLES"] = "0"  # they slow the compiler down
    import torch  # only now: it reads those variables
    import torch._inductor

    graph, inputs, threads, deterministic = pickle.loads(job)
    torch.set_num_threads(threads)
    torch.use_deterministic_algorithms(deterministic)
    examples = tuple(torch.empty_strided(shape, strides, dtype=d) for shape, strides, d in inputs)
    options = {
        "fallback_random": True,  # draw the numbers that the eager update would
        "cpp.threads": threads,
        "cpp.vec_isa_ok": True,  # or it builds a test program for each instruction set
        "aot_inductor.precompile_headers": False,  # they pay only when they are used again
        "compile_threads": 1,
    }
    with torch.no_grad():
        package = torch._inductor.aoti_compile_and_package(
            torch.export.export(graph, examples),
            package_path=str(scratch / "update.pt2"),
            inductor_configs=options,
        )
    with zipfile.ZipFile(package) as archive:
        wanted = [name for name in archive.namelist() if name.endswith((".so", ".json"))]
        archive.extractall(scratch / "package", wanted)
    return next((scratch / "package").rglob("*.so")).parent


def enter_without_spaces(scratch: Path) -> Path:
    """torch writes paths unquoted into the compiler's commands, so give it other names for them."""
    os.chdir(scratch)
    alias = Path(f"/proc/{os.getpid()}/cwd")
    for index, entry in enumerate(sys.path):
        sys.path[index] = str(alias / f"path-{index}")
        os.symlink(entry or os.devnull, sys.path[index])
    (alias / "build").mkdir()
    return alias / "build"


def stop_with_parent(scratch: Path) -> None:
    os.read(0, 1)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    folder = Path(sys.argv[1])
    scratch = folder.with_name(f".{folder.name}-{os.urandom(4).hex()}")
    scratch.mkdir()
    threading.Thread(target=stop_with_parent, args=[scratch], daemon=True).start()
    try:
        with open(int(sys.argv[2]), "rb") as file:
            compile_graph(file.read(), enter_without_spaces(scratch)).rename(folder)
    except Exception as error:
        if not folder.exists():  # or else another run has compiled the same graph
            lines = [line for line in str(error).splitlines() if "error" in line.lower()]
            sys.exit(" ".join((lines[-1] if lines else repr(error)).split()))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main()
