"""Real Chromium watches a real cluster."""

import os
import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

import xrl
from tests.monitor.conftest import HOSTILE, Sim, number_of
from tests.monitor.test_lifetime import pid_of
from tests.support import need

pytestmark = pytest.mark.slow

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


@pytest.fixture(scope="module")
def browser(dashboard):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    need(chromium, "Chromium on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def page(browser, dashboard):
    """Opened by the link. Any console error, dialog or outside request fails the test."""
    with browser.new_context(viewport={"width": 1000, "height": 500}) as context:
        page, trouble = context.new_page(), []
        page.on("console", lambda line: line.type == "error" and trouble.append(line.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on("request", lambda r: r.url.startswith(dashboard.base) or trouble.append(r.url))
        page.goto(dashboard.link)
        yield page
        assert not trouble


def test_actor_appears_is_killed_and_shows_its_cause_and_log(page, dashboard):
    assert "key=" not in page.url
    expect(page.locator(".chart canvas")).to_have_count(3)
    page.get_by_role("navigation").get_by_text("Actors").click()
    expect(page.get_by_text("No actor is alive")).to_be_visible()

    actor = xrl.options(Sim, name=HOSTILE)()
    page.get_by_role("link", name=HOSTILE).click()
    expect(page.get_by_text("It has printed nothing")).to_be_visible()
    actor.say(f"{HOSTILE}\x1b[31m\nsecond line\n".encode())
    expect(page.locator("#log")).to_have_text(f"{HOSTILE}\\x1b[31m\nsecond line\n")

    os.kill(actor.pid(), signal.SIGKILL)
    expect(page.locator("#death")).to_contain_text("It was killed by SIGKILL")
    page.reload()
    expect(page.locator("#log")).to_contain_text("second line")
    page.get_by_role("searchbox").fill("SECOND")
    page.keyboard.press("Enter")
    expect(page.locator("#matches")).to_have_text("second line")
    with pytest.raises(xrl.ActorDiedError):
        actor.pid()
    page.goto(dashboard.base)
    expect(page.locator("#news")).to_contain_text("was killed by SIGKILL")


def test_live_update_keeps_scroll_focus_and_selection(page, dashboard):
    actors = xrl.spawn(Sim, 15)
    page.goto(f"{dashboard.base}/actors")
    expect(page.locator("tbody tr")).to_have_count(15)
    last = page.locator("tbody a").last
    last.focus()
    page.evaluate("window.kept = [scrollY, document.activeElement]")
    actors.append(Sim())
    expect(page.locator("tbody tr")).to_have_count(16)
    assert page.evaluate("kept[0] > 0 && kept[0] === scrollY && kept[1] === document.activeElement")

    page.locator("caption").select_text()
    actors.append(Sim())
    dashboard.page_of(actors[-1])
    for _ in range(2):  # so that one whole update has passed
        page.wait_for_event("requestfinished")
    assert page.evaluate("getSelection().toString()").strip() == "16 actors"
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("tbody tr")).to_have_count(17)


def test_every_page_fits_a_phone_and_follows_the_colour_scheme(page, dashboard):
    actor = xrl.options(Sim, name="w" * 200)()
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("/", "/workers", "/clients", "/actors", dashboard.page_of(actor)):
        page.goto(dashboard.base + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    assert str(number_of(actor)) in page.title()
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    xrl.kill(actor)


def test_banner_shows_while_the_master_is_away(page, dashboard):
    box, banner = dashboard.box, page.get_by_text("The master is unreachable")
    os.kill(pid_of(box, "master"), signal.SIGKILL)
    expect(banner).to_be_visible()
    assert dashboard.fetch("/cluster")[0] == 503
    assert b"xrl_master_up 0.0" in dashboard.fetch("/metrics")[1]
    box.start("--monitor", port=dashboard.address.split(":")[1])
    expect(banner).to_be_hidden()
