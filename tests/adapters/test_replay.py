"""Which calls count as repeats, and how long their results are kept."""

import asyncio

import pytest
from support.processes import every_backend
from support.toy import Refused, Shop

from sessionkit import Session, SessionStore
from sessionkit.adapters import Caller, by_name
from sessionkit.testing import restart


def sent(call_id, key="callId"):
    return Caller(local=True, meta={key: call_id})


@pytest.fixture
def shop(clock):
    return Shop(SessionStore(clock=clock), replay=True)


@every_backend
async def test_the_last_32_results_are_kept_for_ten_minutes_on_any_worker(make, clock):
    first, second = (Shop(make(), replay=True, identify=[by_name]) for _ in range(2))
    assert [await first("add", sent(number)) for number in range(1, 34)] == list(range(1, 34))
    restart(first.store)
    clock.advance(600)
    for shop in (first, second):
        assert [await shop("add", sent(number)) for number in (2, 17, 33)] == [2, 17, 33]
    assert first.store.snapshot("default").counters == {"tool_calls": 33}
    assert await second("add", sent(1)) == 34
    clock.advance(1)
    assert [await first("add", sent(number)) for number in (33, 1)] == [35, 34]


@pytest.mark.parametrize("key", ["claudecode/toolUseId", "callId", "idempotencyKey"])
async def test_parallel_repeats_are_applied_once(shop, key):
    assert await asyncio.gather(*(shop("add", sent("a", key)) for _ in range(5))) == [1] * 5


async def test_a_repeat_has_the_same_session_id_tool_and_arguments(shop):
    @shop.sessions.inject
    async def other(session: Session, item: str = "tea"):
        return "other"

    assert await shop("add", sent("a"), item="tea") == 1
    assert await shop("add", sent("a"), item="jam") == 2
    assert await shop("add", sent("b"), item="tea") == 3
    assert await shop(other, sent("a"), item="tea") == "other"
    handle = shop.store.create({"items": ["x"] * 9})
    for spelling in (handle, f" {handle.upper()}"):
        assert await shop("add", sent("a"), item="tea", session_id=spelling) == 10


@pytest.mark.parametrize(
    "caller", [sent(""), sent(None), sent(True), sent("1", "vscode.requestId")]
)
async def test_a_call_without_an_id_runs_again(shop, caller):
    assert [await shop("add", caller) for _ in range(2)] == [1, 2]


@pytest.mark.parametrize(
    ("call_id", "second"),
    [
        *((each, 1) for each in ("toolu_01A09q90qw90lq917835lq9", "call_Hx3aT9vQm2LpZr8KbW4yNe6d")),
        *((each, 1) for each in ("7d444840-9dc0-41d1-b245-5ffdce74fad2", "D681PevKs")),
        *((each, 2) for each in ("call_0", "call_000000000001", "functions.list_directory:0", 7)),
        ("listDirectoryContents:12", 2),
    ],
)
async def test_by_default_only_an_id_that_looks_random_marks_a_repeat(call_id, second):
    shop, off = Shop(SessionStore()), Shop(SessionStore(), replay=False)
    assert [await each("add", sent(call_id)) for each in (shop, shop, off, off)] == [
        1,
        second,
        1,
        2,
    ]


async def test_replay_can_take_its_ids_from_a_function():
    caller = Caller(local=True, headers={"Idempotency-Key": "k"}, meta={"callId": "1"})
    off = Shop(SessionStore())
    own = Shop(SessionStore(), replay=lambda caller: caller.headers.get("idempotency-key"))
    assert [await shop("add", caller) for shop in (off, off, own, own)] == [1, 2, 1, 1]
    assert [await own("add", sent("1")) for _ in range(2)] == [2, 3]


async def test_failed_read_only_creating_and_ending_calls_run_again(shop):
    runs = []

    async def tool(session: Session, action: str = ""):
        runs.append(action)
        if action == "cannot commit":
            session.state["live"] = object()
        if action == "end":
            session.delete()
        assert action != "fail"

    inject = shop.sessions.inject
    for _ in range(2):
        for action in ("fail", "cannot commit"):
            with pytest.raises((AssertionError, Refused)):
                await shop(inject(tool), sent("a"), action=action)
        await shop(inject(readonly=True)(tool), sent("a"))
    for _ in range(2):
        await shop(inject(tool), sent("a"), action="end")
    for _ in range(2):
        await shop(inject(new=True)(tool), sent("a"))
    assert len(runs) == 10
    assert await shop.create(sent("a")) != await shop.create(sent("a"))


async def test_clear_drops_the_results_but_for_its_own(shop):
    @shop.sessions.inject
    async def clear(session: Session):
        session.clear()

    assert [await shop("add", sent(each)) for each in "ab"] == [1, 2]
    await shop(clear, sent("c"))
    assert await shop("add", sent("b")) == 1
    await shop(clear, sent("c"))
    assert await shop("add", sent("d")) == 2


@pytest.mark.parametrize("result", [object(), (1, 2), {1: 2}, "x" * 65_536, iter([1])], ids=type)
async def test_the_repeat_of_what_cannot_be_kept_is_told_that_it_took_effect(shop, result):
    tool = shop.sessions.inject(lambda: result)
    assert await shop(tool, sent("a")) is result
    with pytest.raises(Refused, match="already took effect"):
        await shop(tool, sent("a"))
    assert shop.store.snapshot(shop.store.list_sessions()[0].session_id).counters == {
        "tool_calls": 1
    }


async def test_any_text_survives(shop):
    results = [{"text": "\ud800 \0 \u00ff", "big": 10**30}, "second"]
    tool = shop.sessions.inject(lambda: results.pop(0))
    assert await shop(tool, sent("\udfff")) == await shop(tool, sent("\udfff"))


async def test_a_fork_has_no_results(shop):
    handle = shop.store.create()
    await shop("add", sent("a"), session_id=handle)
    assert await shop("add", sent("a"), session_id=shop.store.fork(handle)) == 2


@pytest.fixture
def add_slowly(shop):
    @shop.sessions.inject(readonly=True)
    async def add_slowly(session: Session, outcome: str = "done"):
        for step in ("begun", "finished"):
            await asyncio.sleep(0)
            async with session.edit() as latest:
                latest.state.setdefault("items", []).append(step)
        if outcome == "fails":
            raise OSError
        return type("InputRequiredResult", (), {})() if outcome == "asks" else outcome

    return add_slowly


async def test_the_edits_of_a_read_only_tool_are_applied_once(shop, add_slowly):
    calls = (shop(add_slowly, sent("a")) for _ in range(2))
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        assert outcome == "done" or "already took effect" in str(outcome)
    assert await shop(add_slowly, sent("a")) == "done"
    with pytest.raises(OSError):
        await shop(add_slowly, sent("b"), outcome="fails")
    with pytest.raises(Refused, match="already took effect"):
        await shop(add_slowly, sent("b"), outcome="fails")
    assert await shop("add", sent("c")) == 2 + 2 + 1


async def test_a_read_only_tool_that_edits_and_then_asks_runs_again(shop, add_slowly):
    for _ in range(2):
        await shop(add_slowly, sent("a"), outcome="asks")
    assert await shop("add", sent("b")) == 2 + 2 + 1
