"""A manifest: the list of a session's blobs and documents, as of one commit."""

import json
from typing import NamedTuple

from attrs import Factory, asdict, define
from msgspec import convert

from .._engine._head import damaged, to_bytes, to_text

MOST_BLOBS = 1000
LONGEST_NAME = 255


class Blob(NamedTuple):
    """Stored content, of a blob or of a document. It never changes."""

    version: str  # Random. Each of its pieces begins with it.
    size: int
    runs: tuple[tuple[int, int], ...]  # The numbers of its pieces, as the bounds of ranges.

    def pieces(self) -> list[int]:
        return [number for run in self.runs for number in range(*run)]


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
        """With `json`, since msgspec refuses a name that has a lone surrogate."""
        stored = asdict(self, recurse=False)
        return to_bytes(json.dumps(stored, ensure_ascii=False, separators=(",", ":")))

    @classmethod
    def decode(cls, content: bytes) -> "Manifest":
        try:
            stored = convert(json.loads(to_text(content)), dict[str, dict[str, Blob]])
            return cls(stored["blobs"], stored["documents"])
        except (ValueError, KeyError) as error:
            raise damaged("list of blobs") from error
