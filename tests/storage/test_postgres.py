"""PostgresBackend by itself, on real servers as they are set up and as they fail."""

import gc
import os
import re
import signal
import subprocess
import sys
import threading
import time
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from importlib.resources import files

import pytest
from support.postgres_servers import PROGRAMS, PgBouncer, PostgresServer
from support.processes import ROOT, sessionkit
from support.proxy import Proxy
from support.waiting import free_port, until

from sessionkit import BackendError, SessionStore
from sessionkit.backends import Busy, Full, PostgresBackend, Record, Unavailable, Write
from sessionkit.testing import BackendContract

pytestmark = pytest.mark.usefixtures("needs_postgres")

PASSWORD = "hunter2-secret"


def fresh_name():
    return f"test_{uuid.uuid4().hex}"


def write(key, expected=None, **options):
    return Write(key, expected, Record(key, uuid.uuid4().hex, b"head", ("group",), 1), **options)


def together(backend, writes):
    return backend.run_together([("put", ("n", each)) for each in writes])


def url_of(server, role="postgres", password=PASSWORD, database="postgres"):
    return f"postgresql://{role}:{password}@127.0.0.1:{server.port}/{database}"


def error_of(call, *arguments, kind=BackendError):
    """Return the message of an error of exactly this kind, which must hide the password."""
    with pytest.raises(kind) as caught:
        call(*arguments)
    assert caught.type is kind, caught.value
    error = caught.value
    while error is not None:
        assert "secret" not in "".join(traceback.format_exception_only(error))
        error = error.__cause__ or error.__context__
    return str(caught.value)


@pytest.fixture
def server(postgres_server):
    return postgres_server


@pytest.fixture
def schema():
    return fresh_name()


@pytest.fixture
def connect(server, schema):
    """Make backends on the test's schema."""
    with ExitStack() as stack:

        def make(url=server.url, **options):
            backend = PostgresBackend(url, **{"schema": schema} | options)
            return stack.enter_context(closing(backend))

        yield make


@pytest.fixture
def backend(connect):
    return connect()


@pytest.fixture
def role(server):
    name = fresh_name()
    server.sql(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
    return name


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as pool:
        yield pool


class TestContract(BackendContract):
    @pytest.fixture
    def backend(self, server):
        return PostgresBackend(server.url, schema="contract", lease=1)


class TestContractBehindPgBouncer(BackendContract):
    @pytest.fixture
    def backend(self, pgbouncer):
        return PostgresBackend(pgbouncer.url, schema="bounced")


@pytest.mark.long
class TestContractWithOddDefaults(BackendContract):
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, postgres_server):
        name = f"odd_{uuid.uuid4().hex}"  # A worker can come back to this class.
        postgres_server.sql(
            f"CREATE DATABASE {name} TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'"
        )
        for setting in (
            "default_transaction_isolation = serializable",
            "search_path = ''",
            "bytea_output = escape",
            "client_encoding = LATIN1",
            "plan_cache_mode = force_custom_plan",
        ):
            postgres_server.sql(f"ALTER DATABASE {name} SET {setting}")
        return url_of(postgres_server, database=name)

    @pytest.fixture
    def backend(self, url):
        return PostgresBackend(url, schema="""It's "$$ sessionkit.é\\""")


# The schema


def schemas(server):
    return {name for (name,) in server.sql("SELECT nspname FROM pg_namespace")}


def test_reads_create_nothing(server, backend, schema):
    assert backend.get("n", "key", ["part"]) == (None, {})
    assert backend.run_together([("counters", ("n", ["c"])), ("walk", ("n", "", 5))]) == [
        {"c": 0},
        [],
    ]
    backend.set_alive("n", "holder", False)
    assert schema not in schemas(server)
    backend.put("other", write("key"))
    assert backend.get("n", "key", []) == (None, {})
    assert server.sql(f"SELECT name, format FROM {schema}.namespaces") == [("other", 3)]


@pytest.mark.parametrize("is_prepared", [False, True])
def test_workers_that_start_together_create_it_once(server, connect, threads, is_prepared):
    for _ in range(3):
        name = fresh_name()
        if is_prepared:
            server.sql(f"CREATE SCHEMA {name}")
        start = threading.Barrier(6)

        def first_write(number, name=name, start=start):
            with closing(connect(schema=name)) as backend:
                start.wait()
                while True:
                    with suppress(Busy):
                        return backend.put("n", write(f"k{number}")).applied

        assert all(threads.map(first_write, range(6)))
        assert server.sql(f"SELECT count(*) FROM {name}.records") == [(6,)]


def test_nothing_outside_the_schema_is_touched(server, backend, schema):
    def outside():
        return server.sql(
            "SELECT oid FROM (SELECT oid, relnamespace FROM pg_class"
            " UNION SELECT oid, pronamespace FROM pg_proc"
            " UNION SELECT oid, typnamespace FROM pg_type"
            ") things WHERE relnamespace::regnamespace::text NOT IN (%s, 'pg_toast') ORDER BY 1",
            schema,
        )

    before = outside()
    backend.put("n", write("key"))
    assert outside() == before


def test_another_programs_tables_are_refused(server, backend, schema):
    server.sql(f"CREATE SCHEMA {schema} CREATE TABLE records (note text)")
    assert "another program's tables" in error_of(backend.put, "n", write("key"))
    assert "another program's tables" in error_of(backend.get, "n", "key", [])
    query = "SELECT relname FROM pg_class WHERE relnamespace = %s::regnamespace"
    assert server.sql(query, schema) == [("records",)]


@pytest.fixture
def released(server, role):
    """The name of a database that holds the schema `sample` as 1.1.0 left it."""
    server.sql(f"CREATE DATABASE {role}")
    with server.connect(dbname=role) as connection:
        connection.execute((ROOT / "tests/project/format2/postgres.sql").read_text("utf-8"))
    return role


def layout(server, database, schema):
    with server.connect(dbname=database) as connection:
        return connection.execute(
            "SELECT relname, attname FROM pg_class JOIN pg_attribute ON attrelid = oid"
            " WHERE relnamespace = %s::regnamespace AND relkind <> 'c' ORDER BY 1, 2",
            [schema],
        ).fetchall()


def test_workers_that_start_together_upgrade_a_released_schema(server, connect, threads, released):
    url = url_of(server, database=released)
    with server.connect(dbname=released) as connection:
        query = 'SELECT key FROM sample.records WHERE namespace = 1 ORDER BY key COLLATE "C"'
        keys = [key for (key,) in connection.execute(query)]
    start = threading.Barrier(4)

    def first_read(backend):
        start.wait()
        found = until(lambda: backend.walk("sample%20plain", "", 100), ignoring=Busy)
        return [record.key for record in found]

    backends = [connect(url, schema="sample") for _ in range(4)]
    assert list(threads.map(first_read, backends)) == [keys] * 4
    connect(url, schema="fresh").put("n", write("key"))
    assert layout(server, released, "sample") == layout(server, released, "fresh")
    with server.connect(dbname=released) as connection:  # As a server of 1.1.0 calls it.
        old_call = "CALL sample.run_calls('other', true, true, false, '50', %s, NULL, NULL)"
        connection.execute(old_call, ['[["put", {"key": "k", "version": "v", "head": ""}]]'])
    assert backends[0].get("other", "k", [])[0].version == "v"


def test_a_role_that_may_not_upgrade_is_told_who_can(server, connect, role, released):
    backend = connect(url_of(server, role, database=released), schema="sample")
    with server.connect(dbname=released) as connection:
        connection.execute(f"GRANT USAGE ON SCHEMA sample TO {role}")
    assert "owner run schema.sql" in error_of(backend.get, "n", "key", [])


@pytest.mark.parametrize("behind", [5, 1000])
def test_sequences_that_a_copy_left_behind_mix_nothing_up(server, backend, schema, behind):
    """Logical replication copies the rows, and not the sequences' positions."""

    def create(namespace, key):
        each = write(key, parts={"state": key.encode()}, counters={"c": 1})
        assert backend.put(namespace, each).applied

    keys = [f"k{number}" for number in range(40)]
    for key in keys[:20]:
        create("n", key)
    server.sql(
        f"SELECT setval('{schema}.numbers', greatest(1, last_value - {behind}), false),"
        f" setval('{schema}.namespaces_id_seq', 1, false) FROM {schema}.numbers"
    )
    create("other", "k0")
    for key in keys[20:]:
        create("n", key)
    in_order = backend.scan("n", ["group"], "oldest", None, 100)
    assert [record.key for record in in_order] == keys
    assert len({record.sequence for record in in_order}) == 40
    assert [backend.get("n", key, ["state"])[1]["state"].decode() for key in keys] == keys
    assert [backend.counters(name, ["c"])["c"] for name in ("n", "other")] == [40, 1]


def test_a_newer_format_is_refused(server, backend, schema):
    stored = backend.put("n", write("key")).record
    server.sql(f"UPDATE {schema}.namespaces SET format = 4")
    assert "format 4" in error_of(backend.put, "n", write("key", stored))
    assert "format 4" in error_of(backend.get, "n", "key", [])
    assert server.sql(f"SELECT version FROM {schema}.records") == [(stored.version,)]


def test_the_command_line_finds_the_schema_in_the_url(server, backend, schema):
    with SessionStore(backend=backend) as store:
        store.record("in-that-schema", "q", "a")
    code, output, _ = sessionkit("list", "--backend", f"{server.url}?schema={schema}")
    assert (code, "in-that-schema" in output) == (0, True)


def test_a_namespace_may_have_a_long_name(backend):
    name = os.urandom(5000).hex()
    assert backend.put(name, write("key")).record == backend.get(name, "key", [])[0]


def test_the_documented_rights_are_enough(server, connect, role):
    server.sql(f"CREATE DATABASE {role}")
    backend = connect(url_of(server, role, database=role), schema="sessionkit")
    assert "lack of a right" in error_of(backend.put, "n", write("key"))

    psql = [PROGRAMS / "psql", "-v", "ON_ERROR_STOP=1", "-q", url_of(server, database=role)]
    tables = files("sessionkit.backends") / "_postgres/schema.sql"
    create = ["--single-transaction", "-c", "CREATE SCHEMA sessionkit", "-f", tables]
    subprocess.run([*psql, *create], check=True)
    assert "lack of a right" in error_of(backend.get, "n", "key", [])

    (grants,) = re.findall(r"```sql\n(GRANT.*?)```", (ROOT / "docs/backends.md").read_text(), re.S)
    subprocess.run([*psql, "-c", grants.replace("my_app", role)], check=True)
    contract = BackendContract()
    contract.test_a_write_applies_only_to_the_expected_version(backend)
    contract.test_calls_run_together_each_get_their_result(backend)
    contract.test_counters_add_up(backend)


# Locks


@pytest.fixture
def stalled(server):
    """A transaction of somebody else's, which stays open."""
    with server.connect(autocommit=False) as connection:
        yield connection


def test_a_locked_row_holds_up_no_other_call(backend, schema, stalled):
    stored = [backend.put("n", write(key)).record for key in "abc"]
    stalled.execute(f"SELECT FROM {schema}.records WHERE key = 'b' FOR UPDATE")
    writes = [write(old.key, old, counters={"c": 1}) for old in stored]
    first, second, third = together(backend, writes)
    assert (first.applied, type(second), third.applied) == (True, Busy, True)
    assert "holds a lock" in error_of(backend.put, "n", writes[1], kind=Busy)
    assert backend.counters("n", ["c"]) == {"c": 2}
    stalled.rollback()
    assert backend.put("n", writes[1]).applied


def test_writers_do_not_wait_for_a_counter(server, backend, schema, stalled):
    stored = backend.put("n", write("a", counters={"c": 1})).record
    stalled.execute(f"SELECT FROM {schema}.counters FOR UPDATE")
    assert backend.put("n", Write("a", stored, None, counters={"c": -1})).counters == {"c": 0}
    stalled.rollback()
    assert backend.put("n", write("b", counters={"c": 0})).counters == {"c": 0}
    assert server.sql(f"SELECT * FROM {schema}.counters") == []


def test_batches_in_opposite_orders_do_not_deadlock(server, connect, threads):
    # Waits are cut short before the server would look for a deadlock, unless it looks at once.
    backend = connect(options="-c deadlock_timeout=1ms")
    backend.put("n", write("first"))
    logged = server.log.stat().st_size
    for round_ in range(10):
        keys = [f"{round_}/{number}" for number in range(50)]
        batches = [[write(key) for key in order] for order in (keys, keys[::-1])]
        list(threads.map(together, [backend] * 2, batches))
    assert b"deadlock" not in server.log.read_bytes()[logged:]


def test_a_client_that_stops_reading_holds_no_lock(server, backend, schema):
    stored = backend.put("n", write("key", parts={"large": bytes(24 * 2**20)})).record
    script = f"""
import os, signal
from sessionkit.backends import *
from sessionkit.backends._postgres._connection import Connection
backend = PostgresBackend({server.url!r}, schema={schema!r})
old, _ = backend.get("n", "key", [])
Connection.wait = lambda *_: os.kill(os.getpid(), signal.SIGSTOP)
backend.put("n", Write("key", old, Record("key", "paused", b""), read=["large"]))
"""
    with subprocess.Popen([sys.executable, "-c", script]) as child:
        try:
            until(
                lambda: server.sql(
                    "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'ClientWrite'"
                )
            )
            current = backend.put("n", write("key", stored)).record
            assert current.version == "paused"
            assert backend.put("n", Write("key", current, None)).applied
        finally:
            child.send_signal(signal.SIGKILL)


# Round trips and growth


def test_calls_run_together_are_one_transaction(server, backend, schema):
    together(backend, [write(f"k{number}") for number in range(50)])
    assert server.sql(f"SELECT count(*), count(DISTINCT xmin::text) FROM {schema}.records") == [
        (50, 1)
    ]


def test_calls_run_together_keep_their_order(backend):
    scan, counters = ("scan", ("n", ["group"], "oldest", None, 5)), ("counters", ("n", ["c"]))
    puts = [("put", ("n", write(key, counters={"c": 1}))) for key in "zba"]
    results = backend.run_together([puts[0], scan, counters, *puts[1:], scan, counters])
    assert ([record.key for record in results[1]], results[2]) == (["z"], {"c": 1})
    assert ([record.key for record in results[5]], results[6]) == (["z", "b", "a"], {"c": 3})


def test_a_batch_may_have_more_keys_than_the_server_has_locks(backend):
    writes = [write(f"k{number}") for number in range(300)]
    assert all(outcome.applied for outcome in together(backend, writes))


def test_calls_that_are_too_large_for_one_round_trip_take_several(server, backend, schema):
    contents = {key: key.encode() * 17 * 2**20 for key in "abc"}
    together(backend, [write(key, parts={"part": contents[key]}) for key in contents])
    assert server.sql(f"SELECT count(DISTINCT xmin::text) FROM {schema}.records") == [(2,)]
    found = backend.run_together([("get", ("n", key, ["part"])) for key in contents])
    is_whole = [parts["part"] for _, parts in found] == list(contents.values())
    assert is_whole


def test_racing_churn_leaves_no_rows(server, backend, schema, threads):
    def patiently(each):
        while True:
            with suppress(Busy):
                return backend.put("n", each).record

    def churn(worker):
        for number in range(60):
            key, counter = f"{worker}/{number}", f"c{number}"
            stored = patiently(write(key, parts={"a": b"1"}, counters={counter: 1, "all": 1}))
            patiently(Write(key, stored, None, counters={counter: -1, "all": -1}))

    list(threads.map(churn, range(4)))
    for table in ("records", "parts", "counters"):
        assert server.sql(f"SELECT * FROM {schema}.{table}") == []


def test_dead_holders_are_removed(server, connect, schema):
    connect(lease=0.001).set_alive("n", "dead", True)
    connect().set_alive("n", "living", True)
    assert server.sql(f"SELECT name FROM {schema}.holders") == [("living",)]


def test_a_busy_table_is_vacuumed(server, backend, schema, monkeypatch):
    monkeypatch.setattr("sessionkit.backends._postgres._server._WRITES_BETWEEN_VACUUMS", 100)
    together(backend, [write(f"k{number}") for number in range(100)])
    query = "SELECT 1 FROM pg_stat_user_tables WHERE schemaname = %s AND vacuum_count > 0"
    until(lambda: server.sql(query, schema))


def test_plans_made_for_tiny_tables_read_little_of_large_ones(server, connect, schema):
    def every_call():
        stored = backend.put("n", write("k", parts={"a": b""}, counters={"c": 1})).record
        stored = backend.put("n", write("k", stored, read=["a"], drop=["a"])).record
        backend.put("n", write("k"))
        backend.put("n", Write("k", stored, None, counters={"c": -1}))
        backend.get("n", "big", ["p1", "p2"])
        for group in ("group", "second", "empty"):
            backend.count("n", group, None, 3)
            backend.count("n", group, range(-5, 0), 3)
            for order in ("oldest", "newest", "earliest"):
                backend.scan("n", [group, "empty"], order, None, 3)
        backend.walk("n", "", 3)

    backend = connect(application_name=schema)
    backend.put("n", write("big"))
    server.sql(f"VACUUM ANALYZE {schema}.records, {schema}.parts, {schema}.counters")
    every_call()
    numbers = "FROM generate_series(100, 5099) i"
    server.sql(
        f"INSERT INTO {schema}.parts"
        f" SELECT (SELECT id FROM {schema}.records), 'p' || i, '' {numbers};"
        f"INSERT INTO {schema}.counters SELECT i, 1, 1, 'c' || i {numbers};"
        f"INSERT INTO {schema}.records"
        f" SELECT i, i, i, 1, 'k' || i, 'v', 'group', 'second', '' {numbers}"
    )
    every_call()
    backend.close()  # A server process reports its statistics when it ends.
    until(lambda: not connections(server, schema))
    query = (
        "SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE schemaname = %s)"
        " + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE schemaname = %s)"
    )

    def rows_read():
        return server.sql(query, schema, schema)[0][0]

    until(lambda: rows_read() > 50)  # Before version 15, they take a moment to show.
    assert rows_read() < 1000


def test_a_forked_child_makes_its_own_connections(backend):
    backend.put("n", write("parent"))
    if (child := os.fork()) == 0:
        try:
            backend.put("n", write("child"))
            backend.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert [record.key for record in backend.walk("n", "", 5)] == ["child", "parent"]


# Connections


def connections(server, name):
    return len(server.sql("SELECT 1 FROM pg_stat_activity WHERE application_name = %s", name))


def test_a_limit_in_the_url_counts_every_connection(server, connect, schema, threads):
    backend = connect(f"{server.url}?connection_limit=1", application_name=schema)
    backend.set_alive("n", "holder", True)
    assert all(threads.map(lambda n: backend.put("n", write(f"k{n}")).applied, range(40)))
    assert connections(server, schema) == 1


def test_callers_share_the_connections_that_a_full_server_gave(server, connect, role, threads):
    server.sql(f"ALTER ROLE {role} CONNECTION LIMIT 1; GRANT CREATE ON DATABASE postgres TO {role}")
    backend = connect(url_of(server, role))
    assert all(threads.map(lambda n: backend.put("n", write(f"k{n}")).applied, range(200)))


def test_a_password_function_is_asked_for_each_connection(server, connect, role):
    passwords = iter([PASSWORD, "second-secret", None])
    backend = connect(url_of(server, role, "stale"), password=lambda: next(passwords))
    for _ in range(2):
        assert backend.walk("n", "", 1) == []
        backend.close()
        server.sql(f"ALTER ROLE {role} PASSWORD 'second-secret'")
    assert re.search("password function.*NoneType", error_of(backend.walk, "n", "", 1))


def test_a_socket_as_cloud_sql_names_it(server, connect):
    path = server.directory / f".s.PGSQL.{server.port}"
    assert (
        connect(f"postgresql+pg8000://postgres@/postgres?unix_sock={path}").walk("n", "", 1) == []
    )


@pytest.mark.long
def test_a_server_may_take_seven_seconds_to_wake(server, backend, threads):
    server.freeze()
    try:
        first_write = threads.submit(backend.put, "n", write("key"))
        time.sleep(7)
    finally:
        server.thaw()
    assert first_write.result().applied


def test_closing_leaves_no_thread_and_no_connection(server, connect, schema):
    before = set(threading.enumerate())
    backend = connect(application_name=schema)
    backend.put("n", write("key"))
    backend.close()
    assert set(threading.enumerate()) <= before
    until(lambda: not connections(server, schema))


def test_a_backend_that_is_dropped_closes_its_connections(server, schema):
    PostgresBackend(server.url, application_name=schema).walk("n", "", 1)
    gc.collect()
    until(lambda: not connections(server, schema))


# Errors


def test_a_wrong_password_is_named(server, connect, role):
    for url in (url_of(server, role, "wrong-secret"), url_of(server, "nobody")):
        assert "refused the sign-in" in error_of(connect(url).get, "n", "key", [])


def test_a_missing_database_is_named(server, pgbouncer, connect):
    for each in (server, pgbouncer):
        backend = connect(url_of(each, database="absent"))
        assert "no such database" in error_of(backend.put, "n", write("key"))


def test_a_server_without_free_connections_is_named(server, connect, role):
    server.sql(f"ALTER ROLE {role} CONNECTION LIMIT 0")
    backend = connect(url_of(server, role))
    assert "no more connections" in error_of(backend.get, "n", "key", [], kind=Busy)


def test_a_read_only_database_is_named_and_can_be_read(connect):
    backend = connect(options="-c default_transaction_read_only=on")
    assert "read-only" in error_of(backend.put, "n", write("key"), kind=Unavailable)
    stored = connect().put("n", write("key")).record
    assert backend.get("n", "key", []) == (stored, {})


def test_a_full_disk_is_named_and_removing_still_works(server, backend, schema):
    stored = backend.put("n", write("old", parts={"a": b"1"})).record
    server.sql(
        f"CREATE FUNCTION {schema}.full() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN RAISE disk_full; END';"
        f"CREATE TRIGGER no_room BEFORE INSERT ON {schema}.parts EXECUTE FUNCTION {schema}.full()"
    )
    refused, removed = together(
        backend, [write("new", parts={"a": b"1"}), Write("old", stored, None)]
    )
    assert (type(refused), removed.applied) == (Full, True)
    assert "disk has no room" in str(refused)
    assert backend.walk("n", "", 5) == []


def test_an_absent_server_is_unavailable(connect):
    backend = connect(f"postgresql://ann:{PASSWORD}@127.0.0.1:{free_port()}/shop")
    assert "/shop" in error_of(backend.get, "n", "key", [], kind=Unavailable)


@pytest.mark.parametrize(
    ("url", "options", "named"),
    [
        ("postgresql://ann:secret%zz@127.0.0.1/shop", {}, "%25"),
        ("postgresql://ann:my/secret@127.0.0.1/shop", {}, "Percent-encode"),
        ("postgresql://ann:secret?x@127.0.0.1/shop", {}, "Percent-encode"),
        ("postgresql://ann:secret@127.0.0.1/shop?pool=5", {}, "option pool"),
        ("postgresql://ann:secret@127.0.0.1/shop?lease=5", {}, "lease=..."),
        ("postgresql://ann:secret@127.0.0.1/shop?schema=a", {"schema": "b"}, "different schemas"),
        ("postgresql://ann:secret@127.0.0.1?options=-csearch_path%3Da", {}, "?schema="),
        ("postgresql://127.0.0.1?schema=public", {"options": "--search-path=a"}, "?schema="),
        ("postgresql://ann:secret@127.0.0.1?connection_limit=x", {}, "connection_limit"),
        ("host=127.0.0.1 password=my secret", {}, "must look like"),
        ("postgresql://127.0.0.1", {"row_factory": dict}, "option row_factory"),
        ("postgresql://127.0.0.1", {"schema": "s" * 64}, "63 bytes"),
        ("postgresql://127.0.0.1", {"lease": 0}, "lease"),
        ("postgresql://127.0.0.1", {"max_connections": 0}, "max_connections"),
        ("postgresql://127.0.0.1", {"socket_timeout": 0}, "socket_timeout"),
    ],
)
def test_a_bad_argument_is_named(url, options, named):
    assert named in error_of(lambda: PostgresBackend(url, **options), kind=ValueError)


def test_psycopg_is_needed_only_to_make_one():
    script = (
        "import sys; sys.modules['psycopg'] = None\n"
        "from sessionkit.backends import *; PostgresBackend('postgresql://127.0.0.1')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "`postgres` extra" in done.stderr.splitlines()[-1]


def test_a_backend_that_is_never_closed_exits_quietly(server):
    script = (
        f"from sessionkit.backends import *; backend = PostgresBackend({server.url!r})\n"
        "backend.walk('n', '', 1)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b""


def test_a_write_whose_reply_was_cut_is_found_when_it_is_sent_again(server, connect):
    with Proxy(server.port) as proxy:
        backend = connect(url_of(proxy))
        backend.put("n", write("first"))
        lost = write("key", counters={"c": 1})
        proxy.cut_reply(to=b"run_calls")
        error_of(backend.put, "n", lost, kind=Unavailable)
        again = backend.put("n", lost)
        assert (again.applied, again.record.version) == (False, lost.new.version)
        assert backend.counters("n", ["c"]) == {"c": 1}


def test_a_frozen_server_is_unavailable_until_it_thaws(server, connect):
    backend = connect(socket_timeout=0.3)
    connect().put("n", write("first"))
    until(lambda: backend.walk("n", "", 1), ignoring=Unavailable)
    server.freeze()
    try:
        too_large_to_send = write("key", parts={"a": bytes(30 * 2**20)})
        assert "no answer" in error_of(backend.put, "n", too_large_to_send, kind=Unavailable)
        assert "no answer" in error_of(backend.get, "n", "key", [], kind=Unavailable)
    finally:
        server.thaw()
    until(lambda: backend.walk("n", "", 1), ignoring=Unavailable)


# A synchronous standby


@pytest.fixture(scope="module")
def pair(needs_postgres):
    with PostgresServer() as primary, primary.synchronous_standby() as standby:
        yield primary, standby


def test_a_standby_is_named_and_passed_over(pair, connect):
    primary, standby = pair
    replica = connect(standby.url)
    assert "read-only replica" in error_of(replica.get, "n", "key", [], kind=Unavailable)
    both = connect(f"postgresql://postgres@127.0.0.1:{standby.port},127.0.0.1:{primary.port}")
    assert both.put("n", write("key")).applied
    assert "read-only replica" in error_of(replica.put, "n", write("key"), kind=Unavailable)


@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_write_that_is_given_up_stops_waiting_on_the_server(pair, connect, request, is_pooled):
    primary, standby = pair
    connect(primary.url).put("n", write("first"))
    with ExitStack() as stack:
        if is_pooled:
            request.getfixturevalue("pgbouncer")  # Skips the test if it is not installed.
        address = stack.enter_context(PgBouncer(primary)) if is_pooled else primary
        backend = connect(address.url, socket_timeout=0.5)
        stack.callback(standby.thaw)
        standby.freeze()
        assert "no answer" in error_of(backend.put, "n", write("key"), kind=Unavailable)
        until(
            lambda: not primary.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
        )


@pytest.mark.parametrize("kind", ["create", "update", "remove"])
def test_no_write_is_confirmed_before_the_standby_has_it(pair, connect, kind):
    primary, standby = pair
    # Such a timeout ends the wait for the standby, and the server then reports success.
    backend = connect(primary.url, options="-c statement_timeout=300 -c client_min_messages=error")
    stored = connect(primary.url).put("n", write("old")).record
    lost = {
        "create": write("new"),
        "update": write("old", stored),
        "remove": Write("old", stored, None),
    }[kind]
    standby.freeze()
    try:
        assert backend.put("n", write("unflushed", flush=False)).applied
        for _ in ("first", "sent again"):
            assert "synchronous replication" in error_of(backend.put, "n", lost, kind=Unavailable)
    finally:
        standby.thaw()
    found = until(lambda: backend.put("n", lost), ignoring=Unavailable)
    assert not found.applied
    assert (found.record and found.record.version) == (lost.new and lost.new.version)
