from .._memory import MemoryBackend

SCHEMES = ("redis", "rediss", "unix")


class RedisBackend(MemoryBackend):
    """PLACEHOLDER: replaced by the real backend."""
