"""The monitor's process."""

import logging
import os
import secrets
import socket
import threading

from waitress.server import create_server

from xrl.remote import daemon
from xrl.remote.cluster_query import ClusterQuery

from .app import create_app
from .feed import Feed


def _listen(host: str, ports: list[int]) -> socket.socket:
    for port in ports[:-1]:
        try:
            return socket.create_server((host, port))
        except OSError:
            continue
    return socket.create_server((host, ports[-1]))


def main() -> None:
    config = daemon.read_config()
    options, key = config.monitor or {}, secrets.token_urlsafe(18)
    try:
        sock = _listen(options["host"], options["ports"])
        host, port = sock.getsockname()
        query = ClusterQuery(options["address"], config.token)
        feed = Feed(query)
        app = create_app(feed, key, cookie=f"xrl-key-{port}")
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        server = create_server(
            app, sockets=[sock], threads=6, ident="xrl", max_request_body_size=1024
        )
    except OSError as error:
        daemon.report_failure(error)
        os._exit(1)

    def check_parent() -> None:
        if config.parent and not daemon.is_running(*config.parent):
            os._exit(0)

    if config.parent:
        query.loop.every(0.5, check_parent)
    query.loop.start_background()
    threading.Thread(target=feed.run, daemon=True).start()
    daemon.report_ready(
        f"http://{socket.gethostname() if host == '0.0.0.0' else host}:{port}/?key={key}"
    )
    server.run()
