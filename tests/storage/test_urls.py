"""A URL is understood as people paste or hold it, or refused by its cause. Nothing connects."""

from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.urls import held_in_objects, refusal

from sessionkit.backends import MemoryBackend, PostgresBackend, RedisBackend, SQLiteBackend
from sessionkit.backends._url import open_backend


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path.resolve()


def redis_settings(backend):
    node = backend._client._settings
    return {"class": node["connection_class"].__name__, **node}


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
            ("redis://:hunter2@127.0.0.1:99999", "Port"),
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
