"""What keeping revisions costs, and going back to one. Each function yields a table's rows."""

from support.spy import Spy

from sessionkit import SessionConfig, SessionStore
from sessionkit._store._store import shared_by

from .workload import State, blocking, race, session_ids, state, update

_DEPTH = 20
_TARGET = 1.2


def _verdict(ratio):
    return f"{ratio:.2f}", f"{_TARGET}{'' if ratio <= _TARGET else ', missed'}"


async def _best(*contestants):
    """Many short rounds, since the difference is smaller than a machine's slow changes."""
    rounds = [await race(20, *contestants) for _ in range(10)]
    return map(min, zip(*rounds, strict=True))


def _store(backend, depth, namespace):
    config = SessionConfig(undo_depth=depth)
    return SessionStore(config, state=State, backend=backend, namespace=namespace)


def _with_full_history(backend, depth, ids):
    """From here on, each update also drops a revision."""
    store = _store(backend, depth, f"depth {depth}")
    for session_id in ids:
        for count in range(_DEPTH + 1):
            with store.open(session_id) as session:
                session.state = State(count, state().items)
    return store


def _round_trips(store, session_id):
    engine = shared_by(store).engine
    spy = Spy(engine.backend)
    spy.open = spy.close = lambda: None  # The backend is open already, and is the store's.
    with _store(spy, store.config.undo_depth, f"depth {store.config.undo_depth}") as watched:
        update(watched)(session_id)
        spy.forget()
        update(watched)(session_id)
        return spy.round_trips


async def revisions(bench):
    """An update of 1 KB of state."""
    yield "backend", "depth 0, µs", f"depth {_DEPTH}, µs", "ratio", "target", "round trips"
    ids = session_ids(20)
    for name, backend in bench.backends().items():
        plain, keeping = stores = [_with_full_history(backend, each, ids) for each in (0, _DEPTH)]
        with plain, keeping:
            without, kept = await _best(*(blocking(update(each), ids) for each in stores))
            trips = " and ".join(str(_round_trips(each, ids[0])) for each in stores)
        yield name, f"{without:,.1f}", f"{kept:,.1f}", *_verdict(kept / without), trips


def _back_and_forth(store, size):
    """An operation that goes from one version of a blob to the other."""
    for letter in b"ab":
        with store.open(str(size)) as session:
            session.state = State(letter, state().items)
            session.blobs.put("blob", bytes([letter]) * size)

    def operation(session_id):
        with store.open(session_id) as session:
            session.undo() if session.revision == 2 else session.rewind(2)

    return blocking(operation, [str(size)])


async def undo(bench):
    """An undo or a redo that exchanges a blob."""
    yield "backend", "1 KB blob, µs", "20 MB blob, µs", "ratio", "target"
    for name, backend in bench.backends().items():
        with _store(backend, _DEPTH, "undo") as store:
            small, large = await _best(*(_back_and_forth(store, n) for n in (1000, 20 * 10**6)))
        yield name, f"{small:,.1f}", f"{large:,.1f}", *_verdict(large / small)
