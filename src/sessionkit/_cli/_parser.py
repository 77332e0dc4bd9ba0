"""The command line's arguments."""

from __future__ import annotations

import argparse

from .._version import __version__
from ._text import CommandError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_COMMANDS = {
    "status": "print this window's status line",
    "list": "list the sessions, most recently active first",
    "show": "print one session, or tell why it has ended",
    "stats": "count the sessions that have begun and ended, and their bytes",
    "delete": "end one session",
    "prune": "remove the expired sessions",
    "export": "write the sessions to a zip file",
    "restore": "store the sessions of an export",
    "erase": "remove all that is one owner's",
    "rekey": "encrypt everything under the first key in SESSIONKIT_KEYS",
    "migrate": "upgrade what an older sessionkit has stored",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith(("unrecognized arguments", "argument COMMAND")) and "://" in message:
            # It may hold a password, so it is not quoted.
            message = "a URL must follow the command and --backend"
        raise CommandError(f"{message} (see `{self.prog} --help`)", 2)


def _formatter(prog: str) -> argparse.HelpFormatter:
    return argparse.HelpFormatter(prog, width=100)  # Asking the terminal would import shutil.


def _add_status(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("app", metavar="APP", help="the name that the server gave its StatusBoard")
    add("--format", metavar="TEMPLATE", help="{name} is a counter, an alert or saved_pct")
    add("--cwd", metavar="DIR", help="default: from the JSON on stdin, else the current directory")
    add("--max-age", metavar="SECONDS", type=float, default=12 * 3600, help="default: 12 hours")
    one_of = parser.add_mutually_exclusive_group().add_argument
    one_of("--session", metavar="ID", help="this session, by its handle or its status id")
    one_of("--latest", action="store_true", help="the project's latest session, from any window")
    one_of("--under", metavar="PID", type=int, help="the session of an agent under this process")


def _add_store(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument
    if command in ("show", "delete"):
        add("id", metavar="ID")
    if command in ("export", "restore"):
        add("file", metavar="FILE", help="a zip file")
    urls = "sqlite:///file.db, redis://host or postgresql://host/db"
    add("--backend", metavar="URL", help=f"{urls}; default: SESSIONKIT_BACKEND")
    add("--namespace", metavar="N", default="default")
    one_of = parser.add_mutually_exclusive_group().add_argument
    one_of("--cluster", action="store_true", help="the Redis server is part of a cluster")
    one_of("--schema", help="the PostgreSQL schema; default: sessionkit")
    if command not in ("stats", "migrate"):
        add("--owner", required=command == "erase", help="as `list` shows it")
    if command in ("export", "restore", "erase"):
        add("--workspace-root", metavar="DIR", help="if the server passes workspace_root")
    if command == "restore":
        add("--overwrite", action="store_true", help="replace sessions that exist")
    if command == "list":
        add("--limit", metavar="COUNT", type=int, help="default: all")


def parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(
        "sessionkit", description="Status lines and stored sessions.", formatter_class=_formatter
    )
    parser.add_argument("--version", action="version", version=f"sessionkit {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for command in argv[:1] if argv and argv[0] in _COMMANDS else _COMMANDS:
        about = _COMMANDS[command]
        sentence = f"{about[0].upper()}{about[1:]}."
        each = commands.add_parser(
            command, help=about, description=sentence, formatter_class=_formatter
        )
        if command == "status":
            _add_status(each)
        else:
            _add_store(each, command)
        each.add_argument("--json", action="store_true", help="print JSON")
    return parser.parse_args(argv)
