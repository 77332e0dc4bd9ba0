"""Random calls, compared with a model that is too simple to be wrong."""

import itertools
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.parts import misfits
from support.processes import every_backend

from sessionkit import MissingState, SessionNotFound, Stats, Usage
from sessionkit.testing import ManualClock

owners = st.sampled_from([None, "ann", "bob"])
lifetimes = st.sampled_from([None, 0, 4, 20])
keys = st.tuples(owners, st.sampled_from("abc"))
texts = st.text("xé", max_size=4)
small = st.integers(0, 3)
moves = st.tuples(
    st.sampled_from([None, "undo", "rewind"]),
    st.integers(1, 3),
    st.sampled_from(["change", "change", "commit", "fail"]),
)


class Revisions:
    """One session's. Each is its parent, and a number that is in the state and in a blob."""

    def __init__(self, depth, n=0):
        self.depth, self.numbers = depth, itertools.count(1)
        self.kept, self.current = {0: (None, n)}, 0

    @property
    def n(self):
        return self.kept[self.current][1]

    def add(self, n):
        parent, self.current = self.current, next(self.numbers)
        self.kept[self.current] = parent, n
        self.kept = dict(list(self.kept.items())[-self.depth - 1 :])

    def before(self, steps):
        number = self.current
        for _ in range(steps):
            number = self.kept[number][0] if number in self.kept else None
        return number


class Model:
    def __init__(self, clock, bounds):
        self.clock, self.ttl, self.max_age = clock, bounds["ttl"], bounds["max_age"]
        self.cap, self.owner_cap = bounds["max_sessions"], bounds["max_sessions_per_owner"]
        self.max_turns = bounds["max_turns_per_session"]
        self.max_chars = bounds["max_history_chars"]
        self.depth = bounds["undo_depth"]
        self.sessions, self.endings, self.totals = {}, {}, Counter()

    def is_expired(self, session):
        ttl = self.ttl if session.ttl is None else session.ttl
        is_idle = 0 < ttl < self.clock() - session.active
        return not session.pins and (is_idle or 0 < self.max_age < self.clock() - session.born)

    def expired(self):
        return [key for key, each in self.sessions.items() if self.is_expired(each)]

    def end(self, key, reason):
        del self.sessions[key]
        self.endings[key] = reason
        self.totals[reason] += 1

    def is_too_old(self, key):
        """Whether only open blocks keep it, so that no further one may begin."""
        session = self.sessions.get(key)
        return bool(session and session.pins) and 0 < self.max_age < self.clock() - session.born

    def find(self, key, create):
        if key in self.expired():
            self.end(key, "expired")
        if create and key not in self.sessions:
            times = {"active": self.clock(), "born": self.clock(), "ttl": None}
            self.sessions[key] = SimpleNamespace(turns=[], numbers=itertools.count(), pins=0)
            vars(self.sessions[key]).update(times, is_provisional=True)
            self.sessions[key].revisions = Revisions(self.depth)
            self.totals["created"] += 1
        return self.sessions.get(key)

    def opened(self, key):
        session = self.sessions[key] = self.sessions.pop(key)
        session.active = max(session.active, self.clock())
        return session

    def rolled_back(self, key, may_go):
        """A block that fails evicts nothing, so a session that it started in a full store goes."""
        self.opened(key).is_provisional = False
        owned = [each for each in self.sessions if each[0] == key[0]] if key[0] else []
        if may_go and (0 < self.cap < len(self.sessions) or 0 < self.owner_cap < len(owned)):
            del self.sessions[key]  # How the one before it ended is still known.
            self.totals["created"] -= 1

    def written(self, key):
        session = self.opened(key)
        session.is_provisional = False
        for each in self.expired():
            self.end(each, "expired")
        while 0 < self.max_turns < len(session.turns) or 0 < self.max_chars < sum(
            len(q) for _, q in session.turns
        ):
            session.turns.pop(0)
        if key[0]:
            self.evict(key, self.owner_cap, [key[0]])
        for owner in ("ann", "bob") if self.is_over(self.cap, [None, "ann", "bob"]) else ():
            self.evict(key, self.owner_cap, [owner])
        self.evict(key, self.cap, [None, "ann", "bob"])

    def is_over(self, cap, owners):
        counted = [key for key, each in self.sessions.items() if not each.is_provisional]
        return 0 < cap < sum(key[0] in owners for key in counted)

    def evict(self, written, cap, owners):
        while self.is_over(cap, owners):
            anonymous = sum(key[0] is None for key in self.sessions)
            among = [None] if None in owners and 0 < self.owner_cap < anonymous else owners
            free = [key for key, each in self.sessions.items() if key[0] in among and not each.pins]
            if free[:1] in ([], [written]):
                return
            self.end(free[0], "evicted")


@every_backend
def test_the_store_behaves_like_the_model(stores, place):
    runs = itertools.count()

    class Machine(RuleBasedStateMachine):
        @initialize(
            cap=small,
            owner_cap=small,
            turns=small,
            chars=st.sampled_from([0, 6]),
            ttl=st.sampled_from([0, 10]),
            max_age=st.sampled_from([0, 0, 15]),
            depth=st.sampled_from([3, 1, 0]),
        )
        def start(self, cap, owner_cap, turns, chars, ttl, max_age, depth):
            bounds = {
                "max_sessions": cap,
                "max_sessions_per_owner": owner_cap,
                "max_turns_per_session": turns,
                "undo_depth": depth,
            }
            bounds |= {"max_history_chars": chars, "ttl": ttl, "max_age": max_age}
            self.clock, self.readers = ManualClock(), []
            self.store = stores(
                clock=self.clock, namespace=f"{place.namespace}/{next(runs)}", **bounds
            )
            self.model = Model(self.clock, bounds)
            self.values = itertools.count(1)

        def change(self, session):
            n = session.state["n"] = next(self.values)
            session.blobs.put("n", bytes(n))
            return n

        def seen_in(self, session):
            n = session.state.get("n", 0)
            assert (session.blobs.read("n") if session.blobs.sizes() else b"") == bytes(n)
            return n

        def picked(self, index):
            """The key of a session that can be opened, if there is one."""
            model = self.model
            usable = [key for key in model.sessions if not model.is_too_old(key)]
            usable = [key for key in usable if key not in model.expired()]
            return usable[-1 - index % len(usable)] if usable else None

        def teardown(self):
            if hasattr(self, "store"):
                while self.readers:
                    self.unpin()
                self.store.close()

        @rule(seconds=st.sampled_from([-7, 1, 5, 10, 11]))
        def advance(self, seconds):
            self.clock.advance(seconds)

        @rule(key=keys, text=texts)
        def record(self, key, text):
            if self.model.is_too_old(key):
                with pytest.raises(SessionNotFound):
                    self.store.for_owner(key[0]).record(key[1], text, "")
                return
            session = self.model.find(key, True)
            session.turns.append((next(session.numbers), text))
            self.model.written(key)
            assert self.store.for_owner(key[0]).record(key[1], text, "") == (
                len(session.turns) - 1,
                len(session.turns),
            )

        @rule(
            key=keys,
            text=texts,
            create=st.booleans(),
            ending=st.sampled_from(["commit", "fail", "clear", "delete"]),
        )
        def block(self, key, text, create, ending):
            opening = self.store.for_owner(key[0]).open(key[1], create=create)
            if self.model.is_too_old(key):
                with pytest.raises(SessionNotFound), opening:
                    pass
                return
            if (expected := self.model.find(key, create)) is None:
                with pytest.raises(SessionNotFound) as caught, opening:
                    pass
                assert caught.value.reason == self.model.endings.get(key, "unknown")
                return
            if expected.pins and ending == "delete":
                ending = "commit"
            is_new = expected.is_provisional and not expected.pins
            with pytest.raises(OSError) if ending == "fail" else ExitStack(), opening as session:
                if ending == "fail":
                    self.change(session)
                    raise OSError
                if ending == "clear":
                    session.clear()
                    expected.turns = []
                expected.revisions.add(self.change(session))
                session.record(text, "")
                expected.turns.append((next(expected.numbers), text))
                if ending == "delete":
                    session.delete()
            if ending == "delete":
                self.model.end(key, "deleted")
            elif ending == "fail":
                self.model.rolled_back(key, is_new)
            else:
                self.model.written(key)

        @rule(index=st.integers(0, 1), moves=st.lists(moves, min_size=1, max_size=5))
        def edit_and_go_back(self, index, moves):
            if (key := self.picked(index)) is None:
                return
            expected = self.model.sessions[key].revisions
            for call, argument, then in moves:
                if self.model.is_too_old(key):
                    return
                opening = self.store.for_owner(key[0]).open(key[1])
                with pytest.raises(OSError) if then == "fail" else ExitStack(), opening as session:
                    parents = {each.number: each.parent for each in session.revisions()}
                    assert parents == {number: each[0] for number, each in expected.kept.items()}
                    number = expected.before(argument)
                    if call == "rewind":
                        number = argument = max(expected.kept) + 1 - argument
                    if call and number in expected.kept:
                        getattr(session, call)(argument)
                    else:
                        if call:
                            with pytest.raises(MissingState):
                                getattr(session, call)(argument)
                        number = expected.current
                    assert session.revision == number
                    assert self.seen_in(session) == expected.kept[number][1]
                    if then == "fail":
                        raise OSError
                    expected.current = number
                    if then == "change":
                        expected.add(self.change(session))
                self.model.rolled_back(key, False) if then == "fail" else self.model.written(key)

        @rule(owner=owners, ttl=lifetimes)
        def create(self, owner, ttl):
            key = (owner, self.store.for_owner(owner).create(ttl=ttl))
            self.model.find(key, True).ttl = ttl
            self.model.written(key)

        @rule(key=keys, ttl=lifetimes)
        def assign_ttl(self, key, ttl):
            if self.model.is_too_old(key):
                return
            expected = self.model.find(key, True)
            with self.store.for_owner(key[0]).open(key[1]) as session:
                session.ttl = expected.ttl = ttl
            self.model.written(key)

        @rule(key=keys, oldest=st.booleans())
        def fork(self, key, oldest):
            view = self.store.for_owner(key[0])
            if self.model.is_too_old(key):
                return
            if (source := self.model.find(key, False)) is None:
                with pytest.raises(SessionNotFound):
                    view.fork(key[1])
                return
            number = min(source.revisions.kept) if oldest else source.revisions.current
            forked = (key[0], view.fork(key[1], revision=number if oldest else None))
            copy = self.model.find(forked, True)
            copy.turns = source.turns.copy()
            copy.revisions = Revisions(self.model.depth, source.revisions.kept[number][1])
            copy.ttl, copy.born = source.ttl, source.born
            source.pins += 1
            self.model.written(forked)
            source.pins -= 1

        @rule(key=keys)
        def pin(self, key):
            if self.model.is_too_old(key):
                return
            stack = ExitStack()
            session = stack.enter_context(self.store.for_owner(key[0]).open(key[1], readonly=True))
            expected = self.model.find(key, True)
            self.readers.append((key, stack, session, expected.revisions.n))
            expected.pins += 1
            self.model.opened(key)

        @precondition(lambda self: self.readers)
        @rule()
        def unpin(self):
            key, stack, session, n = self.readers.pop(0)
            with stack:
                assert self.seen_in(session) == n
            self.model.sessions[key].pins -= 1
            self.model.written(key)

        @rule(key=keys)
        def delete(self, key):
            session = self.model.find(key, False)
            if not (session and session.pins):
                assert self.store.for_owner(key[0]).delete(key[1]) == bool(session)
                if session:
                    self.model.end(key, "deleted")

        @rule()
        def prune(self):
            expired = self.model.expired()
            assert self.store.prune() == len(expired)
            for key in expired:
                self.model.end(key, "expired")

        @invariant()
        def agree(self):
            model, expired = self.model, self.model.expired()
            live = [key for key in reversed(model.sessions) if key not in expired]
            assert [(each.owner, each.session_id) for each in self.store.list_sessions()] == live
            totals = {name: model.totals[name] for name in ("created", "evicted", "deleted")}
            assert self.store.stats() == Stats(
                sessions=len(live), expired=model.totals["expired"] + len(expired), **totals
            )
            assert not list(misfits(self.store))
            if not expired:
                sizes = [each.size for each in self.store.list_sessions()]
                assert self.store.usage() == Usage(sessions=len(sizes), bytes=sum(sizes))
            for key in live:
                found, expected = self.store.for_owner(key[0]).snapshot(key[1]), model.sessions[key]
                assert [(turn.number, turn.question) for turn in found.turns] == expected.turns
                assert (found.state.get("n", 0), found.last_active.timestamp()) == (
                    expected.revisions.n,
                    expected.active,
                )

    # Shrinking a failure would take minutes, and thirty steps can be read as they are.
    quick = settings(max_examples=30, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(Machine, settings=quick)
