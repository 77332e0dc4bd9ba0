"""A server with the default settings, for tests of what lies between its client and its tools."""

import pytest
from fastmcp.server.middleware import Middleware

from sessionkit import SessionStore, current_session
from support.shop import Cart, plain_server

both_ways = pytest.mark.parametrize("way", ["inject", "attach"])


class Shop:
    """A server with the default settings, and one cart."""

    def __init__(self, framework="fastmcp", way="attach", store=None, settings=None, **options):
        vars(add).pop("__fastmcp__", None)  # An earlier test has registered it.
        self.server, self.adapter = plain_server(framework, **(settings or {}))
        self.store = store or SessionStore(state=Cart)
        self.sessions, self.way = self.adapter(self.store, **options), way
        self.cart = {"session_id": self.store.create()}
        if way == "attach":
            self.sessions.attach(self.server, readonly="peek", skip="skipped")
        elif way == "inject":
            self.sessions.install(self.server)

    def tool(self, function, server=None):
        is_attached = self.way == "attach"
        (server or self.server).tool()(function if is_attached else self.sessions.inject(function))

    @property
    def items(self):
        return self.store.snapshot(self.cart["session_id"]).state.items


def add(item: str = "tea") -> int:
    current_session().state.items.append(item)
    return len(current_session().state.items)


class Around(Middleware):
    def __init__(self, function):
        self.on_call_tool = function
