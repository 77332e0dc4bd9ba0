"""Private directories, atomic files and safe file names."""

# `sessionkit status` loads this module, so it keeps to os.path and imports slow modules late.
import os
import re
import sys
import time

AnyPath = str | os.PathLike[str]

# Devices, and characters that no name may have. A colon would name a hidden stream of another file.
# `ntpath.isreserved` knows these only from Python 3.13.
_RESERVED_BY_WINDOWS = (
    r'(?i)^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\.|$)|[:*?"<>|\x00-\x1f]|[. ]$'
)


def expand_home(path: AnyPath, setting: str) -> str:
    """Replace a leading `~`. `setting` is what could name another place, for the message."""
    expanded = os.path.expanduser(path)
    if re.match(r"~($|[/\\])", expanded):
        raise FileNotFoundError(f"This user has no home directory. Set {setting} to a directory.")
    return expanded


def state_directory(app: str) -> str:
    """Without a home directory this begins with `~`, which `expand_home` refuses."""
    # Importing platformdirs would double a status line's start-up time.
    if sys.platform == "linux":
        configured = os.environ.get("XDG_STATE_HOME", "")
        return os.path.join(
            configured if os.path.isabs(configured) else os.path.expanduser("~/.local/state"), app
        )
    from platformdirs import user_state_dir

    return user_state_dir(app, appauthor=False)


def plain_name(argument: str, name: object) -> str:
    """Check a name that becomes one directory."""
    if not isinstance(name, str):
        raise TypeError(f"{argument} must be text, not {type(name).__name__}.")
    if not name.strip(". ") or any(character in name for character in "/\\:\0"):
        raise ValueError(f"{argument} must be a plain name such as 'shop', not {name!r}.")
    return name


def is_reserved(name: str) -> bool:
    """Whether this system would take the name for something other than a file of that name."""
    return sys.platform == "win32" and bool(re.search(_RESERVED_BY_WINDOWS, name))


def path_from_json(stored: object) -> str | None:
    """Return a path as this process spells it, or None if it cannot be one."""
    if not isinstance(stored, str) or not stored or "\0" in stored:
        return None
    for encoding in (sys.getfilesystemencoding(), "utf-8"):  # Hooks may run in an ASCII locale.
        try:
            return os.fsdecode(stored.encode(encoding, "surrogateescape"))
        except UnicodeError:
            continue
    return None


def digest(text: str, length: int = 32) -> str:
    from hashlib import sha256

    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:length]


def make_private_directory(path: AnyPath) -> None:
    """Create a directory, and each missing parent, for this user alone."""
    if os.path.isdir(path):
        return
    missing = [path]
    here = os.path.abspath(path)
    while (parent := os.path.dirname(here)) != here and not os.path.exists(parent):
        missing.append(parent)
        here = parent
    for directory in reversed(missing):
        os.makedirs(directory, 0o700, exist_ok=True)


def list_directory(path: AnyPath) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def remove_file(path: AnyPath) -> None:
    """Remove a file if that is possible. Whoever tidies up next tries again."""
    try:
        os.unlink(path)
    except OSError:
        return


def write_atomically(path: AnyPath, content: bytes, modified: float | None = None) -> None:
    """Replace a private file, so that readers see all of the old content or all of the new."""
    directory = os.path.dirname(path)
    make_private_directory(directory)
    temporary = os.path.join(directory, f".{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
        if modified is not None:
            os.utime(temporary, (modified, modified))
        for _ in range(50):  # Often, to meet a gap between readers.
            try:
                return os.replace(temporary, path)
            except PermissionError:  # Windows refuses while a reader has the file open.
                time.sleep(0.005)
        os.replace(temporary, path)
    except BaseException:
        remove_file(temporary)
        raise
