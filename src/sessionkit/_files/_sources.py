"""Reads what an author passes as a blob's content."""

import os
from contextlib import suppress
from io import BytesIO, FileIO, TextIOBase
from typing import Any, Protocol

from ._stored import PIECE_SIZE


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


Bytes = bytes | bytearray | memoryview
Content = Bytes | os.PathLike[str] | Readable


def position_and_rest(file: Any) -> tuple[int, int]:
    """How much of a file lies before its position and after it, or 0 where that is not known."""
    start = end = 0
    with suppress(AttributeError, OSError):  # A pipe, or an object that can only read.
        start = end = file.tell()
        # Other files may claim to be seekable and then read to their end for good, as gzip's do.
        if isinstance(getattr(file, "raw", file), FileIO | BytesIO):
            end = file.seek(0, os.SEEK_END)
            file.seek(start)
    return start, end - start


def read_piece(file: Any) -> bytes:
    """Enough to fill a piece. A pipe or a socket gives only what it has at the moment."""
    chunk = bytearray()
    is_readable = hasattr(file, "read") and not isinstance(file, TextIOBase)
    while len(chunk) < PIECE_SIZE:
        more = file.read(PIECE_SIZE - len(chunk)) if is_readable else None
        if not isinstance(more, Bytes):
            raise TypeError(
                f"content must be bytes, a Path or a binary file, not {type(file).__name__}. Pass "
                "text.encode() for text, Path(name) for a file's name, or a blocking file in 'rb'."
            )
        if not more:
            break
        chunk += more
    return bytes(chunk)
