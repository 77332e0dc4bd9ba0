"""`session.key` gives neither owner nor id away, and encryption keys work as people hold them."""

from base64 import b64encode, urlsafe_b64encode

import pytest
from support.processes import on

from sessionkit import SessionStore

RAW = b"\xfb\xff" * 15 + b" \n"  # Its base64 has both + and /, and it ends like a line.
GENERATED = urlsafe_b64encode(RAW).decode().rstrip("=")  # As `generate_key` writes it.


def test_a_guess_cannot_be_checked_with_another_store_of_the_same_name():
    def key():
        with SessionStore(namespace="shop") as store, store.for_owner("ann").open("s") as session:
            return session.key

    assert key() != key()


@pytest.mark.no_wine
@on("memory")
def test_every_spelling_of_an_encryption_key_opens_the_same_data(make):
    make(encryption_keys=[GENERATED]).record("s", "question", "answer")
    texts = [GENERATED + "=", b64encode(RAW).decode(), RAW.hex(), RAW.hex().upper()]
    texts += [f"{text}\n" for text in texts] + [f'\ufeff"{text}"\r\n' for text in texts]
    for key in (RAW, bytearray(RAW), *texts, *(text.encode() for text in texts)):
        assert make(encryption_keys=[key]).history("s")[0].answer == "answer"


@pytest.mark.parametrize("key", [RAW.hex()[:32], RAW[:16], b64encode(RAW * 2), GENERATED[1:], ""])
def test_a_key_of_another_size_is_refused(key):
    with pytest.raises(ValueError, match=r"encryption_keys\[0\] is not a key.*32 random bytes"):
        SessionStore(encryption_keys=[key])
