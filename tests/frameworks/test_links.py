"""Links for files, over real HTTP."""

import asyncio
import logging
import random
from base64 import urlsafe_b64decode
from contextlib import asynccontextmanager
from types import SimpleNamespace
from urllib.parse import quote, urlsplit
from uuid import uuid4

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from support import shop
from support.clients import connect, serving
from support.processes import on

from sessionkit import Quota, Session, SessionError, SessionStore, generate_key
from sessionkit.adapters import by_name

BASE = "https://shop.example"
CONTENT = random.Random(0).randbytes(1_200_000)  # Three pieces.
ODD_NAME = '../<script>x</script>"; a=b\r\nSet-Cookie: é\x1b[2J{0}\ud800.html'

pytestmark = on("sqlite")


@asynccontextmanager
async def worker(store, framework="sdk", base=BASE, mount=None, **options):
    """A server with links. Its `get` and `put` take a link there, as a proxy for BASE would."""
    server, adapter = shop.plain_server(framework, signs_in=options.pop("signs_in", False))
    sessions = adapter(store, **options)
    sessions.serve_files(server, base)

    @server.tool()
    @sessions.inject(readonly=True)
    def links(name: str, session: Session) -> dict[str, str]:
        return {
            "up": sessions.upload_url(session, name),
            "down": sessions.download_url(session, name),
        }

    def links_of(name="data", view=store, session_id="the-handle", **options):
        with view.open(session_id, readonly=True) as session:
            up = sessions.upload_url(session, name, **options)
            return up, sessions.download_url(session, name, **options)

    app = shop.http_app(framework, server, "stateless")
    app = Starlette(routes=[Mount(mount, app)]) if mount else app
    async with serving(app) as url, httpx.AsyncClient(trust_env=False, verify=False) as http:

        def local(link):
            assert link.startswith(BASE)
            return url.removesuffix("/mcp") + link.removeprefix(BASE)

        yield SimpleNamespace(
            url=url,
            sessions=sessions,
            links=links_of,
            local=local,
            http=http,
            get=lambda link: http.get(local(link)),
            put=lambda link, content, **more: http.put(local(link), content=content, **more),
        )


@asynccontextmanager
async def by_hand(site, method, link, header):
    """A request whose body the test sends, or whose answer it reads, at its own pace."""
    url = urlsplit(site.local(link))
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    writer.write(f"{method} {url.path} HTTP/1.1\r\nHost: {url.netloc}\r\n{header}\r\n\r\n".encode())
    try:
        yield reader, writer
    finally:
        writer.close()


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def blobs(view, session_id="the-handle"):
    with view.open(session_id, readonly=True) as session:
        return session.blobs.sizes()


def put(view, name, content, session_id="the-handle"):
    with view.open(session_id, timeout=0) as session:
        session.blobs.put(name, content)


async def test_a_tools_links_work_on_another_worker_that_has_sign_in(make, framework):
    store = make()
    async with (
        worker(store, framework) as first,
        worker(make(), framework, signs_in=True) as second,
        connect(first.url) as call,
    ):
        handle = store.create()
        links = await call("links", name="data.csv", session_id=handle)
        assert (await second.get(links["down"])).status_code == 404
        for content in (b"", CONTENT):
            stored = await second.put(links["up"], content)
            assert stored.text == f"Stored {len(content):,} bytes as 'data.csv'.\n"
            assert (await second.get(links["down"])).content == content
        head = await first.http.head(first.local(links["down"]))
        assert (head.headers["content-length"], head.content) == (str(len(CONTENT)), b"")
    with store.open(handle) as session:
        assert session.blobs.read("data.csv") == CONTENT
        assert session.is_blank  # So the author's set-up is still to come.


async def test_a_read_only_tool_can_link_to_a_session_that_nobody_has_written(make):
    store = make()
    async with worker(store, identify=[by_name]) as site, connect(site.url) as call:
        links = await call("links", name="data", session_id=str(uuid4()))
        assert (await site.put(links["up"], b"abc")).status_code == 200
        assert (await site.get(links["down"])).content == b"abc"


@pytest.mark.parametrize("way", ["passed on", "taken off", "mounted"])
async def test_a_base_url_may_have_a_path(make, framework, way):
    mount = "/my shop/v1" if way == "mounted" else None
    async with worker(make(), framework, f"{BASE}/my%20shop/v1/", mount) as site:
        up, down = site.links()
        assert up.startswith(f"{BASE}/my%20shop/v1/session-files/")
        if way == "taken off":
            up, down = (each.replace("/my%20shop/v1", "") for each in (up, down))
        assert (await site.put(up, b"abc")).status_code == 200
        assert (await site.get(down)).content == b"abc"


async def test_a_link_that_is_altered_expired_or_outlived_is_refused_and_tells_nothing(make, clock):
    store = make(ttl=100)
    ann, answers = store.for_owner("owner-ann"), []

    async def statuses(up, down):
        answers.extend([await site.get(up), await site.put(up, b"new"), await site.get(down)])
        return {each.status_code for each in answers[-3:]}

    async with worker(store) as site, worker(make(namespace="unused")) as stranger:
        put(ann, "private", b"old")
        up, down = site.links(view=ann, expires=60)
        token = up.split("/")[-2]
        assert (await stranger.get(up)).status_code == 404
        assert (await site.get(down)).text == "There is no file named 'data'.\n"
        assert (await site.put(down, b"new")).status_code == 405
        assert await statuses(down[:-8] + "upload", up[:-6] + "download") == {404}
        altered = [token[:-1], token + "=", token + "A", f"{token[:9]}.{token[9:]}", "é", "A"]
        altered += [token[:at] + chr(ord(token[at]) ^ 1) + token[at + 1 :] for at in (0, 5, 60)]
        for each in altered:
            link = up.replace(token, quote(each))
            assert (await site.put(link, b"new")).status_code == 404
        assert blobs(ann) == {"private": 3}

        clock.advance(60)
        assert await statuses(up, down) == {200}
        clock.advance(0.001)
        assert await statuses(up, down) == {410}

        up, down = site.links(view=ann)
        clock.advance(101)
        assert await statuses(up, down) == {410}
        put(ann, "data", b"successor's")
        before = ann.snapshot("the-handle").last_active
        clock.advance(1)
        assert await statuses(up, down) == {410}
        assert ann.snapshot("the-handle").last_active == before
        assert blobs(ann) == {"data": 11}
    seen = f"{up}{urlsafe_b64decode(token + '==')}{[(a.text, a.headers) for a in answers]}"
    assert "the-hand" not in seen and "owner-ann" not in seen


async def test_links_rest_on_the_encryption_keys_and_survive_a_new_one(make):
    old, new = generate_key(), generate_key()
    async with worker(make(encryption_keys=[old])) as site:
        up, down = site.links()
        async with worker(make(encryption_keys=[new, old])) as rotated, worker(make()) as keyless:
            assert (await rotated.put(up, b"abc")).status_code == 200
            assert (await rotated.get(down)).content == b"abc"
            assert (await keyless.get(down)).status_code == 404


async def test_a_name_stays_text_and_a_download_is_an_attachment(make, caplog):
    caplog.set_level(logging.DEBUG, "sessionkit")
    async with worker(make()) as site:
        up, down = site.links(ODD_NAME)
        form, stored, got = await site.get(up), await site.put(up, b"<b>"), await site.get(down)
    assert form.text.count("<script>") == 1 and "../&lt;script&gt;x" in form.text
    assert stored.text == f"Stored 3 bytes as {ODD_NAME!r}.\n"
    assert got.headers["content-disposition"] == (
        'attachment; filename="..__script_x__script___ a_b__Set-Cookie_ ___2J_0__.html"; '
        "filename*=UTF-8''..%2F%3Cscript%3Ex%3C%2Fscript%3E%22%3B%20a%3Db%0D%0ASet-Cookie%3A%20"
        "%C3%A9%1B%5B2J%7B0%7D%3F.html"
    )
    assert got.headers["content-type"] == "application/octet-stream"
    assert got.headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in got.headers["content-security-policy"]
    assert got.headers["cache-control"] == "no-store"
    assert "script" not in caplog.text


@pytest.mark.parametrize("bound", ["max_blob_bytes", "max_total_bytes", "quota"])
async def test_an_upload_is_cut_off_as_soon_as_it_passes_a_bound(make, monkeypatch, bound):
    store = make(**{bound: (lambda _: Quota(max_bytes=1000)) if bound == "quota" else 1000})
    ann = store.for_owner("ann")
    put(ann, "other", bytes(400))
    async with worker(store) as site:
        up, _ = site.links(view=ann)
        assert (await site.put(up, CONTENT * 5)).status_code == 413
        monkeypatch.setattr("sessionkit.adapters._link_routes.LINGER", 0.01)
        unfinished = {
            "Content-Length: 601": b"",
            "Transfer-Encoding: chunked": b"259\r\n" + bytes(601) + b"\r\n",
        }
        for header, body in unfinished.items():
            async with by_hand(site, "PUT", up, header) as (reader, writer):
                writer.write(body)
                answer = (await reader.read()).decode()  # To its end: the server hangs up.
            assert answer.startswith("HTTP/1.1 413") and bound in answer
        assert blobs(ann) == {"other": 400}
        for size in (599, 600, 600, 1):  # What it replaces makes room.
            assert (await site.put(up, bytes(size))).status_code == 200


async def test_expired_sessions_make_room_for_an_upload(make, clock):
    store = make(max_total_bytes=1000, ttl=100)
    put(store, "data", bytes(900), "idle")
    clock.advance(60)
    async with worker(store) as site:
        up, _ = site.links()
        assert (await site.put(up, bytes(900))).status_code == 413
        clock.advance(60)
        assert (await site.put(up, bytes(900))).status_code == 200


@pytest.mark.parametrize("then", ["arrives", "hangs up", "stalls", "is outlived"])
async def test_an_upload_holds_nothing_until_it_has_arrived(make, tmp_path, monkeypatch, then):
    def arriving():
        return list(tmp_path.glob("local/**/upload"))

    store = make(workspace_root=tmp_path / "local")
    async with worker(store) as site:
        async with by_hand(site, "PUT", site.links()[0], "Content-Length: 6") as (reader, writer):
            await until(arriving)
            if then == "is outlived":
                store.delete("the-handle")
            put(store, "other", b"x")
            if then == "stalls":
                monkeypatch.setattr("sessionkit.adapters._link_routes.PATIENCE", 0.01)
            writer.write(b"abc" if then in ("hangs up", "stalls") else b"abcdef")
            if status := {"arrives": b"200", "stalls": b"408", "is outlived": b"410"}.get(then):
                assert status in await reader.readline()
        await until(lambda: not arriving())
    assert blobs(store) == {"other": 1} | ({"data": 6} if then == "arrives" else {})


@pytest.mark.parametrize("then", ["replaced", "deleted", "hangs up", "stalls"])
async def test_a_slow_download_keeps_nobody_waiting(make, place, monkeypatch, caplog, then):
    store, content = make(), CONTENT * 15  # More than the sockets' buffers take.
    put(store, "data", content)
    if then == "stalls":
        monkeypatch.setattr("sessionkit.adapters._link_routes.PATIENCE", 0.05)
    async with worker(store) as site:
        async with by_hand(site, "GET", site.links()[1], "Connection: close") as (reader, _):
            await reader.readuntil(b"\r\n\r\n")
            put(store, "data", b"new")
            if then == "replaced":
                assert await reader.read() == content
            elif then == "deleted":
                store.delete("the-handle")
                assert len(await reader.read()) < len(content)
            elif then == "stalls":
                await until(lambda: "cut off: TimeoutError" in caplog.text)
        await until(lambda: not place.claims())
    assert "the-hand" not in caplog.text


async def test_a_body_that_is_not_the_plain_file_is_refused(make):
    store = make()
    async with worker(store) as site:
        up, _ = site.links()
        for more in (
            {"content": None, "files": {"file": b"abc"}},
            {"content": b"abc", "headers": {"Content-Encoding": "gzip"}},
            {"content": b"abc", "headers": {"Content-Range": "bytes 3-5/6"}},
        ):
            answer = await site.put(up, **more)
            assert answer.status_code == 400 and "curl -T" in answer.text
    assert blobs(store) == {}


async def test_a_busy_session_or_a_failing_store_is_a_503(make, caplog):
    store = make(lock_timeout=0)
    async with worker(store) as site:
        up, down = site.links()
        async with store.open("the-handle"):
            busy = await site.put(up, b"abc")
        assert (busy.status_code, "the-hand" in busy.text) == (503, False)
        store.close()
        assert (await site.get(down)).status_code == 503
    assert "A link failed: The session store is closed" in caplog.text


def test_mistakes_are_named(make, framework):
    server, adapter = shop.plain_server(framework)
    sessions = adapter(store := make())
    with store.open("a") as session, SessionStore().open("a") as foreign:
        with pytest.raises(SessionError, match="serve_files"):
            sessions.upload_url(session, "data")
        for url in ("shop.example", "ftp://a", "https://", f"{BASE}?a", "https://u:p@a", None):
            with pytest.raises((ValueError, TypeError), match="base_url"):
                sessions.serve_files(server, url)
        with pytest.raises(TypeError, match="serve_files"):
            sessions.serve_files(object(), BASE)
        sessions.serve_files(server, BASE)
        for arguments, message in [
            ((session, "x" * 256), "255 characters"),
            ((session, "data", 0), "expires"),
            ((session, "data", float("inf")), "expires"),
            ((session.id, "data"), "must be a Session"),
            ((foreign, "data"), "another store"),
        ]:
            with pytest.raises((ValueError, TypeError), match=message):
                sessions.download_url(*arguments)
