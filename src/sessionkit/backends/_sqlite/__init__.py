from ._backend import SQLiteBackend

__all__ = ["SQLiteBackend"]
