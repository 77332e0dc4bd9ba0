"""Answers the requests for links. Whoever has a link learns nothing else of its session."""

import logging
import re
from base64 import b64encode
from functools import partial
from hashlib import sha256
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from .._errors import LimitExceeded, SessionBusy, SessionError, SessionNotFound, StateError
from .._store._for_adapters import blob_content, room_for_blob
from ._links import Direction, Link, Links

log = logging.getLogger("sessionkit")

PATIENCE = 60.0  # Seconds for which a transfer may stand still.
LINGER = 2.0  # Seconds for which the rest of a refused upload is thrown away.

_SCRIPT = """
const form = document.querySelector("form"), status = document.querySelector("output");
form.onsubmit = async (event) => {
  event.preventDefault();
  form.send.disabled = true;
  status.textContent = "Uploading...";
  try {
    const reply = await fetch(location.href, {method: "PUT", body: form.file.files[0]});
    status.textContent = await reply.text();
  } catch {
    status.textContent = "The upload was cut off. The file may be too large.";
  }
  form.send.disabled = false;
};
"""
_FORM = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<title>Upload a file</title>
<h1>Upload <bdi>{name}</bdi></h1>
<form>
<input type="file" name="file" aria-label="File" required>
<button name="send">Upload</button>
</form>
<p><output></output></p>
<noscript>This form needs JavaScript. Or run: curl -T FILE LINK</noscript>
<script>{script}</script>
</html>
"""
_FORM_POLICY = (
    "default-src 'none'; connect-src 'self'; frame-ancestors 'none'; "
    f"script-src 'sha256-{b64encode(sha256(_SCRIPT.encode()).digest()).decode()}'"
)
_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; sandbox",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


class _Refusal(Exception):
    """Its arguments are a status, and a sentence for whoever has the link."""


def add_routes(server: Any, links: Links) -> None:
    methods: dict[Direction, list[str]] = {"upload": ["GET", "PUT"], "download": ["GET"]}
    for direction, allowed in methods.items():
        for path in links.routes(direction):
            add = server.custom_route(path, allowed, name=path, include_in_schema=False)
            add(partial(_endpoint, links, direction))


async def _endpoint(links: Links, direction: Direction, _: Request) -> ASGIApp:
    """Return an app in place of a response, so that a block can stay open while it sends."""
    return partial(_answer, links, direction)


async def _answer(
    links: Links, direction: Direction, scope: Scope, receive: Receive, send: Send
) -> None:
    request = Request(scope, receive)
    try:
        link = await links.read(direction, request.path_params["token"])
        if link is None:
            raise _Refusal(404, "This link is not valid. Check that it is whole.")
        if links.store.now() > link.expires_at:
            raise _Refusal(410, "This link has expired. Ask for a new one.")
        if direction == "download":
            return await _download(links, link, request, send)
        respond = _upload if request.method == "PUT" else _form
        response = await respond(links, link, request)
    except ClientDisconnect:
        return
    except (_Refusal, SessionError, OSError) as error:
        return await _refuse(request, send, *_status_and_text(error))
    await response(scope, receive, send)


async def _refuse(request: Request, send: Send, status: int, text: str) -> None:
    """Answer at once, and hang up soon: at once, a client that still sends would see no answer."""
    response = PlainTextResponse(f"{text}\n", status, _HEADERS | {"connection": "close"})
    await send({"type": "http.response.start", "status": status, "headers": response.raw_headers})
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    with anyio.move_on_after(LINGER):
        while request.method == "PUT" and (await request.receive()).get("more_body"):
            pass
    await send({"type": "http.response.body"})


def _status_and_text(error: Exception) -> tuple[int, str]:
    """Most of the store's messages are not for strangers: they quote ids, state or addresses."""
    match error:
        case _Refusal(args=(status, text)):
            return status, text
        case SessionNotFound():
            return 410, "The session of this link has ended."
        case LimitExceeded():
            return 413, str(error)
        case TimeoutError():
            return 408, "The upload stood still for too long. Nothing was stored."
        case SessionBusy():
            return 503, "The session is busy. Try again in a moment."
    log.error("A link failed: %s", type(error).__name__ if isinstance(error, StateError) else error)
    return 503, "The session storage is unavailable. Try again in a moment."


async def _form(links: Links, link: Link, _: Request) -> Response:
    await _room(links, link, 0)  # Nobody should choose a file for a session that has ended.
    page = _FORM.format(name=escape(link.name), script=_SCRIPT).encode(errors="replace")
    return HTMLResponse(page, headers=_HEADERS | {"content-security-policy": _FORM_POLICY})


async def _upload(links: Links, link: Link, request: Request) -> Response:
    headers = request.headers
    is_form = headers.get("content-type", "").lower().startswith("multipart/form-data")
    is_packed = headers.get("content-encoding", "identity") != "identity"
    if is_form or is_packed or "content-range" in headers:
        raise _Refusal(400, "Send the whole file as it is, as `curl -T FILE LINK` does.")
    async with links.store.scratch_file(link.key) as path:
        size = await _receive(links, link, request, path)
        async with links.store.reopened(link.key, link.uid, readonly=False) as session:
            await session.aio.blobs.put(link.name, path)
    return PlainTextResponse(f"Stored {size:,} bytes as {link.name!r}.\n", headers=_HEADERS)


async def _receive(links: Links, link: Link, request: Request, path: Path) -> int:
    """Write the body to a file while no block is open, and return its size."""
    room = await _room(links, link, int(request.headers.get("content-length", 0)))
    size, body = 0, request.stream()
    async with await anyio.open_file(path, "wb") as file:
        while True:
            with anyio.fail_after(PATIENCE):
                chunk = await anext(body, None)
            if chunk is None:
                return size
            size += len(chunk)
            if size > room:  # This raises, unless room was made meanwhile.
                room = await _room(links, link, size)
            await file.write(chunk)


async def _room(links: Links, link: Link, size: int) -> float:
    async with links.store.reopened(link.key, link.uid, readonly=True) as session:
        return await room_for_blob(session, link.name, size)


async def _download(links: Links, link: Link, request: Request, send: Send) -> None:
    """The block keeps no writer waiting, and keeps this content even if it is replaced."""
    has_begun = False
    try:
        async with links.store.reopened(link.key, link.uid, readonly=True) as session:
            if (content := await blob_content(session, link.name)) is None:
                raise _Refusal(404, f"There is no file named {link.name!r}.")
            size, chunks = content
            headers = _attachment(link.name, size).raw_headers
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            has_begun = True
            while request.method == "GET" and (chunk := await anext(chunks, None)):
                if await request.is_disconnected():
                    return
                with anyio.fail_after(PATIENCE):
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})
    except (SessionError, OSError) as error:
        if not has_begun:
            raise
        # The client gets less than the length that it was told, and so knows.
        log.warning("A download was cut off: %s", type(error).__name__)


def _attachment(name: str, size: int) -> Response:
    plain = re.sub(r"[^A-Za-z0-9 ._()-]", "_", name)  # For clients that ignore `filename*`.
    exact = quote(name, safe="", errors="replace")
    disposition = f"attachment; filename=\"{plain}\"; filename*=UTF-8''{exact}"
    headers = _HEADERS | {"content-disposition": disposition, "content-length": str(size)}
    return Response(headers=headers, media_type="application/octet-stream")
