from functools import cache

import pytest
from support.processes import Children


@pytest.fixture(scope="session")
def url_of(tmp_path_factory):
    """Start each kind of HTTP server once."""
    from support.clients import serve

    with Children(tmp_path_factory.mktemp("servers")) as children:
        yield cache(lambda *arguments: serve(children, *arguments))
