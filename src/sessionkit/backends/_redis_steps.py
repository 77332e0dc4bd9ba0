"""Packs each step for its script in `_lua/`, unpacks the reply, and keeps this process's leases alive."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from .._errors import Reason
from .._system._forking import ForkAware, forks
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
    Tallies,
    damaged,
    new_uid,
    to_bytes,
    to_text,
)

if TYPE_CHECKING:
    from ._redis import RedisBackend

_dumps = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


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
        amounts = (int(amount) if amount.lstrip(b"-").isdigit() else float(amount) for amount in packed[1::2])
        return dict(zip(map(to_text, packed[::2]), amounts, strict=True))
    except ValueError as error:
        raise damaged("tallies") from error


def _unpack_removed(key: bytes, uid: bytes, origin: bytes, reason: bytes, state: bytes | None) -> Removed:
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

    def _run(self, step: str, *payload: bytes, **request: object) -> Any:
        present = {name: value for name, value in request.items() if value is not None}  # JSON's null is true in Lua.
        return self._backend._run(step, self._meta, self._bounds, to_bytes(_dumps(present)), *payload)

    def _write(self, step: str, *payload: bytes, **request: object) -> tuple[list[Any], list[Removed]]:
        announce = not self._has_written
        gone, *reply = self._run(step, *payload, nonce=new_uid(), announce=announce, batch=EXPIRY_BATCH, **request)
        self._has_written = True
        return reply, [_unpack_removed(*each) for each in gone]

    def _renew(self) -> bool:
        claims = [(_pack_key(claim.key), claim.text) for claim in self._leased.copy()]
        if claims and self._backend._users:
            self._run("renew", claims=claims, lease=self._lease)
            return True
        return False

    def append(self, key: Key, turn: Entry, now: int) -> tuple[int, list[Removed]]:
        reply, removed = self._write("append", _pack_entry(turn), key=_pack_key(key), now=now)
        return reply[0], removed

    def acquire(self, claim: Claim, queue: bool, probe: bool, now: int) -> tuple[Opened | Reason | None, list[Removed]]:
        reply, removed = self._write(
            "acquire",
            key=_pack_key(claim.key),
            claim=claim.text,
            create=claim.create,
            load=claim.load,
            uid=claim.uid,
            queue=queue,
            lease=self._lease,
            now=now,
        )
        if len(reply) == 1:  # A waiting claim needs no renewal here: each try renews it.
            return reply[0] and Reason(reply[0].decode()), removed
        uid, origin, created_at, is_new, clears = reply[0].decode().split()
        opened = Opened(uid, origin, int(created_at), is_new == "1", int(clears), reply[1], _unpack_tallies(reply[2]))
        self._leased.add(claim)
        self._renewal.start()
        return opened, removed

    def release(self, claim: Claim, commit: Commit, now: int) -> tuple[Tallies | Reason | None, list[Removed]]:
        self._leased.discard(claim)
        (outcome,), removed = self._write(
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
        return _unpack_tallies(outcome) if isinstance(outcome, list) else outcome and Reason(outcome.decode()), removed

    def prune(self, owner: str | None, limit: int, now: int) -> tuple[int, list[Removed]]:
        reply, removed = self._write("prune", owner=owner, limit=limit, now=now)
        return reply[0], removed

    def read(self, key: Key, turns: int, changes: bool, state: bool, now: int) -> Contents | None:
        found = self._run("read", key=_pack_key(key), turns=turns, changes=changes, state=state, now=now)
        if found is None:
            return None
        uid, created_at, last_active, turn_count, next_turn, turn_log, change_log, tallies, stored_state = found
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

    def listing(self, owner: str | None, limit: int, offset: int, now: int) -> list[Summary]:
        page = self._run("listing", owner=owner, limit=limit, offset=offset, now=now)
        return [Summary(_unpack_key(key), *numbers) for key, *numbers in page]

    def census(self, owner: str | None, now: int) -> Census:
        return Census(*self._run("census", owner=owner, now=now))

    def stored(self, uids: Sequence[str]) -> dict[str, int]:
        return {uid.decode(): int(clears) for uid, clears in self._run("describe", uids=list(uids))[2]}

    def describe(self) -> tuple[str, Bounds] | None:
        origin, bounds, _ = self._run("describe", uids=[])
        return None if origin is None else (origin.decode(), Bounds(**json.loads(bounds)))
