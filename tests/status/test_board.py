import hashlib
import json
import os
import stat
import threading
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.toy import LOCAL, Shop, signed_in
from support.waiting import until

from sessionkit import SessionStore
from sessionkit._system import _processes
from sessionkit.adapters import by_handle, by_user
from sessionkit.backends import SQLiteBackend
from sessionkit.status import Status, StatusBoard


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "board"


@pytest.fixture
def board(directory, clock):
    return StatusBoard("shop", directory=directory, clock=clock)


def name(status):
    return status and status.session_id


def on_disk(directory):
    return StatusBoard("shop", directory=directory).load()


@pytest.mark.posix
def test_a_status_is_written_to_three_private_files(board, directory):
    board.write(Status(session_id="a", project_root="/a/proj", counters={"n": 1}))
    project = hashlib.sha256(b"/a/proj").hexdigest()[:16]
    files = {str(path.relative_to(directory)): path for path in directory.rglob("*.json")}
    assert set(files) == {"sessions/a.json", "current.json", f"projects/{project}.json"}
    assert {json.loads(path.read_text())["updated_at"] for path in files.values()} == {
        "2026-01-01T00:00:00+00:00"
    }
    assert {stat.S_IMODE(path.stat().st_mode) for path in [directory, *directory.rglob("*")]} == {
        0o600,
        0o700,
    }
    stamped = Status(
        session_id="a",
        project_root="/a/proj",
        counters={"n": 1},
        updated_at=datetime(2026, 1, 1, tzinfo=UTC),
    )
    assert board.load("a") == board.load() == board.for_dir("/a/proj") == stamped


def test_the_default_directory(private_home, monkeypatch):
    StatusBoard("shop").write(Status(session_id="a"))
    monkeypatch.delenv("SESSIONKIT_STATUS_DIR")
    StatusBoard("shop").write(Status(session_id="a"))
    found = {
        path.parent.relative_to(private_home).as_posix()
        for path in private_home.rglob("current.json")
    }
    assert found == {"status/shop", "shop/status"}


@pytest.mark.linux
def test_without_a_home_directory_the_error_names_a_setting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "XDG_STATE_HOME", "SESSIONKIT_STATUS_DIR"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    for make, setting in [
        (lambda: StatusBoard("shop"), "SESSIONKIT_STATUS_DIR"),
        (lambda: SQLiteBackend.for_app("shop"), "XDG_STATE_HOME"),
        (lambda: SQLiteBackend("sqlite:///~/a.db"), "HOME"),
    ]:
        with pytest.raises(FileNotFoundError, match=f"no home directory. Set {setting}"):
            make()
    assert not (tmp_path / "~").exists()


def test_every_id_gets_its_own_file_inside_the_directory(board, directory):
    ids = ["a:b", "a_b", "A_B", "../x", "*", "CON", "con", ".", "\0", "\ud800", "x" * 512]
    for each in ids:
        board.write(Status(session_id=each))
    assert [name(board.load(each)) for each in ids] == ids
    files = {path.name.lower() for path in (directory / "sessions").iterdir()}
    assert len(files) == len(ids) and "con.json" not in files


@pytest.mark.no_wine
def test_a_project_is_found_from_below_and_through_a_link_but_not_from_beside(board, tmp_path):
    project = tmp_path / "proj"
    (project / "inner" / "deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to(project)
    (project / "out").symlink_to(tmp_path)
    board.write(Status(session_id="inner", project_root=project / "inner"))
    board.write(Status(session_id="outer", project_root=project))
    expected = {
        "proj/inner/deep": "inner",
        "link/inner": "inner",
        "link/x": "outer",
        "proj/out": "outer",
        "proj-old": None,
    }
    for find in (board.for_dir, board.for_caller):
        assert {path: name(find(tmp_path / path)) for path in expected} == expected


def test_a_caller_gets_the_nearest_hosts_newest_status_or_nothing(board, clock):
    for session_id, pid in [("old", 11), ("new", 11), ("far", 12), ("hostless", None)]:
        board.write(Status(session_id=session_id, project_root="/p", host_pid=pid))
        clock.advance(1)
    assert [
        name(board.for_caller("/p/sub", hosts=hosts)) for hosts in ([9, 11, 12], [12, 11], [9], [])
    ] == [
        "new",
        "far",
        None,
        None,
    ]
    assert board.for_caller("/p-old", hosts=[11]) is None
    assert name(board.for_caller("/p", hosts=[11], max_age=1)) == "hostless"
    clock.advance(timedelta(hours=12))
    assert board.for_caller("/p", hosts=[11]) is None


def test_the_fallback_never_shows_a_status_that_has_a_host(board):
    for project in ("/before", "/after"):
        board.write(Status(session_id="moved", project_root=project, host_pid=11))
    assert (name(board.for_dir("/before")), board.for_caller("/before", hosts=[12])) == (
        "moved",
        None,
    )


def test_a_reused_pid_is_not_the_host(board):
    parent = _processes.find(os.getppid())
    for shift, expected in ((0, "a"), (-5, None)):
        board.write(
            Status(
                session_id="a",
                project_root="/p",
                host_pid=parent.pid,
                host_started=parent.started + shift,
            )
        )
        assert name(board.for_caller("/p")) == expected


def test_what_a_status_says_about_itself():
    def status(**counters):
        return Status(session_id="a", counters=counters)

    now = datetime.now(UTC)
    times = [None, now - timedelta(seconds=61), now, now + timedelta(days=1)]
    assert [Status(session_id="a", updated_at=each).is_fresh(60) for each in times] == [
        False,
        False,
        True,
        True,
    ]
    assert [status(tokens_input=200, tokens_saved=each).saved_pct for each in (50, 900, -1)] == [
        25,
        100,
        0,
    ]
    assert status(tokens_saved=1).saved_pct is None
    assert status(tool_calls=3, tool_errors=1, other=0).is_empty
    assert (
        not status(other=1).is_empty and not Status(session_id="a", alerts={"blocked": 1}).is_empty
    )
    with pytest.raises(AttributeError):
        status().schema = 2
    with pytest.raises(TypeError, match="updated_at"):
        Status(session_id="a", updated_at=datetime(2026, 1, 1))


@pytest.mark.parametrize(
    "content",
    [b"", b'{"session_id": "a', b"\xff", b"[]", b"null", b'{"theirs": 1}', b"[" * 10**5],
    ids=lambda content: repr(content[:20]),
)
def test_a_damaged_or_foreign_file_reads_as_nothing(board, directory, content):
    board.write(Status(session_id="a", project_root="/p"))
    for path in directory.rglob("*.json"):
        os.utime(path)
        path.write_bytes(content)
    if os.name == "posix":
        os.mkfifo(directory / "sessions" / "pipe.json")
    assert [board.load(), board.load("a"), board.for_dir("/p"), board.for_caller("/p")] == [
        None
    ] * 4


odd_values = st.sampled_from(
    [None, True, -1, 10**400, float("nan"), "", "\ud800", "0001-01-01T00:00+05:00", [], {"a": "b"}]
)


@given(
    st.dictionaries(
        st.sampled_from([*list(vars(Status(session_id="a")))[1:], "from_the_future"]), odd_values
    )
)
def test_odd_missing_and_unknown_fields_never_crash_a_reader(board, directory, fields):
    (directory / "sessions").mkdir(parents=True, exist_ok=True)
    stored = {
        "session_id": "a",
        "project_root": "/p",
        "updated_at": "2026-01-01T00:00:00Z",
        "schema": 2,
    } | fields
    (directory / "sessions" / "a.json").write_text(json.dumps(stored))
    assert board.for_caller("/p", hosts=[1]) is None
    assert name(board.load("a")) == "a" or "host_pid" in fields


def test_files_go_after_seven_days(board, directory, clock):
    board.write(Status(session_id="old", project_root="/old"))
    (directory / "notes.txt").touch()
    clock.advance(timedelta(days=7))
    board.write(Status(session_id="kept"))
    assert name(board.load("old")) == "old"
    clock.advance(3600)
    board.write(Status(session_id="kept"))
    assert sorted(path.name for path in directory.rglob("*.*")) == [
        "current.json",
        "kept.json",
        "notes.txt",
    ]


def test_a_burst_is_written_once_an_interval_and_an_alert_at_once(board, directory, clock):
    def publish(calls, **alerts):
        board.publish(Status(session_id="a", counters={"calls": calls}, alerts=alerts))
        return board.load("a").counters["calls"]

    assert [publish(calls) for calls in (1, 2, 3)] == [1, 1, 1]
    assert [publish(calls, blocked=1) for calls in (4, 5)] == [4, 4]
    clock.advance(1)
    assert until(lambda: on_disk(directory).counters == {"calls": 5})


def test_the_last_value_lands_at_exit(children, directory):
    def burst(directory):
        from sessionkit.status import Status, StatusBoard

        board = StatusBoard("shop", directory=directory, interval=3600)
        for calls in range(100):
            board.publish(Status(session_id="a", counters={"calls": calls}))

    children.run(burst, str(directory)).finish()
    assert on_disk(directory).counters == {"calls": 99}


def test_many_writers_leave_valid_json_and_no_temporary_files(children, directory):
    def write(directory):
        import os
        from concurrent.futures import ThreadPoolExecutor
        from contextlib import suppress

        from sessionkit.status import Status, StatusBoard

        board = StatusBoard("shop", directory=directory)

        def write_and_read(size):
            # On Windows, readers that never pause can keep a writer out.
            with suppress(PermissionError if os.name == "nt" else ()):
                board.write(Status(session_id="a", project_root="/p", counters={"x" * size: 1}))
            assert board.load() and board.load("a") and board.for_dir("/p")

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write_and_read, range(1, 20_000, 200)))

    for child in [children.run(write, str(directory)) for _ in range(4)]:
        child.finish()
    assert [json.loads(path.read_text())["session_id"] for path in directory.rglob("*.*")] == [
        "a"
    ] * 3


@pytest.mark.parametrize(("refusals", "expected"), [(2, "new"), (100, "old")])
def test_a_refused_replace_is_retried_and_a_lasting_one_keeps_the_old_file(
    board, directory, monkeypatch, refusals, expected
):
    board.write(Status(session_id="old"))
    replace, remaining = os.replace, list(range(refusals))

    def as_on_windows(*paths):
        if remaining and remaining.pop() >= 0:
            raise PermissionError
        replace(*paths)

    monkeypatch.setattr(os, "replace", as_on_windows)
    board.publish(Status(session_id="new"))
    assert (name(board.load()), list(directory.rglob(".*"))) == (expected, [])


async def test_an_unwritable_or_slow_directory_never_fails_or_delays_a_tool(
    board, directory, monkeypatch, caplog
):
    directory.touch()
    shop = Shop(SessionStore(), status=board)
    assert await shop("add", LOCAL) == 1
    assert board.load() is None and "Cannot write" in caplog.text
    stuck = threading.Event()
    monkeypatch.setattr(os, "makedirs", lambda *_, **__: stuck.wait())
    assert [await shop("add", signed_in("ann", transport_id=each)) for each in "ab"] == [1, 1]
    stuck.set()


async def test_the_adapter_publishes_no_handle_and_a_place_only_for_local_callers(directory):
    board = StatusBoard("shop", directory=directory, interval=0)
    shop = Shop(SessionStore(), status=board, identify=(by_handle, by_user))
    handle = await shop.create(LOCAL)
    await shop("add", LOCAL, session_id=handle)
    assert (board.load().project_root, board.load().counters) == (os.getcwd(), {"tool_calls": 1})
    ended = await shop.create(LOCAL)
    await shop("add", LOCAL, session_id=ended)
    await shop("add", LOCAL, session_id=ended)
    assert board.load().counters == {"tool_calls": 2}
    async with shop.sessions.open(LOCAL, ended, readonly=True):
        await shop("end_session", LOCAL, session_id=ended)
    assert board.for_caller(".", hosts=[_processes.host().pid]).counters == {"tool_calls": 1}
    assert board.load().counters == board.for_dir(".").counters == {"tool_calls": 1}
    for user in ("ann", "bob"):
        await shop("add", signed_in(user))
        assert (board.load().project_root, board.load().host_pid) == (None, None)
    assert len(list(directory.glob("sessions/*"))) == 3
    assert not any(handle[4:] in path.name + path.read_text() for path in directory.rglob("*.json"))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        *(
            (each, True)
            for each in (
                ["-bash"],
                ["/bin/uv", "run"],
                ["uvx"],
                ["npm exec x"],
                ["node", "/bin/npx"],
            )
        ),
        *(
            (each, True)
            for each in (["python3", "-u", "-m", "fastmcp"], ["node", "npx-cli.js"], ["CMD.EXE"])
        ),
        *(
            (each, False)
            for each in (["claude"], ["node", "mcp.js"], ["python", "mcp.py"], ["python"], [])
        ),
    ],
)
def test_launchers_are_told_from_agents(command, expected):
    assert _processes._is_launcher(command) is expected


@pytest.mark.parametrize("script", [r"C:\v\Scripts\Shop.exe", r"C:\v\Scripts\shop-script.py"])
def test_on_windows_a_console_scripts_own_program_is_a_launcher(monkeypatch, script):
    monkeypatch.setattr(_processes, "_command", {1: ["shop", "-v"], 2: ["claude.exe"]}.get)
    monkeypatch.setattr(
        _processes, "ancestors", lambda _: [_processes.Process(pid, pid + 1, 0) for pid in (1, 2)]
    )
    system = SimpleNamespace(platform="win32", orig_argv=["python.exe", script, "-v"])
    monkeypatch.setattr(_processes, "sys", system)
    assert _processes.host().pid == 2


def test_on_windows_a_later_process_with_a_dead_parents_pid_is_no_ancestor(monkeypatch):
    started = {1: 20, 2: 10, 3: 30}
    table = {pid: _processes.Process(pid, pid + 1, at) for pid, at in started.items()}
    monkeypatch.setattr(_processes, "find", table.get)
    monkeypatch.setattr(_processes, "sys", SimpleNamespace(platform="win32"))
    assert [each.pid for each in _processes.ancestors(1)] == [2]


@pytest.mark.windows
async def test_a_project_is_found_in_whatever_case_its_server_was_started(
    board, tmp_path, monkeypatch
):
    monkeypatch.chdir(str(tmp_path).swapcase())
    await Shop(SessionStore(), status=board)("add", LOCAL)
    assert board.for_dir(tmp_path).counters == {"tool_calls": 1}


def test_on_macos_a_process_is_the_same_after_the_clock_was_set(monkeypatch):
    started = _processes.find(os.getpid()).started
    monkeypatch.setattr(_processes, "sys", SimpleNamespace(platform="darwin"))
    assert _processes.is_running(os.getpid(), started + 3600)
    assert _processes.is_another(os.getpid(), started + 3600.002)
