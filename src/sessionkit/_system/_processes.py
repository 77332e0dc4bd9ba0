"""Who started this process."""

import os
import sys
from collections.abc import Iterable

# Programs that only start other programs. The agent that wants the server is above them.
_LAUNCHERS = frozenset(
    """
    sh bash dash ash zsh ksh csh tcsh fish nu busybox cmd powershell pwsh
    env nohup setsid nice timeout stdbuf sudo
    uv uvx pipx poetry pdm hatch pipenv pixi conda mamba micromamba pyenv mise direnv py mcp fastmcp
    npx npm npx-cli.js npm-cli.js pnpm pnpm.cjs pnpx yarn yarn.js bunx
    """.split()  # noqa: SIM905
)


class Process:
    """`started` tells it from a later process with its pid. The zero depends on the platform."""

    def __init__(self, pid: int, parent: int, started: float) -> None:
        self.pid = pid
        self.parent = parent
        self.started = started


# Importing psutil would double a status line's start-up time.
if sys.platform == "linux":

    def find(pid: int) -> Process | None:
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
            # Counted from the boot, whose own time shifts when the clock is set.
            started = int(fields[19]) / os.sysconf("SC_CLK_TCK")
        except (OSError, IndexError):
            return None
        return None if fields[0] == b"Z" else Process(pid, int(fields[1]), started)

    def _command(pid: int) -> list[str]:
        try:
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                return os.fsdecode(file.read()).split("\0")
        except OSError:
            return []

else:
    import psutil

    def find(pid: int) -> Process | None:
        try:
            process = psutil.Process(pid)
            return Process(pid, process.ppid(), process.create_time())
        except (psutil.Error, ValueError, OverflowError):
            return None

    def _command(pid: int) -> list[str]:
        try:
            return psutil.Process(pid).cmdline()
        except psutil.Error:
            return []


def ancestors(pid: int) -> list[Process]:
    """The parent first, then its parent, and so on."""
    found: dict[int, Process] = {}
    process = find(pid)
    while process and process.parent and process.parent not in found:
        parent = find(process.parent)
        # On Windows an orphan keeps its parent's pid, which may have passed to a later process.
        if parent is None or (sys.platform == "win32" and parent.started > process.started):
            break
        found[parent.pid] = parent
        process = parent
    return list(found.values())


def running_under(pid: int, candidates: Iterable[int]) -> list[int]:
    """Those of `candidates` that are this process or run below it, the nearest first."""
    lines = ([each, *(above.pid for above in ancestors(each))] for each in candidates)
    return [line[0] for line in sorted(lines, key=len) if pid in line]


def _started_at(process: Process, started: float | None) -> bool:
    """Without a start time, any process with the pid counts."""
    if started is None:
        return True
    apart = process.started - started
    if sys.platform == "darwin":
        # When the clock is set, psutil shifts start times by whole seconds. The microseconds stay.
        return abs(apart - round(apart)) < 0.000_01
    return abs(apart) < 0.005


def is_running(pid: int, started: float | None) -> bool:
    """Whether this very process is still there."""
    return (process := find(pid)) is not None and _started_at(process, started)


def is_another(pid: int, started: float | None) -> bool:
    """Whether the pid has passed to a later process."""
    return (process := find(pid)) is not None and not _started_at(process, started)


def _program(word: str) -> str:
    # npm renames itself to "npm exec ...", and a login shell's name starts with a dash.
    name = "npm" if word.startswith("npm ") else word.replace("\\", "/").rpartition("/")[2]
    return name.lstrip("-").lower().removesuffix(".exe")


def _script(command: list[str]) -> str:
    """What an interpreter's command runs."""
    return next((word for word in command[1:] if not word.startswith("-")), "")


def _only_starts_this_process(command: list[str]) -> bool:
    """Windows has no `exec`, so what starts Python stays on as its parent."""
    if command[1:] == sys.orig_argv[1:]:  # A virtual environment's python.exe.
        return True
    # A console script: shop.exe runs `python shop.exe`, or `python shop-script.py`.
    script = _script(sys.orig_argv).lower()
    is_console_script = script.endswith((".exe", "-script.py"))
    return is_console_script and _program(script).removesuffix("-script.py") == _program(command[0])


def _is_launcher(command: list[str]) -> bool:
    if not command:
        return False
    if sys.platform == "win32" and _only_starts_this_process(command):
        return True
    program = _program(command[0])
    if program.startswith(("python", "node")):
        program = _program(_script(command))
    return program in _LAUNCHERS


def host() -> Process | None:
    """The nearest ancestor that is no launcher: the agent that started this server."""
    above = ancestors(os.getpid())
    return next(
        (each for each in above if not _is_launcher(_command(each.pid))),
        above[0] if above else None,
    )
