"""Runs and charts, in Chromium."""

import math
import os
import re
import subprocess
import sys

import psutil
import pytest
from playwright.sync_api import expect

import xrl
from tests.monitor.browser import await_updates, drawn, opened, wait_for
from tests.monitor.conftest import HOSTILE, Sim
from tests.support import eventually

pytestmark = pytest.mark.slow

HEIGHTS = """[...document.querySelectorAll("#runs polyline")]
    .map((line) => [...line.points].map((point) => -point.y))"""


def test_runs_rise_live_and_can_be_laid_over_each_other(page, dashboard):
    expect(page.locator("#runs")).to_contain_text("xrl.report")
    actors = [xrl.options(Sim, name=f"{HOSTILE} {index}")() for index in range(4)]
    for step in range(1, 4):
        for slope, actor in enumerate(actors, start=1):
            actor.report(step * slope, **{f"reward {HOSTILE}": step * slope**2}, loss=-step)
        wait_for(page, f"{HEIGHTS}.filter((ys) => ys.length === {max(step, 2)}).length === 4")
    assert all(low < middle < high for low, middle, high in page.evaluate(HEIGHTS))

    page.get_by_role("navigation").get_by_text("Runs").click()
    for index in (0, 2):
        page.get_by_role("checkbox", name=f"{HOSTILE} {index}").check()
    await_updates(page)  # which must leave the ticks
    page.get_by_role("button", name="Compare").click()
    steps, *lines = drawn(page, f"reward {HOSTILE}")
    assert steps == [1, 2, 3, 6, 9]
    assert sorted([y for y in line if y is not None] for line in lines) == [[1, 2, 3], [9, 18, 27]]
    expect(page.locator("#curves h2").first).to_contain_text(f"reward {HOSTILE}")

    page.get_by_role("link", name=f"{HOSTILE} 0").click()
    assert drawn(page, "loss") == [[1, 2, 3], [-1, -2, -3]]
    actors[0].report(2, loss=5)  # the steps go back, as after a restore
    wait_for(page, "document.querySelector('[data-metric=loss]').plot.data[1].includes(5)")
    assert drawn(page, "loss") == [[1, 2], [-1, 5]]
    page.get_by_label("time").check()
    seconds, losses = drawn(page, "loss")
    assert losses == [-1, -2, -3, 5] and seconds[0] < 0.5 < seconds[-1]
    page.locator("#actors").get_by_role("link").click()
    expect(page.locator("#log-note")).to_have_text("It has printed nothing.")


def test_odd_numbers_and_names_break_no_chart(page, dashboard):
    actor = xrl.options(Sim, name="odd")()
    for step, value in enumerate([1, math.nan, 2, math.inf, 1e308, -1e308, 3]):
        odd = {
            "never": math.nan,
            "flat": 1e25,
            "tiny": step * 1e-300,
            "__proto__": 1 + step * 1e-15,
        }
        actor.report(step, reward=value, **odd)
    run = eventually(lambda: (found := dashboard.run("'odd'"))["step"] == 6 and found)
    page.goto(f"{dashboard.base}/runs/{run['id']}")
    assert drawn(page, "reward")[1] == [1, None, 2, None, None, None, 3]
    expect(page.locator(".chart canvas")).to_have_count(5)
    expect(page.locator("#curves h2", has_text="never")).to_contain_text("not finite")
    expect(page.get_by_text("Every value is NaN").locator("visible=true")).to_have_count(1)
    page.goto(dashboard.base)
    heights = [y for line in page.evaluate(HEIGHTS) for y in line]
    assert heights and all(map(math.isfinite, heights))


def test_nan_leaves_gaps_in_a_small_curve_and_a_note_in_place_of_an_empty_chart(page, dashboard):
    actor = xrl.options(Sim, name="diverging")()
    for step, value in enumerate([1, 2, math.nan, 3, 4, *[math.nan] * 4]):
        actor.report(step, reward=value, loss=math.nan)
    run = eventually(lambda: (found := dashboard.run("'diverging'"))["step"] == 8 and found)
    page.goto(dashboard.base)
    lines = page.locator(f"#runs [id='run-{run['id']}'] polyline")
    expect(lines).to_have_count(2)
    assert lines.last.evaluate("line => [...line.points].at(-1).x") == 80  # of 160

    page.goto(f"{dashboard.base}/runs/{run['id']}")
    note = page.locator("#curves .card", has_text="loss").get_by_text("Every value is NaN")
    expect(note).to_be_visible()
    actor.report(9, loss=1)
    expect(note).to_be_hidden()
    wait_for(page, "document.querySelector('[data-metric=loss]').plot.bbox.width > 100")


def test_axes_have_several_labels_that_differ_and_fit(page, dashboard):
    actor = xrl.options(Sim, name="resumed")()
    for step, share in enumerate([0.011, 0.092, 0.05]):
        actor.report(10_000_000 + step * 1000, reward=-12345 + step / 10, share=share)
    run = eventually(lambda: (found := dashboard.run("'resumed'"))["step"] > 10_001_000 and found)
    page.goto(f"{dashboard.base}/runs/{run['id']}")
    axes = """name => {
        const { axes, ctx, bbox } = document.querySelector(`.chart[data-metric=${name}]`).plot;
        const widest = Math.max(...(axes[1]._values ?? []).map((x) => ctx.measureText(x).width));
        return widest > 0 && [axes[0]._values, axes[1]._values, bbox.left - widest];
    }"""
    for name in ("reward", "share"):
        drawn(page, name)
        *labels, room = wait_for(page, axes, name)
        assert all(len(set(each)) == len(each) > 1 for each in labels) and room >= 5, labels


def test_names_of_a_trial_and_its_metric_are_not_broken_across_lines(page, dashboard):
    trial = "lr=0.0003,seed=0"
    actor = xrl.options(Sim, name=f"ppo-CartPole-v1-20260101-120000-5356/{trial}")()
    actor.report(1, episode_reward_mean=1)
    row = page.locator(f"#runs [id='run-{dashboard.run(trial)['id']}']")
    expect(row).to_contain_text("episode_reward_mean")
    lines = """element => {
        const range = new Range();
        range.selectNodeContents(element);
        return range.getClientRects().length;
    }"""
    for width in (420, 1280):
        page.set_viewport_size({"width": width, "height": 700})
        for text in (trial, "episode_reward_mean"):
            assert row.get_by_text(text).evaluate(lines) == 1, (width, text)


def test_cpu_chart_follows_a_known_load(page, dashboard):
    """Other tests may load the machine too, so afterwards the test measures the load itself."""
    spin = "import os\nos.nice(19)\nwhile True: pass"
    count, start = psutil.cpu_count(), len(drawn(page, "cpu_percent")[0])
    allowed = min(len(os.sched_getaffinity(0)), 4)
    spinners = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(allowed)]
    try:
        latest = "document.querySelector('[data-series=cpu_percent]').plot.data[1].slice({})"
        wait_for(page, f"{latest.format(start)}.some((y) => y >= {90 * allowed / count})")
    finally:
        for spinner in spinners:
            with spinner:
                spinner.kill()

    def follows():
        """Whether a new point lies among the loads of the seconds before it."""
        known, loads = len(drawn(page, "cpu_percent")[0]), []
        while len(dashboard.json("/api/history")["time"]) <= known:
            loads.append(psutil.cpu_percent(0.5))
        point = wait_for(page, latest.format(known) + ".map((y) => [y])[0]")[0]
        return loads and min(loads[-8:]) - 10 <= point <= max(loads[-8:]) + 10

    eventually(follows, timeout=60)


def test_private_clusters_dashboard_shows_its_run_and_says_when_it_has_ended(browser, dashboard):
    source = """
        import xrl

        print(xrl.connect(monitor=True).monitor_url)
        actor = xrl.remote_class(type("Greeter", (), {"greet": lambda self: print("hello")}))()
        actor.greet()
        for step in range(3):
            xrl.report(step, reward=step**2)
        input()
    """
    program = dashboard.box.popen(dashboard.box.write("laptop.py", source))
    with opened(browser, program.stdout.readline().strip()) as page:
        expect(page.locator("header")).to_contain_text("private cluster")
        page.locator("#runs").get_by_role("link", name="laptop.py").click()
        assert drawn(page, "reward") == [[0, 1, 2], [0, 1, 4]]
        page.get_by_role("link", name=re.compile("Greeter")).click()
        expect(page.locator("#log")).to_have_text("hello\n")
        page.expects_failures = True
        program.communicate("\n")
        expect(page.locator("#stale")).to_contain_text("The dashboard does not answer")
        page.get_by_role("link", name="Download").click()
        expect(page.locator("#download-error")).to_contain_text("does not answer")
