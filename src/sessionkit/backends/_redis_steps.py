"""Packs each step for its script in `_lua/`, unpacks the reply, and keeps this process's leases alive."""

import json
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec
from urllib.parse import quote

from .._errors import Reason
from .._system._forking import ForkAware, forks
from .._system._resuming import run
from .._system._ticker import Ticker
from ._interface import (
    EXPIRY_BATCH,
    Bounds,
    Census,
    Claim,
    Commit,
    Contents,
    Entry,
    Key,
    Namespace,
    Opened,
    Removed,
    Summary,
    T,
    Tallies,
    damaged,
    new_uid,
    to_bytes,
    to_text,
)

if TYPE_CHECKING:
    from ._redis import RedisBackend

_dumps = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


P = ParamSpec("P")
Command = tuple[str, tuple[bytes, ...]]  # A script's name, and its key and arguments.
Exchange = Generator[
    Command, Any, T
]  # Yields one command and is sent the reply, however that was waited for.


def _step(
    write: "Callable[Concatenate[RedisNamespace, P], Exchange[T]]",
) -> "Callable[Concatenate[RedisNamespace, P], T]":
    """Make a blocking method of an exchange."""

    def step(self: "RedisNamespace", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with closing(write(self, *args, **kwargs)) as exchange:
            return run(exchange, self._backend._run(*next(exchange)))

    vars(step)["exchange"] = write
    return step


def exchange_of(step: Any, arguments: tuple[Any, ...]) -> Exchange[Any] | None:
    return step.exchange(step.__self__, *arguments) if hasattr(step, "exchange") else None


def _pack_key(key: Key) -> str:
    return f"{len(to_bytes(key[0]))}:{key[0]}{key[1]}"


def _unpack_key(packed: bytes) -> Key:
    length, _, rest = packed.partition(b":")
    return to_text(rest[: int(length)]), to_text(rest[int(length) :])


def _pack_entry(entry: Entry) -> bytes:
    first, second, at = entry
    return to_bytes(_dumps([len(first) + len(second or ""), at, first, second]))


def _unpack_entries(part: str, packed: list[bytes]) -> list[Entry]:
    try:
        return [(first, second, int(at)) for _, at, first, second in map(json.loads, packed)]
    except (ValueError, TypeError) as error:
        raise damaged(part) from error


def _unpack_tallies(packed: list[bytes]) -> Tallies:
    try:
        amounts = (
            int(amount) if amount.lstrip(b"-").isdigit() else float(amount)
            for amount in packed[1::2]
        )
        return dict(zip(map(to_text, packed[::2]), amounts, strict=True))
    except ValueError as error:
        raise damaged("tallies") from error


def _unpack_removed(
    key: bytes, uid: bytes, origin: bytes, reason: bytes, state: bytes | None
) -> Removed:
    return Removed(_unpack_key(key), uid.decode(), origin.decode(), Reason(reason.decode()), state)


class RedisNamespace(Namespace, ForkAware):
    def __init__(self, backend: "RedisBackend", name: str, bounds: Bounds) -> None:
        self._backend = backend
        # The braces are a hash tag, which keeps a namespace on one shard of a cluster.
        self._meta = f"sessionkit:{{{quote(to_bytes(name), safe='')}}}:meta".encode()
        self._bounds = _dumps(bounds._asdict()).encode()
        self._has_written = False
        self._lease = round(backend._lease * 1000)
        self._leased: set[Claim] = set()
        # A thread, so that leases outlast a blocked event loop.
        self._renewal = Ticker("leases", self._renew, backend._lease / 4)
        forks.add(self)

    def _after_fork_in_child(self) -> None:
        self._leased = set()

    def _command(self, step: str, *payload: bytes, **request: object) -> Command:
        present = {
            name: value for name, value in request.items() if value is not None
        }  # JSON's null is true in Lua.
        return step, (self._meta, self._bounds, to_bytes(_dumps(present)), *payload)

    def _write(
        self, step: str, *payload: bytes, **request: object
    ) -> Exchange[tuple[list[Any], list[Removed]]]:
        announce = not self._has_written
        gone, *reply = yield self._command(
            step, *payload, nonce=new_uid(), announce=announce, batch=EXPIRY_BATCH, **request
        )
        self._has_written = True
        return reply, [_unpack_removed(*each) for each in gone]

    def _renew(self) -> bool:
        claims = [(_pack_key(claim.key), claim.text) for claim in self._leased.copy()]
        if claims and self._backend._users:
            self._backend._run(*self._command("renew", claims=claims, lease=self._lease))
            return True
        return False

    @_step
    def append(self, key: Key, turn: Entry, now: int) -> Exchange[tuple[int, list[Removed]]]:
        reply, removed = yield from self._write(
            "append", _pack_entry(turn), key=_pack_key(key), now=now
        )
        return reply[0], removed

    @_step
    def acquire(
        self, claim: Claim, queue: bool, probe: bool, now: int
    ) -> Exchange[tuple[Opened | Reason | None, list[Removed]]]:
        # Leased before it is sent: the caller's event loop may be blocked by the time that the reply comes.
        self._leased.add(claim)
        self._renewal.start()
        reply: list[Any] = []
        try:
            request = {
                "create": claim.create,
                "load": claim.load,
                "uid": claim.uid,
                "queue": queue,
                "lease": self._lease,
            }
            reply, removed = yield from self._write(
                "acquire", key=_pack_key(claim.key), claim=claim.text, now=now, **request
            )
        finally:
            if len(reply) <= 1:  # A waiting claim needs no renewal here: each try renews it.
                self._leased.discard(claim)
        if len(reply) == 1:
            return reply[0] and Reason(reply[0].decode()), removed
        uid, origin, created_at, is_new, clears = reply[0].decode().split()
        return Opened(
            uid,
            origin,
            int(created_at),
            is_new == "1",
            int(clears),
            reply[1],
            _unpack_tallies(reply[2]),
        ), removed

    @_step
    def release(
        self, claim: Claim, commit: Commit, now: int
    ) -> Exchange[tuple[Tallies | Reason | None, list[Removed]]]:
        self._leased.discard(claim)
        (outcome,), removed = yield from self._write(
            "release",
            *([] if commit.state is None else [commit.state]),
            *map(_pack_entry, (*commit.turns, *commit.changes)),
            key=_pack_key(claim.key),
            claim=claim.text,
            uid=claim.uid,
            state=commit.state is not None,
            turns=len(commit.turns),
            tallies=commit.tallies,
            clear=commit.clear,
            delete=commit.delete,
            now=now,
        )
        return _unpack_tallies(outcome) if isinstance(outcome, list) else outcome and Reason(
            outcome.decode()
        ), removed

    @_step
    def prune(self, owner: str | None, limit: int, now: int) -> Exchange[tuple[int, list[Removed]]]:
        reply, removed = yield from self._write("prune", owner=owner, limit=limit, now=now)
        return reply[0], removed

    @_step
    def read(
        self, key: Key, turns: int, changes: bool, state: bool, now: int
    ) -> Exchange[Contents | None]:
        found = yield self._command(
            "read", key=_pack_key(key), turns=turns, changes=changes, state=state, now=now
        )
        if found is None:
            return None
        (
            uid,
            created_at,
            last_active,
            turn_count,
            next_turn,
            turn_log,
            change_log,
            tallies,
            stored_state,
        ) = found
        if len(turn_log) != min(turns, turn_count):
            raise damaged("history")
        return Contents(
            Summary(key, created_at, last_active, turn_count),
            uid.decode(),
            next_turn,
            _unpack_entries("history", turn_log),
            _unpack_entries("change log", change_log),
            _unpack_tallies(tallies),
            stored_state,
        )

    @_step
    def listing(
        self, owner: str | None, limit: int, offset: int, now: int
    ) -> Exchange[list[Summary]]:
        page = yield self._command("listing", owner=owner, limit=limit, offset=offset, now=now)
        return [Summary(_unpack_key(key), *numbers) for key, *numbers in page]

    @_step
    def census(self, owner: str | None, now: int) -> Exchange[Census]:
        return Census(*(yield self._command("census", owner=owner, now=now)))

    @_step
    def stored(self, uids: Sequence[str]) -> Exchange[dict[str, int]]:
        _, _, found = yield self._command("describe", uids=list(uids))
        return {uid.decode(): int(clears) for uid, clears in found}

    @_step
    def describe(self) -> Exchange[tuple[str, Bounds] | None]:
        origin, bounds, _ = yield self._command("describe", uids=[])
        return None if origin is None else (origin.decode(), Bounds(**json.loads(bounds)))
