"""An actor's logs, read from the workers that its incarnations ran on."""

import codecs
import itertools
from collections.abc import Iterable, Iterator, Mapping

from flask import abort

from xrl.remote.cluster_query import JsonDict, describe_loss, visible, worker_of
from xrl.remote.protocol.worker_messages import AskLog, LogChunk

from .feed import Feed
from .formats import without_escapes
from .views import find, whole_number

_TAIL = 128 << 10
_MATCHES, _LONGEST_MATCH = 500, 2000


class ActorLog:
    """The log of the `incarnation` in a request's query, or else of the latest that began."""

    def __init__(self, feed: Feed, number: int, query: Mapping[str, str]) -> None:
        self._query = feed.query
        actor, self._worker = find(feed, number, query)
        self._actor, self._is_over = actor["id"], actor["state"] == "dead"
        self._incarnation = wanted = whole_number(query, "incarnation")
        if wanted is not None and wanted < actor["incarnation"]:
            deaths = feed.ask(feed.query.deaths, self._actor)
            death = next((each for each in deaths if each["incarnation"] == wanted), None)
            if death is None:
                abort(404, f"Incarnation {wanted} is not among those that are remembered.")
            self._worker, self._is_over = worker_of(feed.report(), death), True

    def tail(self, offset: int, keep_escapes: bool) -> JsonDict:
        question = AskLog(self._actor, -_TAIL, self._incarnation)
        chunk = self._query.ask(self._worker, question, LogChunk)
        # A reader that has fallen behind skips ahead, so that no log can swamp a browser.
        skip = min(max(offset - chunk.start, 0), len(chunk.data))
        # A character that is cut in two waits for its other half.
        text, used = codecs.utf_8_decode(chunk.data[skip:], "replace", self._is_over)
        return {
            "text": visible(text.replace("\r\n", "\n"), "\r\x1b" if keep_escapes else ""),
            "start": chunk.start + skip,
            "next": chunk.start + skip + used,
            "incarnation": chunk.incarnation,
            "deleted": chunk.deleted,
            "incomplete": describe_loss(chunk),
        }

    def _whole(self) -> tuple[str | None, Iterator[bytes]]:
        """What is missing from it, and its bytes. A log that cannot be read raises here."""
        chunks = self._query.whole_log(self._worker, self._actor, self._incarnation)
        first = next(chunks)
        return describe_loss(first), (chunk.data for chunk in itertools.chain([first], chunks))

    def download(self) -> Iterator[bytes]:
        loss, data = self._whole()
        return itertools.chain([f"[{loss}]\n".encode()] if loss else [], data)

    def search(self, wanted: str) -> JsonDict:
        """The lines that hold `wanted`, in any letter case."""
        matches: list[str] = []
        total, wanted, (loss, data) = 0, wanted.lower(), self._whole()
        for line in _lines(data):
            if (at := line.lower().find(wanted)) >= 0:
                total += 1
                if total <= _MATCHES:
                    start = max(at - _LONGEST_MATCH // 2, 0)
                    matches.append(visible(line[start : start + _LONGEST_MATCH]))
        return {"matches": matches, "total": total, **({"incomplete": loss} if loss else {})}


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    rest = ""
    for text in codecs.iterdecode(chunks, "utf-8", "replace"):
        whole, newline, rest = (rest + text).rpartition("\n")
        if newline:
            yield from without_escapes(whole).split("\n")
        if len(rest) > 1 << 20:  # an endless line is searched in pieces
            yield without_escapes(rest)
            rest = ""
    if rest:
        yield without_escapes(rest)
