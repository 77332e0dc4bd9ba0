"""Claims: who holds a session, as its head records it.

A claim is `<holder>:<name>`, where a holder is one store in one process. The first claim with a
name has that lock, and later ones are its queue. Readers never wait, and those of one holder share
a claim. A claim counts while the backend says that its holder is alive.

A store knows which of its own claims it still wants, and each of its writes drops the others.
So a claim that a failed release left behind goes with the next write.
"""

import math
import os
import threading
from time import monotonic

from .._errors import store_closed
from .._system._forking import forks
from .._system._ticker import Ticker
from ._head import Head
from ._runner import Runner
from ._steps import Step, call

WRITER = b"w"
READER = b"r"  # Followed by the manifest that it reads, a dot, and the start of the session's uid.
NAMED = b"l"  # Followed by a digest.
ARRIVING = b"a"  # Followed by the uid of a session that is about to take this place.

# For how many seconds the answer that a holder is alive is used again.
TRUST_AS_A_RULE = 1.0
TRUST_WHILE_WAITING = 0.05


def reader_name(head: Head, manifest: int) -> bytes:
    return b"%b%d.%b" % (READER, manifest, head.uid[:8])


def names_in(head: Head) -> list[bytes]:
    return [claim.partition(b":")[2] for claim in head.claims.split()]


def arriving_uids(head: Head) -> list[bytes]:
    return [name.removeprefix(ARRIVING) for name in names_in(head) if name.startswith(ARRIVING)]


def manifests_being_read(head: Head) -> list[int]:
    readers = [name for name in names_in(head) if name.startswith(READER)]
    return [int(name.removeprefix(READER).partition(b".")[0]) for name in readers]


class Claims:
    def __init__(self, runner: Runner, namespace: str) -> None:
        self._runner = runner
        self._namespace = namespace
        self._is_closed = False
        self._lease = runner.backend.lease or math.inf
        # A thread, so that the lease outlasts a blocked event loop.
        self._renewals = Ticker("lease", self._renew, self._lease / 4)
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self._holder = os.urandom(8).hex()
        self._prefix = f"{self._holder}:".encode()
        self._lock = threading.Lock()
        self._wanted: dict[str, dict[bytes, set[object]]] = {}  # By record key and name: by whom.
        self._seen_alive: dict[bytes, float] = {}
        self._announce_at = -math.inf

    def want(self, key: str, name: bytes, by: object) -> None:
        with self._lock:
            self._wanted.setdefault(key, {}).setdefault(name, set()).add(by)
        if self._lease < math.inf:
            self._renewals.start()

    def give_up(self, key: str, by: object, keep: bytes | None = None) -> None:
        with self._lock:
            names = self._wanted.get(key, {})
            for name in list(names):
                if name != keep:
                    names[name].discard(by)
                    if not names[name]:
                        del names[name]
            if not names:
                self._wanted.pop(key, None)

    def has(self, head: Head, name: bytes) -> bool:
        return self._prefix + name in head.claims.split()

    def has_any(self, head: Head) -> bool:
        return self._prefix in head.claims

    def is_behind_another(self, head: Head, name: bytes) -> bool:
        names = names_in(head)
        return name in names and head.claims.split()[names.index(name)] != self._prefix + name

    def add(self, head: Head, name: bytes) -> None:
        if not head.claims:
            head.claims = self._prefix + name
        elif not self.has(head, name):
            head.claims += b" " + self._prefix + name

    def remove(self, head: Head, name: bytes) -> None:
        claims = head.claims.split()
        claims.remove(self._prefix + name)
        head.claims = b" ".join(claims)

    def drop_stale(
        self, head: Head, key: str, trust: float, asked: dict[bytes, bool] | None = None
    ) -> Step[None]:
        """Drop the claims of dead holders, and those of our own that nobody here wants.

        Heads that were read together can share the answers in `asked`.
        """
        kept = []
        names_held = set()
        asked = {} if asked is None else asked
        for claim in head.claims.split():
            holder, _, name = claim.partition(b":")
            if claim.startswith(self._prefix):
                counts = bool(self._wanted.get(key, {}).get(name))
            elif holder in asked:
                counts = asked[holder]
            else:
                # Behind a living claim with the same name, it matters little whether this one is.
                own_trust = TRUST_AS_A_RULE if name in names_held else trust
                counts = asked[holder] = yield from self._is_alive(holder, own_trust)
            if counts:
                kept.append(claim)
                names_held.add(name)
        head.claims = b" ".join(kept)

    def _is_alive(self, holder: bytes, trust: float) -> Step[bool]:
        now = monotonic()
        if now - self._seen_alive.get(holder, -math.inf) < trust:
            return True
        is_alive: bool = yield "is_alive", (self._namespace, holder.decode())
        if len(self._seen_alive) > 1000:
            self._seen_alive.clear()
        self._seen_alive[holder] = now if is_alive else -math.inf
        return is_alive

    @property
    def must_announce(self) -> bool:
        return monotonic() > self._announce_at

    def announce(self) -> Step[None]:
        """Say that this holder is alive. No claim may be stored before that."""
        yield from self._say_alive()
        if self._is_closed:
            raise store_closed()

    def _say_alive(self) -> Step[None]:
        sent_at = monotonic()
        yield "set_alive", (self._namespace, self._holder, True)
        self._announce_at = sent_at + self._lease / 2
        if self._is_closed:  # `close` may have come before this arrived.
            yield "set_alive", (self._namespace, self._holder, False)

    def _renew(self) -> bool:
        if self._wanted:
            self._runner.drive(self._say_alive())
        return bool(self._wanted)

    def close(self) -> None:
        """Free all of this store's claims at once, by no longer being alive."""
        self._is_closed = True
        self._renewals.stop()
        self._wanted = {}
        if self._announce_at > -math.inf:
            self._runner.drive(call("set_alive", self._namespace, self._holder, False))
