"""Brings one job's files up to date in a `Destination`.

Files come in chunks, with several on their way at once. Where an older copy is here, the worker
sends only the chunks that differ from it, so a growing log costs only its new end.
"""

import enum
import errno
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

from xrl.remote.cluster_query import ClusterQuery, JsonDict
from xrl.remote.fetch.destination import Conflict, Destination, Draft
from xrl.remote.protocol import file_messages as m
from xrl.remote.protocol.master_messages import job_key
from xrl.remote.system import beneath, shortage


class Kind(enum.Enum):
    CONFLICT = enum.auto()
    FAILED = enum.auto()
    #: The job was writing the file, so our copy is an earlier one, or may be cut short.
    IN_PROGRESS = enum.auto()
    OUTSIDE_LINK = enum.auto()


class Problem(NamedTuple):
    path: str
    kind: Kind
    reason: str = ""


@dataclass
class Outcome:
    """What downloads have done so far."""

    fetched: int = 0
    unchanged: int = 0
    size: int = 0
    problems: list[Problem] = field(default_factory=list)


def folder_name(class_name: str, name: str | None, number: int) -> str:
    """A name for an actor's folder. Whatever the actor is called, it is one plain name."""
    text = name or f"{class_name[:50]}-{number}"
    return re.sub(r"^[.-]|[^\w.-]", "_", text)[:60]


@dataclass(eq=False)
class _Transfer:
    entry: m.FileEntry
    draft: Draft
    received: int = 0
    is_over: bool = False
    #: Whether the job has left the file alone since it was listed.
    is_steady: bool = True
    #: Whether what has come so far agrees with our older copy, as far as that goes.
    agrees: bool = True


class Download:
    """One pass over one job's files. A later incarnation's go to a subfolder of their own."""

    def __init__(
        self,
        query: ClusterQuery,
        worker: JsonDict,
        folder: m.JobFolder,
        destination: Callable[[], Destination],
        outcome: Outcome,
    ) -> None:
        """`destination` is called only if there are files."""
        self._query, self._worker, self._outcome = query, worker, outcome
        self._job, self._destination = job_key(folder.actor, folder.incarnation), destination
        self._prefix = b"incarnation-%d/" % folder.incarnation if folder.incarnation else b""
        self._asked: deque[tuple[_Transfer, m.ReadFile]] = deque()

    def run(self, patient: bool = False) -> None:
        """Raises `Unavailable` if the worker is lost. Trouble with one file is in the outcome.

        If `patient`, it waits a moment to learn whether the job has finished with fresh files.
        """
        links: list[m.FileEntry] = []
        after, has_more = b"", True
        while has_more:
            question = m.ListFiles(self._job, after)
            [page] = self._query.ask_many(self._worker, [question], m.FileList)
            if patient and any(entry.is_fresh for entry in page.entries):
                time.sleep(m.FRESH)
                [page] = self._query.ask_many(self._worker, [question], m.FileList)
            links += [entry for entry in page.entries if entry.link_target]
            self._fetch_files([entry for entry in page.entries if not entry.link_target])
            has_more = page.has_more and bool(page.entries)
            after = page.entries[-1].path if has_more else b""
        for entry in links:  # last, so that none leads to a file that has yet to come
            try:
                self._make_link(entry)
            except OSError as error:
                self._report(entry, error)

    def _fetch_files(self, entries: list[m.FileEntry]) -> None:
        try:
            for chunk in self._query.ask_many(self._worker, self._questions(entries), m.FileChunk):
                transfer, question = self._asked[0]
                if not transfer.is_over:
                    try:
                        transfer.is_over = self._take(transfer, question, chunk)
                    except OSError as error:
                        transfer.is_over = True
                        self._report(transfer.entry, error)
                if transfer.is_over:
                    transfer.draft.close()
                self._asked.popleft()
        finally:
            for transfer, _ in self._asked:
                transfer.draft.close()

    def _questions(self, entries: list[m.FileEntry]) -> Iterator[m.ReadFile]:
        for entry in entries:
            transfer = None
            try:
                if entry.trouble:
                    raise OSError(f"its worker cannot read it ({entry.trouble})")
                path = self._prefix + entry.path
                transfer = _Transfer(entry, Draft(self._destination(), path))
                if self._begin(entry, transfer.draft):
                    yield from self._chunks(transfer)
                else:
                    self._outcome.unchanged += 1
                    transfer.draft.close()
            except BaseException as error:
                if transfer is not None:
                    transfer.is_over = True
                    transfer.draft.close()
                if not isinstance(error, OSError):
                    raise
                self._report(entry, error)

    def _begin(self, entry: m.FileEntry, draft: Draft) -> bool:
        """False if the file is here already."""
        if draft.is_there_already(entry):
            return False
        if draft.may_replace:
            draft.start_file(entry)
        elif draft.old_size != entry.size:  # with the same size, the chunks will show
            raise Conflict
        return True

    def _chunks(self, transfer: _Transfer) -> Iterator[m.ReadFile]:
        entry = transfer.entry
        for offset in range(0, max(entry.size, 1), m.CHUNK):
            if transfer.is_over:
                return
            length = min(m.CHUNK, entry.size - offset)
            old = transfer.draft.read_old(offset, length)
            question = m.ReadFile(self._job, entry.path, offset, length, old and m.digest(old))
            self._asked.append((transfer, question))
            yield question

    def _take(self, transfer: _Transfer, question: m.ReadFile, chunk: m.FileChunk) -> bool:
        """Returns whether the transfer is over."""
        entry, draft = transfer.entry, transfer.draft
        if chunk.trouble:
            raise OSError(f"its worker cannot read it ({chunk.trouble})")
        if chunk.size is None:  # the job has removed it
            return True
        old = draft.read_old(question.offset, question.length)
        data = old if chunk.data is None else chunk.data
        if len(data) != question.length:
            self._note(entry, Kind.IN_PROGRESS)
            return True
        transfer.is_steady &= (chunk.size, chunk.mtime_ns) == (entry.size, entry.mtime_ns)
        transfer.agrees &= data.startswith(old)
        transfer.received += len(data)
        if draft.may_replace:
            draft.append(data)
            self._outcome.size += len(data)
        elif not transfer.agrees:
            raise Conflict
        if transfer.received == entry.size:
            self._finish(transfer)
        return transfer.received == entry.size

    def _finish(self, transfer: _Transfer) -> None:
        entry, draft = transfer.entry, transfer.draft
        if not draft.may_replace:
            self._outcome.unchanged += 1
            return
        is_complete = transfer.is_steady and not entry.is_fresh
        if not is_complete:
            self._note(entry, Kind.IN_PROGRESS)
        # Half of a checkpoint that is being rewritten must not replace a whole one.
        has_shrunk = entry.size < (draft.old_size or 0)
        if is_complete or (not has_shrunk and (transfer.is_steady or transfer.agrees)):
            # Two writes can get the same time. With another, the next pass compares the contents.
            draft.finish_file(entry.mtime_ns - (not is_complete))
            draft.commit()
            self._outcome.fetched += 1

    def _make_link(self, entry: m.FileEntry) -> None:
        if not beneath.link_stays_inside(entry.path, entry.link_target):
            self._note(entry, Kind.OUTSIDE_LINK, os.fsdecode(entry.link_target))
            return
        with closing(Draft(self._destination(), self._prefix + entry.path)) as draft:
            if draft.is_there_already(entry):
                self._outcome.unchanged += 1
            else:
                draft.make_link(entry.link_target)
                draft.commit()
                self._outcome.fetched += 1

    def _report(self, entry: m.FileEntry, error: OSError) -> None:
        if isinstance(error, Conflict):
            self._note(entry, Kind.CONFLICT)
        elif isinstance(error, NotADirectoryError):
            self._note(entry, Kind.FAILED, "a file or a link is in the place of its folder")
        else:
            self._note(entry, Kind.FAILED, _explain(error))

    def _note(self, entry: m.FileEntry, kind: Kind, reason: str = "") -> None:
        self._outcome.problems.append(Problem(os.fsdecode(self._prefix + entry.path), kind, reason))


def _explain(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"the disk has no room for it ({error.strerror}). Free some there"
    lack = shortage.explain(error)
    return f"this process {lack}" if lack else error.strerror or str(error)
