"""Makes the command that runs `calls.lua`, and reads the records in its reply."""

from hashlib import sha1
from pathlib import Path

from .._interface import Record
from .._request import Request

# No numbers: a KeyboardInterrupt while hiredis turns one into text crashes the process.
Command = tuple[bytes | str, ...]

SCRIPT = Path(__file__).with_name("calls.lua").read_bytes()
_DIGEST = sha1(SCRIPT, usedforsecurity=False).hexdigest().encode()


def prefix(namespace: str) -> str:
    """The braces are a hash tag, which keeps a namespace on one node of a cluster."""
    return f"sessionkit:{{{namespace}}}:"


def declared_keys(namespace: str) -> Command:
    """Their number comes first. `calls.lua` says why it is these."""
    start = prefix(namespace)
    return "2", f"{start}meta", f"{start}never"


def command(namespace: str, request: Request, needs_primary: bool) -> Command:
    text = request.as_json(needs_primary=needs_primary)
    return b"EVALSHA", _DIGEST, *declared_keys(namespace), text, bytes(request.contents)


def record(key: bytes, version: bytes, stored: bytes, *entry: bytes) -> Record:
    """`entry` is the group in which a scan found it, with its sequence number and time there."""
    found = Record(key.decode(errors="replace"), version.decode(), b"")
    try:
        sequence, _, listing, head = stored.split(b"\n", 3)
        time, *groups = listing.decode("ascii").split("\t")
        found.sequence, found.time = int(sequence), int(time) if time else None
        found.head, found.groups = head, tuple(groups)
    except ValueError:
        pass  # Damaged, but it can still be replaced or removed.
    if entry and (group := entry[0].decode()) not in found.groups:
        # Damage has parted the record from this entry. Joined again, the next write removes it.
        found.groups += (group,)
        found.sequence = int(float(entry[1] or 0))
        found.time = int(float(entry[2])) if entry[2] else found.time
    return found
