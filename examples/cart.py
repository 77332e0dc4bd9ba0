"""A shopping cart for each caller. Run it with `python examples/cart.py`; `make demo` drives it.

CART_BACKEND, CART_MAX_SESSIONS and CART_TTL (seconds) set the store's backend and bounds.
"""

import os

from attrs import Factory, define
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from sessionkit import Session, SessionConfig, SessionStore
from sessionkit.adapters.mcp import SessionAdapter


@define
class Cart:
    items: list[str] = Factory(list)


config = SessionConfig(
    max_sessions=int(os.getenv("CART_MAX_SESSIONS", "1000")),
    ttl=float(os.getenv("CART_TTL", "86400")),
)
server = MCPServer("shop", log_level="CRITICAL")
sessions = SessionAdapter(
    SessionStore(config, state=Cart, backend=os.getenv("CART_BACKEND")), noun="cart"
)
sessions.install(server)


@server.tool()
@sessions.inject
def add(items: list[str], session: Session[Cart]) -> int:
    """Add all of these items or none, and return how many the cart holds."""
    for item in items:
        if item == "unicorn":
            raise ToolError("Unicorns are out of stock.")
        session.state.items.append(item)
    return len(session.state.items)


@server.tool()
@sessions.inject(readonly=True)
def view(session: Session[Cart]) -> list[str]:
    """List the items in the cart."""
    return session.state.items


if __name__ == "__main__":
    server.run()
