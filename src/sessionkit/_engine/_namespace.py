"""What a namespace records about itself, in the record `meta`, and what follows for a store."""

import hmac
import json
import os
from typing import Any
from urllib.parse import quote
from zlib import crc32

from .._config import Quota, SessionConfig
from .._errors import BackendError, SessionError, WrongKeys
from ..backends._interface import FORMAT, Backend, Record, Write, newer_format
from ._bounds import Bounds, QuotaOf, bounds_of, config_from
from ._database import Database
from ._drivers import Driver
from ._head import Key, new_uid, to_bytes

META = "meta"
DEFAULT_NAME = "default"
_MIXED = "mixed"  # As `filed_for`: stores with different lifetimes have filed the sessions.

Meta = dict[str, Any]


class OtherShards(BackendError):
    """The namespace was made with the `recorded` number of shards, and the backend has another."""

    recorded: int


class OldFormat(BackendError):
    """The namespace must be migrated before it can be used."""


class Namespace:
    """`name` is `None` if nobody has named it."""

    def __init__(
        self,
        backend: Backend,
        name: str | None,
        config: SessionConfig | None,
        quota: QuotaOf | None,
        *,
        encrypts: bool,
    ) -> None:
        self.name = name or DEFAULT_NAME
        self.stored_name = quote(to_bytes(self.name), safe="")
        # The backend's namespaces over which the sessions are spread.
        self.shards = [self.stored_name]
        self.shards += [f"{self.stored_name}#{number}" for number in range(1, backend.shards)]
        self.only_shard = self.stored_name if backend.shards == 1 else None
        # The defaults need not fit the shards unless they come to be recorded.
        self.bounds = Bounds(config or SessionConfig(), backend.shards if config else 1, quota)
        self.meta: Meta | None = None  # None until it has been found or written.
        self.has_config = config is not None  # If not, it follows the recorded bounds.
        self.is_named = name is not None
        self.server: str | None = None  # The name of the server that uses an unnamed one.
        self.differs_in_encryption = False
        self._has_recorded = False
        self._quota = quota
        self._location = backend.location
        self._encrypts = encrypts

    def shard_of(self, record_key: str) -> str:
        """An owner's sessions share a shard, so that their cap is exact."""
        if self.only_shard:
            return self.only_shard
        name = record_key.partition("/")[0] or record_key
        return self.shards[crc32(name.encode()) % len(self.shards)]

    def shards_of(self, tag: str | None) -> list[str]:
        """Where one owner's sessions are, or with `None` everybody's."""
        return [self.shard_of(f"{tag}/")] if tag else self.shards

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
    def is_misfiled(self) -> bool:
        """Whether the time index was made for other lifetimes, and so cannot tell who expired."""
        return self.meta is not None and self.meta["filed_for"] != self.bounds.filing

    @property
    def is_encrypted(self) -> bool:
        return bool(self.meta and self.meta["encrypted"])

    def check_keys(self) -> None:
        """Refuse to put plain data among encrypted data."""
        if self.is_encrypted and not self._encrypts:
            raise WrongKeys(
                f"The namespace {self.name!r} is encrypted, so a store without keys can only list "
                "and remove its sessions. Nothing was changed. Pass encryption_keys."
            )

    async def look(self, io: Driver, database: Database) -> Record | None:
        """Read the meta record, if there is one. Raises `OldFormat`."""
        record, _ = await database.get(io, self.stored_name, META)
        if record is not None:
            self.adopt(record)
        return record

    async def record(
        self, io: Driver, database: Database, found: Record | None, **changes: Any
    ) -> None:
        """Record this store's settings and these changes, after a `look` that has `found` this.

        That creates the namespace if need be, and puts back a record that was wiped.
        """
        if self.meta is None:
            self.bounds = Bounds(self.bounds.config, len(self.shards), self._quota)
        while True:
            meta = self._with_own_settings(self.meta or self.new_meta()) | changes
            if found is not None and meta == self.meta:
                break
            new = Record(META, new_uid(), json.dumps(meta).encode())
            outcome = await database.put(io, self.stored_name, Write(META, found, new))
            if (found := outcome.record) is not None:
                self.adopt(found)
            if outcome.applied:
                break
        self._has_recorded = True

    def adopt(self, record: Record) -> None:
        meta = self._decoded(record)
        if meta["shards"] != len(self.shards):
            error = OtherShards(
                f"The namespace {self.name!r} in {self._location} was made with "
                f"shards={meta['shards']}, not {len(self.shards)}. Pass that number. To change it, "
                "export the sessions and restore them into a new namespace."
            )
            error.recorded = meta["shards"]
            raise error
        if self.server is not None and meta["server"] not in (None, self.server):
            raise SessionError(
                f"The sessions in {self._location} belong to the server {meta['server']!r}, and "
                f"this is {self.server!r}. Nothing was changed. Give this store a namespace= of "
                f"its own, or pass namespace={DEFAULT_NAME!r} if the server was only renamed."
            )
        if not self.has_config and meta != self.meta:
            # It cannot know a server's quotas, so then it must evict for no owner's cap.
            quota = self._quota or ((lambda _: Quota()) if meta["has_quotas"] else None)
            self.bounds = Bounds(config_from(meta["bounds"]), len(self.shards), quota)
        self.meta = meta
        self.differs_in_encryption = meta["encrypted"] != self._encrypts

    def new_meta(self) -> Meta:
        return {
            "format": FORMAT,
            "origin": new_uid(),
            "secret": os.urandom(32).hex(),
            "shards": len(self.shards),
            "bounds": bounds_of(self.bounds.config),
            "has_quotas": False,
            "filed_for": self.bounds.filing,
            "encrypted": self._encrypts,
            "server": None,
        }

    def _with_own_settings(self, meta: Meta) -> Meta:
        meta = meta | {"server": meta["server"] or self.server}
        # Only once, so that during a deploy the old workers do not undo the new ones' bounds.
        if self.has_config and not self._has_recorded:
            meta["bounds"] = bounds_of(self.bounds.config)
            meta["has_quotas"] = False
            if meta["filed_for"] != self.bounds.filing:
                meta["filed_for"] = _MIXED
        meta["has_quotas"] |= self._quota is not None
        return meta

    def _decoded(self, record: Record) -> Meta:
        try:
            meta: Meta = json.loads(record.head)
            if (found := meta.get("format", 2)) > FORMAT:
                raise newer_format(self._location, found)
            if found < FORMAT:
                raise self.old_format()
            return meta | {name: meta[name] for name in self.new_meta()}
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise BackendError(
                f"The settings of the namespace {self.name!r} in {self._location} are damaged. "
                "They were left as they are. Restore the database from a backup."
            ) from error

    def old_format(self) -> OldFormat:
        return OldFormat(
            f"The namespace {self.name!r} in {self._location} was written by an older sessionkit, "
            "and was left as it is. `sessionkit migrate` upgrades it, as does a server's first use."
        )
