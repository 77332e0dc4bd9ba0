"""A workbench for tables: live objects, uploads and slow work. Run it with `python examples/workbench/server.py`.

WORKBENCH_DATA is the directory that models may be loaded from (default: the current one).
WORKBENCH_BACKEND is the store's backend (default: SQLite in the user's state directory).
"""

from __future__ import annotations

import json
import os
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any
from uuid import uuid4

from attrs import define
from index import load_index
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from model import Model, resample

from sessionkit import MissingState, Session, SessionBusy, SessionStore, require
from sessionkit.adapters.mcp import SessionAdapter
from sessionkit.backends import SQLiteBackend

DATA = Path(os.getenv("WORKBENCH_DATA", ".")).resolve()


@define
class Work:
    """Only paths: what they lead to is rebuilt in whichever process needs it."""

    model: Path | None = None
    result: Path | None = None


store = SessionStore(
    state=Work,
    backend=os.getenv("WORKBENCH_BACKEND") or SQLiteBackend.for_app("sessionkit-workbench"),
)
server = MCPServer("workbench", log_level="WARNING")
sessions = SessionAdapter(store)
sessions.install(server)


def read(path: Path) -> Model:
    try:
        return Model.load(path)
    except OSError:
        raise MissingState(
            f"The file {path.name} is not there. Call upload or load_model."
        ) from None
    except ValueError as error:
        raise ToolError(f"{path.name} is not a table: {error}.") from None


@store.live(max_live=8, idle=timedelta(minutes=30))
def model(session: Session[Work], path: Path | None) -> Model:
    return read(require(path, "No model is loaded. Call load_model or new_model first."))


@store.live(max_live=8, idle=timedelta(minutes=10))
def index(session: Session[Work], version: str) -> dict[str, str]:
    return load_index(version)


@server.tool()
@sessions.inject
def upload(name: str, content: str, session: Session[Work]) -> str:
    """Keep a CSV or JSON file for this session."""
    try:
        session.file(name).write_text(content, encoding="utf-8", newline="")
    except (OSError, UnicodeError):
        raise ToolError(f"{name} cannot be written. Choose another name.") from None
    return f"Call load_model with {name!r} to use it."


@server.tool()
@sessions.inject
def load_model(name: str, session: Session[Work]) -> int:
    """Load an uploaded file, or one from the data directory. Returns its number of rows."""
    path = session.file(name)
    if not path.is_file() and (DATA / name).resolve().is_relative_to(DATA):
        path = DATA / name
    loaded = read(path)  # First, so that a bad file leaves the present model in place.
    model.set(session, loaded, path)
    session.state.model = path
    session.record_change("load_model", name)
    return len(loaded.rows)


@server.tool()
@sessions.inject
def new_model(session: Session[Work]) -> None:
    """Start an empty model. It has no file until save_model is called."""
    model.set(session, Model(), None)
    session.state.model = None
    session.record_change("new_model")


@server.tool()
@sessions.inject
def add_row(row: dict[str, str], session: Session[Work]) -> int:
    """Add a row. Until save_model is called, it is lost if the server restarts or the model is idle."""
    rows = model(session, session.state.model).rows
    rows.append(row)
    session.record_change("add_row", json.dumps(row))
    return len(rows)


@server.tool()
@sessions.inject
def save_model(session: Session[Work]) -> None:
    """Make the edits last."""
    current = model(session, session.state.model)
    # A new name tells other workers that their copy is stale, and leaves the old file whole if this call fails.
    path = session.file(f"saved/{uuid4().hex}.json")
    current.save(path)
    model.set(session, current, path)
    session.state.model = path
    session.record_change("save_model")


@server.tool()
@sessions.inject(readonly=True)
def describe(session: Session[Work]) -> dict[str, Any]:
    """Show the number of rows, the changes so far and the last simulation's result."""
    result = session.state.result
    return {
        "rows": len(model(session, session.state.model).rows),
        "changes": [
            f"{change.tool} {change.summary or ''}".strip() for change in session.changes()
        ],
        "result": json.loads(result.read_bytes()) if result and result.exists() else None,
    }


@server.tool()
@sessions.inject(readonly=True)
def simulate(column: str, session: Session[Work], seconds: float = 5) -> dict[str, float]:
    """Estimate a column's mean, for at most ten minutes. Other tools answer meanwhile."""
    try:
        numbers = model(session, session.state.model).numbers(column)
    except ValueError:
        numbers = []
    if not numbers:
        raise ToolError(f"{column!r} is not a column of numbers.")
    with ExitStack() as stack:
        try:
            stack.enter_context(session.lock("simulate", timeout=0))
        except SessionBusy:
            raise ToolError(
                "A simulation is running already. Call describe later for its result."
            ) from None
        result = resample(numbers, min(seconds, 600))
        with session.edit() as latest:
            latest.state.result = latest.file(f"results/{uuid4().hex}.json")
            latest.state.result.write_text(json.dumps(result))
            latest.record_change("simulate", column)
    return result


@server.tool()
@sessions.inject(readonly=True)
def search(words: str, version: str, session: Session[Work]) -> list[str]:
    """Return the titles of that version's manual pages that hold all of these words."""
    wanted = words.lower().split()
    return [
        title
        for title, text in index(session, version).items()
        if all(word in text.lower() for word in wanted)
    ]


@server.tool()
@sessions.inject
def clear(session: Session[Work]) -> None:
    """Forget the model, the result and the changes. Uploads stay."""
    session.clear()


if __name__ == "__main__":
    server.run()
