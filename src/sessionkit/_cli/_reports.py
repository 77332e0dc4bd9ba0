"""Sessions laid out for people."""

import json
import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from .._values import SessionInfo, Snapshot
from ._text import number, printable

_EXCERPT = 100


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF")
        for each in text
    )


def table(rows: Sequence[Sequence[object]], indent: str = "") -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    padded = (
        (cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    )
    return "\n".join(indent + "  ".join(row).rstrip() for row in padded)


def _ago(moment: datetime) -> str:
    elapsed = (datetime.now(UTC) - moment).total_seconds()
    for size, unit in ((86400, "d"), (3600, "h"), (60, "m"), (1, "s")):
        if count := int(abs(elapsed) // size):
            return f"{count}{unit} ago" if elapsed > 0 else f"in {count}{unit}"
    return "just now"


def _excerpt(text: str | None) -> str:
    return text[: _EXCERPT - 3] + "..." if text and len(text) > _EXCERPT else text or ""


def listing(sessions: Sequence[SessionInfo]) -> str:
    rows = [
        [s.session_id, s.owner or "-", s.turn_count, _ago(s.created_at), _ago(s.last_active)]
        for s in sessions
    ]
    return (
        table([["ID", "OWNER", "TURNS", "CREATED", "LAST ACTIVE"], *rows])
        if rows
        else "No sessions."
    )


def details(session: Snapshot[Any]) -> str:
    times = (("created", session.created_at), ("last active", session.last_active))
    facts = [["id", session.session_id], ["owner", session.owner or "-"]]
    facts += [[name, f"{_ago(moment)} ({moment:%Y-%m-%d %H:%M:%S} UTC)"] for name, moment in times]
    turns: list[list[object]] = []
    for turn in session.turns:
        turns += [
            [turn.number, _ago(turn.at), f"Q: {_excerpt(turn.question)}"],
            ["", "", f"A: {_excerpt(turn.answer)}"],
        ]
    sections: dict[str, Sequence[Sequence[object]]] = {
        "counters": [[name, number(amount)] for name, amount in session.counters.items()],
        "alerts": [[name, number(amount)] for name, amount in session.alerts.items()],
        "state": [
            [line] for line in json.dumps(session.state, indent=2, ensure_ascii=False).split("\n")
        ],
        "turns": turns,
        "changes": [
            [_ago(change.at), change.tool, _excerpt(change.summary)] for change in session.changes
        ],
    }
    return "\n\n".join(
        [table(facts), *(f"{name}\n{table(rows, '  ')}" for name, rows in sections.items() if rows)]
    )
