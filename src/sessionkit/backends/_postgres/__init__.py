from .._memory import MemoryBackend

SCHEMES = ("redis", "rediss", "unix")


class PostgresBackend(MemoryBackend):
    """PLACEHOLDER: replaced by the real backend."""
