// Fetches the page again, and changes only what differs, so that scroll and focus stay put.
import { holdsSelection, load, poll } from "./poll.js";

poll(async () => {
  const fresh = new DOMParser().parseFromString(await load(location.href), "text/html");
  for (const region of document.querySelectorAll("[data-live]")) {
    if (!holdsSelection(region)) Idiomorph.morph(region, fresh.getElementById(region.id));
  }
}, 1000);
