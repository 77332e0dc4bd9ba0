"""Agent libraries keep a cart. Both install beside SDK 1, so this runs in `make test-older`."""

import json
import re

import pytest
from support.clients import stdio

agents = pytest.importorskip("agents")
langchain = pytest.importorskip("langchain_mcp_adapters.client")

SERVER = stdio("-m", "support.shop", "sdk", "stdio", "--front", "attached")
COMMAND = {"command": SERVER.command, "args": SERVER.args, "env": SERVER.env}


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    agents.set_tracing_disabled(True)
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


def handle_in(result):
    return re.search(r"ses_[0-9a-f]{32}", str(result))[0]


@pytest.mark.parametrize("transport", ["stdio", "stateful", "stateless"])
async def test_the_openai_agents_sdk_with_strict_schemas(url_of, transport):
    from agents.mcp import MCPServerStdio, MCPServerStreamableHttp, MCPUtil
    from agents.tool_context import ToolContext

    if transport == "stdio":
        server = MCPServerStdio(COMMAND, client_session_timeout_seconds=60)
    else:
        server = MCPServerStreamableHttp({"url": url_of("sdk", transport, "--front", "attached")})
    async with server:
        listed = await server.list_tools()
        tools = {each.name: MCPUtil.to_function_tool(each, server, True) for each in listed}

        async def call(name, **arguments):
            text = json.dumps(arguments)
            context = ToolContext(None, tool_name=name, tool_call_id="1", tool_arguments=text)
            return (await tools[name].on_invoke_tool(context, text))["text"]

        # A strict schema makes the id required, so a model that has none sends an empty one.
        assert tools["add"].strict_json_schema
        assert tools["add"].params_json_schema["required"] == ["item", "session_id"]
        without = [await call("add", item="tea", session_id="") for _ in range(2)]
        if transport == "stateless":
            assert all("Call create_session" in each for each in without)
        else:
            assert without == ["1", "2"]
        handle = handle_in(await call("create_session"))
        assert [await call("add", item="tea", session_id=handle) for _ in range(2)] == ["1", "2"]


async def langchain_tools(connection):
    client = langchain.MultiServerMCPClient({"shop": connection})
    return {tool.name: tool for tool in await client.get_tools()}


async def add_twice(tools, **given):
    return [(await tools["add"].ainvoke({"item": "tea", **given}))[0]["text"] for _ in range(2)]


async def test_langchain_starts_a_stdio_server_for_each_call_which_resumes(tmp_path):
    arguments = [*SERVER.args, "--backend", f"sqlite:///{tmp_path}/carts.db"]
    tools = await langchain_tools(COMMAND | {"transport": "stdio", "args": arguments})
    assert await add_twice(tools) == ["1", "2"]


@pytest.mark.parametrize("transport", ["stateful", "stateless"])
async def test_langchain_connects_for_each_call_so_it_needs_a_handle(url_of, transport):
    url = url_of("sdk", transport, "--front", "attached")
    tools = await langchain_tools({"transport": "streamable_http", "url": url})
    handle = handle_in(await tools["create_session"].ainvoke({}))
    assert await add_twice(tools, session_id=handle) == ["1", "2"]
