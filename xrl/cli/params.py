"""Flags that several commands share, and how their values are read."""

import re
import socket
from collections.abc import Callable
from typing import Any, TypeVar

import click

from xrl.remote import settings, user_resources

F = TypeVar("F", bound=Callable[..., Any])
PORT = click.IntRange(1, 65535)


def _reader(read: Callable[[Any], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    def callback(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
        try:
            return None if text is None else read(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


@_reader
def address(text: str) -> str:
    return "{}:{}".format(*settings.split_address(text))


@_reader
def port_range(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*-\s*(\d+)\s*", text)
    if not match or not 0 < int(match[1]) <= int(match[2]) < 65536:
        raise ValueError(f"{text!r} is not a range of ports. Write FIRST-LAST, such as 9000-9100.")
    return int(match[1]), int(match[2])


@_reader
def _gpus(text: str) -> list[str]:
    ids = [gpu.strip() for gpu in text.split(",") if gpu.strip()]
    if len(set(ids)) < len(ids) or not all(re.fullmatch(r"\d+|(GPU|MIG)-[\w/-]+", i) for i in ids):
        raise ValueError(f"{text!r} is not a list of different GPU ids. Write them as 0,1.")
    return ids


@_reader
def host(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+", text):
        raise ValueError(f"{text!r} is not a host name or an IPv4 address. Leave any port out.")
    return text


def own_address(host: str) -> str | None:
    """The IP address of `host`, if that is this host."""
    try:
        with socket.socket() as probe:
            probe.bind((host, 0))
            return str(probe.getsockname()[0])
    except (OSError, TypeError):
        return None


@_reader
def interface(text: str) -> str:
    if (ip := own_address(text)) is None:
        raise ValueError(f"{text!r} is not an IPv4 address of this host.")
    return ip


@_reader
def duration(text: str) -> float:
    if not 0 < float(text) <= 86400:
        raise ValueError(f"{text} is not above 0 and at most 86400 seconds.")
    return float(text)


@_reader
def liveness(text: str) -> float:
    if not 2 <= float(text) <= 3600:  # unlike click's ranges, this refuses nan
        raise ValueError(f"{text} is not from 2 to 3600 seconds.")
    return float(text)


@_reader
def seconds(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError(f"{text} is not a positive number of seconds.")
    return float(text)


resource_flag = click.option(
    "--resource",
    "resources",
    multiple=True,
    metavar="NAME=AMOUNT",
    callback=_reader(user_resources.from_flags),
    help="A counted resource of your own for a worker to offer, such as robot=1. Repeatable.",
)


def worker_flags(command: F) -> F:
    flags = [
        click.option(
            "--gpu",
            metavar="IDS",
            callback=_gpus,
            help="GPUs to offer, such as 0,1. [default: all visible]",
        ),
        resource_flag,
        click.option(
            "--bind",
            metavar="IP",
            default="0.0.0.0",
            callback=interface,
            help="Listen on this address only.",
        ),
        click.option(
            "--advertise", metavar="HOST", callback=host, help="How other hosts reach this one."
        ),
        click.option(
            "--port-range",
            metavar="A-B",
            callback=port_range,
            help="Ports for the worker and its actors, one each.",
        ),
        click.option(
            "--block", is_flag=True, help="Stay in the foreground, for a service manager."
        ),
        # Accepted for PARL's sake, and ignored: logs travel on the worker's own port.
        click.option(
            "--log-server-port-range", hidden=True, expose_value=False, callback=port_range
        ),
    ]
    for flag in reversed(flags):
        command = flag(command)
    return command
