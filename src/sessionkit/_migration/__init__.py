"""Brings a namespace of format 1 or 2 into the current one, in place.

The record `meta` says what is left to do. Each step does a bounded part of that with conditional
writes, and then notes it there. So any worker can take the next step, or repeat one. The first
write makes the backend refuse older workers, and the last lets newer ones in.
"""

import json
import logging
from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

from .._engine._bounds import Bounds, config_from
from .._engine._drivers import BLOCKING, Driver, run
from .._engine._head import Draft, new_uid
from .._engine._namespace import META, Meta
from .._engine._records import Records
from .._errors import BackendError, WrongKeys
from ..backends._format1 import Summary
from ..backends._interface import FORMAT, Record, Write
from . import _from_1, _from_2

log = logging.getLogger("sessionkit")

_PAGE = 100

# The notes in `meta`, in the order of their work. Version 1.1 may have left the first two.
_COPIED = "copied"  # The sequence numbers up to which format 1 has been copied.
_HAS_FORMAT_1 = "has_format_1"
_CONVERTED = "converted"  # For each shard that is not finished, the last key that is.


async def migrate(io: Driver, records: Records, check_open: Callable[[], None]) -> None:
    """Return once the namespace is in the current format."""
    migration = _Migration(records)
    while not await records.in_turn(io, "migration", io.call(migration.step)):
        await io.pause()
        check_open()


class _Migration:
    """Its methods block, so that for async callers the work stays off the event loop."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._namespace = records.namespace
        self._backend = records.database.backend
        self._where = f"The namespace {self._namespace.name!r} in {self._backend.location}"
        self._has_tried_keys = False

    def step(self) -> bool:
        """Take the next step, or return True if none is left."""
        record, _ = self._call("get", self._namespace.stored_name, META, ())
        found = json.loads(record.head) if record else {}
        if found.get("format", 2) >= FORMAT:
            return True
        meta = found if _CONVERTED in found else self._first_meta(found)
        self._check(meta)
        totals = {}
        if _CONVERTED not in found:
            for shard in self._namespace.shards[1:]:  # Any write marks a shard with the format.
                self._call("put", shard, Write(META, None, None))
        elif _COPIED in meta:
            totals = self._copy_some(meta)
        elif _HAS_FORMAT_1 in meta:
            self._remove_some(meta)
        elif meta[_CONVERTED]:
            self._convert_some(meta)
        else:
            del meta[_CONVERTED]
            meta["format"] = FORMAT
        # If another worker was first, the next step goes on from where that one has got to.
        write = Write(META, record, _as_record(meta), counters=totals)
        outcome = self._call("put", self._namespace.stored_name, write)
        if outcome.applied and _CONVERTED not in meta:
            log.info("%s is now in format %d.", self._where, FORMAT)
        return False

    def _first_meta(self, found: Meta) -> Meta:
        """It lacks 1.1's field `filing`, so that release refuses it on any backend."""
        meta = found or self._namespace.new_meta() | {_COPIED: {"sessions": 0, "endings": 0}}
        meta = meta | {"format": 2, "has_quotas": False, "server": None}
        if _COPIED in meta and (summary := self._summary()):
            meta |= {"origin": summary.origin, "bounds": _from_1.bounds(summary)}
            meta[_HAS_FORMAT_1] = True
        meta.pop("filing", None)
        meta["filed_for"] = _bounds(meta).filing
        meta[_CONVERTED] = dict.fromkeys(self._namespace.shards, "")
        return meta

    def _check(self, meta: Meta) -> None:
        """Refuse damaged settings, other shards and the wrong keys before anything is written."""
        copy(self._namespace).adopt(_as_record(meta | {"format": FORMAT}))
        if meta["encrypted"] and not self._has_tried_keys:
            records, stored = self._records, self._all_records()
            if not (records.cipher.is_on and _from_2.keys_fit(records, _bounds(meta), stored)):
                raise WrongKeys(
                    f"{self._where} was encrypted by an older sessionkit, and migrating it needs "
                    "its keys, which this store lacks. Nothing was changed. Pass encryption_keys."
                )
            self._has_tried_keys = True

    def _copy_some(self, meta: Meta) -> dict[str, int]:
        """Copy a page of format 1. After the last, return the totals, which are added once."""
        if (summary := self._summary()) is not None:
            meta["encrypted"] |= self._records.cipher.is_on
            # Sessions come first, since an ending may be that of an earlier one with the same key.
            for kind, after in meta[_COPIED].items():
                page = self._read_format_1(kind, after, _PAGE)
                self._write(meta, _from_1.drafts(self._records, page))
                meta[_COPIED][kind] = max([after, *(each.sequence for each in page)])
                if meta[_COPIED][kind] > after:
                    return {}
        del meta[_COPIED]
        return summary.totals if summary else {}

    def _remove_some(self, meta: Meta) -> None:
        if not self._read_format_1("remove_some", _PAGE):
            return
        del meta[_HAS_FORMAT_1]
        if meta["encrypted"]:
            try:
                self._call("scrub", self._namespace.stored_name)
            except BackendError as error:
                log.warning("%s may still have plain data in free space: %s", self._where, error)

    def _convert_some(self, meta: Meta) -> None:
        shard, after = next(iter(meta[_CONVERTED].items()))
        if not (page := self._call("walk", shard, after, _PAGE)):
            del meta[_CONVERTED][shard]
            return
        for write in filter(None, map(_from_2.regrouping_if_damaged, page)):
            self._call("put", shard, write)
        if self._write(meta, _from_2.drafts(self._records, page)):
            meta[_CONVERTED][shard] = page[-1].key

    def _write(self, meta: Meta, drafts: list[Draft]) -> bool:
        """Return whether all of them went through."""
        bounds = _bounds(meta)
        for draft in drafts:
            draft.bounds = bounds
        return len(run(self._records.write_all(BLOCKING, drafts))) == len(drafts)

    def _all_records(self) -> Iterator[Record]:
        for shard in self._namespace.shards:
            after = ""
            while page := self._call("walk", shard, after, _PAGE):
                yield from page
                after = page[-1].key

    def _summary(self) -> Summary | None:
        summary: Summary | None = None
        if hasattr(self._backend, "_read_format_1"):
            summary = self._read_format_1("summary")
        return summary

    def _read_format_1(self, method: str, *arguments: object) -> Any:
        return self._call("_read_format_1", self._namespace.stored_name, method, *arguments)

    def _call(self, method: str, *arguments: object) -> Any:
        return run(self._records.database.call(BLOCKING, method, arguments))


def _as_record(meta: Meta) -> Record:
    return Record(META, new_uid(), json.dumps(meta).encode())


def _bounds(meta: Meta) -> Bounds:
    """All workers file the sessions for the recorded lifetimes, whatever their own are."""
    return Bounds(config_from(meta.get("bounds", {})), shards=1)
