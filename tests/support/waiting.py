"""Waiting for things outside the test's own thread."""

import socket
import sys
import time
from contextlib import suppress


def until(condition, *, ignoring=(), patience=60):
    """Return the first true result. The patience only keeps a broken test from hanging."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        with suppress(ignoring):
            if result := condition():
                return result
        time.sleep(0.01)
    raise AssertionError(f"Still false after {patience} s: {condition}")


def free_port():
    """A port that the system gives to nobody else while a server is starting on it.

    It is left in TIME_WAIT, so only a socket that asks for it, with SO_REUSEADDR, can have it.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        if sys.platform == "linux":
            with socket.create_connection(address):
                listener.accept()[0].close()
        return address[1]
