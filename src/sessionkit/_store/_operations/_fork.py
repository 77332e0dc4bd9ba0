"""Starting a session with a copy of another."""

from ... import _arguments
from ..._engine._drivers import Driver
from ..._engine._head import Key
from ..._files._workspaces import check_forkable
from ..._values import moment
from .._ids import new_handle
from .._shared import Shared
from ._reading import reading
from ._writing import Arrival


async def fork(shared: Shared, io: Driver, key: Key, revision: int | None, handle: str = "") -> str:
    if revision is not None:
        _arguments.whole_number("revision", revision)
    await shared.engine.prepare(io)
    # While the source is being read, its copy cannot evict it.
    async with reading(shared, io, key, revision) as (head, whole, content):
        check_forkable(head.uid, whole.state)
        whole.session_id = handle or new_handle()
        whole.created_at = whole.last_active = moment(shared.engine.now())
        whole.counters = whole.alerts = {}
        await Arrival(shared, whole, content).store(io, may_evict=True)
    return whole.session_id
