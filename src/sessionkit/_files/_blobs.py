"""`session.blobs`: named files that are part of a session's commit."""

import re
import stat
from collections.abc import Callable
from contextlib import suppress
from difflib import SequenceMatcher
from heapq import nlargest
from io import BytesIO
from pathlib import Path

from .. import _arguments
from .._engine._drivers import BLOCKING, Driver, run
from .._errors import LimitExceeded, MissingState
from .._live._table import Entry
from ._block_files import FilesBlock
from ._manifest import LONGEST_NAME, MOST_BLOBS, Blob, Manifest
from ._sources import Content

# Up to two extensions, as in ".tar.gz", of characters that every file system takes.
_SUFFIX = re.compile(r'(\.[^./\\:*?"<>|\x00-\x1f\ud800-\udfff]{1,30}){1,2}\Z')


class _NameTooLong(LimitExceeded, ValueError):
    """A SessionError, because names come from the model, which must be told."""


def checked_blob_name(name: str) -> str:
    name = _arguments.text("name", name)
    if len(name) > LONGEST_NAME:
        raise _NameTooLong(
            f"A blob's name has at most {LONGEST_NAME} characters, not {len(name):,}."
        )
    return name


def _fingerprint(path: Path) -> object:
    """Differs once somebody has moved or changed the file."""
    with suppress(OSError):
        found = path.stat()
        return found.st_size, found.st_mtime_ns
    return None


def _title(name: str) -> str:
    return f"The blob {name[:80]!r}"


def _missing(name: str, names: list[str]) -> MissingState:
    name = name[:LONGEST_NAME]
    matcher = SequenceMatcher(b=name.casefold())

    def likeness(other: str) -> float:
        matcher.set_seq1(other.casefold())
        return matcher.quick_ratio()  # The exact ratio could take seconds for 1,000 long names.

    nearest = ", ".join(map(repr, nlargest(3, names, key=likeness)))
    hint = f"The nearest: {nearest}." if names else "It has no files."
    return MissingState(f"This session has no file named {name!r}. {hint}")


def _check_count(manifest: Manifest, name: str) -> None:
    if name not in manifest.blobs and len(manifest.blobs) >= MOST_BLOBS:
        raise LimitExceeded(
            f"{_title(name)} was not stored: a session has at most {MOST_BLOBS:,} blobs. "
            "Delete one first."
        )


class AsyncBlobs:
    """`session.aio.blobs`: the calls of `session.blobs` as coroutines."""

    def __init__(self, block: FilesBlock, driver: Callable[[], Driver]) -> None:
        self._block = block
        self._driver = driver

    async def put(self, name: str, content: Content) -> None:
        """Store `bytes`, the file at a `Path`, or the rest of a binary file under this name."""
        name = checked_blob_name(name)
        self._block.check_writable()
        files = self._block.files()
        with self._driver() as io:
            manifest = await files.manifest(io)
            name = files.stored_name(manifest, name)
            _check_count(manifest, name)
            blob = await files.upload(io, _title(name), content, manifest.blobs.get(name))
            await io.pause()  # A call that is cancelled has no effect.
            with files.lock:  # Others of the block may have put blobs meanwhile.
                self._block.check()
                _check_count(manifest, name)
                files.check_size(_title(name), blob.size, manifest.blobs.get(name))
                files.assign(manifest.blobs, name, blob)

    async def _find(self, io: Driver, name: str) -> tuple[str, Blob]:
        """The stored name, and the content."""
        name, files = _arguments.text("name", name), self._block.files()
        manifest = await files.manifest(io)
        name = files.stored_name(manifest, name)
        if blob := manifest.blobs.get(name):
            return name, blob
        raise _missing(name, list(manifest.blobs))

    async def read(self, name: str) -> bytes:
        """Return the whole content, or raise `MissingState`."""
        content = BytesIO()
        with self._driver() as io:
            _, blob = await self._find(io, name)
            async for chunk in self._block.files().chunks(io, blob):
                content.write(chunk)
        return content.getvalue()

    async def path(self, name: str) -> Path:
        """Return a local copy to read, or raise `MissingState`."""
        files = self._block.files()
        cache, copies = files.shared.cache, files.shared.copies

        async def download(entry: Entry) -> None:
            suffix = _SUFFIX.search(name)
            path = await files.download(io, entry, f"blob{suffix[0] if suffix else ''}")
            await io.call(path.chmod, stat.S_IRUSR)
            entry.value = path, _fingerprint(path)

        with self._driver() as io:
            name, blob = await self._find(io, name)
            while True:
                entry = await cache.get(io, self._block, copies, name, blob, download)
                path, fingerprint = entry.value
                if _fingerprint(path) == fingerprint:
                    return Path(path)
                entry.is_void = True

    async def delete(self, name: str) -> bool:
        """Remove a blob, and return whether it existed."""
        name = _arguments.text("name", name)
        self._block.check_writable()
        files = self._block.files()
        with self._driver() as io:
            manifest = await files.manifest(io)
        with files.lock:
            self._block.check()
            return bool(files.assign(manifest.blobs, files.stored_name(manifest, name), None))

    async def sizes(self) -> dict[str, int]:
        """Each blob's size in bytes, by name."""
        with self._driver() as io:
            manifest = await self._block.files().manifest(io)
        return {name: blob.size for name, blob in manifest.blobs.copy().items()}


class Blobs:
    """`session.blobs`: named files in the backend, which commit and roll back with the block.

    A read-only block sees those of the commit that it opened on. `session.aio.blobs` has the same
    calls as coroutines.
    """

    def __init__(self, block: FilesBlock) -> None:
        self._calls = AsyncBlobs(block, lambda: BLOCKING)

    def put(self, name: str, content: Content) -> None:
        """Store `bytes`, the file at a `Path`, or the rest of a binary file under this name.

        A name is any text of up to 255 characters. Raises `LimitExceeded` beyond `max_blob_bytes`
        or 1,000 blobs, and `StateError` in a read-only block.
        """
        run(self._calls.put(name, content))

    def read(self, name: str) -> bytes:
        """Return the whole content, or raise `MissingState`. For a large blob, use `path`."""
        return run(self._calls.read(name))

    def path(self, name: str) -> Path:
        """Return a private local copy with the name's suffix, or raise `MissingState`.

        It is only to be read, and stays while this block, or a live object built from it, does.
        New content gets a new path.
        """
        return run(self._calls.path(name))

    def delete(self, name: str) -> bool:
        """Remove a blob, and return whether it existed."""
        return run(self._calls.delete(name))

    def sizes(self) -> dict[str, int]:
        """Each blob's size in bytes, by name."""
        return run(self._calls.sizes())
