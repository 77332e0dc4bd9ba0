"""All bytes that somebody with access to a database, or to this machine's files, would find."""

import pickle
import subprocess
import sys

from support import postgres_servers
from support.places import MemoryPlace, PostgresPlace, SQLitePlace


def raw_database(place):
    if isinstance(place, MemoryPlace):
        return pickle.dumps(dict(place.backend()._namespaces))
    if isinstance(place, SQLitePlace):
        # In another process: closing a file here would drop this one's SQLite locks on it.
        files = [path for path in place.path.parent.glob(f"{place.path.name}*") if path.is_file()]
        cat = "import sys; sys.stdout.buffer.writelines(open(f, 'rb').read() for f in sys.argv[1:])"
        return subprocess.check_output([sys.executable, "-S", "-c", cat, *files])
    if isinstance(place, PostgresPlace):
        dump = [postgres_servers.PROGRAMS / "pg_dump", "--data-only", place.url]
        escaped = "SET bytea_output = 'escape'"
        place.server.sql(f"ALTER DATABASE postgres {escaped}")
        try:
            return subprocess.check_output(dump)
        finally:
            place.server.sql("ALTER DATABASE postgres RESET bytea_output")
    client = place.client
    client.config_set("rdbcompression", "no", **({"target_nodes": "all"} if place.cluster else {}))
    keys = client.scan_iter(place.prefix.removesuffix(b"}:") + b"*", count=10_000)
    return b"".join(key + (client.dump(key) or b"") for key in keys)


def raw_files(*directories):
    """The names and contents of all files, apart from SQLite's own."""
    found = [path for directory in directories for path in directory.rglob("*")]
    plain = [path for path in found if path.is_file() and not path.match("*.db*")]
    return b"\n".join([*map(bytes, found), *(path.read_bytes() for path in plain)])
