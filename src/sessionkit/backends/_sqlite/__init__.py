from .._memory import MemoryBackend

SCHEMES = ("redis", "rediss", "unix")


class SQLiteBackend(MemoryBackend):
    """PLACEHOLDER: replaced by the real backend."""
