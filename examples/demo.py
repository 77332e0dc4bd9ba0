"""Starts the cart server as a child process and drives it with the SDK's client."""

import asyncio
import sys
import tempfile
from pathlib import Path
from typing import Any
from uuid import uuid4

import psutil
from mcp import Client, StdioServerParameters
from mcp.types import TextContent


def start_server(**settings: str) -> Client:
    script = str(Path(__file__).with_name("cart.py"))
    return Client(StdioServerParameters(command=sys.executable, args=[script], env=settings))


def kill_server() -> None:
    for child in psutil.Process().children(recursive=True):
        child.kill()


async def call(client: Client, tool: str, meta: Any = None, **arguments: Any) -> Any:
    """Return the tool's result, or the text that the model would be shown for an error."""
    result = await client.call_tool(tool, arguments, meta=meta)
    if result.is_error:
        text = " ".join(each.text for each in result.content if isinstance(each, TextContent))
        return text.partition(": ")[2]  # The SDK puts the tool's name first.
    return next(iter(result.structured_content.values()))


async def view(shop: Client, cart: str) -> Any:
    return await call(shop, "view", cart_id=cart)


def show(title: str, outcome: object) -> None:
    print(f"{title:<24}{outcome}")


async def main(directory: str) -> None:
    backend = f"sqlite:///{directory}/carts.db"
    async with start_server(CART_BACKEND=backend, CART_MAX_SESSIONS="3") as shop:
        crowded, first, second = [await call(shop, "create_cart") for _ in range(3)]
        adds = [call(shop, "add", items=[f"item {n}"], cart_id=crowded) for n in range(100)]
        await asyncio.gather(*adds)
        show("100 parallel adds", f"{len(set(await view(shop, crowded)))} items in the cart")

        add_tea = {"items": ["tea"], "cart_id": first, "meta": {"idempotencyKey": str(uuid4())}}
        await call(shop, "add", **add_tea)
        await call(shop, "add", items=["jam", "bread"], cart_id=second)
        show("Two carts, kept apart", f"{await view(shop, first)} and {await view(shop, second)}")

        refusal = await call(shop, "add", items=["milk", "unicorn"], cart_id=first)
        show("A failed call", f"{refusal} The cart is still {await view(shop, first)}")

        await call(shop, "create_cart")
        show("A fourth cart of three", await view(shop, crowded))

        await call(shop, "write_on_card", line="Dear Ann", cart_id=second)
        await call(shop, "write_on_card", line="Get well soon", cart_id=second)
        kill_server()

    async with start_server(CART_BACKEND=backend) as shop:
        show("After kill -9", f"a new server finds {await view(shop, second)}")

        card = await call(shop, "read_card", cart_id=second)
        show("An edited document", f"survived too: the gift card reads {card}")

        undone = await call(shop, "undo_cart", cart_id=second)
        card = await call(shop, "read_card", cart_id=second)
        show("An undo", f"takes back {undone}, and the gift card reads {card}")

        count = await call(shop, "add", **add_tea)
        cart = await view(shop, first)
        show("A call sent again", f"gets its first result, {count}, and the cart is still {cart}")

    async with start_server(CART_TTL="0.2") as shop:
        idle = await call(shop, "create_cart")
        await asyncio.sleep(0.3)
        show("An idle cart", await view(shop, idle))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(main(directory))
