"""What PostgreSQL's errors mean for the caller."""

from ..._errors import BackendError
from .._failures import Causes
from .._interface import Busy, Full, Unavailable

_RIGHT = "refused for lack of a right. Grant the role what docs/backends.md lists"
_READ_ONLY = "is a read-only replica, or set to be read-only. Connect to the primary"
_DISK = "is full: its disk has no room. Free some space on the server"
_SETTING = "cannot be reached with these settings. Correct the option in the URL"
_AWAY = "is unavailable. Try again when it is back"

# For a statement that was refused, by its SQLSTATE.
REFUSED: Causes = {
    Busy: {"55P03|40P01|40001": "is busy: another transaction holds a lock. Try again"},
    Full: {"53100": _DISK},
    # Class 57 is a cancellation or a timeout, which may come after the commit, as SK002 does.
    Unavailable: {"25006": _READ_ONLY, "^(08|57|SK002)": _AWAY},
    BackendError: {"42501": _RIGHT, "": "refused the call. Nothing was changed"},
}
NOT_INSTALLED: Causes = {
    BackendError: {
        "": "needs its tables created or upgraded, which failed for lack of a right. "
        "Have the schema's owner run schema.sql, as docs/backends.md says"
    }
}

# By words: libpq gives no SQLSTATE for a failure to connect, and PgBouncer the same one for all.
NOT_CONNECTED: Causes = {
    BackendError: {
        'authentication failed|no password|pg_hba.conf|to log in|no such user|FATAL: +role "': (
            "refused the sign-in. Check the user and the password"
        ),
        "permission denied for database": _RIGHT,
        'no such database|FATAL: +database "': "has no such database. Create it, or mend the URL",
        "certificate|private key": "cannot be reached over TLS. Correct the certificates",
        '(?i)value: "|bad value|invalid integer|parameter': _SETTING,
    },
    Busy: {
        "too many (clients|connections)|slots are reserved|no more connections": (
            "takes no more connections. Raise its max_connections, lower ours, or use a pooler"
        )
    },
    Unavailable: {
        "hot standby mode|session is read-only": _READ_ONLY,
        "No space left on device": _DISK,
        # A container that restarts has no name.
        "resolve host|translate host": "has a host name that cannot be found. Check the name",
        "(?i)timeout|timed out": "gives no answer. Try again when it is back",
        "(?i)refused|unreachable|no route|no such file|reset|closed|abort|eof|terminat": _AWAY,
        "(?i)database system is|try again": _AWAY,
    },
}
# Words that we do not know count as an outage only if the same settings have worked before.
NEVER_CONNECTED: Causes = {BackendError: {"": _SETTING}}
