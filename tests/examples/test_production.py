"""The example as it is deployed: uvicorn's workers, PostgreSQL, and a provider of signed tokens."""

import asyncio
import itertools
import json
import os
import signal
import sys
import time
import urllib.error
import urllib.request
from types import SimpleNamespace

import pytest
from support.clients import MODERN, ToolFailed, connect
from support.processes import ROOT, sessionkit
from support.proxy import Proxy
from support.waiting import free_port, until

from sessionkit import SessionConfig, SessionStore, generate_key
from sessionkit.backends import PostgresBackend

jwt = pytest.importorskip("jwt")
pytest.importorskip("mcp.server.mcpserver")

ISSUER = "https://sign-in.example"


@pytest.fixture
def site(children, postgres_server, tmp_path):
    from cryptography.hazmat.primitives.asymmetric import ec

    signing_key = ec.generate_private_key(ec.SECP256R1())
    public = jwt.algorithms.ECAlgorithm.to_jwk(signing_key.public_key(), as_dict=True)
    (tmp_path / "jwks.json").write_text(json.dumps({"keys": [public | {"kid": "1"}]}))
    port, provider_port, key = free_port(), free_port(), generate_key()
    url, log = f"http://127.0.0.1:{port}", tmp_path / "log"
    database = f"{postgres_server.url}?schema=production{port}"

    def token(user, **claims):
        claims = {
            "sub": user,
            "iss": ISSUER,
            "aud": f"{url}/mcp",
            "exp": time.time() + 600,
        } | claims
        return jwt.encode(claims, signing_key, "ES256", headers={"kid": "1"})

    with Proxy(postgres_server.port) as proxy, log.open("w") as output:
        provider = ("http.server", str(provider_port), "--bind", "127.0.0.1")
        children.command(sys.executable, "-m", *provider, stderr=output)
        server = children.command(
            *(sys.executable, "-m", "uvicorn", "app:app", "--port", str(port), "--workers", "2"),
            *("--app-dir", ROOT / "examples" / "production", "--no-access-log"),
            *("--timeout-worker-healthcheck", "120"),
            env={
                "SESSIONKIT_BACKEND": database.replace(
                    f":{postgres_server.port}", f":{proxy.port}"
                ),
                "SESSIONKIT_KEYS": key,
                "NOTES_URL": f"{url}/mcp",
                "NOTES_ISSUER": ISSUER,
                "NOTES_JWKS_URL": f"http://127.0.0.1:{provider_port}/jwks.json",
                "NOTES_PAYING": "bob",
                "COLUMNS": "200",
            },
            stderr=output,
        )
        config = SessionConfig(ttl=0)
        backend = PostgresBackend(database)
        with SessionStore(config, backend=backend, namespace="notes", encryption_keys=[key]) as own:
            try:
                yield SimpleNamespace(
                    url=url,
                    token=token,
                    server=server,
                    log=log,
                    store=own,
                    database=database,
                    key=key,
                    backend=backend,
                    proxy=proxy,
                    database_port=postgres_server.port,
                )
            finally:
                server.terminate()
                server.wait()


def request(url, body=None, method=None, **headers):
    """Return the status and the text. Each request has a connection of its own."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        sent = urllib.request.Request(url, body, headers, method=method)
        with opener.open(sent, timeout=60) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def post(site, token, tool, **arguments):
    params = {"name": tool, "arguments": arguments}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    return request(f"{site.url}/mcp", body.encode(), Authorization=f"Bearer {token}", **headers)


async def call(site, user, tool, **arguments):
    status, text = await asyncio.to_thread(post, site, site.token(user), tool, **arguments)
    result = json.loads(text)["result"]
    assert (status, result.get("isError", False)) == (200, False), text
    return result["structuredContent"]["result"]


async def call_during_a_restart(*arguments, **keywords):
    """A worker that stops drops the connections that it has accepted and not yet read.

    The second attempt has no id. Had the first taken effect, a note would be there twice.
    """
    try:
        return await call(*arguments, **keywords)
    except (ConnectionError, urllib.error.URLError):
        return await call(*arguments, **keywords)


async def logged(site, text, times):
    async with asyncio.timeout(150):
        while site.log.read_text().count(text) < times:
            assert site.server.poll() is None, site.log.read_text()
            await asyncio.sleep(0.05)


async def test_a_user_uploads_finds_downloads_and_meets_their_quota(site):
    def signed_in(user):
        headers = {"Authorization": f"Bearer {site.token(user)}"}
        return connect(f"{site.url}/mcp", mode=MODERN, headers=headers)

    await logged(site, "Application startup complete", 2)
    async with signed_in("ann") as ann:
        made = await ann("create_notebook", title="Trip to Zürich")
        await ann("create_notebook", title="Recipes")
        upload = await ann("upload_link", name="trip.txt", **made)
    assert request(upload, "train\r\n\r\nhôtel\r\n".encode(), "PUT")[0] == 200

    async with signed_in("ann") as ann, signed_in("bob") as bob:
        assert (await bob("list_notebooks", query="zürich"))["details"] == []
        (found,) = (await ann("list_notebooks", query="ZÜRICH"))["details"]
        assert (found["title"], found["notebook_id"]) == ("Trip to Zürich", made["notebook_id"])
        assert await ann("import_notes", name="trip.txt", **made) == 2
        download = await ann("export_notes", **made)
        for _ in range(10):  # Each on a new connection, which either worker may take.
            assert request(download) == (200, "train\nhôtel\n")

        status, text = request(upload, bytes(1_000_000), "PUT")
        assert status == 413 and "quota" in text
        await ann("create_notebook")
        with pytest.raises(ToolFailed, match="end_notebook"):
            await ann("create_notebook")
        assert len((await ann("list_notebooks"))["details"]) == 3
        for _ in range(4):
            paid = await bob("create_notebook")
        link = await bob("upload_link", name="large", **paid)
        assert request(link, bytes(1_000_000), "PUT")[0] == 200

        await ann("end_notebook", **made)
        await ann("create_notebook")
    assert request(download)[0] == 410

    where = ("--backend", site.database, "--namespace", "notes", "--owner", f"{ISSUER}|ann")
    keys = os.environ | {"SESSIONKIT_KEYS": site.key}
    _, output, errors = sessionkit("show", made["notebook_id"], *where, env=keys)
    ended = site.store.for_owner(f"{ISSUER}|ann").ending(made["notebook_id"])
    assert "deleted" in output + errors and f"{ended.at:%Y-%m-%d}" in output + errors
    assert "Traceback" not in site.log.read_text()


@pytest.mark.long
async def test_a_rolling_restart_and_a_shutdown_lose_nothing(site):
    await logged(site, "Application startup complete", 2)
    assert request(f"{site.url}/health") == (200, "ok")
    site.proxy.switch(free_port())
    site.proxy.hang_up()
    assert request(f"{site.url}/health")[0] == 503
    site.proxy.switch(site.database_port)
    for token in ("nonsense", site.token("ann", aud="another"), site.token("ann", exp=1)):
        assert post(site, token, "add_note", text="refused")[0] == 401

    added = {"ann": [], "bob": []}
    numbers = itertools.count()
    stop = asyncio.Event()

    async def work(user):
        while not stop.is_set():
            note = f"note {next(numbers)}"
            await call_during_a_restart(site, user, "add_note", text=note)
            added[user].append(note)
            assert await call_during_a_restart(site, user, "search", phrase=note) == [note]
            await asyncio.sleep(0.02)

    async with asyncio.TaskGroup() as callers:
        for user in [*added, *added]:
            callers.create_task(work(user))
        await logged(site, "Built the index", 10)
        site.server.send_signal(signal.SIGHUP)
        await logged(site, "Finished server process", 2)
        stop.set()

    ann = site.store.for_owner(f"{ISSUER}|ann")
    async with ann.open("@user:me", create=False):  # The last call has to wait for this block.
        before = records(site)
        last = asyncio.create_task(call(site, "ann", "add_note", text="last"))
        await asyncio.to_thread(until, lambda: records(site) != before)  # It has got in line.
        site.server.terminate()
        await logged(site, "Waiting for connections to close", 1)
        await logged(site, "Shutting down", 4)
    assert await last == len(added["ann"]) + 1
    added["ann"].append("last")
    await asyncio.to_thread(site.server.wait)

    for user, notes in added.items():
        stored = site.store.for_owner(f"{ISSUER}|{user}").snapshot("@user:me").state["notes"]
        assert sorted(stored) == sorted(notes)
    log = site.log.read_text()
    assert log.count("Built the index") == log.count("Closed the index")
    assert "Traceback" not in log


def records(site):
    found = site.backend.walk("notes", "", 100)
    return [each for each in found if each.key.endswith("@user:me")]
