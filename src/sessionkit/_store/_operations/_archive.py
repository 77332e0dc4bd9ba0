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
import zlib
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path, PurePosixPath, PureWindowsPath
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import IO, Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

import msgspec
from attrs import Factory, define

from ... import _arguments
from ..._engine._bounds import HUGE, Bounds
from ..._engine._drivers import Driver
from ..._errors import LimitExceeded, SessionError
from ..._files._stored import PIECE_SIZE
from ..._system._files import AnyPath, remove_file
from ._whole import Count, File, Whole, from_line, to_line

FORMAT = "sessionkit archive"
VERSION = 1
HEADER = "archive.json"
SESSIONS = "sessions.jsonl"
_FILES = "files/"
# zipfile keeps every entry in memory, so the files beyond this many share one.
_MOST_ENTRIES = 10_000
_SHARED_ENTRY = f"{_FILES}more.bin"
_LARGEST_HEADER = 2**20
# What a line may have beyond its bounded content. It is enough for the list of 400,000 files.
_SPARE_BYTES = 64 * 2**20
_SPARE_MARKS = 4 * 2**20
_UNFINISHED = ".sessionkit-"

_LITTER = re.compile(r"(^|/)(__MACOSX/.*|\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini)$")
# What zipfile raises for a file that is damaged, encrypted or too exotic, and then the decoders.
_DAMAGE = (BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)
_BAD_VALUES = (ValueError, TypeError, OverflowError, msgspec.MsgspecError, SessionError)


class BadArchive(SessionError, ValueError):
    """The file cannot be restored from."""


def refusal(problem: str, remedy: str = "Export the sessions again.") -> BadArchive:
    return BadArchive(f"The archive was refused, and nothing was changed: {problem}. {remedy}")


def too_much(
    problem: str, remedy: str = "Restore it into a store with larger bounds."
) -> LimitExceeded:
    return LimitExceeded(*refusal(problem, remedy).args)


@contextmanager
def as_damage(what: str) -> Iterator[None]:
    try:
        yield
    except BadArchive:
        raise
    except MemoryError:
        raise too_much(f"{what} does not fit in memory", "Restore it with more.") from None
    except UnicodeEncodeError as error:
        problem = f"{what} has the file name {error.object[:80]!a}, which this system cannot spell"
        raise refusal(problem, "Restore it in a UTF-8 locale, or rename the file.") from error
    except _DAMAGE as error:
        raise refusal(f"{what} is damaged, or cannot be unpacked ({error})") from error
    except _BAD_VALUES as error:
        problem = str(error).removesuffix(" Nothing was changed.").rstrip(".")
        raise refusal(f"{what} is damaged: {problem}", "Correct it, or export again.") from error


def path_of(given: AnyPath) -> Path:
    return Path(_arguments.path("path", given)).expanduser().resolve()


class Header(msgspec.Struct):
    sessions: Count
    unused: set[str]
    bounds: dict[str, int | str] = {}
    has_quotas: bool = False


@define
class ArchiveWriter:
    _archive: ZipFile
    _lines: IO[bytes]  # They wait in a file, since a zip takes one entry at a time.
    _open_entries: ExitStack
    _shared: IO[bytes] | None = None
    _shared_size: int = 0
    _files: int = 0
    unused: set[str] = Factory(set)  # A session may end once its files have been added.
    sessions: int = 0

    def add_file(self, name: str, chunks: Iterable[bytes | memoryview]) -> File:
        """Add a file of the session that comes next."""
        self._files += 1
        if self._files <= _MOST_ENTRIES:
            plain = re.sub(r"[^A-Za-z0-9._-]", "_", name.rpartition("/")[2])[-60:].rstrip(".")
            path = f"{_FILES}{self.sessions + 1}/{self._files}-{plain}"
            self.unused.add(path)
            with _new_entry(self._archive, path) as entry:
                return File(name, path, sum(map(entry.write, chunks)))
        if self._shared is None:
            self._shared = self._open_entries.enter_context(
                _new_entry(self._archive, _SHARED_ENTRY)
            )
        offset = self._shared_size
        for chunk in chunks:
            self._shared_size += self._shared.write(chunk)
        return File(name, _SHARED_ENTRY, self._shared_size - offset, offset)

    def add_session(self, whole: Whole) -> None:
        self._lines.write(to_line(whole) + b"\n")
        self.unused -= {file.path for file in whole.files}
        self.sessions += 1


def _new_entry(archive: ZipFile, path: str) -> IO[bytes]:
    return archive.open(path, "w", force_zip64=True)


def is_unfinished(path: Path) -> bool:
    """Whether an export is writing this file, or was killed while it did."""
    return path.match(f"{_UNFINISHED}*.tmp")


@contextmanager
def write_archive(path: Path, about: dict[str, Any]) -> Iterator[ArchiveWriter]:
    """Write a private archive, which takes the place of `path` only once it is whole."""
    beside: dict[str, Any] = {"prefix": _UNFINISHED, "suffix": ".tmp", "dir": path.parent}
    with ExitStack() as stack, NamedTemporaryFile(delete=False, **beside) as file:
        stack.callback(remove_file, file.name)
        archive = ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1)
        with archive, TemporaryFile(**beside) as lines:
            with ExitStack() as open_entries:
                yield (writer := ArchiveWriter(archive, lines, open_entries))
            lines.seek(0)
            with _new_entry(archive, SESSIONS) as entry:
                shutil.copyfileobj(lines, entry)
            header = {"format": FORMAT, "version": VERSION, "sessions": writer.sessions, **about}
            header["unused"] = sorted(writer.unused)
            archive.writestr(HEADER, json.dumps(header, indent=2) + "\n")
        file.flush()
        os.fsync(file.fileno())
        file.close()  # Windows renames no open file.
        os.replace(file.name, path)


def _entries_of(archive: ZipFile) -> dict[str, ZipInfo]:
    """The files in the header's folder, by their path from there."""
    entries: dict[str, ZipInfo] = {}
    for entry in archive.infolist():
        path, quoted = PureWindowsPath(entry.filename), repr(entry.filename[:80])
        if (path.anchor and path.parts != (path.root,)) or ".." in path.parts:
            raise refusal(f"the name {quoted} leads outside it")
        if stat.S_ISLNK(entry.external_attr >> 16):
            raise refusal(f"{quoted} is a link")
        name = path.as_posix()  # Some tools write backslashes.
        if entry.filename.endswith(("/", "\\")) or _LITTER.search(name):
            continue
        if entries.setdefault(name, entry) is not entry:
            raise refusal(f"it has {quoted} twice")
    headers = [name for name in entries if PurePosixPath(name).name == HEADER]
    if len(headers) != 1:
        raise refusal(f"it must have one {HEADER}, and has {len(headers)}", "Give one export.")
    top = headers[0].removesuffix(HEADER)
    return {name.removeprefix(top): each for name, each in entries.items() if name.startswith(top)}


class ArchiveReader:
    def __init__(self, archive: ZipFile) -> None:
        self._entries = _entries_of(archive)
        self._archive = archive
        # The last entry stays open, because each seek from its start would unpack all before.
        self._open = lru_cache(1)(lambda path: archive.open(self._entry(path)))
        self.header = self._read_header()
        self.unpacked_size = sum(entry.file_size for entry in self._entries.values())

    def _read_header(self) -> Header:
        with as_damage(HEADER), self._archive.open(self._entry(HEADER)) as entry:
            header = json.loads(entry.read(_LARGEST_HEADER))
            if not isinstance(header, dict) or header.get("format") != FORMAT:
                raise refusal(f"its {HEADER} is not sessionkit's", "Give a file that export wrote.")
            if (version := header.get("version")) not in (VERSION, str(VERSION)):
                problem = f"it has version {version!r:.20}, and this sessionkit reads {VERSION}"
                raise refusal(problem, "Upgrade mcp-sessionkit to restore it.")
            return msgspec.convert(header, Header, strict=False)  # Some tools write 8 as 8.0.

    def _entry(self, path: str) -> ZipInfo:
        if path not in self._entries:
            raise refusal(f"{path[:80]!r} is missing")
        return self._entries[path]

    def _lines(self, longest: int) -> Iterator[bytes]:
        with as_damage(SESSIONS), self._archive.open(self._entry(SESSIONS)) as entry:
            buffered = io.BufferedReader(entry)  # type: ignore[type-var]
            while line := buffered.readline(longest):
                yield line

    def sessions(self, bounds: Bounds) -> Iterator[tuple[str, Whole]]:
        """Each session, with where it stands. None that is far beyond the bounds is parsed."""
        characters = (bounds.config.max_state_bytes or HUGE) + bounds.max_chars
        characters += 8000 * bounds.max_changes + 10 * bounds.max_turns
        longest = min(12 * characters + _SPARE_BYTES, HUGE)  # JSON may spend 12 bytes on each.
        unused = {name for name in self._entries if name.startswith(_FILES)}
        found = 0
        for number, line in enumerate(self._lines(longest), 1):
            where = f"line {number} of {SESSIONS}"
            # Parsing takes up to a hundred bytes for each of these marks, so they count too.
            if len(line) == longest or sum(map(line.count, b"[{,:")) > characters + _SPARE_MARKS:
                raise too_much(f"{where} is larger than this store's bounds allow")
            if number > 2 * found + 1000:
                raise refusal(f"{SESSIONS} is mostly empty lines")
            if line.removeprefix(b"\xef\xbb\xbf").strip():  # Editors leave empty ones.
                with as_damage(where):
                    whole = from_line(line)
                unused -= set(map(self._checked_path, whole.files))
                found += 1
                yield where, whole
        if found != (expected := self.header.sessions):
            problem = f"{SESSIONS} has {found:,} sessions, and {HEADER} says {expected:,}"
            raise refusal(problem, "If you changed that on purpose, correct the number.")
        if unused := unused - self.header.unused - {_SHARED_ENTRY}:
            problem = f"{min(unused)[:80]!r} belongs to no session"
            raise refusal(problem, f"Remove it, or list it in {SESSIONS}.")

    def _checked_path(self, file: File) -> str:
        spare = self._entry(file.path).file_size - (file.offset or 0) - file.size
        if spare < 0 or (spare and file.offset is None):
            raise refusal(f"{file.path[:80]!r} has not the size that {SESSIONS} gives it")
        return file.path

    async def compare_checksums(self, io: Driver) -> None:
        """zipfile does that for an entry once it is read to its end."""
        for path, entry in self._entries.items():
            async for _ in self.content(File(path, path, entry.file_size)):
                await io.pause()

    async def content(self, file: File) -> AsyncIterator[bytes]:
        with as_damage(repr(file.path[:80])):
            entry = self._open(file.path)
            entry.seek(file.offset or 0)
            for start in range(0, file.size, PIECE_SIZE):
                size = min(file.size - start, PIECE_SIZE)
                if len(chunk := entry.read(size)) < size:
                    raise EOFError("it is cut off")
                yield chunk


@contextmanager
def read_archive(path: Path) -> Iterator[ArchiveReader]:
    if path.is_dir():
        raise refusal(f"{path} is a directory", "Zip it, and give the zip file.")
    with open(path, "rb") as file:
        with as_damage(str(path)):
            archive = ZipFile(file)
        yield ArchiveReader(archive)
