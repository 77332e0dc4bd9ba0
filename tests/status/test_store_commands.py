import json
import os
import shutil
import sqlite3
import subprocess
import time
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from support.contents import add_workspace, files_of, fill, snapshots
from support.processes import COMMAND, on, sessionkit
from support.waiting import free_port

from sessionkit import Quota, SessionStore, __version__, generate_key
from sessionkit._cli import main

everywhere = on("sqlite", "redis", "cluster", "shards", "postgres")


@pytest.fixture
def run(place, capsys):
    def run(*arguments, code=0):
        where = [
            "--backend",
            place.url,
            "--namespace",
            place.namespace,
            *["--cluster"] * getattr(place, "cluster", 0),
        ]
        assert main([arguments[0], *where, *arguments[1:]]) == code
        output, errors = capsys.readouterr()
        assert (errors.count("\n"), bool(output)) == ((1, False) if code else (0, True))
        return json.loads(output) if "--json" in arguments else output or errors

    return run


@pytest.fixture
def server(make, clock):
    clock.advance(time.time() - clock() - 2 * 86400 - 10)
    store = make(ttl=3 * 86400, migrations=[dict])
    with store.open("old") as session:
        session.state["items"] = ["tea"]
        session.title = "Tea\x1b]0;\u202e"
        session.record("Why?", "Because.\x1b[2J")
        session.record_change("add", "tea")
        session.count(tool_calls=2)
    clock.advance(2 * 86400 - 300)
    store.for_owner("ann").record("新\0\ud800", "q", "a")
    return store


@everywhere
def test_looking_at_a_store_that_is_in_use(server, run):
    assert run("list").splitlines() == [
        "ID            OWNER  TURNS  BYTES  CREATED  LAST ACTIVE  TITLE",
        "新\\x00\\ud800  ann    1      2      5m ago   5m ago       -",
        "old           -      1      55     2d ago   2d ago       Tea\\x1b]0;\\u202e",
    ]
    with server.open("old") as session:
        session.state["uncommitted"] = True
        as_json = run("show", "old", "--json")
        assert [each["number"] for each in as_json.pop("revisions")] == [1]
        assert as_json.pop("revision") == 1
        assert as_json == server.snapshot("old").to_dict()
        shown = run("show", "old")
    assert "\x1b" not in shown and "Tea\\x1b]0;" in shown
    assert all(
        part in shown
        for part in ('"tea"', "tool_calls  2", "Q: Why?", "Because.\\x1b[2J", "2d ago  add  tea")
    )
    assert [each["session_id"] for each in run("list", "--owner", "ann", "--json")] == [
        "新\0\ud800"
    ]
    assert run("stats", "--json") == {
        "sessions": 2,
        "created": 2,
        "expired": 0,
        "evicted": 0,
        "deleted": 0,
        "bytes": 76,
    }
    assert run("stats").splitlines()[:2] == ["sessions  2", "created   2"]


@everywhere
def test_delete_and_prune_apply_only_the_recorded_bounds(server, make, run):
    assert run("prune") == "Removed 0 expired sessions.\n"
    assert "--owner 'ann'" in run("delete", "新\0\ud800", code=1)
    assert run("delete", "新\0\ud800", "--owner", "ann", "--json") == {"deleted": True}
    assert [each.session_id for each in server.list_sessions()] == ["old"]
    make(ttl=3600).stats()
    assert run("stats", "--json")["sessions"] == 1  # That store has not written.
    make(ttl=3600, clock=lambda: 0).record("ancient", "q", "a")
    assert run("prune", "--json") == {"pruned": 2}


@on("sqlite")
def test_a_command_starts_no_sweep_that_could_outrun_it(make, run, monkeypatch):
    with make() as store, store.open("s") as session:
        session.file("makes a store sweep")
    started = []
    monkeypatch.setattr("threading.Thread.start", lambda thread: started.append(thread.name))
    run("list")
    assert started == []


@on("sqlite")
def test_looking_changes_nothing(make, place, run):
    with make(ttl=0.000001) as store, store.open("expired") as session:
        session.file("makes a store sweep")

    def dump():
        with closing(sqlite3.connect(place.path)) as connection:
            return list(connection.iterdump())

    before = dump()
    assert (run("list"), run("stats", "--json")["expired"]) == ("No sessions.\n", 1)
    refusal = run("show", "expired", code=1)
    assert "No such session" in refusal and "(2026-01-01 00:00:00 UTC), because of ttl" in refusal
    assert dump() == before


@everywhere
def test_a_wrong_namespace_is_named_and_not_created(server, place, run):
    for command in (["prune"], ["delete", "old"], ["list"]):
        assert "no namespace 'typo'" in run(*command, "--namespace", "typo", code=1)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("sqlite:///typo.db", "no database at"),
        ("sqlite:///notes.txt", "not a SQLite database"),
        ("typo.db", "backend must be"),
        ("memory://", "memory"),
        ("mysql://:hunter2@127.0.0.1", "backend must be"),
        ("redis://:hunter2@127.0.0.1:{port}", "Redis"),
    ],
)
def test_a_wrong_url_gives_one_line_and_creates_nothing(
    tmp_path, monkeypatch, capfd, caplog, url, cause
):
    (tmp_path / "notes.txt").write_text("my notes\n" * 20)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sessionkit._engine._database.OUTAGE_PATIENCE", 0.05)
    code = main(["prune", "--backend", url.format(port=free_port())])
    output, errors = capfd.readouterr()
    errors += caplog.text  # Outside pytest, the log goes to stderr.
    assert (code, output, errors.count("\n"), cause in errors, "hunter2" in errors) == (
        1,
        "",
        1,
        True,
        False,
    )
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@everywhere
def test_export_erase_and_restore(server, run, tmp_path):
    before, path = snapshots(server), str(tmp_path / "all.zip")
    assert run("export", path) == "Exported 2 sessions.\n"
    assert "--owner" in run("erase", code=2)
    assert run("erase", "--owner", "ann") == "Erased 1 session.\n"
    assert "another owner" in run("restore", path, "--owner", "ann", code=1)
    assert run("restore", path, "--json") == {"restored": 1}
    assert run("restore", path, "--overwrite", "--json") == {"restored": 2}
    assert snapshots(server) == before


@on("sqlite")
def test_restore_makes_a_new_store_with_the_archives_bounds(server, make, run, clock, tmp_path):
    old_root, new_root, path = (str(tmp_path / name) for name in ("old", "new", "all.zip"))
    store = make(ttl=3 * 86400, workspace_root=old_root, migrations=[dict])
    add_workspace(store, "files", "tea")
    run("export", path, "--workspace-root", old_root)
    url = f"sqlite:///{tmp_path}/new.db"
    assert "No such file" in run("restore", "typo.zip", "--backend", url, code=1)
    assert not (tmp_path / "new.db").exists()
    assert "3 sessions" in run("restore", path, "--backend", url, "--workspace-root", new_root)
    with SessionStore(backend=url, workspace_root=new_root, clock=clock, migrations=[dict]) as new:
        assert snapshots(new) == snapshots(store)
        assert files_of(new, "files") == files_of(store, "files")


@on("sqlite")
@pytest.mark.no_wine
def test_keys_come_from_the_environment(server, make, run, monkeypatch):
    old, new = generate_key(), generate_key()
    assert "SESSIONKIT_KEYS" in run("rekey", code=1)
    monkeypatch.setenv("SESSIONKIT_KEYS", old)
    run("prune")
    make(ttl=3 * 86400).record("keyless", "Are servers without keys locked out?", "No.")
    assert run("rekey") == "Rewrote 3 sessions.\n"
    monkeypatch.setenv("SESSIONKIT_KEYS", f'["{new}", "{old}"]\r\n')
    assert run("rekey", "--json") == {"rekeyed": 3}
    monkeypatch.setenv("SESSIONKIT_KEYS", f"{new},hunter2")
    refusal = run("show", "old", code=1)
    assert "Entry 2 of SESSIONKIT_KEYS" in refusal and "hunter2" not in refusal
    monkeypatch.setenv("SESSIONKIT_KEYS", new)
    assert "Because." in run("show", "old")
    monkeypatch.delenv("SESSIONKIT_KEYS")
    assert "SESSIONKIT_KEYS" in run("show", "old", code=1)
    assert (len(run("list", "--json")), run("delete", "old")) == (3, "Deleted 1 session.\n")


@on("postgres")
def test_a_postgres_schema_can_be_named(make, place, run):
    with make(backend=place.backend(schema="Other one"), clock=time.time) as store:
        fill(store, "a", "tea")
    assert "no namespace" in run("list", code=1)
    assert len(run("list", "--schema", "Other one", "--json")) == 1


@on("sqlite")
@pytest.mark.posix
def test_the_backend_comes_from_the_environment_and_a_terminal_shows_progress(
    server, place, tmp_path, monkeypatch, capsys
):
    monkeypatch.delenv("SESSIONKIT_BACKEND", raising=False)
    assert main(["list"]) == 2 and "SESSIONKIT_BACKEND" in capsys.readouterr().err
    monkeypatch.setenv("SESSIONKIT_BACKEND", place.url)
    near, far = os.openpty()
    with open(near, "rb", buffering=0) as terminal, open(far, "wb") as errors:
        output = subprocess.check_output([*COMMAND, "export", tmp_path / "all.zip"], stderr=errors)
        assert (output, terminal.read(24)) == (
            b"Exported 2 sessions.\n",
            b"\rexport: 1 of 2 sessions",
        )


@on("sqlite")
def test_a_command_that_does_nothing_says_why(server, run, tmp_path, capsys, place):
    path, bob = str(tmp_path / "all.zip"), "https://id.test|bob"
    server.for_owner(bob).record("a", "q", "a")
    for command in (["erase"], ["list"], ["prune"], ["export", path]):
        assert f"Did you mean {bob!r}?" in run(*command, "--owner", "Bob")
    assert "`sessionkit list` shows the owners" in run("erase", "--owner", "eve")
    assert "The archive has none" in run("restore", path)
    assert "--limit is 0" in run("list", "--limit", "0")
    assert "--limit must be zero or more" in run("list", "--limit", "-1", code=1)
    assert [len(run("list", "--limit", limit, "--json")) for limit in "029"] == [0, 2, 3]
    run("export", path)
    assert "Left out 3 that the store has: --overwrite" in run("restore", path)
    assert main(["restore", path, "--json", "--backend", place.url]) == 0
    output, errors = capsys.readouterr()
    assert (json.loads(output), "--overwrite" in errors) == ({"restored": 0}, True)


@on("sqlite")
@pytest.mark.no_wine
def test_show_lists_revisions_masks_secrets_and_tells_an_ending(make, run):
    pydantic = pytest.importorskip("pydantic")

    class Login(pydantic.BaseModel):
        token: pydantic.SecretStr | None = None

    store = make(state=Login, undo_depth=2, max_sessions=1, clock=time.time)
    for token in ("hunter1", "hunter2"):
        with store.open("a") as session:
            session.state.token = pydantic.SecretStr(token)
    before = store.list_sessions()
    shown = run("show", "a")
    assert "hunter" not in shown + str(run("show", "a", "--json"))
    revisions = shown.partition("revisions\n")[2].splitlines()
    assert [line[:11] for line in revisions] == ["  2  from 1", "  1  from 0", "  0        "]
    assert store.list_sessions() == before
    store.record("b", "q", "a")
    assert "It was evicted" in (told := run("show", "a", code=1)) and "of max_sessions." in told


@on("sqlite")
def test_show_marks_the_current_revision_after_an_undo(make, run):
    store = make(undo_depth=2, clock=time.time)
    for step in (1, 2):
        with store.open("a") as session:
            session.state["step"] = step
    with store.open("a") as session:
        session.undo()
    revisions = run("show", "a").partition("revisions\n")[2].splitlines()
    assert [line.split()[0] for line in revisions if line.endswith("(current)")] == ["1"]
    assert run("show", "a", "--json")["revision"] == 1


@on("sqlite")
def test_no_command_changes_the_recorded_settings(make, place, run, tmp_path):
    options = {"max_sessions_per_owner": 1, "undo_depth": 3, "when_full": "refuse"}
    store = make(quota=lambda owner: Quota(max_sessions=5), clock=time.time, **options)
    for name in "abc":
        store.for_owner("ann").record(name, "q", "a")
    before, path = place.raw.get("default", "meta", ())[0], str(tmp_path / "all.zip")
    run("export", path)
    for command in (["delete", "a"], ["erase"], ["restore", path], ["prune"]):
        run(*command, "--owner", "ann")
    run("migrate")
    assert place.raw.get("default", "meta", ())[0] == before
    assert store.session_count() == 3
    assert run("restore", path, "--namespace", "new", "--json") == {"restored": 3}


@on("sqlite")
def test_an_archives_bounds_may_be_written_with_a_point(server, run, tmp_path):
    server.export(tmp_path / "all.zip")
    with zipfile.ZipFile(tmp_path / "all.zip") as old:
        header = json.loads(old.read("archive.json"), parse_int=float)
        with zipfile.ZipFile(tmp_path / "edited.zip", "w") as new:
            new.writestr("archive.json", json.dumps(header))
            new.writestr("sessions.jsonl", old.read("sessions.jsonl"))
    assert "Restored 2" in run("restore", str(tmp_path / "edited.zip"), "--namespace", "new")


@on("shards")
def test_more_shards_than_the_default_bounds_allow(make, place, run):
    backend = place.backend(shards=64)
    with make(backend=backend, namespace="many", max_sessions=0, clock=time.time) as store:
        store.record("a", "q", "a")
    assert len(run("list", "--namespace", "many", "--json")) == 1


@on("sqlite")
@pytest.mark.no_wine
@pytest.mark.parametrize("kind", ["plain", "encrypted"])
def test_commands_that_only_look_leave_an_old_format_to_migrate(
    place, run, tmp_path, monkeypatch, kind
):
    shutil.copy(Path(__file__).parents[1] / "project/format2/sessions.db", place.path)
    namespace = ["--namespace", f"sample {kind}"]
    for command in (["list"], ["show", "a"], ["stats"], ["export", str(tmp_path / "all.zip")]):
        assert "`sessionkit migrate`" in run(*command, *namespace, code=1)
    if kind == "encrypted":
        assert "SESSIONKIT_KEYS" in run("migrate", *namespace, code=1)
    monkeypatch.setenv("SESSIONKIT_KEYS", "sample-key-" + "0" * 32)
    assert run("migrate", *namespace, "--json") == {"format": 3}
    assert run("stats", *namespace, "--json")["deleted"] == 1
    meta = place.raw.get(f"sample%20{kind}", "meta", ())[0]
    assert json.loads(meta.head)["encrypted"] == (kind == "encrypted")


def test_the_version():
    assert sessionkit("--version") == (0, f"sessionkit {__version__}\n", "")
