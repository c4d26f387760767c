import json
import os
import re
import sys
import time
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import pytest

import xrl
from tests.conftest import sandboxed
from tests.support import eventually

HOSTILE = "<img src=x onerror=alert(1)>"


@xrl.remote_class(n_cpu=0.01)
class Sim:
    def say(self, data, stream=1):
        with open(stream, "wb", closefd=False) as out:
            out.write(data)

    def pid(self):
        return os.getpid()

    def hold_the_gil(self):
        sum(range(10**13))

    def rest(self, seconds):
        time.sleep(seconds)

    def report(self, step, **metrics):
        xrl.report(step, **metrics)

    def crash(self):
        print("contact buffer overflow", file=sys.stderr)
        os.abort()


def number_of(actor):
    return int(re.search(r"#(\d+)>$", repr(actor))[1])


class Dashboard:
    def __init__(self, link):
        self.link = link
        self.base, self.key = link.split("/?key=")

    def fetch(self, path, key=True, method="GET"):
        """The status, the body and the headers."""
        headers = {"Authorization": f"Bearer {self.key}"} if key else {}
        request = Request(self.base + path, headers=headers, method=method)
        try:
            response = build_opener(ProxyHandler({})).open(request, timeout=30)
        except HTTPError as error:
            response = error
        with response:
            return response.status, response.read(), response.headers

    def json(self, path):
        return json.loads(self.fetch(path)[1], parse_constant=pytest.fail)

    def run(self, words, timeout=20, state="all"):
        """The newest run with these words in its name, env or main metric, once there is one."""

        def find():
            runs = self.json(f"/api/runs?{urlencode({'state': state})}").get("runs", [])
            return next((r for r in runs if words in f"{r['name']} {r['env']} {r['metric']}"), None)

        return eventually(find, timeout)

    def page_of(self, actor):
        path = f"/actors/{number_of(actor)}"
        eventually(lambda: self.json(f"/api{path}").get("state") == "running")
        return path


def start(box, *flags):
    address = box.start("--monitor", *flags)
    link = re.search(r"Dashboard: (\S+)", box.xrl("status", "--address", address).stdout)[1]
    dashboard = Dashboard(link)
    dashboard.box, dashboard.address = box, address
    return dashboard


@pytest.fixture(scope="module")
def dashboard():
    """A started cluster with its dashboard, reached as another host's would be."""
    with sandboxed("tcp") as box:
        dashboard = start(box, "--cpu-num", 2)
        xrl.connect(dashboard.address)
        yield dashboard


@pytest.fixture(scope="module")
def browser(dashboard):
    from tests.monitor.browser import chromium

    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, dashboard):
    from tests.monitor.browser import opened

    with opened(browser, dashboard.link) as page:
        yield page
