"""Chromium, on the master's host, looks at an actor on another."""

import re
import shlex

import pytest

from tests.hosts.conftest import new_lab
from tests.hosts.console import Console
from tests.support import eventually

pytestmark = pytest.mark.slow


def test_pages_show_another_hosts_actor_and_keep_its_crash_when_that_host_is_lost(tmp_path):
    from playwright.sync_api import expect

    from tests.monitor.browser import chromium, chromium_path, drawn, opened

    with new_lab() as lab:
        head, node = lab.add("head"), lab.add("node")
        started = head.xrl("start", "--cpu-num", 0, "--liveness-timeout", 4).stdout
        node.xrl("connect", "--address", "head:8010", "--cpu-num", 2)
        client = Console(head, "head:8010")
        client(
            """
            def work():
                print("said on", xrl.context().host)
                xrl.report(1, reward=7)

            actor = xrl.options(Probe, max_restarts=1)("far")
            actor.apply(work).get()
            """
        )
        launcher = tmp_path / "chromium"
        enter = shlex.join(["nsenter", f"-t{head.handle}", "-n", chromium_path()])
        launcher.write_text(f'#!/bin/sh\nexec {enter} "$@"\n')
        launcher.chmod(0o700)
        link = re.search(r"http://\S+", started)[0]
        with chromium(launcher) as browser, opened(browser, link) as page:
            page.locator("#runs").get_by_role("link", name="Probe").click()
            assert drawn(page, "reward") == [[1], [7]]
            page.get_by_role("navigation").get_by_text("Workers").click()
            expect(page.locator("#list h2")).to_contain_text(f"node {node.ip}")
            page.get_by_role("link", name="Probe").click()
            expect(page.locator("#log")).to_have_text("said on node\n")
            client("outcome(actor.apply(os.abort).get)")
            expect(page.locator("#death-0")).to_contain_text("was killed by SIGABRT")
            expect(page.locator("#log")).to_contain_text("[restarted as incarnation 1]")
            expect(page.locator("#log")).to_contain_text("Fatal Python error")

            eventually(lambda: client("outcome(actor.where().get)")["value"])
            node.crash()
            expect(page.locator("#death")).to_contain_text("was lost with its worker")
            expect(page.locator("#death-0")).to_contain_text("said on node")
            expect(page.locator("#log-note")).to_contain_text("The log cannot be read")
            page.expects_failures = True
            page.get_by_role("link", name="Download").click()
            expect(page.locator("#download-error")).to_contain_text(
                "cannot be downloaded. It is on no"
            )
        client.close()
