"""Text that is safe for a terminal."""

# Control characters, line separators, and the marks that reorder or hide text.
_UNSAFE = [
    *range(0x20),
    *range(0x7F, 0xA0),
    *(0x061C, 0x200B, 0x200E, 0x200F),
    *range(0x2028, 0x202F),
    *range(0x2066, 0x206A),
]
_REMOVED = dict.fromkeys(_UNSAFE)
_ESCAPED = {code: ascii(chr(code))[1:-1] for code in _UNSAFE}


class CommandError(Exception):
    """A mistake in the command, with its exit code."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def printable(text: str) -> str:
    """Spell out what a terminal would obey, so that two ids that differ also look different."""
    return text.translate(_ESCAPED).encode("utf-8", "backslashreplace").decode()


def without_controls(text: str) -> str:
    return text.translate(_REMOVED).encode("utf-8", "ignore").decode()


def number(amount: float) -> str:
    return str(amount) if isinstance(amount, int) else f"{amount:z.4f}".rstrip("0").rstrip(".")
