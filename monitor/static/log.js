// The live end of an actor's log, and a search of all of it. Both are only ever set as text.
import { holdsSelection, load, poll } from "./poll.js";

const KEPT = 400_000; // characters
const [log, matches, note, form] = ["log", "matches", "log-note", "search"].map((id) =>
  document.getElementById(id),
);
let position = { next: 0, incarnation: null };

poll(async () => {
  const chunk = JSON.parse(await load(`${log.dataset.source}?offset=${position.next}`));
  if (chunk.unavailable) {
    if (!log.hidden) note.textContent = `The log cannot be read. ${chunk.unavailable}`;
    return;
  }
  if (position.incarnation !== null && position.incarnation !== chunk.incarnation) {
    log.append("\n[restarted]\n");
    position = { next: 0, incarnation: chunk.incarnation };
    return;
  }
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 8;
  if (chunk.start > position.next) log.append("\n[earlier output is in the download]\n");
  if (chunk.text) log.append(chunk.text);
  position = chunk;
  // Someone who is reading or copying keeps their place, unless far too much has piled up.
  const reading = !atEnd || holdsSelection(log);
  while (log.childNodes.length > 1 && log.textContent.length > KEPT * (reading ? 5 : 1)) {
    log.firstChild.remove();
  }
  if (!reading) log.scrollTop = log.scrollHeight;
  if (!log.hidden) note.textContent = log.firstChild ? "" : "It has printed nothing.";
}, 1000);

async function search() {
  const wanted = form.elements.q.value;
  [log.hidden, matches.hidden] = [Boolean(wanted), !wanted];
  note.textContent = wanted && "Searching…";
  if (!wanted) return;
  const found = JSON.parse(await load(`${log.dataset.source}?q=${encodeURIComponent(wanted)}`));
  if (wanted !== form.elements.q.value) return;
  matches.textContent = (found.matches ?? []).join("\n");
  const shown = found.total > found.matches?.length ? `; the first ${found.matches.length} are shown` : "";
  note.textContent = found.unavailable ?? `Lines that match: ${found.total}${shown}.`;
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  search().catch(() => (note.textContent = "The search failed."));
});
form.elements.q.addEventListener("input", () => form.elements.q.value || search());
