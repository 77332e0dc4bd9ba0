"""Starting a session with a copy of another."""

from attrs import evolve
from msgspec.structs import replace

from ... import _arguments
from ..._engine._drivers import Driver
from ..._engine._head import Key
from ..._files._manifest import Blob, Manifest
from ..._files._workspaces import check_forkable
from .._ids import new_handle
from .._shared import Shared
from ._whole import Arrival, source_of


async def fork(shared: Shared, io: Driver, key: Key, revision: int | None) -> str:
    if revision is not None:
        revision = _arguments.whole_number("revision", revision)
    engine, handle = shared.engine, new_handle()
    await engine.prepare(io)
    async with source_of(shared, io, key, revision) as source:  # While held, it is not evicted.
        check_forkable(source.copy.head.uid, source.copy.state)

        async def copied(new: Arrival, blobs: dict[str, Blob]) -> dict[str, Blob]:
            return {name: await new.add(source.files.chunks(io, blobs[name])) for name in blobs}

        async def add_files(new: Arrival) -> Manifest:
            blobs, documents = source.manifest.blobs, source.manifest.documents
            return Manifest(await copied(new, blobs), await copied(new, documents))

        now = engine.now()
        head = replace(
            source.copy.head, session_id=handle.encode(), created_at=now, last_active=now
        )
        arrival = Arrival(shared, io, evolve(source.copy, head=head, tallies={}))
        await arrival.store(add_files if source.manifest.contents() else None, may_evict=True)
    return handle
