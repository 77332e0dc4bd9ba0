"""Undo, titles, the list and a full store, as a real client sees them."""

import asyncio
from contextlib import asynccontextmanager
from uuid import uuid4

import pytest
from support import shop
from support.clients import NEWEST, ToolFailed, connect

from sessionkit import Quota, Session, SessionConfig, SessionStore, current_session
from sessionkit.adapters import by_project

ALL = ["create", "end", "list", "fork", "undo"]


@pytest.fixture
def lab(framework, clock):
    """Connects to a server of analyses. Its tools come by `inject`, `attach` and `open`."""

    @asynccontextmanager
    async def start(tools=ALL, owner="ann", quota=None, identify=None, **bounds):
        config = SessionConfig(**{"undo_depth": 5} | bounds)
        server, adapter = shop.plain_server(framework)
        store = SessionStore(config, clock=clock, quota=lambda _: quota)
        sources = {"identify": identify} if identify else {}
        sessions = adapter(
            store, noun="analysis", plural="analyses", owner=lambda _: owner, **sources
        )
        sessions.install(server, tools=tools)
        sessions.attach(server, skip=["by_hand"], readonly=["view"])

        @server.tool(name="add")
        @sessions.inject
        def add_item(item: str, session: Session) -> None:
            session.state.setdefault("items", []).append(item)

        @server.tool()
        def upload(item: str) -> None:
            current_session().blobs.put("file", item.encode())

        @server.tool()
        async def by_hand(item: str, analysis_id: str, ctx: adapter.context_type) -> None:
            async with sessions.open(ctx, analysis_id) as session:
                session.state["items"] = [item]

        @server.tool()
        def view() -> str:
            return " ".join(current_session().state.get("items", [])) or "empty"

        async with store, connect(server, mode=NEWEST) as call:
            call.store = store.for_owner(owner)
            yield call

    return start


async def test_undo_names_the_tools_and_can_be_redone(lab):
    async with lab() as call:
        mine = await call("create_analysis")
        await call("add", item="a", **mine)
        await call("upload", item="text", **mine)
        await call("add", item="b", **mine)
        assert await call("undo_analysis", **mine) == {"undone": ["add"], "revision": 2, "was": 3}
        assert await call("view", **mine) == "a"
        result = await call("undo_analysis", steps=2, revision=None, **mine)
        assert result == call.structured == {"undone": ["upload", "add"], "revision": 0, "was": 2}
        redone = await call("undo_analysis", revision=2, **mine)
        assert redone == {"undone": [], "revision": 2, "was": 0}
        await call("add", item="c", **mine)
        across = await call("undo_analysis", revision=3, **mine)
        assert across == {"undone": ["add"], "revision": 3, "was": 4}
        assert await call("view", **mine) == "a b"

        tool = (await call.tools())["undo_analysis"]
        assert list(tool["inputSchema"]["properties"]) == ["steps", "revision", "analysis_id"]
        assert tool["annotations"]["idempotentHint"] is False


async def test_a_repeated_undo_is_applied_once_and_an_undone_call_is_not_run_again(lab):
    async with lab() as call:
        mine = await call("create_analysis")
        adding, undoing = ({"idempotencyKey": str(uuid4())} for _ in range(2))
        await call("add", item="a", **mine)
        await call("add", adding, item="b", **mine)
        results = await asyncio.gather(*(call("undo_analysis", undoing, **mine) for _ in range(3)))
        assert results == [{"undone": ["add"], "revision": 1, "was": 2}] * 3
        await call("add", adding, item="b", **mine)
        assert await call("view", **mine) == "a"


async def test_a_bad_undo_is_explained_and_changes_nothing(lab):
    async with lab() as call:
        mine = await call("create_analysis")
        with pytest.raises(ToolFailed, match="nothing can be undone"):
            await call("undo_analysis", **mine)
        await call("add", item="a", **mine)
        for arguments, words in [
            ({"steps": 0}, "steps must be 1 or more, not 0"),
            ({"steps": -1}, "steps must be 1 or more, not -1"),
            ({"steps": 1.5}, "integer"),
            ({"steps": "all"}, "integer"),
            ({"steps": 2}, "only 1 step can be undone"),
            ({"revision": 7}, "Revision 7 is not kept. These are: 0, 1"),
            ({"revision": -1}, "Revision -1 is not kept"),
            ({"revision": 0, "steps": 2}, "either steps or revision"),
        ]:
            with pytest.raises(ToolFailed, match=words):
                await call("undo_analysis", **arguments, **mine)
        with pytest.raises(ToolFailed, match="Call create_analysis"):
            await call("undo_analysis")
        assert await call("view", **mine) == "a"


async def test_undo_needs_no_handles(lab):
    async with lab(identify=[by_project], owner=None) as call:
        with pytest.raises(ToolFailed, match="nothing can be undone"):
            await call("undo_analysis")
        await call("add", item="a")
        assert (await call("undo_analysis"))["undone"] == ["add"]
        assert await call("view") == "empty"


def test_what_cannot_work_is_refused_at_start_up(framework):
    server, adapter = shop.plain_server(framework)
    with pytest.raises(ValueError, match="undo_depth"):
        adapter(SessionStore()).install(server, tools=["undo"])
    for plural in ("", "two words", 2):
        with pytest.raises((ValueError, TypeError), match="plural must be"):
            adapter(SessionStore(), plural=plural)


async def test_the_list_finds_titles_whatever_their_case(lab, clock):
    titles = ["Q3 sales", "Straße É", '["a"]', "null", "<b>%s {0} .* \x1b[31m", ""]
    async with lab() as call:
        assert list((await call.tools())["create_analysis"]["inputSchema"]["properties"]) == [
            "title"
        ]
        ids = [(await call("create_analysis", title=each))["analysis_id"] for each in titles]
        clock.advance(60)
        await call("add", item="a", analysis_id=ids[0])
        assert await call("list_analyses", limit=2) == {
            "analysis_ids": [ids[0], ids[-1]],
            "details": [
                {
                    "analysis_id": ids[0],
                    "title": titles[0],
                    "last_used": "2026-01-01T00:01:00+00:00",
                },
                {"analysis_id": ids[-1], "title": None, "last_used": "2026-01-01T00:00:00+00:00"},
            ],
            "more": 4,
        }
        for query, title in zip(
            [" SALES q3", "STRASSE e\u0301", '["A"]', "null", ".*"], titles, strict=False
        ):
            found = await call("list_analyses", query=query)
            assert ([each["title"] for each in found["details"]], found["more"]) == ([title], 0)
        assert (await call("list_analyses", query="q3 costs"))["analysis_ids"] == []

        for _ in range(20):
            call.store.create(title="half \ud83d")
        found = await call("list_analyses")
        assert (len(found["details"]), found["more"]) == (20, 6)
        assert (await call("list_analyses", query="half", limit=15))["more"] == 5
        with pytest.raises(ToolFailed, match="limit must be 1 or more"):
            await call("list_analyses", limit=-1)


async def test_a_bad_title_is_explained_and_costs_no_session(lab):
    async with lab(max_sessions=1) as call:
        first = await call("create_analysis")
        for title, words in {"x" * 201: "has 201", "a\nb": "line break"}.items():
            with pytest.raises(ToolFailed, match=f"up to 200 characters.*{words}"):
                await call("create_analysis", title=title)
        assert (await call("list_analyses"))["analysis_ids"] == [first["analysis_id"]]


ENDING = "To make room, ask the user which analysis can go, and call end_analysis."
LISTING = f"{ENDING} To see them, call list_analyses."
OWN = "You may have 1 analysis at most. Nothing was changed."
COMMON = "This server has no room for another analysis. Nothing was changed."
FULL = {"max_sessions": 1, "when_full": "refuse"}


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"quota": Quota(max_sessions=1)}, f"{OWN} {LISTING}"),
        ({"quota": Quota(max_sessions=1), "tools": ["create", "end"]}, f"{OWN} {ENDING}"),
        ({"quota": Quota(max_sessions=1), "tools": ["create", "list"]}, f"{OWN} Tell the user."),
        (FULL, f"{COMMON} {LISTING} There may be room later."),
        (FULL | {"owner": None}, f"{COMMON} {ENDING} There may be room later."),
    ],
    ids=["quota", "no list", "no end", "server", "anonymous"],
)
async def test_at_a_cap_the_model_is_told_what_is_full_and_what_it_can_do(lab, options, told):
    async with lab(**options) as call:
        mine = await call("create_analysis")
        with pytest.raises(ToolFailed) as caught:
            await call("create_analysis")
        assert str(caught.value).endswith(told)
        if "tools" not in options and "owner" not in options:
            with pytest.raises(ToolFailed, match=told):
                await call("fork_analysis", **mine)
        assert await call("view", **mine) == "empty"


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"quota": Quota(max_bytes=1000)}, "Your analyses may hold 1,000 bytes together"),
        ({"max_total_bytes": 1000}, "This server's storage for analyses is full"),
    ],
    ids=["quota", "server"],
)
async def test_every_way_of_passing_a_bound_on_bytes_is_told_alike(lab, options, told):
    async with lab(**options) as call:
        mine = await call("create_analysis")
        await call("add", item="a" * 600, **mine)
        for tool in ("add", "upload", "by_hand"):
            with pytest.raises(ToolFailed, match=f"{told}.*{LISTING}"):
                await call(tool, item="b" * 700, **mine)
        assert await call("view", **mine) == "a" * 600
        await call("end_analysis", **mine)
        await call("add", item="b" * 700, **await call("create_analysis"))
