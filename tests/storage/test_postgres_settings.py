"""A setting that can never work is named, and not taken for an outage."""

import shutil

import pytest
from support.postgres_servers import PostgresServer

from sessionkit import BackendError, SessionStore


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("sslmode=requir", "sslmode"),
        ("target_session_attrs=x", "target_session_attrs"),
        ("connect_timeout=abc", "connect_timeout"),
        ("keepalives=x", "keepalives"),
        ("options=-c%20nope%3D1", "nope"),
        ("sslmode=require", "SSL"),
        ("channel_binding=require", "channel binding"),
        ("service=absent", "service"),
        ("options=-c%20work_mem%3Dmuch", "work_mem"),
    ],
)
def test_a_wrong_setting_is_no_reason_to_try_again(postgres_server, option, named):
    store = SessionStore(backend=f"{postgres_server.url}?{option}")
    with store, pytest.raises(BackendError, match=f"{named}.*Correct the") as caught:
        store.session_count()
    assert caught.type is BackendError


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_certificate_that_does_not_fit_is_named(needs_postgres):
    with PostgresServer() as server:
        server.stop()
        certificate = server.use_tls(name="another.test")
        server.start()
        for options in (
            "sslmode=verify-full&sslrootcert=absent.crt",
            f"sslmode=verify-full&sslrootcert={certificate}",
        ):
            store = SessionStore(backend=f"{server.url}?{options}")
            with store, pytest.raises(BackendError, match="Correct the certificates"):
                store.session_count()
        with SessionStore(backend=f"{server.url}?sslmode=require") as store:
            assert store.snapshot(store.create({"a": 1})).state == {"a": 1}
