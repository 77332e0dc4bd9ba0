"""Where sessions are kept. All backends behave alike; they differ in what outlives the process."""

from ._interface import Backend, Busy, Full, Outcome, Record, Unavailable, Write
from ._memory import MemoryBackend
from ._postgres import PostgresBackend
from ._redis import RedisBackend
from ._sqlite import SQLiteBackend

__all__ = [
    "Backend",
    "Busy",
    "Full",
    "MemoryBackend",
    "Outcome",
    "PostgresBackend",
    "Record",
    "RedisBackend",
    "SQLiteBackend",
    "Unavailable",
    "Write",
]
