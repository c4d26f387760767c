"""Real Chromium watches a real cluster."""

import getpass
import os
import re
import signal
import socket

import pytest
from playwright.sync_api import expect

import xrl
from tests.monitor.browser import await_updates, wait_for
from tests.monitor.conftest import HOSTILE, Sim, number_of
from tests.monitor.test_lifetime import pid_of
from tests.support import eventually

pytestmark = pytest.mark.slow

AT_END = "log.scrollTop > 0 && log.scrollHeight - log.scrollTop - log.clientHeight < 8"


def test_empty_overview_gives_a_next_step(page, dashboard):
    xrl.disconnect()
    try:
        expect(page.locator("#next-step")).to_contain_text(f"XRL_ADDRESS={dashboard.address}")
    finally:
        xrl.connect(dashboard.address)


def test_actor_appears_is_killed_and_shows_its_cause_and_log(page, dashboard):
    assert "key=" not in page.url
    expect(page.locator(".chart canvas")).to_have_count(3)
    page.get_by_role("navigation").get_by_text("Actors").click()
    expect(page.get_by_text("No actor is alive")).to_be_visible()

    actor = xrl.options(Sim, name=HOSTILE)()
    page.get_by_role("link", name=HOSTILE).click()
    expect(page.get_by_text("It has printed nothing")).to_be_visible()
    actor.say(f"{HOSTILE}\x1b[31m\nsecond line\n".encode())
    expect(page.locator("#log")).to_have_text(f"{HOSTILE}\nsecond line\n")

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
    await_updates(page)
    expect(page.get_by_text("Updates pause while text is selected")).to_be_visible()
    assert page.evaluate("getSelection().toString()").strip() == "16 actors"
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("tbody tr")).to_have_count(17)
    expect(page.locator("#paused")).to_be_hidden()


def test_list_whose_rows_move_stays_where_it_was_scrolled_to(page, dashboard):
    actors = xrl.spawn(Sim, 15)
    page.goto(f"{dashboard.base}/actors?sort=-running_s")
    expect(page.locator("tbody tr")).to_have_count(15)
    page.locator("tbody a").nth(6).focus()
    page.evaluate("scrollTo(0, 400)")
    order = [int(text) for text in page.locator("tbody td:first-child").all_inner_texts()]
    for actor in actors:
        if number_of(actor) in order[8:]:
            actor.rest.future(3600)
    expect(page.locator("tbody tr").nth(6)).to_contain_text("rest")
    assert page.evaluate("scrollY") == 400
    assert page.evaluate("document.activeElement.href").endswith(f"/{order[6]}")
    for actor in actors:
        xrl.kill(actor)


def test_each_crash_has_its_cause_and_log_after_the_program_has_ended(page, dashboard):
    source = """
        import contextlib, os, xrl

        @xrl.remote_class(max_restarts=3)
        class Fragile:
            def work(self, crash):
                if crash:
                    print(f"contact {xrl.context().incarnation} overflowed")
                    os.abort()

        actor = Fragile()
        for crash in (True, True, True, False):
            with contextlib.suppress(xrl.ActorDiedError):
                actor.work(crash)
    """
    dashboard.box.script(source, env={"XRL_ADDRESS": dashboard.address})
    row = page.locator("#failures .row", has_text="Fragile")
    expect(row).to_contain_text(re.compile(r"SIGABRT.*failed 3 times.*main\.py", re.DOTALL))
    row.get_by_role("link").click()
    expect(page.locator("#log-note")).to_contain_text("nothing since it restarted")
    for incarnation in range(3):
        card, line = page.locator(f"#death-{incarnation}"), f"contact {incarnation} overflowed"
        expect(card).to_contain_text(re.compile(f"SIGABRT.*{line}", re.DOTALL))
        card.get_by_role("link", name="Its log").click()
        expect(page.locator("#log")).to_contain_text(line)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_text().startswith(line)


def test_log_shows_bars_and_colours_and_follows_again_after_a_search(page, dashboard):
    actor, log = Sim(), page.locator("#log")
    page.goto(dashboard.base + dashboard.page_of(actor))
    actor.say(b"\x1b[1;32mok\x1b[0m\x00\n 10%\r 20%\r\x1b[3")
    expect(log).to_have_text("ok\\x00\n 20%")
    actor.say(b"1m100%\x1b[0m\nouter 1\ninner\r\x1b[A\x1b[2Kouter 2\n\n\x1b]0;title\x07end")
    expect(log).to_have_text("ok\\x00\n100%\nouter 2\ninner\nend")
    colour = "text => getComputedStyle(text).color"
    assert len({log.get_by_text(x).evaluate(colour) for x in ("100%", "end")}) == 2

    actor.say(b"line\n" * 200)
    wait_for(page, AT_END)
    page.get_by_role("searchbox").fill("ok")
    page.keyboard.press("Enter")
    expect(page.locator("#matches")).to_have_text("ok\\x00")
    actor.say(b"while hidden\n" * 50)
    expect(log).to_contain_text("while hidden")
    page.get_by_role("searchbox").fill("")
    actor.say(b"afterwards\n" * 50)
    expect(log).to_contain_text("afterwards")
    assert page.evaluate(AT_END)

    actor.say((b"x" * 1023 + b"\n") * (17 << 10))
    expect(page.locator("#log-note")).to_contain_text("of this log had been deleted")


def test_rows_name_their_program_how_long_they_wait_and_calls_that_raised(page, dashboard):
    source = """
        import contextlib, xrl

        @xrl.remote_class
        class Divider:
            def invert(self, number):
                return 1 / number

        holder, waiting = Divider(), xrl.options(Divider, wait=False, n_cpu=2)()
        with contextlib.suppress(ZeroDivisionError):
            holder.invert(0)
        input()
    """
    script = dashboard.box.write("divide.py", source)
    program = dashboard.box.popen(script, env={"XRL_ADDRESS": dashboard.address})
    page.goto(f"{dashboard.base}/actors?q=Divider")
    rows = page.locator("tbody tr")
    expect(rows.first).to_contain_text(f"{getpass.getuser()} · divide.py on {socket.gethostname()}")
    expect(rows.first).to_contain_text("1 call raised")
    expect(rows.last).to_contain_text(re.compile(r"waiting\s*for [\d.]+ s"))
    page.goto(dashboard.base)
    expect(page.locator("#news")).to_contain_text("Divider waits for 2 CPUs")
    program.communicate("\n")
    expect(page.locator("#news")).to_contain_text("Nothing is waiting")


def test_every_page_fits_a_phone_and_follows_the_colour_scheme(page, dashboard):
    actor = xrl.options(Sim, name="w" * 200)()
    page.set_viewport_size({"width": 360, "height": 700})
    actor.report(1, **{"m" * 100: 1})
    run = dashboard.run("www")["id"]
    widest = """Math.max(...[...document.querySelectorAll("body *")]
        .map((element) => element.getBoundingClientRect().right))"""
    lists = "/", "/runs", "/workers", "/clients", "/actors"
    for path in (*lists, f"/runs/{run}", f"/compare?run={run}", dashboard.page_of(actor)):
        page.goto(dashboard.base + path)
        assert page.evaluate(widest) <= 360, path
        if path == "/":
            tops = (page.locator(x).first.bounding_box()["y"] for x in ("#failures", ".chart"))
            assert next(tops) < next(tops)
    assert str(number_of(actor)) in page.title()
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    xrl.kill(actor)


def test_banner_shows_while_the_master_is_away_and_a_page_stays_its_actors(page, dashboard):
    actor = xrl.spawn(Sim, 2)[1]
    actor.say(b"the first\n")
    page.goto(dashboard.base + dashboard.page_of(actor))
    xrl.close(actor)
    expect(page.locator("#death")).to_contain_text("was closed")
    page.expects_failures = True
    box, banner = dashboard.box, page.get_by_text("The master is unreachable")
    os.kill(pid_of(box, "master"), signal.SIGKILL)
    expect(banner).to_be_visible()
    assert dashboard.fetch("/cluster")[0] == 503
    assert b"xrl_master_up 0.0" in dashboard.fetch("/metrics")[1]
    box.start("--monitor", port=dashboard.address.split(":")[1])
    expect(page.locator("#stale")).to_contain_text("forgets dead actors when it restarts")
    for _ in range(number_of(actor) - number_of(Sim()) - 1):  # a refused request takes a number too
        with pytest.raises(xrl.ResourceError):
            xrl.options(Sim, n_cpu=64)()
    other = Sim()
    other.say(b"the second\n")
    eventually(lambda: dashboard.json(f"/api/actors/{number_of(actor)}/log").get("text"))
    await_updates(page)
    expect(page.locator("#log")).to_have_text("the first\n")
    expect(page.locator("#death")).to_contain_text("was closed")
    expect(banner).to_be_hidden()
