"""Listing and removing a directory with all that is in it. Links are never followed.

A model's file names can nest deeper than Python's stack, so nothing here relies on recursion.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ._files import list_directory, remove_file


def leaves(directory: Path) -> Iterator[Path]:
    """All below a directory that holds nothing else, in the order of their names."""
    waiting = _content(directory)
    while waiting:
        path = waiting.pop()
        if content := _content(path):
            waiting += content
        else:
            yield path


def _content(path: Path) -> list[Path]:
    with suppress(FileNotFoundError):  # Somebody has removed it meanwhile.
        if _is_real_directory(path):
            return sorted(path.iterdir(), reverse=True)
    return []


def remove_tree(path: Path) -> None:
    """Remove as much as possible. Whoever tidies up next tries again."""
    with suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)
    # What is left is too deep for that, or read-only, as parts of an unpacked archive may be.
    directories = [path] if _is_real_directory(path) else []
    for directory in directories:
        _make_writable(directory)
        for name in list_directory(directory):
            entry = directory / name
            if _is_real_directory(entry):
                directories.append(entry)
                continue
            if os.name == "nt" and not os.path.islink(entry):
                _make_writable(entry)
            remove_file(entry)
    for directory in reversed(directories):
        with suppress(OSError):
            directory.rmdir()


def _is_real_directory(path: Path) -> bool:
    """Neither a link nor one of Windows' junctions."""
    try:
        found = path.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and not getattr(found, "st_reparse_tag", 0)


def _make_writable(path: Path) -> None:
    with suppress(OSError):
        path.chmod(stat.S_IRWXU)
