"""`sessionkit status`."""

from __future__ import annotations

import _thread
import json
import os
import re
from argparse import Namespace

from .. import _arguments
from .._system import _processes
from .._system._files import digest, path_from_json
from ..status import Status, StatusBoard
from ..status._status import to_json
from ._text import CommandError, number, without_controls

_STDIN_PATIENCE = 0.2


def _read_stdin() -> object:
    """Return the JSON on stdin. A thread reads it, because the host may send nothing and keep the pipe open."""
    found: list[object] = []
    done = _thread.allocate_lock()

    def read() -> None:
        received = b""
        try:
            while not found and len(received) < 2**24 and (chunk := os.read(0, 2**20)):
                received += chunk
                try:
                    found.append(
                        json.loads(
                            received.decode(json.detect_encoding(received), "surrogateescape")
                        )
                    )
                except (ValueError, RecursionError):
                    continue
        except OSError:
            pass
        done.release()

    if not os.isatty(0):
        done.acquire()
        _thread.start_new_thread(read, ())
        done.acquire(timeout=_STDIN_PATIENCE)
    return found[0] if found else None


def _directory() -> str:
    sent = _read_stdin()
    if isinstance(sent, dict):
        for source, name in ((sent.get("workspace"), "current_dir"), (sent, "cwd")):
            if isinstance(source, dict) and (directory := path_from_json(source.get(name))):
                return directory
    return os.curdir


def _find(options: Namespace) -> Status | None:
    board, max_age = StatusBoard(options.app), _arguments.seconds("--max-age", options.max_age)
    if options.session is not None:
        status = board.load(options.session) or board.load(digest(options.session))
    elif options.latest:
        status = board.for_dir(options.cwd or _directory())
    else:
        cwd, hosts = options.cwd or _directory(), None
        if options.under is not None:
            pids = {each.host_pid for each in board._fresh_around(cwd, max_age) if each.host_pid}
            lines = ([pid, *(each.pid for each in _processes.ancestors(pid))] for pid in pids)
            hosts = [line[0] for line in sorted(lines, key=len) if options.under in line]
        status = board.for_caller(cwd, hosts=hosts, max_age=max_age)
    return status if status and status.is_fresh(max_age) else None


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
