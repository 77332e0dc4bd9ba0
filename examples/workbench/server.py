"""A workbench for tables: a document, uploads, undo, a live object and slow work.

Run it with `python examples/workbench/server.py`.

WORKBENCH_DATA is the directory that models may be loaded from (default: the current one).
WORKBENCH_BACKEND is the store's backend (default: SQLite in the user's state directory).
"""

import json
import os
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any

from attrs import define
from index import load_index
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from model import Model, resample

from sessionkit import Session, SessionBusy, SessionConfig, SessionStore, require
from sessionkit.adapters import by_handle, by_project
from sessionkit.adapters.mcp import SessionAdapter
from sessionkit.backends import SQLiteBackend

DATA = Path(os.getenv("WORKBENCH_DATA", ".")).resolve()
NO_MODEL = "No model is loaded. Call load_model or new_model first."


@define
class Work:
    estimate: dict[str, float] | None = None


backend = os.getenv("WORKBENCH_BACKEND") or SQLiteBackend.for_app("sessionkit-workbench")
store = SessionStore(SessionConfig(undo_depth=20), state=Work, backend=backend)
model = store.document("model", load=Model.load, save=Model.save, suffix=".json")
server = MCPServer("workbench", log_level="WARNING")
# One person runs it over stdio, so a call without a handle gets the project's session.
sessions = SessionAdapter(store, identify=[by_handle, by_project])
sessions.install(server, tools=["create", "end", "undo"])


@store.live(max_live=8, idle=timedelta(minutes=10))
def index(session: Session[Work], version: str) -> dict[str, str]:
    return load_index(version)


@server.tool()
@sessions.inject
def upload(name: str, content: str, session: Session[Work]) -> str:
    """Keep a CSV or JSON file for this session."""
    session.blobs.put(name, content.encode())
    return f"Call load_model with {name!r} to use it."


@server.tool()
@sessions.inject
def load_model(name: str, session: Session[Work]) -> int:
    """Load an uploaded file, or one from the data directory. Returns its number of rows."""
    try:
        if name in session.blobs.sizes():
            loaded = Model.load(session.blobs.path(name))
        elif (DATA / name).resolve().is_relative_to(DATA):
            loaded = Model.load(DATA / name)
        else:
            raise ToolError(f"{name} is not inside the data directory. Call upload instead.")
    except OSError:
        raise ToolError(f"The file {name} is not there. Call upload first.") from None
    except ValueError as error:
        raise ToolError(f"{name} is not a table: {error}.") from None
    model.set(session, loaded)
    session.record_change("load_model", name)
    return len(loaded.rows)


@server.tool()
@sessions.inject
def new_model(session: Session[Work]) -> None:
    """Start an empty model."""
    model.set(session, Model())
    session.record_change("new_model")


@server.tool()
@sessions.inject
def add_row(row: dict[str, str], session: Session[Work]) -> int:
    """Add a row, and return how many there are."""
    require(model.get(session), NO_MODEL)
    rows = model.edit(session).rows
    rows.append(row)
    session.record_change("add_row", json.dumps(row))
    return len(rows)


@server.tool()
@sessions.inject
def save_model(session: Session[Work]) -> str:
    """Keep a copy of the model as it is now, to go back to. Edits last without this."""
    rows = require(model.get(session), NO_MODEL).rows
    session.blobs.put("saved.json", json.dumps(rows).encode())
    session.record_change("save_model")
    return "Call load_model with 'saved.json' to go back to it."


@server.tool()
@sessions.inject(readonly=True)
def describe(session: Session[Work]) -> dict[str, Any]:
    """Show the number of rows, the changes so far and the last simulation's result."""
    rows = require(model.get(session), NO_MODEL).rows
    changes = [f"{change.tool} {change.summary or ''}".strip() for change in session.changes()]
    return {"rows": len(rows), "changes": changes, "result": session.state.estimate}


@server.tool()
@sessions.inject(readonly=True)
def simulate(column: str, session: Session[Work], seconds: float = 5) -> dict[str, float]:
    """Estimate a column's mean, for at most ten minutes. Other tools answer meanwhile."""
    numbers = require(model.get(session), NO_MODEL).numbers(column)
    if not numbers:
        raise ToolError(f"{column!r} is not a column of numbers.")
    with ExitStack() as stack:
        try:
            stack.enter_context(session.lock("simulate", timeout=0))
        except SessionBusy:
            raise ToolError("A simulation is running already. Call describe later.") from None
        estimate = resample(numbers, min(seconds, 600))
        with session.edit() as latest:
            latest.state.estimate = estimate
            latest.record_change("simulate", column)
    return estimate


@server.tool()
@sessions.inject(readonly=True)
def search(words: str, version: str, session: Session[Work]) -> list[str]:
    """Return the titles of that version's manual pages that hold all of these words."""
    wanted = words.lower().split()
    pages = index(session, version).items()
    return [title for title, text in pages if all(word in text.lower() for word in wanted)]


@server.tool()
@sessions.inject
def clear(session: Session[Work]) -> None:
    """Forget the model, the result and the changes. Uploads stay."""
    session.clear()


if __name__ == "__main__":
    server.run()
