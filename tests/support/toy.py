"""An adapter with no framework: the context is the `Caller` itself, and the server is a dict."""

from types import SimpleNamespace

from sessionkit import Session
from sessionkit.adapters import (
    BaseAdapter,
    Caller,
    by_conversation,
    by_handle,
    by_project,
    by_transport,
)

LOCAL, STRANGER = Caller(local=True), Caller()
MANY_SOURCES = (by_handle, by_conversation, by_transport, by_project)


class Refused(Exception):
    pass


class ToyAdapter(BaseAdapter):
    context_type = Caller

    def caller(self, ctx):
        return ctx

    def tool_error(self, message):
        return Refused(message)

    def add_tool(self, server, function):
        server[function.__name__] = function


def signed_in(subject, issuer="https://id.example", **facts):
    return Caller(
        token=SimpleNamespace(
            token="secret", client_id="app", subject=subject, claims={"iss": issuer}
        ),
        **facts,
    )


class Shop:
    def __init__(self, store, **options):
        options.setdefault("identify", MANY_SOURCES)
        self.store, self.sessions, self.tools = store, ToyAdapter(store, **options), {}
        self.sessions.install(self.tools, tools=("create", "end", "list"))

        @self.sessions.inject
        async def add(session: Session, item: str = "tea"):
            session.state.setdefault("items", []).append(item)
            return len(session.state["items"])

        self.tools["add"] = add

    def __call__(self, tool, caller, **arguments):
        return self.tools.get(tool, tool)(sessionkit_context=caller, **arguments)

    async def create(self, caller):
        return (await self("create_session", caller))["session_id"]
