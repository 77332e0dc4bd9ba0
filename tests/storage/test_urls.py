"""A URL is understood as people paste or hold it, or refused by its cause. Nothing connects."""

import traceback
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from sessionkit.backends import MemoryBackend, PostgresBackend, RedisBackend, SQLiteBackend
from sessionkit.backends._addresses import postgres_url
from sessionkit.backends._url import open_backend

PASSWORD = "hunter2"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path.resolve()


def refusal(make, *arguments, **options):
    with pytest.raises(ValueError) as caught:
        make(*arguments, **options)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def held_in_objects(url):
    pydantic, sqlalchemy = pytest.importorskip("pydantic"), pytest.importorskip("sqlalchemy")
    return [
        pydantic.AnyUrl(url),
        pydantic.SecretStr(url),
        pydantic.Secret(pydantic.AnyUrl(url)),
        sqlalchemy.make_url(url),
    ]


def redis_settings(backend):
    node = backend._client._nodes.node_for("default")
    return {"class": node.connection_class.__name__, **node.connection_kwargs}


@pytest.mark.parametrize("make", [open_backend, SQLiteBackend])
@pytest.mark.parametrize(
    "url",
    [
        "sqlite:///a.db",
        "sqlite:///a.db\r",
        " sqlite:///a.db \r\n",
        "\ufeffsqlite:///a.db",
        '"sqlite:///a.db"',
        "'sqlite:///a.db'\r",
        "SQLite:///a.db",
        "sqlite3:///a.db",
        "sqlite+aiosqlite:///./a.db",
        "sqlite+pysqlite:///{here}/a.db",
        "sqlite:///a.db?check_same_thread=False",
        "sqlite:///a.db?timeout=20&cache=shared&_journal_mode=WAL",
        "sqlite:///a.db?",
        "sqlite:///file:a.db?mode=rwc&uri=true",
        "file:./a.db",
        "file://{here}/%61.db",
    ],
)
def test_a_pasted_sqlite_url_names_the_file_that_was_meant(here, make, url):
    assert make(url.format(here=here)).location == str(here / "a.db")


@pytest.mark.parametrize("make", [open_backend, SQLiteBackend])
@pytest.mark.no_wine
def test_a_sqlite_url_may_be_an_object(here, make):
    for url in held_in_objects("sqlite+aiosqlite:///new dir/é.db?timeout=3"):
        assert make(url).location == str(here / "new dir" / "é.db")


@pytest.mark.parametrize("path", ["a.db\r", '"a.db"', "a.db?check_same_thread=False"])
def test_a_pasted_path_names_the_file_that_was_meant(here, path):
    assert SQLiteBackend(path).location == str(here / "a.db")


@pytest.mark.parametrize(
    "name", ["a?b#c%41.db", "100%.db", "a$b.db", "it's.db", "we{ir}d.db", "no #1.db", "./~/a.db"]
)
def test_an_unusual_name_is_taken_as_it_stands(here, name):
    for backend in (open_backend(f"sqlite:///{name}"), SQLiteBackend(name)):
        assert backend.location == str(here / name)


@pytest.mark.parametrize("name", ["a.db?timeout=1", "my%20dir/a.db", "'a'.db", "$a/{b}/c.db "])
def test_a_path_object_is_taken_more_literally(here, name):
    assert open_backend(Path(name)).location == str(here / name)


ODD_SQLITE_NAMES = [
    ("${HOME}/a.db", "variable"),
    ("${DATA:-/var}/a.db", "variable"),
    ("$HOME/a.db", "variable"),
    ("$(pwd)/a.db", "variable"),
    ("%APPDATA%/a.db", "variable"),
    ("{folder}/a.db", "variable"),
    ("app-$STAGE.db", "variable"),
    ("a.db?mode=ro", "option mode"),
    ("a.db?mode=memory&cache=shared", "in memory"),
    ("a.db?fsync=true", "option fsync"),
    ("a.db?nolock", "option nolock"),
    ('a.db"', "quote"),
    ("a.db # the sessions", "comment"),
    ("my%20dir/a.db", "%20"),
    ("sqlite:///a.db", "scheme"),
    ("<path>/a.db", "placeholder"),
    ("{name}.db", "placeholder"),
    (" a.db", "space"),
]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sqlite:a.db", "scheme"),
        ("jdbc:sqlite:a.db", "scheme"),
        ("DATABASE_URL=sqlite:///a.db", "scheme"),
        ("<sqlite:///a.db>", "scheme"),
        (r"sqlite:///C:\data\a.db", "Windows"),
        ("C:/data/a.db", "Windows"),
        (r"a.db\n", "suffix"),
    ],
)
@pytest.mark.posix
def test_a_url_with_a_slip_in_it_is_not_taken_for_a_path(text, cause):
    assert cause in refusal(SQLiteBackend, text)


def test_a_jdbc_url_names_its_schema():
    assert postgres_url("jdbc:postgresql://h/d?currentSchema=s") == ("postgresql://h/d", "s")


@pytest.mark.parametrize(("name", "cause"), ODD_SQLITE_NAMES)
def test_a_sqlite_name_that_is_hardly_meant_is_refused(here, name, cause):
    assert cause in refusal(open_backend, f"sqlite:///{name}")
    assert list(here.iterdir()) == []


@pytest.mark.parametrize("name", ["a.db\r", "a.db?timeout=1", *dict(ODD_SQLITE_NAMES)])
@pytest.mark.posix
def test_a_file_that_exists_under_an_odd_name_still_opens(here, name):
    file = here / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()
    for backend in (open_backend(f"sqlite:///{name}"), SQLiteBackend(name), open_backend(file)):
        assert backend.location == str(file)


@pytest.mark.posix
def test_a_folder_named_sqlite_does_not_capture_a_url(here):
    (here / "sqlite:").mkdir()
    (here / "sqlite:" / "a.db").touch()
    assert open_backend("sqlite:///a.db").location == str(here / "a.db")


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("", "empty"),
        ("a.db", "backend must be"),
        ("${DATABASE_URL}", "variable"),
        ("sqlite://a.db", "three slashes"),
        ("sqlite://", "must name a file"),
        ("sqlite:///:memory:", "must name a file"),
        ("sqlite+pysqlcipher://:hunter2@/a.db", "SQLCipher"),
        ("file://elsewhere/a.db", "no host"),
        (Path("sqlite:///a.db"), "scheme"),
        (Path("redis://:hunter2@127.0.0.1"), "scheme"),
        (Path("${HOME}/a.db"), "variable"),
        (Path("a.db\r"), "line break"),
        ("mysql://ann:hunter2@127.0.0.1/db", "scheme is not one"),
        ("REDIS_URL=redis://:hunter2@127.0.0.1", "in front of"),
        ("psql 'postgresql://ann:hunter2@127.0.0.1/db'", "in front of"),
        ('"redis://:hunter2@127.0.0.1', "quote"),
    ],
)
def test_what_names_no_backend_is_refused(spec, cause):
    assert cause in refusal(open_backend, spec)


def test_memory_may_be_pasted_too():
    assert isinstance(open_backend("'MEMORY://'\r"), MemoryBackend)


@pytest.mark.parametrize(
    ("make", "url", "cause"),
    [
        (SQLiteBackend, "redis://:hunter2@127.0.0.1", "another kind"),
        (RedisBackend, "postgresql://ann:hunter2@127.0.0.1", "redis://"),
        (PostgresBackend, "redis://:hunter2@127.0.0.1", "postgresql://"),
    ],
)
def test_a_backend_refuses_the_url_of_another(make, url, cause):
    pytest.importorskip("psycopg")
    assert cause in refusal(make, url)


class TestRedis:
    @pytest.fixture(autouse=True)
    def _installed(self):
        pytest.importorskip("redis")

    @pytest.mark.parametrize(
        "url",
        [
            "redis://ann:p%40$s@127.0.0.1:7000/2",
            "redis://ann:p@$s@127.0.0.1:7000/2",
            '"REDIS://ann:p%40$s@127.0.0.1:7000/2"\r\n',
            "valkey://ann:p%40$s@127.0.0.1:7000/2",
            "async+redis://ann:p%40$s@127.0.0.1:7000/2",
            "redis://127.0.0.1:7000/2?username=ann&password=p%40$s&ssl=false",
            "redis://ann:p%40$s@127.0.0.1:7000/2?decode_responses=False",
        ],
    )
    def test_a_pasted_url_is_understood(self, url):
        backend = open_backend(url)
        assert backend.location == "redis://127.0.0.1:7000/2"
        wanted = {"class": "Connection", "username": "ann", "password": "p@$s", "db": 2}
        assert wanted.items() <= redis_settings(backend).items()

    @pytest.mark.parametrize("make", [open_backend, RedisBackend])
    @pytest.mark.no_wine
    def test_a_url_may_be_an_object(self, make):
        text = "redis://:p%2Fw@127.0.0.1:7000/2"
        dsn = pytest.importorskip("pydantic").RedisDsn(text)
        for url in (dsn, urlsplit(text), *held_in_objects(text)):
            wanted = {"port": 7000, "password": "p/w", "db": 2}
            assert wanted.items() <= redis_settings(make(url)).items()

    @pytest.mark.parametrize(
        "url",
        [
            "rediss://127.0.0.1?ssl=true",
            "redis://127.0.0.1?ssl=True",
            "redis://127.0.0.1?tls=1",
            "valkeys://127.0.0.1",
            "redis+tls://127.0.0.1",
            "rediss://127.0.0.1?ssl_cert_reqs=CERT_REQUIRED",
        ],
    )
    def test_every_way_to_ask_for_tls(self, url):
        assert redis_settings(open_backend(url))["class"] == "SSLConnection"

    def test_a_url_can_name_a_cluster_and_its_shards(self):
        backend = open_backend("redis://127.0.0.1:7000?cluster=True&shards=8")
        assert (backend.shards, backend.location) == (8, "redis://127.0.0.1:7000")

    def test_tls_as_a_keyword(self):
        backend = RedisBackend("redis://127.0.0.1", ssl=True)
        assert redis_settings(backend)["class"] == "SSLConnection"

    @pytest.mark.parametrize("scheme", ["unix", "redis+unix", "redis+socket"])
    @pytest.mark.posix
    def test_every_way_to_name_a_socket(self, here, scheme):
        settings = redis_settings(open_backend(f"{scheme}://{here}/r.sock?db=3"))
        assert (settings["path"], settings["db"]) == (f"{here}/r.sock", 3)

    @pytest.mark.parametrize(
        ("url", "cause"),
        [
            ("redis://:hunter2@${HOST}:6379", "variable"),
            ("redis://:hunter2@127.0.0.1:$PORT", "variable"),
            ("redis://:${PASSWORD}@127.0.0.1", "variable"),
            ("redis://:***@127.0.0.1", "asterisks"),
            ("redis://:hunter2#x@127.0.0.1", "Percent-encode"),
            ("redis://:hunter2?x=y@127.0.0.1", "Percent-encode"),
            ("redis://:[hunter2]@127.0.0.1", "Percent-encode"),
            ("redis://:hunter2@127.0.0.1:1,127.0.0.1:2", "one host"),
            ("redis://:hunter2@127.0.0.1:99999", "port"),
            ("redis://:hunter2@127.0.0.1/sessions", "database"),
            ("redis://:hunter2@127.0.0.1?db=x", "db"),
            ("redis://:hunter2@127.0.0.1?family=6", "family"),
            ("redis://:hunter2@127.0.0.1?credential_provider=x", "credential_provider"),
            ("redis://:hunter2@127.0.0.1?protocol=9", "protocol"),
            ("redis://:hunter2@127.0.0.1?encoding=klingon", "encoding"),
            ("redis://:hunter2@127.0.0.1?socket_timeout=soon", "socket_timeout"),
            ("redis://:hunter2@127.0.0.1?socket_timeout=-1", "socket_timeout"),
            ("redis://:hunter2@127.0.0.1?ssl_ca_certs=ca.pem", "ssl_ca_certs"),
            ("rediss://:hunter2@127.0.0.1?ssl=false", "ssl"),
            ("rediss://:hunter2@127.0.0.1?ssl_cert_reqs=maybe", "ssl_cert_reqs"),
            ("rediss://:hunter2@127.0.0.1?ssl_ca_certs=missing.pem", "ssl_ca_certs"),
            ("rediss://:hunter2@127.0.0.1?ssl_verify=1", "ssl_verify"),
            ("redis://:hunter2@127.0.0.1?cluster=maybe", "cluster"),
            ("redis://:hunter2@127.0.0.1?cluster=true&shards=many", "shards"),
            ("redis+cluster://:hunter2@127.0.0.1/1", "database 0"),
            ("redis+sentinel://:hunter2@127.0.0.1:26379/main", "from_client"),
        ],
    )
    def test_a_bad_url_is_refused_by_its_cause(self, url, cause):
        assert cause in refusal(open_backend, url)


class TestPostgres:
    @pytest.fixture
    def parse(self):
        conninfo = pytest.importorskip("psycopg.conninfo")
        return lambda url: conninfo.conninfo_to_dict(postgres_url(url)[0])

    @pytest.mark.parametrize(
        "url",
        [
            "postgres://ann:p%40%20s@127.0.0.1:5433/shop",
            "postgresql://ann:p@ s@127.0.0.1:5433/shop",
            "'PostgreSQL://ann:p%40%20s@127.0.0.1:5433/shop'\r",
            "postgresql+asyncpg://ann:p%40%20s@127.0.0.1:5433/shop?statement_cache_size=0",
            "postgresql://ann:p%40%20s@127.0.0.1:5433/shop?schema=public&pgbouncer=true",
            "jdbc:postgresql://127.0.0.1:5433/shop?user=ann&password=p%40%20s",
        ],
    )
    def test_a_pasted_url_is_understood(self, parse, url):
        wanted = {"host": "127.0.0.1", "port": "5433", "dbname": "shop"}
        assert parse(url) == wanted | {"user": "ann", "password": "p@ s"}
        assert "127.0.0.1:5433/shop" in open_backend(url).location

    @pytest.mark.no_wine
    def test_a_url_may_be_an_object(self, parse):
        text = "postgresql+psycopg://ann:p%2F%20w@127.0.0.1/shop?options=-c%20work_mem%3D8MB"
        dsn = pytest.importorskip("pydantic").PostgresDsn(text)
        for url in (dsn, *held_in_objects(text)):
            assert (parse(url)["password"], parse(url)["options"]) == ("p/ w", "-c work_mem=8MB")
            assert open_backend(url).location == PostgresBackend(url).location

    @pytest.mark.parametrize(
        ("url", "wanted"),
        [
            ("postgresql+asyncpg://127.0.0.1?ssl=require", {"sslmode": "require"}),
            ("postgresql://127.0.0.1?ssl=false", {"sslmode": "disable"}),
            ("postgresql://ann:a#b+c@127.0.0.1", {"password": "a#b+c"}),
            ("postgresql://127.0.0.1?password=a+b", {"password": "a+b"}),
            ("postgresql:///shop?host=/some/folder", {"host": "/some/folder"}),
            ("postgresql://[::1]:1,127.0.0.1:2/shop", {"host": "::1,127.0.0.1", "port": "1,2"}),
            ("postgresql+psycopg:///shop?host=a:1&host=b:2", {"host": "a,b", "port": "1,2"}),
            ("host=127.0.0.1 password='a b'", {"password": "a b"}),
        ],
    )
    def test_options_keep_their_meaning(self, parse, url, wanted):
        assert wanted.items() <= parse(url).items()

    @pytest.mark.parametrize(
        ("url", "cause"),
        [
            ("postgresql://ann:hunter2@${HOST}/shop", "variable"),
            ("postgresql://ann:hunter2@127.0.0.1/$DATABASE", "variable"),
            ("postgresql://ann:***@127.0.0.1/shop", "asterisks"),
            ("postgresql://ann:hunter2/x@127.0.0.1/shop", "Percent-encode"),
            ("postgresql://ann:hunter2?x@127.0.0.1/shop", "Percent-encode"),
            ("postgresql://ann:hunter2@127.0.0.1/shop?sslmod=require", "sslmod"),
        ],
    )
    def test_a_bad_url_is_refused_by_its_cause(self, parse, url, cause):
        assert cause in refusal(open_backend, url)
