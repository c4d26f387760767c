"""A traced update as a shared library, which a background process compiles into a cache."""

import hashlib
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from xrl.remote import settings
from xrl.remote.system import resources
from xrl.train.learning.tracing import NotCompilable, Trace

#: Python ignores an unknown -X option, and `ps` shows it.
_PYTHON = sys.executable, "-X", "xrl: compiler"
_COMPILER = Path(__file__).with_name("cpu_compiler.py")


class CpuProgram:
    """Owns the compiling process, and then the loaded library."""

    def __init__(self, trace: Trace, batch: list[Tensor]) -> None:
        storages = [t.untyped_storage().data_ptr() for t in trace.captured if t.numel()]
        if len(set(storages)) < len(storages):  # the compiler takes its inputs to be separate
            raise NotCompilable("two of its tensors share memory. Give each its own with .clone()")
        inputs = [(tuple(t.shape), t.stride(), t.dtype) for t in (*batch, *trace.captured)]
        options = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
        # The library is built for this very processor, and hosts may share a home folder.
        built_for = torch.__version__, resources.cpu_features(), _COMPILER.read_text()
        key = hashlib.sha256(repr((trace.graph.code, inputs, options, built_for)).encode())
        self._folder = Path(settings.home(), "compiled", key.hexdigest()[:32])
        self._process: subprocess.Popen[bytes] | None = None
        if not self._folder.exists():
            self._start(pickle.dumps((trace.graph, inputs, *options)))

    def load(self, trace: Trace, batch: list[Tensor]) -> None:
        if self._process and self._process.wait():
            self._log.seek(0)
            lines = self._log.read().decode(errors="replace").strip().splitlines() or ["it ended"]
            raise NotCompilable(f"the compiler failed: {lines[-1]:.300}")
        self.close()
        try:
            # `torch._inductor.aoti_load_package` would add its own checks to every call.
            library = str(next(self._folder.glob("*.so")))
            self._run = torch._C._aoti.AOTIModelContainerRunnerCpu(library, 1).run
        except (StopIteration, RuntimeError) as error:
            raise NotCompilable(
                f"its library cannot be loaded ({error}). Delete {self._folder}"
            ) from None
        self._captured = trace.captured

    def __call__(self, batch: list[Tensor]) -> list[Tensor]:
        return self._run(batch + self._captured)

    def close(self) -> None:
        """The compiler stops at any input, or when its input closes because this process died."""
        if process := self._process:
            self._process = None
            process.communicate(b"stop")
            self._log.close()

    def _start(self, job: bytes) -> None:
        if not shutil.which(compiler := os.environ.get("CXX", "g++")):
            raise NotCompilable(
                f"there is no C++ compiler ({compiler}). Install g++, or name another in CXX"
            )
        try:
            self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._log = tempfile.TemporaryFile(dir=self._folder.parent)  # noqa: SIM115
            with tempfile.TemporaryFile(dir=self._folder.parent) as file:
                file.write(job)
                file.seek(0)
                self._process = subprocess.Popen(
                    [*_PYTHON, "-c", _COMPILER.read_text(), self._folder, str(file.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=[file.fileno()],
                    cwd=self._folder.parent,
                    start_new_session=True,  # so that Ctrl-C reaches the trainer alone
                )
        except OSError as error:
            raise NotCompilable(
                f"its cache cannot be written ({error}). Set XRL_HOME to a folder with room"
            ) from None
