"""Who started this process."""

from __future__ import annotations

import os
import sys

# Programs that only start other programs. The agent that wants the server is above them.
_LAUNCHERS = frozenset(
    "sh bash dash ash zsh ksh csh tcsh fish nu busybox cmd powershell pwsh env nohup setsid nice timeout stdbuf sudo "  # noqa: SIM905
    "uv uvx pipx poetry pdm hatch pipenv pixi conda mamba micromamba pyenv mise direnv py mcp fastmcp "
    "npx npm npx-cli.js npm-cli.js pnpm pnpm.cjs pnpx yarn yarn.js bunx".split()
)


class Process:
    """`started` tells a process from a later one with the same pid. Its zero point depends on the platform."""

    def __init__(self, pid: int, parent: int, started: float) -> None:
        self.pid, self.parent, self.started = pid, parent, started


if sys.platform == "linux":

    def find(pid: int) -> Process | None:
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
            # Counted from boot, because the wall-clock time of the boot shifts when the clock is set.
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
    while (
        process
        and process.parent
        and process.parent not in found
        and (process := find(process.parent))
    ):
        found[process.pid] = process
    return list(found.values())


def _started_at(process: Process, started: float | None) -> bool:
    """Without a start time, any process with the pid counts."""
    return started is None or abs(process.started - started) < 0.005


def is_running(pid: int, started: float | None) -> bool:
    """Whether this very process is still there."""
    return (process := find(pid)) is not None and _started_at(process, started)


def is_another(pid: int, started: float | None) -> bool:
    """Whether the pid has passed to a later process."""
    return (process := find(pid)) is not None and not _started_at(process, started)


def _program(word: str) -> str:
    # npm renames itself to "npm exec ...", and a login shell's name starts with a dash.
    return (
        os.path.basename("npm" if word.startswith("npm ") else word)
        .lstrip("-")
        .lower()
        .removesuffix(".exe")
    )


def _is_launcher(command: list[str]) -> bool:
    if sys.platform == "win32" and command[1:] == sys.orig_argv[1:]:
        return True  # A virtual environment's python.exe only starts the real one.
    program = _program(command[0]) if command else ""
    if program.startswith(("python", "node")):
        program = _program(next((word for word in command[1:] if not word.startswith("-")), ""))
    return program in _LAUNCHERS


def host() -> Process | None:
    """The nearest ancestor that is no launcher: the agent that started this server."""
    above = ancestors(os.getpid())
    return next(
        (each for each in above if not _is_launcher(_command(each.pid))),
        above[0] if above else None,
    )
