from functools import cache
from importlib.util import find_spec

import pytest
from support.processes import Children

# Those clients are installed in the older environment only.
collect_ignore = ["test_other_clients.py"] if find_spec("mcp.server.mcpserver") else []


@pytest.fixture(scope="session")
def url_of(tmp_path_factory):
    """Start each kind of HTTP server once."""
    from support.clients import Shops

    with Children(tmp_path_factory.mktemp("servers")) as children:
        yield cache(Shops(children).serve)


@pytest.fixture(params=["sdk", "fastmcp"])
def framework(request):
    return request.param
