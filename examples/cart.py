"""A shopping cart for each caller. Run it with `python examples/cart.py`; `make demo` drives it.

CART_BACKEND, CART_MAX_SESSIONS and CART_TTL (seconds) set the store's backend and bounds.
"""

import os
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

from attrs import Factory, define
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from sessionkit import Session, SessionConfig, SessionStore
from sessionkit.adapters.mcp import SessionAdapter


@define
class Cart:
    items: list[str] = Factory(list)


def load_card(path: Path) -> Element:
    return fromstring(path.read_bytes())


def save_card(card: Element, path: Path) -> None:
    path.write_bytes(tostring(card))


config = SessionConfig(
    max_sessions=int(os.getenv("CART_MAX_SESSIONS", "1000")),
    ttl=float(os.getenv("CART_TTL", "86400")),
    undo_depth=10,
)
store = SessionStore(config, state=Cart, backend=os.getenv("CART_BACKEND"))
# An XML tree cannot be state, so the gift card is a document, which is stored as a file.
gift_card = store.document("gift card", load=load_card, save=save_card, suffix=".xml")

server = MCPServer("shop", log_level="CRITICAL")
sessions = SessionAdapter(store, noun="cart")
sessions.install(server, tools=["create", "end", "undo"])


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


@server.tool()
@sessions.inject
def write_on_card(line: str, session: Session[Cart]) -> int:
    """Add a line to the cart's gift card, and return how many lines it has."""
    if not line.isprintable():  # XML could write a control character, but not read it back.
        raise ToolError("Give one line of printable text.")
    if gift_card.get(session) is None:
        gift_card.set(session, Element("card"))
    card = gift_card.edit(session)
    SubElement(card, "line").text = line
    return len(card)


@server.tool()
@sessions.inject(readonly=True)
def read_card(session: Session[Cart]) -> list[str]:
    """List the lines on the cart's gift card."""
    card = gift_card.get(session)
    return [] if card is None else list(card.itertext())


if __name__ == "__main__":
    server.run()
