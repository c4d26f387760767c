"""Real Chromium, kept from the network."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support import need

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def chromium_path():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    need(path, "Chromium on the PATH")
    return path


@contextmanager
def chromium(path=None):
    path = path or chromium_path()
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser
        browser.close()


@contextmanager
def opened(browser, link):
    """A page at `link`. A dialog, an outside request or an error in a script fails the test."""
    with browser.new_context(viewport={"width": 1000, "height": 500}) as context:
        page, trouble, base = context.new_page(), [], link.partition("/?")[0]

        def on_console(line):
            # Some tests end the server. Pages report a failed poll themselves, and the browser
            # fetches the icon whenever it likes.
            url = line.location["url"]
            may_be_late = "/static/" not in url or url.endswith("/icon.svg")
            is_excused = line.text.startswith("Failed to load") and may_be_late
            if line.type == "error" and not (is_excused and page.expects_failures):
                trouble.append((line.text, url))

        page.expects_failures = False
        page.on("console", on_console)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on("request", lambda r: r.url.startswith(base) or trouble.append(r.url))
        page.goto(link)
        yield page
        assert not trouble, trouble


def wait_for(page, script, argument=None):
    """Until a script gives something true. Playwright's own wait needs `eval`, which pages ban."""
    for _ in range(600):
        if value := page.evaluate(script, argument):
            return value
        page.wait_for_timeout(100)
    raise AssertionError(f"still not true: {script}")


def drawn(page, name):
    """A chart's data, once it has any: the x values, and then each line's."""
    script = """name => [...document.querySelectorAll(".chart")]
        .filter(({dataset}) => (dataset.metric ?? dataset.series) === name)
        .map(({plot}) => plot?.data[0].length && plot.data)[0]"""
    return wait_for(page, script, name)


def await_updates(page, count=2):
    """With a count of 2, one whole update has passed."""
    for _ in range(count):
        page.wait_for_event("requestfinished", lambda request: request.url == page.url)
