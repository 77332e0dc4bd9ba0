"""What a store has accepted must not keep its export from being restored."""

import math

from support.processes import on


@on("memory")
def test_the_oddest_that_a_session_can_hold_comes_back(make, tmp_path):
    names = ["", ".", "..", "archive.json", "__MACOSX/._a", "\ud83d\ude00\u2028\0", "x" * 255]
    nested = []
    for _ in range(300):
        nested = [nested]
    store = make()
    with store.open("a") as session:
        session.ttl = math.inf
        ttl = session.ttl
        session.state["nested"] = nested
        for name in names:
            session.blobs.put(name, ascii(name).encode())
    store.export(tmp_path / "all.zip")
    store.delete("a")
    assert store.restore(tmp_path / "all.zip") == 1
    with store.open("a", readonly=True) as session:
        assert (session.ttl, session.state["nested"]) == (ttl, nested)
        assert all(session.blobs.read(name) == ascii(name).encode() for name in names)
