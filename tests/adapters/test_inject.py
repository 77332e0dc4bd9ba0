from __future__ import annotations

import asyncio
import functools
import inspect
import sys
import threading
from typing import Annotated

import pytest
from attrs import define
from support.processes import on, single_server
from support.toy import LOCAL, STRANGER, Refused, Shop, ToyAdapter

from sessionkit import (
    BackendError,
    Session,
    SessionConfig,
    SessionStore,
    current_session,
    generate_key,
    require,
)
from sessionkit.adapters import Caller


@pytest.fixture
def shop():
    return Shop(SessionStore())


def only_session(shop):
    (info,) = shop.store.list_sessions()
    return shop.store.snapshot(info.session_id)


async def in_a_task_group():
    async def load():
        require(None, "Call load first.")

    async with asyncio.TaskGroup() as group:
        group.create_task(load())


class CallToolResult:
    is_error = True


class InputRequiredResult:
    pass


def test_the_signature_has_the_tools_own_arguments_a_context_and_the_id(shop, caplog):
    @define
    class Local:
        pass

    def tool(
        first: Annotated[int, "kept"],
        session: Session[Local],
        ctx: Caller,
        last: Local | None = None,
    ) -> Local:
        """Words for the model."""

    injected = shop.sessions.inject(tool)
    assert list(inspect.signature(injected).parameters) == ["first", "ctx", "last", "session_id"]
    hints = injected.__annotations__
    assert (hints["first"], hints["last"], hints["return"]) == (
        Annotated[int, "kept"],
        Local | None,
        Local,
    )
    assert (injected.plain, injected.__name__, injected.__doc__) == (
        tool,
        "tool",
        "Words for the model.",
    )
    assert "tool expects Session[Local]" in caplog.text


def generator():
    yield


async def async_generator():
    yield


def clashing(session_id: str): ...


def twice(one: Session, two: Session): ...


def unresolved(value: Missing): ...  # noqa: F821


@pytest.mark.parametrize(
    ("tool", "complaint"),
    [
        (generator, "generator"),
        (async_generator, "generator"),
        (clashing, "session_id"),
        (twice, "Keep one"),
        (functools.wraps(generator)(lambda: generator()), "generator"),
        (lambda session: None, "annotate"),
        (lambda item, /: None, "positional-only"),
        (unresolved, "value"),
        (True, "takes a function"),
    ],
)
def test_a_tool_that_cannot_work_is_a_type_error_at_import(shop, tool, complaint):
    with pytest.raises(TypeError, match=complaint):
        shop.sessions.inject(tool)


async def test_a_direct_call_points_to_plain(shop):
    with pytest.raises(TypeError, match=r"add\.plain"):
        await shop.tools["add"](item="tea")


async def test_methods_and_wrapped_tools_run_inside_the_block(shop):
    def logged(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    class Tools:
        @shop.sessions.inject
        @logged
        async def note(self, text: str):
            await asyncio.sleep(0)
            current_session().state["note"] = text

    await shop(Tools().note, LOCAL, text="hello")
    assert only_session(shop).state == {"note": "hello"}


@pytest.mark.parametrize(
    ("ending", "raised", "errors"),
    [
        (lambda: 1 / 0, ZeroDivisionError, 1),
        (lambda: next(iter(())), RuntimeError, 1),
        (lambda: require(None, "Call load first."), Refused, 1),
        (in_a_task_group, Refused, 1),
        (lambda: current_session().state.update(live=object()), Refused, 1),
        (CallToolResult, None, 1),
        (InputRequiredResult, None, 0),
    ],
)
async def test_a_call_that_does_not_succeed_rolls_back_and_is_counted(shop, ending, raised, errors):
    @shop.sessions.inject
    def tool(session: Session):
        session.state["items"].clear()
        return ending()

    await shop("add", LOCAL)
    (outcome,) = await asyncio.gather(shop(tool, LOCAL), return_exceptions=True)
    assert type(outcome) is (raised or ending)
    found = only_session(shop)
    assert (found.state, found.counters["tool_calls"], found.counters.get("tool_errors", 0)) == (
        {"items": ["tea"]},
        2,
        errors,
    )


async def test_new_hands_out_a_handle_and_takes_it_back_on_failure():
    sessions = ToyAdapter(SessionStore(), noun="cart")

    @sessions.inject(new=True)
    def start(share: int, session: Session):
        session.state["part"] = 1 / share
        return session.id

    assert "cart_id" not in inspect.signature(start).parameters
    with pytest.raises(ZeroDivisionError):
        await start(0, sessionkit_context=STRANGER)
    assert sessions.store.session_count() == 0
    with sessions.open(STRANGER, await start(1, sessionkit_context=STRANGER)) as session:
        assert session.state == {"part": 1}
    with pytest.raises(Refused, match="Call start, and pass the cart_id"):
        await sessions.inject(lambda: None)(sessionkit_context=STRANGER)


@single_server
@pytest.mark.parametrize("times", [1, 5])
async def test_a_cancelled_def_tool_keeps_the_block_until_its_thread_ends(make, times):
    shop, started, may_end = Shop(make()), threading.Event(), threading.Event()

    @shop.sessions.inject
    def slow(session: Session):
        started.set()
        may_end.wait(20)
        session.state["items"] = ["late"]

    @shop.sessions.inject(timeout=0)
    async def impatient(): ...

    @shop.sessions.inject(readonly=True)
    async def look(session: Session):
        return session.state

    call = asyncio.create_task(shop(slow, LOCAL))
    await asyncio.to_thread(started.wait)
    for _ in range(times):
        call.cancel()
        for _ in range(5):
            await asyncio.sleep(0)
        with pytest.raises(Refused, match="in use"):
            await shop(impatient, LOCAL)
        assert await shop(look, LOCAL) == {}
    may_end.set()
    with pytest.raises(asyncio.CancelledError):
        await call
    await shop(impatient, LOCAL)
    assert await shop(look, LOCAL) == {}


async def test_a_def_tool_that_opens_its_own_session_is_told_at_once():
    shop = Shop(SessionStore(SessionConfig(lock_timeout=float("inf"))))
    with pytest.raises(Refused, match="wait for itself"):
        await shop(shop.sessions.inject(lambda: shop.store.delete(current_session().id)), LOCAL)


async def test_backend_details_go_to_the_log(shop, caplog):
    @shop.sessions.inject
    async def tool():
        raise BackendError("Cannot use /srv/carts.db")

    with pytest.raises(Refused, match="storage is unavailable") as caught:
        await shop(tool, LOCAL)
    assert "/srv" in caplog.text and "/srv" not in str(caught.value)


@on("sqlite")
async def test_the_end_tool_works_on_damaged_state(make, place):
    shop = Shop(make())
    handle = await shop.create(LOCAL)
    place.set_state(handle, b"{")
    with pytest.raises(Refused, match="call end_session"):
        await shop("add", LOCAL, session_id=handle)
    assert await shop("end_session", LOCAL, session_id=handle) == {"ended": True}


@on("sqlite")
@pytest.mark.parametrize(("written_with", "read_with"), [("a", ""), ("a", "b"), ("", "a")])
async def test_wrong_keys_do_not_tell_the_model_to_end_its_session(make, written_with, read_with):
    keys = {"a": [generate_key()], "b": [generate_key()], "": None}
    before = Shop(make(encryption_keys=keys[written_with]))
    handle = await before.create(LOCAL)
    await before("add", LOCAL, session_id=handle)
    with pytest.raises(Refused, match=r"encryption_keys|allow_plain") as caught:
        await Shop(make(encryption_keys=keys[read_with]))("add", LOCAL, session_id=handle)
    assert "end_session" not in str(caught.value)


@pytest.mark.parametrize(
    ("ttl", "words"),
    [(86400, "24 hours"), (60, "1 minute "), (90, "90 seconds"), (0, "not expire")],
)
def test_the_create_tool_states_the_idle_time(ttl, words):
    assert words in Shop(SessionStore(SessionConfig(ttl=ttl))).tools["create_session"].__doc__


def lookup(table: dict, key: Caller | None, mode: CallToolResult):
    """Words for the model."""


def test_a_partial_keeps_its_name_and_annotations_mean_what_they_meant_where_written(shop):
    CallToolResult = int
    injected = shop.sessions.inject(functools.partial(lookup, {}))
    assert (injected.__name__, injected.__doc__) == ("lookup", "Words for the model.")
    assert injected.__annotations__["mode"] not in (CallToolResult, "CallToolResult")


def priced(item: str, session: Session, region: str = "us"):
    return f"{item} in {region}"


class Till:
    region = "eu"

    def priced(self, item: str, session: Session):
        return priced(item, session, self.region)


@pytest.mark.parametrize(
    "bound",
    [
        functools.partial(priced, region="eu"),
        functools.update_wrapper(functools.partial(priced, region="eu"), priced),
        functools.update_wrapper(functools.partial(Till.priced, Till()), Till.priced),
        Till().priced,
    ],
)
async def test_partials_and_methods_keep_what_they_are_bound_to(shop, bound):
    injected = shop.sessions.inject(bound)
    # A framework fills in the defaults that it finds in the signature.
    arguments = inspect.signature(injected).bind(item="tea", sessionkit_context=LOCAL)
    arguments.apply_defaults()
    assert await injected(**arguments.arguments) == injected.plain("tea", None) == "tea in eu"


async def test_a_method_that_is_injected_in_its_class_is_bound_like_any_other(shop):
    class Branch(Till):
        priced = shop.sessions.inject(Till.priced)

    branch = Branch()
    assert inspect.iscoroutinefunction(branch.priced)
    assert next(iter(inspect.signature(branch.priced).parameters)) == "item"
    assert {
        await shop(branch.priced, LOCAL, item="tea"),
        branch.priced.plain("tea", None),
        branch.priced.plain(branch, "tea", None),
        Branch.priced.plain(branch, "tea", None),
    } == {"tea in eu"}


def test_a_decorator_above_inject_passes_the_annotations_on(shop):
    injected = shop.sessions.inject(priced)
    logged = functools.wraps(injected)(lambda **arguments: injected(**arguments))
    assert logged.__annotations__.keys() == inspect.signature(logged).parameters.keys()


async def test_the_state_class_may_be_defined_after_the_tool(shop):
    hint = "Session[Later]" if sys.version_info >= (3, 14) else "'Session[Later]'"
    names = {"Session": Session}
    source = f"def tool(session: {hint}) -> bool: return session.is_blank"
    exec(compile(source, "tool", "exec", dont_inherit=True), names)
    assert await shop(shop.sessions.inject(names["tool"]), LOCAL) is True


def test_an_adapter_without_hooks_says_that_it_cannot_attach(shop):
    class Server: ...

    with pytest.raises(NotImplementedError, match="inject"):
        shop.sessions.attach(Server())
