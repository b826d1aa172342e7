"""The MCP server, through the official SDK's client."""

import re
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.chat import post, user
from tests.support.process import environment

TOLD = [user("The spare key is under the blue flowerpot. 钥匙 \ud83d")]


@asynccontextmanager
async def connect(rig, query="", headers=None, **options):
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=120) as http,
        Client(streamable_http_client(f"{rig.url}/mcp{query}", http_client=http), **options) as client,
    ):
        yield client


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    return "error: " * result.is_error + result.content[0].text


async def search_and_open(client):
    tools = (await client.list_tools()).tools
    assert {tool.name: list(tool.input_schema["properties"]) for tool in tools} == {
        "memory_search": ["query", "limit", "since", "until", "session", "role"],
        "memory_open": ["page_id", "offset", "around"],
    }
    found = await call(client, "memory_search", query="spare key", limit=1)
    assert "flowerpot" in found
    page_id = re.search(r"p[0-9a-f]{12}", found)[0]
    assert "blue flowerpot. 钥匙" in await call(client, "memory_open", page_id=page_id)
    return page_id


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_searches_and_opens_over_http(start, mode):
    rig = start()
    post(rig, TOLD)
    async with connect(rig, mode=mode) as client:
        await search_and_open(client)


async def test_bad_arguments_give_an_error_result_and_the_connection_goes_on(start):
    rig = start()
    post(rig, TOLD)
    async with connect(rig) as client:
        assert re.match("error: .*no such page", await call(client, "memory_open", page_id="p000000000000"))
        assert re.match("error: .*page_id must", await call(client, "memory_open", page_id="../../x"))
        assert re.match("error: .*query must", await call(client, "memory_search", query=" "))
        assert re.match("error: .*limit must", await call(client, "memory_search", query="key", limit=-1))
        assert (await call(client, "memory_search")).startswith("error: ")
        await search_and_open(client)
    async with connect(rig, "?session=absent") as client:
        assert re.match("error: .*absent", await call(client, "memory_search", query="key"))


async def test_a_key_a_session_and_a_workspace_each_narrow_the_reach(start):
    rig, own = start({"tenants": {"a": {"keys": ["key-a"]}, "b": {"keys": ["key-b"]}}}), {"x-memex-key": "key-a"}
    post(rig, TOLD, own | {"x-memex-session": "home", "x-memex-workspace": "family"})
    post(rig, [user("Hello.")], own | {"x-memex-session": "work"})
    async with connect(rig, "?workspace=family", {"authorization": "Bearer key-a"}) as client:
        page_id = await search_and_open(client)
    async with connect(rig, "", own | {"x-memex-session": "home"}) as client:
        assert "flowerpot" in await call(client, "memory_open", page_id=0)
    for query, headers in (("", {"x-memex-key": "key-b"}), ("?session=work", own), ("?workspace=other", own)):
        async with connect(rig, query, headers) as client:
            assert "Nothing archived" in await call(client, "memory_search", query="spare key")
            assert (await call(client, "memory_open", page_id=page_id)).startswith("error: ")
    assert rig.http.post("/mcp", json={}).status_code == 401


async def test_stdio_works_with_the_server_up_and_after_it_has_stopped(start, tmp_path):
    post(start(), TOLD)
    (tmp_path / "memex.yaml").write_text("data_dir: data\nindex: {encoder: null}\n")
    arguments = ["-m", "memex", "mcp", "--config", str(tmp_path / "memex.yaml")]
    async with Client(StdioServerParameters(command=sys.executable, args=arguments, env=environment())) as client:
        await search_and_open(client)
        start({"data_dir": tmp_path / "elsewhere"})
        await search_and_open(client)
