// Runs `step` now, and again some time after each run ends, while the tab is visible.
export async function poll(step, milliseconds) {
  for (;;) {
    if (!document.hidden) {
      try {
        await step();
      } catch (error) {
        if (!(error instanceof Offline)) console.error(error);
      }
    }
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
  }
}

class Offline extends Error {}

// The body of `url`. The banner shows for as long as the dashboard does not give it.
export async function load(url) {
  const response = await fetch(url).catch(() => null);
  const body = response?.ok ? await response.text().catch(() => null) : null;
  document.getElementById("offline").hidden = body !== null;
  if (body === null) throw new Offline();
  return body;
}

export function holdsSelection(element) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(element, true);
}
