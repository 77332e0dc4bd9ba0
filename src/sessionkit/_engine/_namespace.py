"""What a namespace records about itself, in the record `meta`, and what follows for a store."""

import hmac
import json
import logging
import os
from datetime import timedelta
from typing import Any
from urllib.parse import quote
from zlib import crc32

from attrs import asdict, evolve

from .._config import SessionConfig
from .._errors import BackendError, WrongKeys
from ..backends._interface import Backend, Outcome, Record, Write
from ._head import Key, new_uid, to_bytes
from ._rules import Rules, duration, microseconds
from ._steps import Step

log = logging.getLogger("sessionkit")

META = "meta"
COPIED = "copied"  # How far the migration from format 1 has got, until it is complete.
_MIXED = "mixed"  # As `filing`: stores with different lifetimes have filed the sessions.


def bounds_of(config: SessionConfig) -> dict[str, int]:
    """A config as it is recorded, with durations in microseconds."""
    bounds = asdict(config, filter=lambda field, _: field.name != "lock_timeout")
    return {
        name: microseconds(value) if isinstance(value, timedelta) else value
        for name, value in bounds.items()
    }


def config_from(bounds: dict[str, int]) -> SessionConfig:
    config = SessionConfig()
    for name in bounds_of(config).keys() & bounds.keys():
        is_duration = isinstance(getattr(config, name), timedelta)
        value: Any = duration(bounds[name]) if is_duration else bounds[name]
        config = evolve(config, **{name: value})
    return config


class OtherShards(BackendError):
    """The namespace was made with the `recorded` number of shards, and the backend has another."""

    recorded: int


class Namespace:
    def __init__(
        self, backend: Backend, name: str, config: SessionConfig | None, *, encrypts: bool
    ) -> None:
        self.name = name
        self.stored_name = quote(to_bytes(name), safe="")
        # The backend's namespaces over which the sessions are spread.
        self.shards = [self.stored_name]
        self.shards += [f"{self.stored_name}#{number}" for number in range(1, backend.shards)]
        self.rules = Rules(config or SessionConfig(), backend.shards)
        self.filing_rules = self.rules  # While it borrows, those of the recorded bounds.
        self.meta: dict[str, Any] | None = None  # None until it has been found or written.
        self.is_writable = False
        self.is_borrowing = False  # Whether it has no config, and keeps to the recorded bounds.
        self._has_config = config is not None
        self._location = backend.location
        self._encrypts = encrypts

    def shard_of(self, record_key: str) -> str:
        """An owner's sessions share a shard, so that their cap is exact."""
        if len(self.shards) == 1:
            return self.stored_name
        name = record_key.partition("/")[0] or record_key
        return self.shards[crc32(name.encode()) % len(self.shards)]

    @property
    def origin(self) -> str:
        """A random name that tells this namespace's files from any other's."""
        return self.meta["origin"] if self.meta else ""

    @property
    def secret(self) -> bytes:
        return bytes.fromhex(self.meta["secret"]) if self.meta else b""

    def digest(self, key: Key) -> str:
        """What stands for a session in logs. Without the secret, a guess cannot be checked."""
        named = b"\xff".join(map(to_bytes, key))
        return hmac.digest(self.secret, named, "sha256").hex()[:32]

    @property
    def recorded_config(self) -> SessionConfig | None:
        return config_from(self.meta["bounds"]) if self.meta else None

    @property
    def is_config_final(self) -> bool:
        return self._has_config or self.meta is not None

    @property
    def is_in_format_1(self) -> bool:
        return self.meta is not None and COPIED in self.meta

    @property
    def is_misfiled(self) -> bool:
        """Whether the time index was made for other lifetimes, and so cannot tell who expired."""
        return self.meta is not None and self.meta["filing"] != self.rules.filing

    @property
    def is_encrypted(self) -> bool:
        return bool(self.meta and self.meta["encrypted"])

    def differs_in_encryption(self) -> bool:
        return self.meta is not None and self.meta["encrypted"] != self._encrypts

    def check_keys(self) -> None:
        """Refuse to put plain data among encrypted data."""
        if not self._encrypts and self.meta and self.meta["encrypted"]:
            raise WrongKeys(
                f"The namespace {self.name!r} is encrypted, so a store without keys can only list "
                "and remove its sessions. Nothing was changed. Pass encryption_keys."
            )

    def look(self) -> Step[Record | None]:
        """Read the meta record, if there is one."""
        record: Record | None = (yield "get", (self.stored_name, META, ()))[0]
        if record is not None:
            self.adopt(self.decoded(record))
        return record

    def begin_writing(self) -> Step[None]:
        """Record this store's settings, creating the namespace if need be."""
        while not self.is_writable:
            record = yield from self.look()
            meta = self._with_own_settings(self.meta or self.new_meta())
            self.is_writable = yield from self._replace(record, meta)

    def check_again(self) -> Step[None]:
        """Notice that encryption was switched on, and put back a meta record that was wiped."""
        if (yield from self.look()) is None and self.meta is not None:
            yield from self._replace(None, self.meta)

    def note_encrypted(self) -> Step[None]:
        while not self.is_encrypted:
            record = yield from self.look()
            assert self.meta is not None
            yield from self._replace(record, self.meta | {"encrypted": True})

    def note_refiled(self) -> Step[None]:
        record = yield from self.look()
        assert self.meta is not None
        yield from self._replace(record, self.meta | {"filing": self.rules.filing})

    def adopt(self, meta: dict[str, Any]) -> None:
        if self.is_writable and COPIED in meta:  # A slow reader's answer, from before the end.
            return
        if meta["shards"] != len(self.shards):
            error = OtherShards(
                f"The namespace {self.name!r} in {self._location} was made with "
                f"shards={meta['shards']}, not {len(self.shards)}. Pass that number. To change it, "
                "export the sessions and restore them into a new namespace."
            )
            error.recorded = meta["shards"]
            raise error
        if not self.is_config_final:
            self._borrow(meta["bounds"])
        self.meta = meta

    def _borrow(self, recorded: dict[str, int]) -> None:
        """Take the looser of each bound, so that a script without a config destroys nothing."""
        defaults = bounds_of(SessionConfig())
        recorded = defaults | recorded
        looser = {
            name: default and recorded[name] and max(default, recorded[name])
            for name, default in defaults.items()
        }
        if differing := [name for name in defaults if defaults[name] != recorded[name]]:
            log.warning(
                "This store has no config, and the namespace %r was written with another %s. It "
                "keeps to the looser bounds. Pass the server's SessionConfig to apply that.",
                self.name,
                ", ".join(differing),
            )
            self.rules = Rules(config_from(looser), len(self.shards))
            self.filing_rules = Rules(config_from(recorded), len(self.shards))
            self.is_borrowing = True

    def new_meta(self) -> dict[str, Any]:
        return {
            "origin": new_uid().decode(),
            "secret": os.urandom(32).hex(),
            "shards": len(self.shards),
            "bounds": bounds_of(self.rules.config),
            "filing": self.rules.filing,
            "encrypted": self._encrypts,
        }

    def _with_own_settings(self, meta: dict[str, Any]) -> dict[str, Any]:
        meta = meta.copy()
        if not self.is_borrowing:
            meta["bounds"] = bounds_of(self.rules.config)
            if meta["filing"] != self.rules.filing:
                meta["filing"] = _MIXED
        return meta

    def _replace(self, record: Record | None, meta: dict[str, Any]) -> Step[bool]:
        head = json.dumps(meta).encode()
        if record is None or record.head != head:
            write = Write(META, record, Record(META, new_uid().decode(), head))
            outcome: Outcome = yield "put", (self.stored_name, write)
            if not outcome.applied:
                return False
        self.meta = meta
        return True

    def decoded(self, record: Record) -> dict[str, Any]:
        try:
            meta: dict[str, Any] = json.loads(record.head)
            return meta | {name: meta[name] for name in self.new_meta()}
        except (ValueError, TypeError, KeyError) as error:
            raise BackendError(
                f"The settings of the namespace {self.name!r} in {self._location} are damaged. "
                "They were left as they are. Restore the database from a backup."
            ) from error
