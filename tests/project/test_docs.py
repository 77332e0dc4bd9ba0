"""Runs every example in the README and the docs."""

import fcntl
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import termios
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from support.clients import MODERN, connect, stdio
from support.processes import ROOT, sessionkit
from support.waiting import free_port, until

from sessionkit.status import Status, StatusBoard

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
STATUS_PAGE = ROOT / "docs" / "status.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def command_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page != TUTORIAL],
    ids=lambda page: page.name,
)
def test_the_examples_of_a_page_run_in_order(page, children, tmp_path):
    def execute(source):
        import ast
        import asyncio
        import sys
        import types

        module = sys.modules["page"] = types.ModuleType("page")
        module.__file__ = "page.py"
        if coroutine := eval(
            compile(source, "page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(module)
        ):
            asyncio.run(coroutine)

    assert children.run(execute, "\n".join(blocks(page, "python"))).finish() == ""
    for line in "".join(blocks(page, "console")).splitlines():
        code, output, errors = sessionkit(*shlex.split(line)[2:], cwd=tmp_path)
        assert (code, bool(output), errors) == (0, True, "")


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """What GitHub makes of the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / (path or page.name)).resolve(), anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_leads_to_every_page():
    assert {target for target, _ in links(PAGES[0])} >= {page.resolve() for page in PAGES[1:]}


def patched(source, *diffs):
    for diff in diffs:
        lines = diff.splitlines(keepends=True)
        before = "".join(line[1:] for line in lines if line[0] != "+")
        after = "".join(line[1:] for line in lines if line[0] != "-")
        assert source.count(before) == 1
        source = source.replace(before, after)
    return source


def test_the_tutorials_tests_pass(children, tmp_path):
    attached, tests, _ = blocks(TUTORIAL, "python")
    (tmp_path / "shop.py").write_text(attached)
    (tmp_path / "test_shop.py").write_text(tests)
    assert "2 passed" in children.command(sys.executable, "-m", "pytest").finish()


async def test_the_tutorials_cart_survives_a_restart(tmp_path):
    attached, _, _ = blocks(TUTORIAL, "python")
    (tmp_path / "shop.py").write_text(patched(attached, *blocks(TUTORIAL, "diff")[:2]))
    handle = None
    for cart in ["tea", "tea, tea"]:
        async with connect(stdio("shop.py", cwd=tmp_path), mode=MODERN) as call:
            handle = handle or await call.create()
            await call("add", item="tea", session_id=handle)
            assert await call("view", session_id=handle) == cart
    code, output, _ = sessionkit(*shlex.split(blocks(TUTORIAL, "sh")[0])[1:], cwd=tmp_path)
    assert code == 0 and "ses_" in output


@pytest.mark.long
def test_the_tutorial_with_two_workers(children, tmp_path):
    attached, _, client = blocks(TUTORIAL, "python")
    (tmp_path / "shop.py").write_text(patched(attached, *blocks(TUTORIAL, "diff")))
    ports = {}
    for command in blocks(TUTORIAL, "sh")[1].splitlines():
        _, script, shown = command.split()
        ports[shown] = free_port()
        children.command(sys.executable, script, str(ports[shown]))
    for port in ports.values():
        until(partial(socket.create_connection, ("127.0.0.1", port)), ignoring=OSError).close()
    client = re.sub("|".join(ports), lambda shown: str(ports[shown[0]]), client)
    assert children.command(sys.executable, "-c", client).finish() == "tea, jam\n"


def test_the_status_line_for_claude_code(tmp_path):
    counters = {"tool_calls": 7, "tokens_input": 4, "tokens_saved": 1}
    StatusBoard("shop").write(
        Status(session_id="a", project_root=tmp_path, counters=counters, host_pid=os.getpid())
    )
    command = json.loads(blocks(STATUS_PAGE, "json")[0])["statusLine"]["command"]
    sent = json.dumps({"workspace": {"current_dir": str(tmp_path)}})
    assert (
        subprocess.check_output(command, shell=True, input=sent, text=True)
        == "7 calls, 25% saved\n"
    )


@pytest.fixture
def on_terminal(children):
    """Start a program on a terminal of its own, and return a function that gives all it shows."""
    near, far = os.openpty()
    os.set_blocking(near, False)
    termios.tcsetwinsize(far, (24, 200))
    shown = bytearray()

    def screen():
        with suppress(OSError):
            shown.extend(os.read(near, 2**16))
        return shown.decode(errors="replace")

    def take_terminal():
        os.setsid()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    def start(*command, **options):
        if not shutil.which(command[0]):
            pytest.skip(
                f"needs {command[0]}: `apt install {command[0]}` or `brew install {command[0]}`"
            )
        env = {"TERM": "xterm", "HOME": str(children.directory), "ZDOTDIR": str(children.directory)}
        children.command(
            *command,
            stdin=far,
            stdout=far,
            stderr=far,
            preexec_fn=take_terminal,
            env=env,
            **options,
        )
        return screen

    yield start
    children.close()
    os.close(near)
    os.close(far)


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_shell_prompt_shows_the_line_and_does_not_evaluate_it(shell, on_terminal, tmp_path):
    name = r"$(touch ran) `touch ran` $HOME \u %n"
    StatusBoard("shop").write(
        Status(session_id="a", project_root=tmp_path, counters={name: 7}, host_pid=10**7)
    )
    (tmp_path / f".{shell}rc").write_text(
        "setopt prompt_subst\n" * (shell == "zsh") + blocks(STATUS_PAGE, shell)[0]
    )
    screen = on_terminal(shell, "-i")
    assert until(lambda: " 7 " in screen())
    assert f"shop: {name} 7" in screen().replace("\\\\", "\\")
    assert not (tmp_path / "ran").exists()


def test_tmux_shows_the_agent_of_its_pane(on_terminal, tmp_path, tmp_path_factory):
    (project := tmp_path / "it's $(a) project").mkdir()
    (tmp_path / "tmux.conf").write_text(blocks(STATUS_PAGE, "tmux")[0])
    tmux = [
        "tmux",
        "-S",
        str(tmp_path_factory.mktemp("t") / "s"),
        "-f",
        str(tmp_path / "tmux.conf"),
    ]
    screen = on_terminal(
        *tmux, "new-session", "sh -c 'echo $$ > agent.pid; read line'; exit", cwd=project
    )
    try:
        agent = until(
            lambda: int((project / "agent.pid").read_text()), ignoring=(OSError, ValueError)
        )
        for pid, calls in ((agent, 7), (os.getpid(), 99)):
            StatusBoard("shop").write(
                Status(
                    session_id=str(pid),
                    project_root=project,
                    counters={"tool_calls": calls},
                    host_pid=pid,
                )
            )
        assert until(lambda: "7 calls" in screen())
    finally:
        subprocess.run([*tmux, "kill-server"])
