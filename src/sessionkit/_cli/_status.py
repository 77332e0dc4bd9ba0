"""`sessionkit status`."""

import json
import os
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from threading import Thread

from .. import _arguments
from .._system import _processes
from .._system._files import digest, path_from_json
from ..status import Status, StatusBoard
from ..status._status import to_json
from ._text import CommandError, number, without_controls

_STDIN_PATIENCE = 0.2


def _read_json(found: list[object]) -> None:
    received = b""
    with suppress(OSError):
        while not found and len(received) < 2**24 and (chunk := os.read(0, 2**20)):
            received += chunk
            with suppress(ValueError, RecursionError):  # More may come.
                text = received.decode(json.detect_encoding(received), "surrogateescape")
                found.append(json.loads(text))


def _read_stdin() -> object:
    """Return the JSON on stdin. A thread reads it: the host may keep an empty pipe open."""
    found: list[object] = []
    if not os.isatty(0):
        reader = Thread(target=_read_json, args=[found], daemon=True)
        reader.start()
        reader.join(_STDIN_PATIENCE)
    return found[0] if found else None


def _directories() -> tuple[str, str | None]:
    """The agent's current directory, and that of its project if it names one."""
    sent = _read_stdin()
    sent = sent if isinstance(sent, dict) else {}
    workspace = sent["workspace"] if isinstance(sent.get("workspace"), dict) else {}
    project = path_from_json(workspace.get("project_dir"))
    current = path_from_json(workspace.get("current_dir")) or path_from_json(sent.get("cwd"))
    return current or project or os.curdir, project


def _is_inside(directory: str, project: str) -> bool:
    inner, outer = (os.path.join(os.path.realpath(each), "") for each in (directory, project))
    return inner.startswith(outer)


def _candidates(options: Namespace, max_age: float) -> Iterator[Status | None]:
    """Where to look for the status, the best place first."""
    board = StatusBoard(options.app)
    if options.session is not None:
        yield board.load(options.session) or board.load(digest(options.session))
        return
    current, project = (options.cwd, None) if options.cwd else _directories()
    places = [current] if project is None or _is_inside(current, project) else [project, current]
    if options.latest:
        yield from map(board.for_dir, places)
        return
    if project and options.under is None and (agent := _processes.host()):
        # The agent that asks has one window, so its server may run in any directory.
        for place in (*places, None):
            status = board.for_caller(place, hosts=[agent.pid], max_age=max_age)
            if status and status.host_pid is not None:
                yield status
    for place in places:
        yield board.for_caller(place, under=options.under, max_age=max_age)


def _find(options: Namespace) -> Status | None:
    max_age = _arguments.seconds("--max-age", options.max_age)
    statuses = filter(None, _candidates(options, max_age))
    return next((status for status in statuses if status.is_fresh(max_age)), None)


def _fill(template: str, status: Status) -> str:
    values = {**status.alerts, **status.counters, "saved_pct": round(status.saved_pct or 0)}

    def replace(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0][0]
        name, _, style = (match[1], "", "") if match[1] in values else match[1].partition(":")
        try:
            return format(values.get(name, 0), style) if style else number(values.get(name, 0))
        except (ValueError, OverflowError) as error:
            raise CommandError(f"--format cannot print {match[0]}: {error}.", 2) from None

    return re.sub(r"\{\{|\}\}|\{([^{}]+)\}", replace, template)


def _summary(app: str, status: Status) -> str:
    parts = [f"{name} {number(amount)}" for name, amount in status.counters.items() if amount]
    if status.saved_pct is not None:
        parts.append(f"{round(status.saved_pct)}% saved")
    parts += [f"! {name} {number(amount)}" for name, amount in status.alerts.items() if amount]
    return f"{app}: {', '.join(parts)}" if parts else ""


def status_line(options: Namespace) -> str:
    try:
        status = _find(options)
    except OSError:  # The current directory is gone: there is nothing to show.
        return ""
    if status is None:
        return ""
    if options.json:
        return to_json(status)
    return without_controls(
        _summary(options.app, status) if options.format is None else _fill(options.format, status)
    )
