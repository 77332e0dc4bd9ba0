"""Starts the cart server as a child process and drives it with the SDK's client."""

import asyncio
import sys
import tempfile
from pathlib import Path
from typing import Any

import psutil
from mcp import Client, StdioServerParameters
from mcp.types import TextContent


def start_server(**settings: str) -> Client:
    script = str(Path(__file__).with_name("cart.py"))
    return Client(StdioServerParameters(command=sys.executable, args=[script], env=settings))


async def call(client: Client, tool: str, **arguments: Any) -> Any:
    """Return the tool's result, or the text that the model would be shown for an error."""
    result = await client.call_tool(tool, arguments)
    if result.is_error:
        return " ".join(
            each.text for each in result.content if isinstance(each, TextContent)
        ).partition(": ")[2]
    return next(iter(result.structured_content.values()))


def show(title: str, outcome: object) -> None:
    print(f"{title:<24}{outcome}")


async def main(directory: str) -> None:
    backend = f"sqlite:///{directory}/carts.db"
    async with start_server(CART_BACKEND=backend, CART_MAX_SESSIONS="3") as shop:
        crowded, first, second = [await call(shop, "create_cart") for _ in range(3)]
        await asyncio.gather(
            *(call(shop, "add", items=[f"item {n}"], cart_id=crowded) for n in range(100))
        )
        show(
            "100 parallel adds",
            f"{len(set(await call(shop, 'view', cart_id=crowded)))} items in the cart",
        )

        await call(shop, "add", items=["tea"], cart_id=first)
        await call(shop, "add", items=["jam", "bread"], cart_id=second)
        show(
            "Two carts, kept apart",
            f"{await call(shop, 'view', cart_id=first)} and {await call(shop, 'view', cart_id=second)}",
        )

        refusal = await call(shop, "add", items=["milk", "unicorn"], cart_id=first)
        show(
            "A failed call",
            f"{refusal} The cart is still {await call(shop, 'view', cart_id=first)}",
        )

        await call(shop, "create_cart")
        show("A fourth cart of three", await call(shop, "view", cart_id=crowded))

        for server in psutil.Process().children(recursive=True):
            server.kill()

    async with start_server(CART_BACKEND=backend) as shop:
        show("After kill -9", f"a new server finds {await call(shop, 'view', cart_id=second)}")

    async with start_server(CART_TTL="0.2") as shop:
        idle = await call(shop, "create_cart")
        await asyncio.sleep(0.3)
        show("An idle cart", await call(shop, "view", cart_id=idle))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(main(directory))
