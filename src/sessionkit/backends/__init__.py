"""Where sessions are kept. All backends behave alike; they differ in what outlives the process."""

from ._memory import MemoryBackend
from ._redis import RedisBackend
from ._sqlite import SQLiteBackend

__all__ = ["MemoryBackend", "RedisBackend", "SQLiteBackend"]
