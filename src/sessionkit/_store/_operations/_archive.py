"""An archive as a zip file: a header, one line for each session, and the sessions' files.

The names of entries are ours and plain, so they survive any tool that unpacks and zips them again.
A file's real name stands only in its session's line.
"""

import io
import json
import lzma
import os
import re
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Annotated, Any

import msgspec

from ... import _arguments
from ..._engine._bounds import HUGE
from ..._errors import SessionError
from ..._files._stored import PIECE_SIZE
from ..._system._files import AnyPath

FORMAT = "sessionkit archive"
VERSION = 1
HEADER = "archive.json"
SESSIONS = "sessions.jsonl"
_FILES = "files/"
# zipfile keeps every entry in memory, so the files beyond this many share one.
_MOST_ENTRIES = 10_000
_SHARED_ENTRY = f"{_FILES}more.bin"
_LARGEST_HEADER = 2**20
_UNFINISHED = ".sessionkit-"

_LITTER = re.compile(r"(^|/)(__MACOSX/.*|\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini)$")
# What zipfile and its decompressors raise for a file that is damaged, encrypted or too exotic.
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)


class BadArchive(SessionError, ValueError):
    """The file cannot be restored from."""


def refusal(problem: str, remedy: str = "Export the sessions again.") -> BadArchive:
    return BadArchive(f"The archive was refused, and nothing was changed: {problem}. {remedy}")


def path_of(given: AnyPath) -> Path:
    return Path(_arguments.path("path", given)).expanduser().resolve()


Count = Annotated[int, msgspec.Meta(ge=0, le=HUGE)]


class File(msgspec.Struct, omit_defaults=True):
    """A blob, a document or a workspace's file."""

    name: str
    path: str  # Of its entry.
    size: Count
    offset: Count | None = None  # In the shared entry.
    executable: bool = False


class Header(msgspec.Struct):
    sessions: Count
    unused: list[str]
    bounds: dict[str, int | str] = {}
    has_quotas: bool = False


class ArchiveWriter:
    def __init__(self, archive: zipfile.ZipFile, lines: IO[bytes], stack: ExitStack) -> None:
        self._archive = archive
        self._lines = lines  # They wait in a file, since a zip takes one entry at a time.
        self._stack = stack
        self._shared: IO[bytes] | None = None
        self._shared_size = 0
        self._files = 0
        self._for_next_line: list[str] = []
        self._unused: list[str] = []
        self.sessions = 0

    def add_file(self, name: str, chunks: Iterable[bytes | memoryview]) -> File:
        """Add a file of the session whose line comes next."""
        self._files += 1
        if self._files <= _MOST_ENTRIES:
            plain = re.sub(r"[^A-Za-z0-9._-]", "_", name.rpartition("/")[2])[-60:].rstrip(".")
            path = f"{_FILES}{self.sessions + 1}/{self._files}-{plain}"
            self._for_next_line.append(path)
            with self._new_entry(path) as entry:
                return File(name, path, sum(map(entry.write, chunks)))
        if self._shared is None:
            self._shared = self._stack.enter_context(self._new_entry(_SHARED_ENTRY))
        offset = self._shared_size
        for chunk in chunks:
            self._shared_size += self._shared.write(chunk)
        return File(name, _SHARED_ENTRY, self._shared_size - offset, offset)

    def add_line(self, line: bytes) -> None:
        self._lines.write(line + b"\n")
        self._for_next_line.clear()
        self.sessions += 1

    def abandon_line(self) -> None:
        """The session has ended while its files were added, and no entry can be taken back."""
        self._unused += self._for_next_line
        self._for_next_line.clear()

    def finish(self, about: dict[str, Any]) -> None:
        if self._shared is not None:
            self._shared.close()
        self._lines.seek(0)
        with self._new_entry(SESSIONS) as entry:
            shutil.copyfileobj(self._lines, entry)
        header = {"format": FORMAT, "version": VERSION, "sessions": self.sessions, **about}
        header["unused"] = self._unused
        self._archive.writestr(HEADER, json.dumps(header, indent=2) + "\n")

    def _new_entry(self, path: str) -> IO[bytes]:
        return self._archive.open(path, "w", force_zip64=True)


def is_unfinished(path: Path) -> bool:
    """Whether an export is writing this file, or was killed while it did."""
    return path.match(f"{_UNFINISHED}*.tmp")


@contextmanager
def writing(path: Path, about: dict[str, Any]) -> Iterator[ArchiveWriter]:
    """Write a private archive, which takes the place of `path` only once it is whole."""
    descriptor, temporary = tempfile.mkstemp(".tmp", _UNFINISHED, path.parent)
    try:
        with open(descriptor, "wb") as file:
            with ExitStack() as stack:
                archive = zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
                stack.enter_context(archive)
                lines = stack.enter_context(
                    tempfile.TemporaryFile(suffix=".tmp", prefix=_UNFINISHED, dir=path.parent)
                )
                writer = ArchiveWriter(archive, lines, stack)
                yield writer
                writer.finish(about)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


@contextmanager
def _as_damage(what: str) -> Iterator[None]:
    try:
        yield
    except BadArchive:
        raise
    except _ZIP_ERRORS as error:
        raise refusal(f"{what} is damaged, or cannot be unpacked ({error})") from error


def _checked_name(entry: zipfile.ZipInfo) -> str:
    name = PureWindowsPath(entry.filename)  # Some tools write backslashes.
    if (name.anchor and name.parts != (name.root,)) or ".." in name.parts:
        raise refusal(f"the name {entry.filename[:80]!r} leads outside it")
    if stat.S_ISLNK(entry.external_attr >> 16):
        raise refusal(f"{entry.filename[:80]!r} is a link")
    return name.as_posix()


def _entries_of(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """The files in the header's folder, by their path from there."""
    entries: dict[str, zipfile.ZipInfo] = {}
    for entry in archive.infolist():
        name = _checked_name(entry)
        if entry.filename.endswith(("/", "\\")) or _LITTER.search(name):
            continue
        if entries.setdefault(name, entry) is not entry:
            raise refusal(f"it has {name[:80]!r} twice")
    headers = [name for name in entries if PurePosixPath(name).name == HEADER]
    if len(headers) != 1:
        raise refusal(f"it must have one {HEADER}, and has {len(headers)}", "Give one export.")
    top = headers[0].removesuffix(HEADER)
    return {name.removeprefix(top): each for name, each in entries.items() if name.startswith(top)}


class ArchiveReader:
    def __init__(self, archive: zipfile.ZipFile, stack: ExitStack) -> None:
        self._archive = archive
        self._stack = stack
        self._entries = _entries_of(archive)
        self._shared: IO[bytes] | None = None
        self.unpacked_size = sum(entry.file_size for entry in archive.infolist())
        self.header = self._read_header()
        self._unclaimed = {name for name in self._entries if name.startswith(_FILES)}
        self._unclaimed -= {_SHARED_ENTRY, *self.header.unused}

    def _read_header(self) -> Header:
        with _as_damage(HEADER), self._open(HEADER) as entry:
            header = json.loads(entry.read(_LARGEST_HEADER))
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise refusal(f"its {HEADER} is not sessionkit's", "Give a file that export wrote.")
        if (version := header.get("version")) not in (VERSION, str(VERSION)):
            problem = f"it has version {version!r:.20}, and this sessionkit reads {VERSION}"
            raise refusal(problem, "Upgrade mcp-sessionkit to restore it.")
        try:
            return msgspec.convert(header, Header, strict=False)  # Some tools write 8 as 8.0.
        except msgspec.ValidationError as error:
            raise refusal(f"{HEADER} is damaged: {error}", "Correct it, or export again.") from None

    def _open(self, path: str) -> IO[bytes]:
        if path not in self._entries:
            raise refusal(f"{path[:80]!r} is missing")
        return self._archive.open(self._entries[path])

    def lines(self, longest: int) -> Iterator[tuple[int, bytes]]:
        """The numbered lines, cut at `longest`. Empty ones, as editors leave them, are passed."""
        number = found = 0
        with _as_damage(SESSIONS), self._open(SESSIONS) as entry:
            buffered = io.BufferedReader(entry)  # type: ignore[type-var]
            while line := buffered.readline(longest):
                number += 1
                if number > 2 * found + 1000:
                    raise refusal(f"{SESSIONS} is mostly empty lines")
                if len(line) == longest or line.removeprefix(b"\xef\xbb\xbf").strip():
                    found += 1
                    yield number, line
        if found != (expected := self.header.sessions):
            problem = f"{SESSIONS} has {found:,} sessions, and {HEADER} says {expected:,}"
            raise refusal(problem, "If you changed that on purpose, correct the number.")

    def claim(self, file: File) -> None:
        """Check that a file which a session names is there."""
        if (entry := self._entries.get(file.path)) is None:
            raise refusal(f"{file.path[:80]!r} is missing")
        if file.offset is None:
            is_whole = entry.file_size == file.size
        else:
            is_whole = file.offset + file.size <= entry.file_size
        if not is_whole:
            raise refusal(f"{file.path[:80]!r} has not the size that {SESSIONS} gives it")
        self._unclaimed.discard(file.path)

    def verify_files(self) -> Iterator[None]:
        """After all claims: compare every file with its checksum, yielding after each chunk."""
        if self._unclaimed:
            problem = f"{min(self._unclaimed)[:80]!r} belongs to no session"
            raise refusal(problem, f"Remove it, or list it in {SESSIONS}.")
        for path, entry in self._entries.items():
            for _ in self.chunks(File(path, path, entry.file_size)):
                yield

    def chunks(self, file: File) -> Iterator[bytes]:
        with _as_damage(repr(file.path[:80])), ExitStack() as stack:
            if file.offset is None:
                entry = stack.enter_context(self._open(file.path))
            else:  # It stays open, because each seek from the start would unpack all before it.
                if self._shared is None:
                    self._shared = self._stack.enter_context(self._open(_SHARED_ENTRY))
                entry = self._shared
                entry.seek(file.offset)
            for start in range(0, file.size, PIECE_SIZE):
                size = min(file.size - start, PIECE_SIZE)
                if len(chunk := entry.read(size)) < size:
                    raise EOFError("it is cut off")
                yield chunk


@contextmanager
def reading(path: Path) -> Iterator[ArchiveReader]:
    if path.is_dir():
        raise refusal(f"{path} is a directory", "Zip it, and give the zip file.")
    with open(path, "rb") as file, ExitStack() as stack:
        with _as_damage(str(path)):
            archive = stack.enter_context(zipfile.ZipFile(file))
        yield ArchiveReader(archive, stack)
