"""The routes, and the key that guards them. Everything is read-only."""

import hmac
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

import flask
from flask import Flask, Response, abort, request
from markupsafe import Markup
from prometheus_client import CollectorRegistry, generate_latest
from werkzeug.exceptions import HTTPException, ServiceUnavailable

from xrl.remote.cluster_query import JsonDict, Unavailable, visible
from xrl.remote.protocol.master_messages import MAX_RUNS

from . import formats, runs, views
from .feed import Feed
from .logs import ActorLog
from .metrics import ClusterCollector

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_RUNS_IN_OVERVIEW = 8
_NO_KEY = (
    "This page needs the key that is part of its link. `xrl start` prints the link, and so does "
    "`xrl status` on the same host. After `xrl.connect(monitor=True)`, the program logs it."
)


def create_app(feed: Feed, key: str, cookie: str) -> Flask:
    app = Flask(__name__)
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.jinja_env.finalize = _as_text
    app.jinja_env.filters.update(formats.FILTERS)
    app.jinja_env.globals.update(feed=feed, link_with=_link_with, max_runs=MAX_RUNS)
    app.jinja_env.globals.update(actor_states=views.STATES, run_states=runs.STATES)
    _guard(app, key, cookie)
    _add_pages(app, feed)
    _add_data(app, feed)

    @app.errorhandler(Unavailable)
    @app.errorhandler(HTTPException)
    def explain(error: Any) -> Any:
        error = ServiceUnavailable(str(error)) if isinstance(error, Unavailable) else error
        if _is_data():
            return {"error": error.description}, error.code
        return flask.render_template("error.html", error=error), error.code

    return app


def _is_data() -> bool:
    return request.path.startswith("/api/") or request.path in ("/cluster", "/metrics")


def _guard(app: Flask, key: str, cookie: str) -> None:
    def fits(given: str | None) -> bool:
        return hmac.compare_digest((given or "").encode(errors="replace"), key.encode())

    @app.before_request
    def require_key() -> Any:
        in_link = fits(request.args.get("key"))
        if in_link and request.endpoint and not _is_data():
            # The key moves into a cookie, so that it stays out of the address bar and screenshots.
            response = flask.redirect(_link_with(key=None))
            response.set_cookie(cookie, key, httponly=True, samesite="Lax")
            return response
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not (
            in_link
            or fits(request.cookies.get(cookie))
            or fits(bearer)
            or request.endpoint == "static"
        ):
            abort(401, _NO_KEY)
        return None

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response


def _add_pages(app: Flask, feed: Feed) -> None:
    def page(path: str, name: str, view: Callable[..., JsonDict]) -> None:
        def html(**where: Any) -> str:
            return flask.render_template(f"{name}.html", data=view(**where))

        app.add_url_rule(path, name, html)
        app.add_url_rule(f"/api{path if path != '/' else '/overview'}", f"{name}_data", view)

    page("/", "overview", lambda: views.overview(feed) | runs.newest(feed, _RUNS_IN_OVERVIEW))
    page("/runs", "runs", lambda: runs.runs(feed, request.args))
    page("/runs/<run>", "run", lambda run: runs.run(feed, run))
    page("/compare", "compare", lambda: runs.compare(feed, request.args.getlist("run")))
    page("/workers", "workers", lambda: views.members(feed, "worker", request.args))
    page("/clients", "clients", lambda: views.clients(feed, request.args))
    page("/actors", "actors", lambda: views.actors(feed, request.args))
    page("/actors/<int:number>", "actor", lambda number: views.actor(feed, number, request.args))

    @app.get("/logs")
    def logs() -> str:
        """PARL's page of one client's actors, from which their logs are a click away."""
        query = {"state": "all", **request.args, "client": request.args.get("client_id", "")}
        return flask.render_template("actors.html", data=views.actors(feed, query))


def _add_data(app: Flask, feed: Feed) -> None:
    registry = CollectorRegistry()
    registry.register(ClusterCollector(feed))

    @app.get("/cluster")
    def cluster() -> JsonDict:
        report = feed.report()
        if feed.trouble:
            abort(503, feed.trouble)
        return views.cluster(report)

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(
            generate_latest(registry), content_type="text/plain; version=0.0.4; charset=utf-8"
        )

    @app.get("/api/history")
    def history() -> JsonDict:
        return feed.series()

    @app.get("/api/runs/<run>/metrics")
    def curves(run: str) -> JsonDict:
        return runs.metrics(feed, run)

    @app.get("/api/actors/<int:number>/log")
    def log(number: int) -> JsonDict:
        try:
            log = ActorLog(feed, number, request.args)
            if wanted := request.args.get("q"):
                return log.search(wanted)
            return log.tail(request.args.get("offset", 0, int), "escapes" in request.args)
        except Unavailable as error:  # an everyday state of a live page, so no error status
            return {"unavailable": str(error)}

    @app.get("/api/actors/<int:number>/log.txt")
    def download(number: int) -> Response:
        data = ActorLog(feed, number, request.args).download()
        headers = {"Content-Disposition": f"attachment; filename=actor-{number}.log"}
        return Response(data, mimetype="text/plain", headers=headers)


def _as_text(value: Any) -> Any:
    """Every value that a template prints passes through here, before it is escaped."""
    if value is None:
        return ""
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _link_with(**changes: Any) -> str:
    given = {**request.args.to_dict(flat=False), **changes}
    query = {name: value for name, value in given.items() if value is not None}
    return request.path + (f"?{urlencode(query, doseq=True)}" if query else "")
