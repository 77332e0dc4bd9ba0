"""`session.key` gives neither owner nor id away."""

from sessionkit import SessionStore


def test_a_guess_cannot_be_checked_with_another_store_of_the_same_name():
    def key():
        with SessionStore(namespace="shop") as store, store.for_owner("ann").open("s") as session:
            return session.key

    assert key() != key()
