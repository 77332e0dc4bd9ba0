"""What a process keeps for a session goes when another worker ends that session."""

from support.processes import every_backend
from support.waiting import until


@every_backend
def test_a_live_object_and_a_workspace_end_with_their_session(make, tmp_path):
    store, other = (make(workspace_root=tmp_path / "root") for _ in range(2))
    closed = []

    @store.live()
    def notes(session):
        yield []
        closed.append(session.id)

    with store.open("s") as session:
        notes(session).append("kept")
        path = session.file("a.txt")
        path.write_text("shared")
    with store.open("s") as session:
        assert notes(session) == ["kept"]
    with other.open("s") as session:
        assert session.file("a.txt").read_text() == "shared"

    assert other.delete("s")
    store.prune()
    assert closed == ["s"]
    until(lambda: not path.exists())
