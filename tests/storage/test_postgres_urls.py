"""A PostgreSQL URL is understood as other programs spell it. Nothing connects."""

import pytest
from support.urls import held_in_objects, refusal

from sessionkit.backends import PostgresBackend
from sessionkit.backends._url import open_backend

pytest.importorskip("psycopg")


@pytest.mark.parametrize(
    "query", ["currentSchema=s", "schema=s", "schema=s&options=-csearch_path%3Dother"]
)
def test_a_url_names_its_schema(query):
    assert open_backend(f"jdbc:postgresql://127.0.0.1/d?{query}").location.endswith("(schema s)")


class TestPostgres:
    @pytest.fixture
    def parse(self):
        from sessionkit.backends._postgres._url import read_url

        return read_url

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
            ("postgres://127.0.0.1?sslmode=no-verify", {"sslmode": "require"}),
            ("postgres://127.0.0.1?sslmode=verify-full&ssl=true", {"sslmode": "verify-full"}),
            ("postgres:///shop?unix_sock=/sql/a:b/.s.PGSQL.1", {"host": "/sql/a:b", "port": "1"}),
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
