// Runs `step` now, and again some time after each run ends, while the tab is visible.
export async function poll(step, milliseconds) {
  for (;;) {
    if (!document.hidden) {
      try {
        await step();
      } catch (error) {
        if (!(error instanceof LoadError)) console.error(error);
      }
    }
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
  }
}

// Its message says why, in words for the reader.
export class LoadError extends Error {}

const NO_ANSWER =
  "The dashboard does not answer. It may have ended with its cluster or program. If it was started again, open its new link.";

// The body of `url`, as text or as the `form` that names another of a Response's methods.
export async function load(url, form = "text") {
  let response, body;
  try {
    response = await fetch(url);
    body = await response[response.ok ? form : "text"]();
  } catch {
    throw new LoadError(NO_ANSWER);
  }
  if (response.ok) return body;
  const reason = response.headers.get("Content-Type")?.includes("json")
    ? JSON.parse(body).error
    : new DOMParser().parseFromString(body, "text/html").getElementById("reason")?.textContent;
  throw new LoadError(reason ?? `The answer was ${response.status} ${response.statusText}.`);
}

export function holdsSelection(element) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(element, true);
}
