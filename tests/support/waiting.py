"""Waiting for things outside the test's own thread."""

import socket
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
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
