"""A setting that can never work is named, and not taken for an outage."""

import pytest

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
    ],
)
def test_a_wrong_setting_is_no_reason_to_try_again(postgres_server, option, named):
    store = SessionStore(backend=f"{postgres_server.url}?{option}")
    with store, pytest.raises(BackendError, match=f"{named}.*Correct the") as caught:
        store.session_count()
    assert caught.type is BackendError
