"""A large file's way in and out by links, through a worker in a process of its own."""

import asyncio
import hashlib
import multiprocessing
import os
import socket
import time
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import uvicorn
from mcp import Client
from mcp.server.mcpserver import MCPServer

from sessionkit import Session, SessionConfig, SessionStore
from sessionkit.adapters.mcp import SessionAdapter

_MEGABYTES = 200
_http = build_opener(ProxyHandler({}))


def _serve(listener, url, backend, directory):
    store = SessionStore(
        SessionConfig(), backend=backend, namespace="links", workspace_root=directory
    )
    server, sessions = MCPServer("links", log_level="ERROR"), SessionAdapter(store)
    sessions.install(server)
    sessions.serve_files(server, url)

    @server.tool()
    @sessions.inject(readonly=True)
    async def read(session: Session) -> list[str]:
        return [sessions.upload_url(session, "large"), sessions.download_url(session, "large")]

    @server.tool()
    @sessions.inject
    async def write(session: Session) -> None:
        session.state["calls"] = session.state.get("calls", 0) + 1

    app = server.streamable_http_app(stateless_http=True, json_response=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


def _upload(link, megabytes):
    """Send random bytes without telling their length, and return their digest."""
    digest = hashlib.sha256()

    def body():
        for _ in range(megabytes):
            digest.update(chunk := os.urandom(10**6))
            yield chunk

    _http.open(Request(link, body(), method="PUT")).close()
    return digest.digest()


def _download(link):
    with _http.open(link) as reply:
        return hashlib.file_digest(reply, "sha256").digest()


async def _watched(worker, call, before, *transfer):
    """Return the transfer's result, and the cells of its row."""

    async def keep_calling(tool):
        waits = []
        while not moving.done():
            asked_at = time.perf_counter()
            await call(tool)
            waits.append(time.perf_counter() - asked_at)
            await asyncio.sleep(0.02)
        return f"{len(waits)}, {max(waits):.2f}"

    started, peak = time.perf_counter(), before
    moving = asyncio.create_task(asyncio.to_thread(*transfer))
    callers = asyncio.gather(keep_calling("read"), keep_calling("write"))
    while not moving.done():
        peak = max(peak, worker.memory_info().rss)
        await asyncio.sleep(0.005)
    seconds = time.perf_counter() - started
    return await moving, (f"{seconds:.1f}", f"{(peak - before) / 1e6:.1f}", *await callers)


async def _both_ways(worker, url):
    async with Client(f"{url}/mcp") as client:
        handle = (await client.call_tool("create_session", {})).structured_content

        async def call(tool):
            result = await client.call_tool(tool, {"session_id": handle["session_id"]})
            assert not result.is_error, result.content
            return result.structured_content["result"]

        up, down = await call("read")
        before = worker.memory_info().rss
        sent, upwards = await _watched(worker, call, before, _upload, up, _MEGABYTES)
        received, downwards = await _watched(worker, call, before, _download, down)
        assert sent == received
    return {"upload": upwards, "download": downwards}


async def large_file(bench):
    """Meanwhile a client reads and writes the same session. Memory is against the idle worker's."""
    yield (
        f"{_MEGABYTES} MB by link",
        "seconds",
        "worker's extra memory, MB",
        "reading calls, and the longest in seconds",
        "writing calls, and the longest in seconds",
    )
    for name, backend in list(bench.backends().items())[1:]:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            arguments = listener, url, backend, bench.new_directory()
            worker = multiprocessing.get_context("spawn").Process(target=_serve, args=arguments)
            worker.start()
        try:
            rows = await _both_ways(psutil.Process(worker.pid), url)
        finally:
            worker.terminate()
            worker.join()
        for direction, cells in rows.items():
            yield f"{name}, {direction}", *cells
