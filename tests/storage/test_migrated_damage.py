"""Damage in format 1 stays with its own session."""

import shutil

from support.processes import ROOT, on


@on("sqlite")
def test_sessions_whose_uids_are_damaged_share_nothing(make, place):
    shutil.copy(ROOT / "tests/project/format1/sessions.db", place.path)
    place.sql("UPDATE sessions SET uid = '../' || id")
    store = make(migrations=[dict])
    workspaces = []
    for info in store.list_sessions():
        with store.for_owner(info.owner).open(info.session_id, readonly=True) as session:
            workspaces.append(session.workspace)
    assert len(set(workspaces)) == len(workspaces) > 1
