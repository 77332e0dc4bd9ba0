"""Real PostgreSQL servers and PgBouncers on free loopback ports.

SESSIONKIT_TEST_POSTGRES names the directory that holds another `postgres` and `initdb`.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from support.waiting import free_port, until


def _find_programs():
    if chosen := os.environ.get("SESSIONKIT_TEST_POSTGRES"):
        return Path(chosen) if Path(chosen, "initdb").exists() else None
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    debian = [path.parent for path in Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    return max(debian, key=lambda path: float(path.parent.name), default=None)


PROGRAMS = _find_programs()
MISSING = (
    "needs PostgreSQL: `apt install postgresql`, `brew install postgresql`, "
    "or set SESSIONKIT_TEST_POSTGRES to the directory that holds initdb"
)
PGBOUNCER = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
PGBOUNCER_MISSING = "needs PgBouncer: `apt install pgbouncer` or `brew install pgbouncer`"

# Neither program runs as root.
_ACCOUNT = {"user": "nobody", "extra_groups": []} if os.name == "posix" and not os.geteuid() else {}

# Only the superuser gets in without a password.
_ACCESS = """\
local all postgres trust
host all postgres 127.0.0.1/32 trust
host replication postgres 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
"""


class _Server:
    """A process with a port and a directory, both of which it keeps over restarts."""

    def __init__(self):
        # Not under pytest's tmp_path, which only its owner may enter.
        self.directory = Path(tempfile.mkdtemp(prefix="sessionkit-postgres-"))
        if _ACCOUNT:
            shutil.chown(self.directory, _ACCOUNT["user"])
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self.log = self.directory / "log"

    def connect(self, **options):
        import psycopg

        return psycopg.connect(self.url, **{"autocommit": True, "connect_timeout": 5} | options)

    def sql(self, query, *parameters):
        with self.connect() as connection:
            cursor = connection.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def launch(self, *command):
        import psycopg

        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.directory, stdout=log, stderr=log, **_ACCOUNT
            )

        def answers():
            assert self.process.poll() is None, self.log.read_text()
            return self.sql("SELECT 1")

        until(answers, ignoring=psycopg.OperationalError)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)


class PostgresServer(_Server):
    """A new database cluster, or a standby of `primary`. Keywords are the server's settings.

    `fsync` is off unless it is asked for. That loses nothing when only the processes are killed.
    """

    def __init__(self, *, primary=None, **settings):
        super().__init__()
        self.data = self.directory / "data"
        self.settings = {"fsync": "off"} | settings
        if primary is None:
            self._run("initdb", "--no-sync", "-U", "postgres", "-E", "UTF8", "--locale=C")
            (self.data / "pg_hba.conf").write_text(_ACCESS)
        else:
            self._run("pg_basebackup", "--no-sync", "-d", primary.url, "-R", "--checkpoint=fast")
        self.start()

    def _run(self, program, *arguments):
        command = [PROGRAMS / program, "-D", self.data, *arguments]
        done = subprocess.run(command, cwd=self.directory, capture_output=True, **_ACCOUNT)
        assert done.returncode == 0, done.stderr.decode()

    def start(self):
        address = {"listen_addresses": "127.0.0.1", "port": self.port}
        settings = address | {"unix_socket_directories": self.directory} | self.settings
        options = [f"--{name}={value}" for name, value in settings.items()]
        self.launch(PROGRAMS / "postgres", "-D", self.data, *options)

    def stop(self):
        if self.process.poll() is None:
            self.thaw()
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()

    def crash(self):
        """Kill the server and all its processes at one moment. `start` recovers the data."""
        family = self.freeze()
        _send(signal.SIGKILL, family)
        self.process.wait()
        until(lambda: not any(map(_is_running, family)))

    def freeze(self):
        """Stop every process, so that connections stay open and get no answer."""
        self.process.send_signal(signal.SIGSTOP)  # First, so that it starts no more of them.
        until(lambda: psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED)
        family = self._family()
        _send(signal.SIGSTOP, family)
        return family

    def thaw(self):
        _send(signal.SIGCONT, self._family())

    def _family(self):
        parent = psutil.Process(self.process.pid)
        return [*parent.children(), parent]

    def synchronous_standby(self):
        """Start a standby, and make this server's commits wait for it."""
        standby = PostgresServer(primary=self, **self.settings)
        self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self.sql("SELECT pg_reload_conf()")
        until(lambda: self.sql("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
        return standby

    def use_tls(self, name):
        """From the next start, show a self-signed certificate for this name. Return its path."""
        make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
        files = ["-keyout", "server.key", "-out", "server.crt"]
        subprocess.run([*make, *files], cwd=self.data, check=True, capture_output=True, **_ACCOUNT)
        self.settings["ssl"] = "on"
        return self.data / "server.crt"

    def promote(self):
        assert self.sql("SELECT pg_promote()") == [(True,)]


class PgBouncer(_Server):
    """Transaction mode before `server`, with few server connections so that they are shared."""

    def __init__(self, server):
        super().__init__()
        settings = self.directory / "pgbouncer.ini"
        settings.write_text(
            "[databases]\n"
            f"postgres = host=127.0.0.1 port={server.port} user=postgres\n"
            "[pgbouncer]\n"
            "listen_addr = 127.0.0.1\n"
            f"listen_port = {self.port}\n"
            "unix_socket_dir =\n"
            "auth_type = trust\n"
            "auth_file = users.txt\n"
            "pool_mode = transaction\n"
            "default_pool_size = 3\n"
            "server_round_robin = 1\n"
        )
        users = self.directory / "users.txt"
        users.write_text('"postgres" ""\n')
        for path in (settings, users):
            path.chmod(0o644)
        self.launch(PGBOUNCER, settings)

    def stop(self):
        self.process.kill()
        self.process.wait()


def _send(number, processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
