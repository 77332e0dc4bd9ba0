"""Who gets which session, with plain `Caller` values."""

import inspect
import random
import re
import string
import uuid
from functools import partial
from types import SimpleNamespace

import pytest
from support.toy import LOCAL, STRANGER, Refused, Shop, ToyAdapter, signed_in

from sessionkit import (
    InvalidSessionId,
    Reason,
    Session,
    SessionConfig,
    SessionNotFound,
    SessionStore,
)
from sessionkit.adapters import (
    Caller,
    by_conversation,
    by_handle,
    by_name,
    by_project,
    by_transport,
    by_user,
    token_owner,
)
from sessionkit.testing import reset, restart

LONG = "0123456789abcdef"
NIL = str(uuid.UUID(int=0))
ANN, BOB = signed_in("ann"), signed_in("bob")


@pytest.fixture
def shop(clock):
    return Shop(SessionStore(SessionConfig(max_sessions=3, ttl=60), clock=clock))


async def counts(shop, *callers, **arguments):
    return [await shop("add", caller, **arguments) for caller in callers]


async def refusal(shop, tool, caller, **arguments):
    before = shop.store.stats().created
    with pytest.raises(Refused) as caught:
        await shop(tool, caller, **arguments)
    assert shop.store.stats().created == before
    return str(caught.value)


@pytest.mark.parametrize("spelling", ["{}", " {}\n", '"{}"', "`{}`", "' {} '", "\u201c{}\u201d"])
async def test_a_handle_is_forgiven_its_wrapping_and_case(shop, spelling):
    handle = await shop.create(STRANGER)
    await shop("add", STRANGER, session_id=spelling.format(handle.upper()))
    assert shop.store.snapshot(handle).state == {"items": ["tea"]}


@pytest.mark.parametrize("blank", [None, "", "  ", "null", "None", "UNDEFINED", '""', "'null'"])
async def test_a_blank_handle_counts_as_not_given(shop, blank):
    assert await counts(shop, LOCAL, LOCAL, session_id=blank) == [1, 2]
    assert "Call create_session" in await refusal(shop, "add", STRANGER, session_id=blank)


@pytest.mark.parametrize("tool", ["add", "end_session"])
async def test_any_other_text_than_a_live_handle_says_what_happened_and_what_to_call(
    shop, clock, tool
):
    evicted, expired, ended, _ = [await shop.create(LOCAL) for _ in range(4)]
    assert await shop("end_session", LOCAL, session_id=ended) == {"ended": True}
    clock.advance(61)
    shop.store.record("default", "q", "a")
    cases = {evicted: "evicted", expired: "expired", ended: "deleted", "ses_" + LONG * 2: "unknown"}
    for text, complaint in (
        cases | dict.fromkeys([expired[:-3], "default", "@user:me"], "cut off or made up")
    ).items():
        told = await refusal(shop, tool, LOCAL, session_id=text)
        assert complaint in told and "Call create_session" in told
    assert "must be text" in await refusal(shop, tool, LOCAL, session_id=7)


async def test_a_caller_who_forgets_their_handle_is_asked_for_it():
    shop = Shop(SessionStore())
    forgetful, other = Caller(transport_id="a"), Caller(transport_id="b")
    with shop.sessions.open(
        forgetful
    ):  # A look before the handle was made leaves an empty session.
        pass
    handles = [await shop.create(forgetful) for _ in range(2)]
    assert await shop("add", other) == 1
    shop = Shop(shop.store)
    for handle in handles:
        for tool in ("add", "end_session"):
            assert "Pass the session_id" in await refusal(shop, tool, forgetful)
        await shop("end_session", forgetful, session_id=handle)
    assert await shop("add", forgetful) == 1
    await shop.create(forgetful)
    assert await shop("add", forgetful) == 2


async def test_the_callers_who_made_handles_are_remembered_within_a_bound(shop):
    for number in range(1100):
        await shop.create(Caller(transport_id=str(number)))
    assert len(shop.sessions._setup.resolver._issued.callers) == 1000


@pytest.mark.parametrize(
    "meta",
    [
        {"openai/session": LONG},
        {"threadId": LONG},
        {"x-codex-turn-metadata": {"thread_id": LONG}},
        {"vscode.conversationId": LONG},
        {"sessionID": LONG * 100},
    ],
)
async def test_a_conversation_keeps_its_session_across_connections(shop, meta):
    callers = [Caller(meta=meta, transport_id=each) for each in "ab"]
    assert await counts(shop, *callers, Caller(meta={"sessionID": LONG * 100 + "!"})) == [1, 2, 1]


@pytest.mark.parametrize("claim", [LONG[:-1], " " * 20, 10**20, {"id": LONG}, None])
async def test_a_guessable_conversation_id_does_not_identify_a_stranger(shop, claim):
    assert "Call create_session" in await refusal(shop, "add", Caller(meta={"threadId": claim}))


@pytest.mark.parametrize("placeholder", ["1", NIL, NIL[:-1] + "1", "default-conversation-id"])
async def test_a_placeholder_is_a_conversation_id_only_for_who_is_signed_in(placeholder):
    shop, meta = Shop(SessionStore(), identify=[by_conversation]), {"threadId": placeholder}
    callers = [signed_in("ann", meta=meta), signed_in("bob", meta=meta)]
    assert await counts(shop, *callers, *callers) == [1, 1, 2, 2]
    for local in (True, False):
        assert "belongs to no" in await refusal(shop, "add", Caller(local=local, meta=meta))


async def test_the_ids_that_hosts_generate_all_count():
    shop, chance = Shop(SessionStore(), identify=[by_conversation]), random.Random(1)
    for _ in range(200):
        letters = "".join(chance.choices(string.ascii_letters + string.digits, k=26))
        for each in (str(uuid.UUID(int=chance.getrandbits(128))), f"ses_{letters}"):
            assert await shop("add", Caller(meta={"threadId": each})) == 1


async def test_a_stranger_can_choose_a_name_that_nobody_could_guess():
    shop, name = Shop(SessionStore(), identify=[by_name]), "7d444840-9dc0-41d1-b245-5ffdce74fad2"
    assert await counts(shop, STRANGER, STRANGER, session_id=name) == [1, 2]
    for weak in (None, NIL, "my-shopping-cart-for-christmas", "MyVeryOwnShoppingCart2026"):
        assert "pass a random UUID" in await refusal(shop, "add", STRANGER, session_id=weak)


async def test_the_first_source_that_answers_wins_and_sources_never_collide():
    def custom(caller):
        return caller.headers.get("x-id")

    sources = (
        by_handle,
        by_conversation,
        by_transport,
        custom,
        lambda caller: caller.meta.get("a"),
        by_user,
        by_project,
    )
    shop = Shop(SessionStore(), identify=(*sources, lambda caller: caller.meta.get("b")))
    callers = [
        Caller(meta={"threadId": LONG}, transport_id=LONG, local=True),
        Caller(transport_id=LONG, headers={"x-id": LONG}),
        Caller(headers={"X-Id": LONG}, local=True),
        Caller(meta={"a": LONG}),
        Caller(meta={"b": LONG}),
        ANN,
        BOB,
        LOCAL,
    ]
    assert await counts(shop, *callers * 2) == [1] * 8 + [2] * 8
    assert all(each.session_id.startswith("@") for each in shop.store.list_sessions())
    assert "create_session" in await refusal(shop, "add", Caller(headers={"x-id": ""}))


async def test_another_user_can_neither_use_nor_end_nor_list_a_session(shop):
    handle = await shop.create(ANN)
    for other in (BOB, signed_in("ann", "https://other.example"), STRANGER, LOCAL):
        for tool in ("add", "end_session"):
            unknown = await refusal(shop, tool, other, session_id="ses_" + LONG * 2)
            assert await refusal(shop, tool, other, session_id=handle) == unknown
    await shop("add", signed_in("ann", transport_id="a"))
    assert (await shop("list_sessions", ANN))["session_ids"] == [handle]
    assert await shop("list_sessions", BOB) == {"session_ids": [], "details": [], "more": 0}
    for anonymous in (STRANGER, LOCAL):
        assert "signed-in" in await refusal(shop, "list_sessions", anonymous)


def test_the_owner_is_issuer_and_subject_and_never_a_claim_of_the_client():
    def owner(**token):
        return token_owner(
            Caller(token=SimpleNamespace(**{"token": "t1", "client_id": "app"} | token))
        )

    assert (
        token_owner(ANN)
        == owner(claims={"iss": "https://id.example", "sub": "ann"})
        == "https://id.example|ann"
    )
    assert token_owner(signed_in("b|c", "a")) != token_owner(signed_in("c", "a|b"))
    assert owner(token="hunter2") not in (owner(), None) and "hunter2" not in owner(token="hunter2")
    assert token_owner(Caller(headers={"authorization": "Bearer ann"}, meta={"sub": "ann"})) is None
    assert "secret" not in repr(signed_in("ann", headers={"authorization": "secret"}))


async def test_an_owner_function_of_ones_own():
    shop = Shop(
        SessionStore(), identify=[by_user], owner=lambda caller: caller.headers.get("x-user")
    )
    callers = [Caller(headers={"x-user": "u" * 600 + each}) for each in "aba"]
    assert await counts(shop, *callers) == [1, 1, 2]
    assert "Sign in" in await refusal(shop, "add", ANN)


async def test_names_are_for_local_and_signed_in_callers():
    shop = Shop(SessionStore(), identify=(by_name, by_transport))
    assert await counts(shop, ANN, BOB, LOCAL, ANN, session_id="Work") == [1, 1, 1, 2]
    assert await counts(shop, LOCAL, session_id="null") + await counts(
        shop, LOCAL, session_id="default"
    ) == [1, 2]
    assert await shop("add", Caller(transport_id="a")) == 1
    assert "Sign in" in await refusal(shop, "add", Caller(transport_id="a"), session_id="Work")
    assert "@" in await refusal(shop, "add", LOCAL, session_id="@transport:a")
    assert "512" in await refusal(shop, "add", LOCAL, session_id="x" * 513)
    assert set(shop.tools) == {"add", "end_session"}


async def test_without_handles_or_names_there_is_no_argument():
    shop = Shop(SessionStore(), identify=[by_project])
    assert "session_id" not in inspect.signature(shop.tools["add"]).parameters
    await shop("add", LOCAL)
    assert [await shop("end_session", LOCAL) for _ in range(2)] == [
        {"ended": True},
        {"ended": False},
    ]
    with pytest.raises(InvalidSessionId), shop.sessions.open(LOCAL, "x"):
        pass


async def test_open_is_the_same_block_for_a_caller(shop):
    handle = await shop.create(ANN)
    with shop.sessions.open(ANN, handle) as session:
        session.state["items"] = ["jam"]
    async with shop.sessions.open(ANN, handle, readonly=True) as session:
        assert (session.owner, session.state) == (token_owner(ANN), {"items": ["jam"]})
    with pytest.raises(SessionNotFound, match="create_session"), shop.sessions.open(BOB, handle):
        pass


async def look_up(caller):
    return "ann"


@pytest.mark.parametrize(
    "options",
    [
        {"noun": "my cart"},
        {"identify": ()},
        {"identify": by_handle},
        {"identify": (by_handle, by_name)},
        {"owner": "ann"},
        {"status": "shop"},
        {"owner": look_up},
        {"identify": [partial(look_up)]},
        {"replay": look_up},
        {"replay": "callId"},
    ],
)
def test_a_bad_adapter_setting_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ToyAdapter(SessionStore(), **options)


@pytest.mark.parametrize(
    "use", [lambda session: session.state.update(n=1), lambda session: session.file("a")]
)
async def test_making_a_handle_takes_no_session_away_that_is_in_use(use):
    with SessionStore() as store:
        shop = Shop(store)
        with shop.sessions.open(LOCAL) as session:
            use(session)
        await shop.create(LOCAL)
        with shop.sessions.open(LOCAL) as session:
            session.clear()
        assert await shop("end_session", LOCAL) == {"ended": True}
        assert "Pass the session_id" in await refusal(shop, "add", LOCAL)


def test_a_provider_counts_only_for_a_token_without_an_issuer():
    assert token_owner(signed_in("1042", None)) == "|1042"
    assert token_owner(signed_in("1042", provider="")) == "https://id.example|1042"
    owners = {token_owner(signed_in("1042", None, provider=each)) for each in ("github", "google")}
    assert (
        len(owners | {token_owner(signed_in("1042", each)) for each in ("github", "@github")}) == 4
    )
    with pytest.raises(InvalidSessionId, match="owner="):
        token_owner(signed_in("1042", None, provider=""))


@pytest.mark.parametrize("forget", [reset, restart])
async def test_a_test_can_make_the_adapter_forget_who_has_a_handle(shop, forget):
    await shop.create(LOCAL)
    forget(shop.store)
    assert await shop("add", LOCAL) == 1


async def test_reads_over_throwaway_connections_store_and_evict_nothing(shop):
    @shop.sessions.inject(readonly=True)
    async def look(session: Session):
        return session.state, session.is_blank

    user = Caller(transport_id="stays")
    await shop("add", user)
    for number in range(100):
        assert await shop(look, Caller(transport_id=str(number))) == ({}, True)
    assert shop.store.stats().created == 1
    assert await shop(look, user) == ({"items": ["tea"]}, False)


async def test_a_read_that_records_or_edits_gets_a_real_session(shop):
    with shop.sessions.open(Caller(transport_id="a"), readonly=True) as session:
        session.record("q", "a")
    with (
        shop.sessions.open(Caller(transport_id="b"), readonly=True) as session,
        session.edit() as s,
    ):
        s.state["items"] = ["jam"]
    assert len(shop.store.history("@transport:a")) == 1
    assert await shop("add", Caller(transport_id="b")) == 2


async def test_a_tool_can_tell_first_use_and_expiry(shop, clock):
    @shop.sessions.inject
    async def news(session: Session):
        return session.is_blank, session.previous_ending

    handle = await shop.create(STRANGER)
    told = [await shop(news, STRANGER, session_id=handle) for _ in range(2)]
    assert told == [(True, None), (False, None)]
    await shop("add", LOCAL)
    clock.advance(61)
    with pytest.raises(Refused, match="has expired"):
        await shop(news, LOCAL)
    assert await shop(news, LOCAL) == (True, Reason.EXPIRED)


@pytest.mark.parametrize("readonly", [False, True])
@pytest.mark.parametrize("ending", ["expired", "evicted"])
async def test_the_first_call_after_a_loss_fails_once_to_say_so(shop, clock, ending, readonly):
    @shop.sessions.inject(readonly=readonly)
    async def look(session: Session):
        return session.state

    user = Caller(transport_id="stays")
    await shop("add", user)
    if ending == "expired":
        clock.advance(61)
    else:
        await counts(shop, *(Caller(transport_id=each) for each in "abc"))
    with pytest.raises(Refused, match=f"{ending}.*Call again"):
        await shop(look, user)
    assert [await shop(look, user), await shop("add", user)] == [{}, 1]
    await shop("end_session", user)
    assert await shop("add", user) == 1


async def test_nobody_is_told_of_the_loss_of_an_empty_session(shop, clock):
    await shop(shop.sessions.inject(lambda: None), LOCAL)
    clock.advance(61)
    assert await shop("add", LOCAL) == 1


@pytest.mark.parametrize(
    "caller", [LOCAL, ANN, Caller(transport_id="a"), Caller(meta={"threadId": LONG})]
)
async def test_by_default_nobody_is_guessed(caller):
    sessions, tools = ToyAdapter(SessionStore()), {}
    sessions.install(tools)
    with pytest.raises(InvalidSessionId, match="Call create_session"), sessions.open(caller):
        pass
    assert sessions.store.session_count() == 0


async def test_an_error_names_only_tools_that_exist(caplog):
    sessions, tools = ToyAdapter(SessionStore()), {}
    add = sessions.inject(lambda: None)

    async def advice(caller):
        with pytest.raises(Refused) as caught:
            await add(sessionkit_context=caller)
        return re.findall(r"\w+_sessions?\b", str(caught.value))

    assert [await advice(ANN) for _ in range(2)] == [[], []]
    assert caplog.text.count("Call sessions.install(server)") == 1
    sessions.install(tools, tools=["create", "list"])
    assert await advice(ANN) == ["create_session", "list_sessions"]
    assert await advice(STRANGER) == ["create_session"]


@pytest.mark.parametrize(("calls", "warnings"), [(1, 1), (2, 0)])
async def test_the_author_is_told_once_when_connections_keep_making_one_call(
    shop, caplog, calls, warnings
):
    for number in range(100):
        await counts(shop, *[Caller(transport_id=str(number))] * calls)
    assert caplog.text.count("leave by_transport out of identify") == warnings


async def test_the_list_tool_describes_each_session(clock, caplog):
    shop = Shop(SessionStore(clock=clock))
    shop.sessions.install(shop.tools, describe=lambda state: f"{len(state['items'])} items")
    empty, full = [await shop.create(ANN) for _ in range(2)]
    clock.advance(60)
    await shop("add", ANN, session_id=full)
    clock.advance(60)
    assert await shop("list_sessions", ANN) == {
        "session_ids": [full, empty],
        "details": [
            {
                "session_id": full,
                "title": None,
                "description": "1 items",
                "last_used": "2026-01-01T00:01:00+00:00",
            },
            {
                "session_id": empty,
                "title": None,
                "description": "(It cannot be described.)",
                "last_used": "2026-01-01T00:00:00+00:00",
            },
        ],
        "more": 0,
    }
    assert "KeyError" in caplog.text
    assert await shop("list_sessions", BOB) == {"session_ids": [], "details": [], "more": 0}


async def test_the_fork_tool_copies_the_callers_own_session():
    shop = Shop(SessionStore())
    shop.sessions.install(shop.tools, tools=["fork"])
    handle = await shop.create(ANN)
    await shop("add", ANN, session_id=handle)
    copy = await shop("fork_session", ANN, session_id=handle)
    assert await counts(shop, ANN, ANN, **copy) == [2, 3]
    assert await shop("add", ANN, session_id=handle) == 2
    assert "is unknown" in await refusal(shop, "fork_session", BOB, session_id=handle)
    assert "nothing to copy" in await refusal(shop, "fork_session", LOCAL)
    await shop("add", LOCAL)
    assert await shop("add", LOCAL, **await shop("fork_session", LOCAL)) == 2
