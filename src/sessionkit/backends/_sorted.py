"""A sorted set whose changes cost the same at any size."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T", int, str)

_CHUNK = 512


class SortedSet(Generic[T]):
    """Values in short sorted lists. Adding at the end, as each write does, is one `append`."""

    def __init__(self) -> None:
        self.chunks: list[list[T]] = []
        self._lasts: list[T] = []  # The highest value of each chunk.

    def add(self, value: T) -> None:
        chunks, lasts = self.chunks, self._lasts
        if not lasts:
            chunks.append([value])
            lasts.append(value)
            return
        if value > lasts[-1]:
            place = -1
            chunks[-1].append(value)
            lasts[-1] = value
        else:
            place = bisect_left(lasts, value)
            insort(chunks[place], value)
        if len(chunk := chunks[place]) > 2 * _CHUNK:
            chunks.insert(place, chunk[:_CHUNK])
            lasts.insert(place, chunk[_CHUNK - 1])
            del chunk[:_CHUNK]

    def remove(self, value: T) -> None:
        place = bisect_left(self._lasts, value)
        chunk = self.chunks[place]
        del chunk[bisect_left(chunk, value)]
        if chunk:
            self._lasts[place] = chunk[-1]
        else:
            del self.chunks[place], self._lasts[place]

    def upwards(self, start: T) -> Iterator[T]:
        """The values from `start` on."""
        first = bisect_left(self._lasts, start)
        for place in range(first, len(self.chunks)):
            chunk = self.chunks[place]
            yield from islice(chunk, bisect_left(chunk, start), None)

    def downwards(self, stop: T) -> Iterator[T]:
        """The values below `stop`, highest first."""
        last = min(bisect_left(self._lasts, stop), len(self.chunks) - 1)
        for place in range(last, -1, -1):
            chunk = self.chunks[place]
            yield from reversed(chunk[: bisect_left(chunk, stop)])

    def count(self, start: T, stop: T) -> int:
        """How many values are at least `start` and below `stop`."""
        first, last = bisect_left(self._lasts, start), bisect_left(self._lasts, stop)
        chunks = self.chunks[first : last + 1]
        if not chunks or stop <= start:
            return 0
        below = bisect_left(chunks[0], start)
        above = len(chunks[-1]) - bisect_left(chunks[-1], stop)
        return sum(map(len, chunks)) - below - above
