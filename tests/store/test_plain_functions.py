"""What nothing would await is refused when it is passed, not lost when it is called."""

import pytest

from sessionkit import SessionStore


class Awaited:
    async def __call__(self, *arguments):
        pass


def test_an_object_with_an_async_call_is_refused():
    with pytest.raises(TypeError, match="on_end must be a plain function"):
        SessionStore(on_end=Awaited())
    with pytest.raises(TypeError, match="load must be a plain function"):
        SessionStore().document("model", load=Awaited(), save=print)
