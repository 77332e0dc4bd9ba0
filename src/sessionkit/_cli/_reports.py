"""Sessions laid out for people."""

import json
import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from .._values import Ended, Revision, SessionInfo, Snapshot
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


def _when(moment: datetime) -> str:
    return f"{_ago(moment)} ({moment:%Y-%m-%d %H:%M:%S} UTC)"


def listing(sessions: Sequence[SessionInfo]) -> str:
    rows = [
        [
            each.session_id,
            each.owner or "-",
            each.turn_count,
            f"{each.size:,}",
            _ago(each.created_at),
            _ago(each.last_active),
            _excerpt(each.title) or "-",
        ]
        for each in sessions
    ]
    return table([["ID", "OWNER", "TURNS", "BYTES", "CREATED", "LAST ACTIVE", "TITLE"], *rows])


def ending(ended: Ended[Any]) -> str:
    fate = "expired" if ended.reason == "expired" else f"was {ended.reason}"
    when = f" {_when(ended.at)}" if ended.at else ""
    cause = f", because of {ended.bound}" if ended.bound else ""
    return f"It {fate}{when}{cause}."


def details(session: Snapshot[Any], revisions: Sequence[Revision], current: int) -> str:
    facts = [
        ["id", session.session_id],
        ["owner", session.owner or "-"],
        ["title", session.title or "-"],
        ["bytes", f"{session.size:,}"],
        ["created", _when(session.created_at)],
        ["last active", _when(session.last_active)],
    ]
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
        "revisions": [
            [
                each.number,
                "" if each.parent is None else f"from {each.parent}",
                _ago(each.at),
                _excerpt(each.tool),
                "(current)" if each.number == current else "",
            ]
            for each in revisions
        ],
    }
    return "\n\n".join(
        [table(facts), *(f"{name}\n{table(rows, '  ')}" for name, rows in sections.items() if rows)]
    )
