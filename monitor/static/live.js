// Fetches the page again, and changes only what differs, so that scroll and focus stay put.
import { LoadError, holdsSelection, load, poll } from "./poll.js";

const [stale, paused] = ["stale", "paused"].map((id) => document.getElementById(id));
const regions = () => [...document.querySelectorAll("[data-live]")];

// A new master gives the same numbers to other actors, so an actor's page goes by its id.
const actor = document.querySelector("[data-actor]")?.dataset.actor;
if (actor) {
  const address = new URL(location);
  address.searchParams.set("id", actor);
  history.replaceState(null, "", address);
}

document.addEventListener("selectionchange", () => (paused.hidden = !regions().some(holdsSelection)));

const options = {
  restoreFocus: false, // focusing a row that has moved would scroll to it
  callbacks: { beforeAttributeUpdated: (name) => name !== "checked" },
};

poll(async () => {
  let page;
  try {
    page = await load(location.href);
  } catch (error) {
    if (!(error instanceof LoadError)) throw error;
    stale.textContent = `This page is no longer updated. ${error.message}`;
    stale.hidden = false;
    return;
  }
  stale.hidden = true;
  const fresh = new DOMParser().parseFromString(page, "text/html");
  for (const region of regions()) {
    if (!holdsSelection(region)) Idiomorph.morph(region, fresh.getElementById(region.id), options);
  }
}, 1000);
