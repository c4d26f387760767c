"""Lists and reads the files that jobs wrote, for `xrl fetch` and `output_dir`."""

import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from queue import SimpleQueue

from xrl.remote.protocol import file_messages as m
from xrl.remote.protocol import snapshot
from xrl.remote.protocol.master_messages import Assignment
from xrl.remote.protocol.worker_messages import QueryFailed, WorkerMessage
from xrl.remote.settings import printable
from xrl.remote.system import beneath
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.worker import kept_files
from xrl.remote.worker.client_endpoint import Reply

#: Entries in one `FileList`.
_PAGE = 5000

_Tasks = SimpleQueue[tuple[Callable[[], WorkerMessage], Reply]]


@dataclass
class _Folder:
    path: Path
    session: str
    description: m.JobFolder
    #: Held while the files are being read, or set aside.
    lock: threading.Lock = field(default_factory=threading.Lock)


class FileServer:
    """Owns a record of each job that lives or has left files. `Worker` keeps it up to date.

    A thread does the disk work, so that a slow disk delays no heartbeat. Each question is for a
    bounded amount, and askers keep only a few open.
    """

    def __init__(self, loop: EventLoop) -> None:
        self._loop = loop
        self._folders: dict[str, _Folder] = {}
        self._tasks: _Tasks | None = None

    def add(self, job: Assignment, folder: str) -> None:
        spec = job.spec
        description = m.JobFolder(spec.id, job.incarnation, job.number, spec.class_name, spec.name)
        self._folders[job.key] = _Folder(Path(folder), spec.session, description)

    def remove(self, key: str) -> None:
        self._folders.pop(key, None)

    @contextmanager
    def setting_aside(self, key: str) -> Iterator[None]:
        """For the thread that moves an ended job's files. Readers wait meanwhile."""
        folder = self._folders[key]
        with folder.lock:
            yield
            folder.description.is_final = True
            if kept_files.find(folder.path) is None:
                self._loop.soon(partial(self.remove, key))

    def answer(self, question: m.Question, reply: Reply) -> None:
        if isinstance(question, m.AskFolders):
            wanted, folders = question.actor_or_session, self._folders.values()
            found = [f.description for f in folders if wanted in (f.session, f.description.actor)]
            reply(m.Folders(found))
            return
        if self._tasks is None:
            tasks: _Tasks = SimpleQueue()
            try:
                threading.Thread(target=self._run, args=[tasks], daemon=True).start()
            except RuntimeError:
                reply(QueryFailed("Its worker cannot start a thread. Raise `ulimit -u` there."))
                return
            self._tasks = tasks
        self._tasks.put((partial(_serve, self._folders.get(question.job), question), reply))

    def _run(self, tasks: _Tasks) -> None:
        while True:
            task, reply = tasks.get()
            try:
                answer = task()
            except Exception as error:  # the thread must go on, or every later asker would wait
                answer = QueryFailed(printable(f"Its worker could not read its files ({error})."))
            self._loop.soon(partial(reply, answer))


def _serve(folder: _Folder | None, question: m.ListFiles | m.ReadFile) -> WorkerMessage:
    while folder is not None:
        with folder.lock:
            place = kept_files.find(folder.path)
            if place is None:
                break
            view = _View(place, is_job_folder=place == folder.path)
            answer = view.answer(question)
            if kept_files.find(folder.path) == place:  # else a copy to another disk has just ended
                return answer
    return m.FileList([], False) if isinstance(question, m.ListFiles) else m.FileChunk()


class _View:
    """A job's files, under the paths that `kept_files` gives them when the job ends."""

    def __init__(self, place: Path, is_job_folder: bool) -> None:
        self._job_folder = place if is_job_folder else None
        self._cwd = (place / snapshot.CWD_LINK).readlink() if is_job_folder else place
        #: What lies outside the working folder: its real place, by its name in the view.
        self._outside = kept_files.outside_cwd(place, self._cwd) if is_job_folder else {}

    def answer(self, question: m.ListFiles | m.ReadFile) -> m.Answer:
        return self._read(question) if isinstance(question, m.ReadFile) else self._list(question)

    def _list(self, question: m.ListFiles) -> m.FileList:
        after = os.fsdecode(question.after).split("/")
        tops = {**(_children(self._cwd) if self._cwd.is_dir() else {}), **self._outside}
        entries = [*islice(self._walk(tops, [], after), _PAGE + 1)]
        return m.FileList(entries[:_PAGE], len(entries) > _PAGE)

    def _walk(
        self, children: dict[str, Path], above: list[str], after: list[str]
    ) -> Iterator[m.FileEntry]:
        for name in sorted(children):
            path, names = children[name], [*above, name]
            if names < after[: len(names)] or names == after or path == self._cwd:
                continue
            shown = os.fsencode("/".join(names))
            try:
                status = path.lstat()
                if stat.S_ISDIR(status.st_mode):
                    yield from self._walk(_children(path), names, after)
                elif not self._job_folder or kept_files.is_written(path, status, self._job_folder):
                    yield self._describe(shown, path, status)
            except FileNotFoundError:  # the job has just removed it
                pass
            except OSError as error:
                yield m.FileEntry(shown, trouble=error.strerror or "it cannot be read")

    def _describe(self, shown: bytes, path: Path, status: os.stat_result) -> m.FileEntry:
        if stat.S_ISLNK(status.st_mode):
            return m.FileEntry(shown, link_target=os.readlink(os.fsencode(path)))
        is_fresh = bool(self._job_folder) and abs(time.time() - status.st_mtime) < m.FRESH
        is_executable = bool(status.st_mode & stat.S_IXUSR)
        return m.FileEntry(shown, status.st_size, status.st_mtime_ns, is_executable, is_fresh)

    def _read(self, question: m.ReadFile) -> m.FileChunk:
        root, path = self._cwd, question.path
        top, slash, rest = path.partition(b"/")
        if place := self._outside.get(os.fsdecode(top)):
            root, path = place.parent, os.fsencode(place.name) + slash + rest
        try:
            with beneath.parent_of(root, path) as (folder, name):
                fd = beneath.open_to_read(folder, name)
            try:
                data, status = os.pread(fd, question.length, question.offset), os.fstat(fd)
            finally:
                os.close(fd)
        except FileNotFoundError:
            return m.FileChunk()
        except OSError as error:
            return m.FileChunk(trouble=error.strerror or str(error))
        is_known = question.known and question.known == m.digest(data)
        return m.FileChunk(None if is_known else data, status.st_size, status.st_mtime_ns)


def _children(folder: Path) -> dict[str, Path]:
    return {name: folder / name for name in os.listdir(folder)}
