import pytest
from prometheus_client.parser import text_string_to_metric_families

import xrl
from tests.monitor.conftest import HOSTILE, Sim, number_of
from tests.support import eventually

PAGES = ["/", "/runs", "/workers", "/clients", "/actors", "/logs"]


@pytest.mark.parametrize("path", [*PAGES, "/cluster", "/metrics", "/api/actors", "/actors/1", "/x"])
def test_request_without_the_key_is_told_how_to_get_the_link(dashboard, path):
    for query in ("", "?key=wrong", "?key=%FF%00"):
        status, body, _ = dashboard.fetch(path + query, key=False)
        assert status == 401 and b"xrl status" in body
        assert dashboard.address.encode() not in body


def test_parl_routes_keep_their_fields(dashboard):
    actor = Sim()
    dashboard.page_of(actor)
    report = dashboard.json("/cluster")
    assert (report["total_cpus"], report["total_vacant_cpus"]) == (2, 1.99)
    (worker,), (client,) = report["workers"], report["clients"]
    assert (worker["used_cpus"], worker["vacant_cpus"], worker["used_gpus"]) == (0.01, 1.99, 0)
    assert worker["hostname"] and worker["used_memory"] > 0 and worker["vacant_memory"] > 0
    assert client["actor_num"] == 1 and client["file_path"] and client["client_hostname"]
    status, body, _ = dashboard.fetch(f"/logs?client_id={client['id']}")
    assert status == 200 and f'href="/actors/{number_of(actor)}"'.encode() in body


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/actors/999999", 404),
        ("/api/actors/999999/log", 404),
        ("/api/actors/999999/log.txt", 404),
        ("/logs?client_id=../../token", 404),
        ("/actors?worker=nobody", 404),
        ("/api/actors/..%2F..%2Ftoken/log.txt", 404),
        ("/static/../app.py", 404),
        ("/static/..%2Fapp.py", 404),
        ("/actors?sort=__class__", 400),
        ("/workers?page=%C2%B2", 400),
    ],
)
def test_unknown_ids_and_nonsense_queries_are_refused(dashboard, path, expected):
    assert dashboard.fetch(path)[0] == expected


def test_nothing_can_be_changed(dashboard):
    assert dashboard.fetch("/actors", method="POST")[0] == 405


def test_running_method_and_call_counts_arrive_while_the_actor_holds_the_gil(dashboard):
    actor = xrl.options(Sim, name="busy")()
    for _ in range(7):
        actor.rest(0.01)
    actor.hold_the_gil.future()

    def listed():
        rows = dashboard.json("/api/actors?q=busy+hold_the")["actors"]
        return rows and rows[0]["cpu_percent"] > 0 and rows[0]

    row = eventually(listed)
    assert row["running_s"] > 0 and row["memory"] > 1 << 20 and 0 < row["busy"] <= 1
    methods = {m["name"]: m for m in dashboard.json(f"/api{dashboard.page_of(actor)}")["methods"]}
    assert methods["rest"]["calls"] == 7 and methods["rest"]["seconds"] >= 0.07
    assert methods["hold_the_gil"]["calls"] == 0
    xrl.kill(actor)


def test_actors_are_filtered_sorted_and_paged_and_waiting_ones_say_why(dashboard):
    holder = Sim()
    waiting = [xrl.options(Sim, wait=False, n_cpu=2)() for _ in range(60)]
    eventually(lambda: dashboard.json("/api/actors?state=waiting")["total"] == 60)
    pages = [dashboard.json(f"/api/actors?state=waiting&sort=-number&page={n}") for n in (1, 2)]
    numbers = [actor["number"] for page in pages for actor in page["actors"]]
    assert numbers == [*map(number_of, waiting)][::-1] and len(pages[0]["actors"]) == 50
    (request,) = dashboard.json("/api/overview")["waiting"]
    assert request["waits_for"] == "2 CPUs: no worker has that free" and request["waiting_s"] > 0
    assert (request["class"], request["count"]) == ("Sim", 60)
    assert request["held_by"].endswith("(0.01 CPUs)") and b"held by" in dashboard.fetch("/")[1]
    for key in ("class", "hostname", "state", "restarts", "cpu_percent", "memory", "running_s"):
        assert dashboard.fetch(f"/actors?state=all&sort={key}")[0] == 200
    for actor in (*waiting, holder):
        xrl.kill(actor)


def test_clients_page_shows_who_holds_what(dashboard):
    flags = "--address", dashboard.address, "--follow", "--name", "once"
    dashboard.box.xrl("submit", *flags, "echo", HOSTILE)
    kept = xrl.options(Sim, name=HOSTILE, detached=True)()

    def shown():
        data = dashboard.json("/api/clients")
        return data["detached"] and data

    data = eventually(shown)
    assert [(run["name"], run["exit_code"]) for run in data["submitted"]] == [("once", 0)]
    held = {(row["user"], row["program"]): row["cpus"] for row in data["programs"]}
    assert held[data["clients"][0]["user"], f"detached actor {HOSTILE!r}"] == 0.01
    page = dashboard.fetch("/clients")[1].decode()
    assert HOSTILE not in page and "finished" in page
    for name in ("programs", "submitted", "detached"):
        assert "&lt;img src=x" in page.partition(f'id="{name}"')[2].partition("</section>")[0]
    xrl.kill(kept)


def test_hostile_names_stay_text_in_pages_and_metric_labels(dashboard):
    cls = xrl.remote_class(type(f'{HOSTILE}\x1b[31m"\n', (Sim._original,), {}), n_cpu=0)
    actor = xrl.options(cls, name=f'"}} {HOSTILE}\\')()
    for path in ("/workers", "/clients", "/actors", dashboard.page_of(actor)):
        body = dashboard.fetch(path)[1].decode()
        assert "&lt;img src=x" in body and r"\x1b[31m" in body
        assert HOSTILE not in body and "\x1b" not in body

    def samples():
        families = text_string_to_metric_families(dashboard.fetch("/metrics")[1].decode())
        return {sample.name: sample for family in families for sample in family.samples}

    found = eventually(lambda: "xrl_actor_memory_bytes" in (found := samples()) and found)
    labels = found["xrl_actor_memory_bytes"].labels
    assert (labels["class"], labels["name"]) == (f'{HOSTILE}\\x1b[31m"\n', f'"}} {HOSTILE}\\')
    assert (found["xrl_master_up"].value, found["xrl_worker_cpus"].value) == (1, 2)
    assert found["xrl_worker_calls_total"].value >= 1
    xrl.kill(actor)


def test_log_with_a_ten_megabyte_line_is_tailed_searched_and_downloaded_whole(dashboard):
    actor = Sim()
    log = f"/api{dashboard.page_of(actor)}/log"
    written = b"First \x1b[2J\xff line\n" + b"x" * 10_000_000 + b" needle\nlast \xc3"
    actor.say(written)
    tail = eventually(lambda: (found := dashboard.json(log))["text"].endswith("last ") and found)
    assert len(tail["text"]) <= 128 << 10
    actor.say(b"\xa9")
    assert eventually(lambda: dashboard.json(f"{log}?offset={tail['next']}")["text"]) == "é"
    assert dashboard.json(f"{log}?q=first") == {"matches": ["First � line"], "total": 1}
    (match,) = dashboard.json(f"{log}?q=NEEDLE")["matches"]
    assert match.endswith("x needle") and len(match) <= 2000
    _, body, headers = dashboard.fetch(f"{log}.txt")
    assert body == written + b"\xa9"
    assert headers["Content-Disposition"].startswith("attachment")


def test_restarted_actor_is_listed_among_the_deaths(dashboard):
    actor = xrl.options(Sim, max_restarts=1)()
    with pytest.raises(xrl.ActorDiedError):
        actor.crash()
    actor.pid()

    def restarted():
        deaths = dashboard.json("/api/overview")["recent_deaths"]
        return deaths and deaths[0]["state"] == "running" and deaths[0]

    death = eventually(restarted)
    assert (death["number"], death["restarts"]) == (number_of(actor), 1)
    assert death["death"] == "was killed by SIGABRT"
