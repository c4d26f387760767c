"""`connect(output_dir=)`: copies what this program's actors write to this host, as they go."""

import itertools
import threading
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from time import monotonic

from xrl.remote.client.output import inform, log
from xrl.remote.cluster_query import ClusterQuery, JsonDict, Unavailable, visible
from xrl.remote.exceptions import ClusterConnectionError
from xrl.remote.fetch.destination import Destination
from xrl.remote.fetch.download import Download, Kind, Outcome, folder_name
from xrl.remote.protocol.file_messages import AskFolders, Folders, JobFolder
from xrl.remote.protocol.master_messages import label
from xrl.remote.session_info import SessionInfo

#: Seconds between passes. The pause is ten times as long as the last pass, within these bounds.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0
#: Seconds that the last pass waits for actors that are still ending.
_AWAIT_ENDS = 3.0
_REASONS = {
    Kind.CONFLICT: "it was changed here, so it is left as it is",
    Kind.OUTSIDE_LINK: "it is a link that may lead out of the folder",
}


class _Cancelled(BaseException):
    """Raised in the thread's event loop, to stop it in the middle of a download."""


class OutputDir:
    """Owns a thread and connections of its own, so that no call queues behind a file.

    The `Client` makes it, and calls `finish` once it has ended its actors.
    """

    def __init__(self, info: SessionInfo) -> None:
        self._root, self._session = Path(info.output_dir), info.session
        self._query = ClusterQuery(info.address, info.token)
        self._is_ending = False
        self._destinations: dict[str, Destination] = {}
        #: The workers that may have files of this program's actors.
        self._workers: dict[str, JsonDict] = {}
        #: The ended jobs whose files have all come, by actor and incarnation.
        self._complete: set[tuple[str, int]] = set()
        self._warned: set[str] = set()
        # Not `Thread.join`: once Ctrl-C has interrupted that, the next one can return at once.
        self._is_done = threading.Event()
        threading.Thread(target=self._run, name="xrl-output-dir", daemon=True).start()

    def _run(self) -> None:
        loop, pause = self._query.loop, _SHORTEST_PAUSE
        with ExitStack() as stack, suppress(_Cancelled), self._query:
            stack.callback(self._is_done.set)
            while not loop.wait(lambda: self._is_ending, pause, background=True):
                began = monotonic()
                self._find_workers()
                # A pass that waited in vain says nothing of what a pass costs.
                if self._fetch_all(is_last=False):
                    pause = min(max(10 * (monotonic() - began), _SHORTEST_PAUSE), _LONGEST_PAUSE)
            deadline = monotonic() + _AWAIT_ENDS
            while self._find_workers() and monotonic() < deadline:
                loop.wait(lambda: False, 0.05, background=True)
            self._fetch_all(is_last=True)

    def _find_workers(self) -> bool:
        """Returns whether any of our actors has yet to end. Without a master, nothing changes."""
        try:
            report = self._query.status(detail=True)
        except ClusterConnectionError:
            return False
        ours = [a for a in (*report["actors"], *report["dead"]) if a["client"] == self._session]
        used = {*self._workers, *(actor["worker"] for actor in ours)}
        ran_anywhere = any(actor["incarnation"] for actor in ours)
        self._workers = {w["id"]: w for w in report["workers"] if ran_anywhere or w["id"] in used}
        return any(actor["state"] != "dead" and not actor["detached"] for actor in ours)

    def _fetch_all(self, is_last: bool) -> bool:
        """Returns whether every worker answered."""
        all_answered = True
        for worker in self._workers.values():
            try:
                for folder in self._query.ask(worker, AskFolders(self._session), Folders).folders:
                    if (folder.actor, folder.incarnation) not in self._complete:
                        self._fetch(worker, folder, is_last)
            except Unavailable as error:
                all_answered = False
                if is_last:
                    self._warn(f"{self._root} may lack files. {error} `xrl fetch` gets them later.")
        return all_answered

    def _fetch(self, worker: JsonDict, folder: JobFolder, is_last: bool) -> None:
        outcome, title = Outcome(), label(folder.class_name, folder.name, folder.number)
        Download(self._query, worker, folder, partial(self._destination, folder), outcome).run()
        failed = [problem for problem in outcome.problems if problem.kind is Kind.FAILED]
        if folder.is_final and not failed:
            self._complete.add((folder.actor, folder.incarnation))
        for path, kind, reason in outcome.problems:
            if kind is not Kind.IN_PROGRESS:
                reason = _REASONS.get(kind, reason)
                text = f"{path} of {title} is not up to date in {self._root}: {reason}."
                self._warn(text, key=f"{folder.actor} {reason}")
        if failed and is_last:
            self._warn(
                f"{self._root} lacks {len(failed)} of the files of {title}. They are kept on "
                f"{worker['hostname']}, and `xrl fetch {folder.number} DEST` gets them."
            )

    def _destination(self, folder: JobFolder) -> Destination:
        """A subfolder that is new, since an earlier run's actors may have had the same names."""
        name = folder_name(folder.class_name, folder.name, folder.number)
        attempts = itertools.count(1)
        while folder.actor not in self._destinations:
            self._root.mkdir(parents=True, exist_ok=True)
            path = self._root / (name if (attempt := next(attempts)) == 1 else f"{name}.{attempt}")
            with suppress(FileExistsError):
                path.mkdir()
                self._destinations[folder.actor] = Destination(path)
        destination = self._destinations[folder.actor]
        destination.root.mkdir(parents=True, exist_ok=True)  # the user may have cleared it
        return destination

    def _warn(self, message: str, key: str = "") -> None:
        if (key or message) not in self._warned:
            self._warned.add(key or message)
            log.warning("%s", visible(message))

    def finish(self) -> None:
        """Fetch what is left. Ctrl-C gives that up."""
        loop = self._query.loop
        try:
            loop.soon(lambda: setattr(self, "_is_ending", True))
            if not self._is_done.wait(_AWAIT_ENDS + 1):
                inform(f"Fetching the last files to {self._root}. Ctrl-C skips that.")
                self._is_done.wait()
        except BaseException:
            loop.soon(_cancel)
            self._is_done.wait()
            raise

    def abandon(self) -> None:
        self._query.loop.abandon()


def _cancel() -> None:
    raise _Cancelled
