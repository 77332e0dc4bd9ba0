"""Notebooks for signed-in users, served by several workers. docs/hosting.md walks through it.

    uvicorn app:app --app-dir examples/production --workers 4 --timeout-graceful-shutdown 40

The environment says the rest:

    SESSIONKIT_BACKEND  postgresql://user:password@host/database
    SESSIONKIT_KEYS     keys from sessionkit.generate_key(), separated by commas, the newest first
    NOTES_URL           where clients reach this server, such as https://notes.example.com/mcp
    NOTES_ISSUER        the OAuth provider, as its tokens name it
    NOTES_JWKS_URL      where that provider publishes its signing keys
    NOTES_PAYING        the subjects on the larger plan, separated by commas
"""

import logging
import os
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing
from datetime import timedelta
from urllib.parse import urlsplit

from attrs import Factory, define
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer
from mcp.server.transport_security import TransportSecuritySettings
from sign_in import JwtVerifier
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from sessionkit import BackendError, Quota, Session, SessionConfig, SessionError, SessionStore
from sessionkit.adapters import by_handle, by_user
from sessionkit.adapters.mcp import SessionAdapter

log = logging.getLogger("notes")

URL = os.environ["NOTES_URL"]
ISSUER = os.environ["NOTES_ISSUER"]
PAYING = {f"{ISSUER}|{each.strip()}" for each in os.environ.get("NOTES_PAYING", "").split(",")}

FREE_PLAN = Quota(max_sessions=3, max_bytes=1_000_000)
PAID_PLAN = Quota(max_sessions=100, max_bytes=1_000_000_000)


@define
class Notebook:
    notes: list[str] = Factory(list)


def plan_of(owner: str) -> Quota:
    """This runs on the event loop. Keep plans in memory, and refresh them in the background."""
    return PAID_PLAN if owner in PAYING else FREE_PLAN


store = SessionStore(
    SessionConfig(
        max_sessions=50_000,
        when_full="refuse",
        max_total_bytes=100 * 10**9,
        max_blob_bytes=20 * 10**6,
        max_state_bytes=256 * 1024,
        ttl=timedelta(days=7),
        max_age=timedelta(days=90),
    ),
    state=Notebook,
    backend=os.environ["SESSIONKIT_BACKEND"],
    namespace="notes",
    quota=plan_of,
    encryption_keys=os.environ["SESSIONKIT_KEYS"].split(","),
)


@asynccontextmanager
async def lifespan(_: MCPServer[None]) -> AsyncIterator[None]:
    """On SIGTERM, uvicorn lets running calls finish. Then the store closes its live objects."""
    async with store:
        yield


server = MCPServer(
    "notes",
    lifespan=lifespan,
    token_verifier=JwtVerifier(issuer=ISSUER, keys_url=os.environ["NOTES_JWKS_URL"], audience=URL),
    auth=AuthSettings.model_validate(
        # The verifier checks the audience itself.
        {"issuer_url": ISSUER, "resource_server_url": URL, "validate_token_resource": False}
    ),
)
sessions = SessionAdapter(store, noun="notebook", identify=(by_handle, by_user))
sessions.install(server, tools=["create", "list", "fork", "end"])
sessions.serve_files(server, URL.removesuffix("/mcp"))


@store.live(max_live=200, idle=600)
def search_index(session: Session[Notebook], notes: list[str]) -> Iterator[sqlite3.Connection]:
    """Each worker builds its own when it needs one, and again when the notes have changed."""
    key = session.key
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as index:
        index.execute("CREATE VIRTUAL TABLE notes USING fts5(text)")
        index.executemany("INSERT INTO notes VALUES (?)", [(note,) for note in notes])
        log.info("Built the index of %s", key)
        yield index
    log.info("Closed the index of %s", key)


@server.tool()
@sessions.inject
async def add_note(text: str, session: Session[Notebook]) -> int:
    """Add a note, and return how many the notebook has."""
    session.state.notes.append(text)
    return len(session.state.notes)


@server.tool()
@sessions.inject(readonly=True)
def search(phrase: str, session: Session[Notebook]) -> list[str]:
    """Return the ten notes that best match a phrase."""
    quoted = '"' + phrase.replace('"', '""') + '"'
    query = "SELECT text FROM notes WHERE notes MATCH ? ORDER BY rank LIMIT 10"
    rows = search_index(session, session.state.notes).execute(query, (quoted,))
    return [text for (text,) in rows]


@server.tool()
@sessions.inject(readonly=True)
def upload_link(name: str, session: Session[Notebook]) -> str:
    """Return a link at which the user can upload a text file, for import_notes."""
    return sessions.upload_url(session, name)


@server.tool()
@sessions.inject
async def import_notes(name: str, session: Session[Notebook]) -> int:
    """Make a note of each line of an uploaded file, and return how many the notebook has."""
    try:
        text = (await session.aio.blobs.read(name)).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SessionError(f"{name!r} is not text in UTF-8.") from None
    session.state.notes += filter(str.strip, text.splitlines())
    await session.aio.blobs.delete(name)
    return len(session.state.notes)


@server.tool()
@sessions.inject
async def export_notes(session: Session[Notebook]) -> str:
    """Return a link at which the user can download all notes."""
    text = "".join(f"{note}\n" for note in session.state.notes)
    await session.aio.blobs.put("exported notes.txt", text.encode())
    return sessions.download_url(session, "exported notes.txt")


async def health(_: Request) -> Response:
    """One small read, which shows that this worker reaches the database."""
    try:
        await store.aio.contains("health")
    except BackendError as error:
        log.warning("%s", error)
        return PlainTextResponse("The session storage is unavailable.", 503)
    return PlainTextResponse("ok")


app = server.streamable_http_app(
    stateless_http=True,  # Any worker can take any call.
    json_response=True,  # Not cut at shutdown, as a stream is. But it carries no progress.
    transport_security=TransportSecuritySettings(allowed_hosts=[urlsplit(URL).netloc]),
)
app.add_route("/health", health)
