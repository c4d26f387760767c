// The live end of an actor's log, a search of all of it, and its download.
import { holdsSelection, load, poll } from "./poll.js";
import { Terminal } from "./terminal.js";

const KEPT = 400_000; // characters
const [log, matches, note, form, download, trouble] = [
  "log", "matches", "log-note", "search", "download", "download-error",
].map((id) => document.getElementById(id));
const terminal = new Terminal(log);
let position = { next: 0, incarnation: null };
let [following, isTrimmed, status] = [true, false, ""];

function ask(query) {
  const address = new URL(log.dataset.source, location);
  for (const [name, value] of Object.entries(query)) address.searchParams.set(name, value);
  return load(address, "json");
}

function show(chunk) {
  if (chunk.start > Math.max(position.next, chunk.deleted)) terminal.note("earlier output is in the download");
  else if (chunk.start > position.next) terminal.note("earlier output was deleted");
  terminal.write(chunk.text);
  position = chunk;
}

const isAtEnd = () => log.scrollHeight - log.scrollTop - log.clientHeight < 8;

function refresh() {
  if (log.hidden) return;
  const earlier = position.incarnation ? " since it restarted. The earlier logs are linked above" : "";
  const empty = log.firstChild ? "" : `It has printed nothing${earlier}.`;
  note.textContent = status || (isTrimmed ? "Earlier output is in the download." : empty);
  if (following && !holdsSelection(log)) log.scrollTop = log.scrollHeight;
}

poll(async () => {
  const chunk = await ask({ offset: position.next, escapes: 1 });
  const isNext = position.incarnation !== null && position.incarnation !== chunk.incarnation;
  const last = !chunk.unavailable && isNext && { offset: position.next, escapes: 1, incarnation: position.incarnation };
  const rest = last && (await ask(last).catch(() => null));
  if (!log.hidden) following = isAtEnd(); // a hidden element forgets where it was scrolled to
  status = chunk.unavailable ? `The log cannot be read. ${chunk.unavailable}` : chunk.incomplete;
  if (last) {
    if (rest?.text) show(rest);
    terminal.note(`restarted as incarnation ${chunk.incarnation}`);
    position = { next: 0, incarnation: chunk.incarnation };
  } else if (!chunk.unavailable) show(chunk);
  // Someone who is reading or copying keeps their place, unless far too much has piled up.
  if (terminal.trim(KEPT * (following && !holdsSelection(log) ? 1 : 5))) isTrimmed = true;
  refresh();
}, 1000);

async function search() {
  const wanted = form.elements.q.value;
  [log.hidden, matches.hidden] = [Boolean(wanted), !wanted];
  following = true;
  if (!wanted) return refresh();
  note.textContent = "Searching…";
  const found = await ask({ q: wanted }).catch((error) => ({ unavailable: error.message }));
  if (wanted !== form.elements.q.value) return;
  matches.textContent = (found.matches ?? []).join("\n");
  const shown = found.total > found.matches?.length ? `; the first ${found.matches.length} are shown` : "";
  note.textContent = found.unavailable ?? `Lines that match: ${found.total}${shown}. ${found.incomplete ?? ""}`;
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  search();
});
form.elements.q.addEventListener("input", () => form.elements.q.value || search());

// Fetched here, because a browser gives no reason when a link's download fails.
download.addEventListener("click", async (event) => {
  event.preventDefault();
  try {
    const href = URL.createObjectURL(await load(download.href, "blob"));
    Object.assign(document.createElement("a"), { href, download: download.download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    trouble.textContent = "";
  } catch (error) {
    trouble.textContent = `The log cannot be downloaded. ${error.message}`;
  }
});
