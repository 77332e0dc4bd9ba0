import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from support.processes import COMMAND, sessionkit

from sessionkit._system._files import digest
from sessionkit.status import Status, StatusBoard, _board

COUNTERS = {"tool_calls": 12, "tokens_input": 3000, "tokens_saved": 2000, "tool_errors": 0}


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "pröj ect"
    (root / "sub").mkdir(parents=True)
    StatusBoard("shop").write(
        Status(
            session_id=digest("ses_1"), project_root=root, counters=COUNTERS, alerts={"blocked": 1}
        )
    )
    return root


def line(*arguments, **options):
    code, output, errors = sessionkit("status", "shop", *arguments, **options)
    assert (code, errors) == (0, "")
    return output


def test_the_default_line_a_template_and_json(project):
    assert (
        line(cwd=project)
        == "shop: tool_calls 12, tokens_input 3000, tokens_saved 2000, 67% saved, ! blocked 1\n"
    )
    template = (
        "{tool_calls} {blocked} {absent} {saved_pct}% {tokens_saved:,} {{x}} {tool_calls.__class__}"
    )
    assert line("--format", template, cwd=project) == "12 1 0 67% 2,000 {x} 0\n"
    assert json.loads(line("--json", "--session", "ses_1"))["counters"] == COUNTERS


def test_the_directory_is_the_flag_then_stdin_then_the_current_one(project, tmp_path):
    def finds(sent, *arguments, cwd=tmp_path, encoding="utf-8"):
        return bool(
            line(*arguments, stdin=json.dumps(sent, ensure_ascii=False).encode(encoding), cwd=cwd)
        )

    inside = str(project / "sub")
    assert finds({"workspace": {"current_dir": inside}, "cwd": "/"})
    assert finds({"workspace": None, "cwd": inside}, encoding="utf-8-sig") and finds(
        {"cwd": inside}, encoding="utf-16"
    )
    assert finds({"cwd": "/"}, "--cwd", inside) and not finds({"cwd": "/"}, cwd=project)
    assert (
        finds([1], cwd=project)
        and finds({"cwd": 5}, cwd=project)
        and line(stdin=b"\xff{", cwd=project)
    )


def calls_for(project_dir, current_dir, *arguments):
    sent = {"workspace": {"project_dir": str(project_dir), "current_dir": str(current_dir)}}
    return line("--format", "{tool_calls}", *arguments, stdin=json.dumps(sent).encode()).strip()


def publish(calls, root, host):
    status = Status(
        session_id=str(calls), project_root=root, host_pid=host, counters={"tool_calls": calls}
    )
    StatusBoard("shop").write(status)


def test_an_agent_that_has_left_its_project_keeps_its_line(project, tmp_path):
    publish(1, tmp_path / "other", None)
    assert calls_for(project, "/") == calls_for(project, tmp_path / "other", "--latest") == "12"


def test_a_window_gets_its_own_line_wherever_its_server_runs(tmp_path):
    mine, outer = os.getpid(), os.getppid()
    publish(1, tmp_path / "elsewhere", outer)
    assert calls_for(tmp_path / "project", "/") == ""
    publish(2, tmp_path / "project", outer)
    publish(3, tmp_path / "server", mine)
    assert calls_for(tmp_path / "project", "/") == "3"
    publish(4, tmp_path / "project", mine)
    publish(5, tmp_path / "server", mine)
    assert calls_for(tmp_path / "project", "/") == "4"


def test_an_ascii_locale_finds_a_project_with_an_accent(project):
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    sent = json.dumps({"cwd": str(project)}).encode()
    assert line(stdin=sent, env=env) == line(cwd=project, env=env) == line(cwd=project) != ""


@pytest.mark.parametrize("sent", ["", '{"cwd": %s}'])
def test_a_pipe_that_stays_open_does_not_hang_it(project, children, sent):
    child = children.command(*COMMAND, "status", "shop", cwd=project.parent if sent else project)
    child.tell(sent and sent % json.dumps(str(project)))
    assert child.hear().startswith("shop:")
    assert child.wait() == 0


def test_nothing_fresh_prints_nothing(tmp_path):
    assert line(cwd=tmp_path) == ""
    updated_at = datetime.now(UTC) - timedelta(hours=13)
    StatusBoard("shop").write(
        Status(session_id="a", project_root=tmp_path, counters=COUNTERS, updated_at=updated_at)
    )
    assert [
        line(*flags, cwd=tmp_path) for flags in ([], ["--json"], ["--latest"], ["--session", "a"])
    ] == [""] * 4
    assert line("--max-age", 14 * 3600, cwd=tmp_path)


def test_no_control_character_reaches_the_terminal(tmp_path):
    StatusBoard("shop").write(
        Status(session_id="a", project_root=tmp_path, alerts={"a\x1b[2J\n\x9b\u202e\ud800\0é": 1})
    )
    assert line(cwd=tmp_path) == "shop: ! a[2Jé 1\n"
    assert line(cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"}) == "shop: ! a[2J? 1\n"
    assert line("--json", cwd=tmp_path).removesuffix("\n").isprintable()


@pytest.mark.parametrize(
    "arguments",
    [["../x"], ["shop", "--max-age", "-1"], ["shop", "--format", "{tool_calls:zz}"], []],
)
def test_bad_arguments_give_one_line(project, arguments):
    code, output, errors = sessionkit("status", *arguments, cwd=project)
    assert (code != 0, output, errors.count("\n")) == (True, "", 1)


def test_it_imports_nothing_heavy(project):
    script = (
        "import sys; from sessionkit._cli import main; main(['status', 'shop']); "
        "print(*sys.modules)"
    )
    first, modules = subprocess.check_output(
        [sys.executable, "-c", script], cwd=project, input="", text=True
    ).splitlines()
    assert first.startswith("shop:")
    assert not set(modules.split()) & {
        "mcp",
        "fastmcp",
        "attr",
        "attrs",
        "cattrs",
        "asyncio",
        "filelock",
        "logging",
    }


def test_old_files_are_not_even_opened(project, private_home, monkeypatch):
    for number in range(200):
        (old := private_home / "status" / "shop" / "sessions" / f"{number}.json").touch()
        os.utime(old, (0, 0))
    opened, read = [], _board._read
    monkeypatch.setattr(_board, "_read", lambda path: opened.append(path) or read(path))
    assert StatusBoard("shop").for_caller(project).counters == COUNTERS
    assert len(opened) == 2
