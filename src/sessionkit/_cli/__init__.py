"""The `sessionkit` command. Subcommands import only what they need: `status` must start quickly."""

from __future__ import annotations

import io
import os
import sys

from ._parser import parse
from ._text import CommandError, printable


def _run(argv: list[str]) -> str:
    options = parse(argv)
    if options.command == "status":
        from ._status import status_line

        return status_line(options)
    from ._sessions import run

    return run(options)


def main(argv: list[str] | None = None) -> int:
    # Windows gives a pipe the legacy code page, but the hosts that read it expect UTF-8.
    is_legacy = sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ
    if is_legacy and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        if output := _run(sys.argv[1:] if argv is None else argv):
            encoding = sys.stdout.encoding or "utf-8"
            print(output.encode(encoding, "replace").decode(encoding), flush=True)
    except BrokenPipeError:  # As in `| head`. Without this, the flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        print(f"sessionkit: {printable(str(error) or type(error).__name__)}", file=sys.stderr)
        return error.exit_code if isinstance(error, CommandError) else 1
    except KeyboardInterrupt:
        return 130
    return 0
