"""A manifest: the list of a session's blobs and documents, as of one commit."""

import json
from collections.abc import Iterator
from itertools import chain

from attrs import Factory, define, frozen

from .._engine._head import damaged, to_bytes, to_text

MOST_BLOBS = 1000
LONGEST_NAME = 255


@frozen
class Blob:
    """Stored content, of a blob or of a document. It never changes."""

    version: str  # Random. Each of its pieces begins with it.
    size: int
    runs: tuple[range, ...]  # The numbers of its pieces, in order.

    def pieces(self) -> Iterator[int]:
        return chain.from_iterable(self.runs)


@define
class Manifest:
    blobs: dict[str, Blob] = Factory(dict)
    documents: dict[str, Blob] = Factory(dict)

    def copy(self) -> "Manifest":
        return Manifest(self.blobs.copy(), self.documents.copy())

    def contents(self) -> list[Blob]:
        return [*self.blobs.values(), *self.documents.values()]

    @property
    def size(self) -> int:
        return sum(blob.size for blob in self.contents())

    def pieces(self) -> set[int]:
        return {number for blob in self.contents() for number in blob.pieces()}

    def encode(self) -> bytes:
        stored = {"blobs": _to_json(self.blobs), "documents": _to_json(self.documents)}
        return to_bytes(json.dumps(stored, ensure_ascii=False, separators=(",", ":")))

    @classmethod
    def decode(cls, content: bytes) -> "Manifest":
        try:
            stored = json.loads(to_text(content))
            return cls(_from_json(stored["blobs"]), _from_json(stored["documents"]))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise damaged("list of blobs") from error


_StoredBlob = tuple[str, int, list[tuple[int, int]]]


def _to_json(blobs: dict[str, Blob]) -> dict[str, _StoredBlob]:
    return {
        name: (blob.version, blob.size, [(run.start, run.stop) for run in blob.runs])
        for name, blob in blobs.items()
    }


def _from_json(stored: dict[str, _StoredBlob]) -> dict[str, Blob]:
    return {
        name: Blob(version, size, tuple(range(*run) for run in runs))
        for name, (version, size, runs) in stored.items()
    }
