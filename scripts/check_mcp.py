"""Calls every tool of `workfs mcp`, under the current protocol and the older handshake."""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp.types import TextContent

SAMPLE = Path(__file__).parent.parent / "examples/agent-workspace"
REVISIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}


async def call(client: Client, tool: str, *, fails: bool = False, **arguments: object) -> str:
    result = await client.call_tool(tool, arguments)
    [content] = result.content
    assert isinstance(content, TextContent)
    assert result.is_error == fails, content.text
    return content.text


async def check(workfs: Path, home: Path, mode: str) -> None:
    workspace = Path(shutil.copytree(SAMPLE, home / "agent-workspace"))
    server = StdioServerParameters(command=str(workfs), args=["mcp"], cwd=workspace, env={"HOME": str(home)})
    async with Client(server, mode=mode) as client:
        assert client.protocol_version == REVISIONS[mode], client.protocol_version
        tools = (await client.list_tools()).tools
        assert sorted(tool.name for tool in tools) == ["ask", "grep", "log", "read", "search"]
        assert all(tool.annotations and tool.annotations.read_only_hint for tool in tools)

        note = workspace / "memory/new.md"
        for animal in ["aardvark", "dugong", "quokka"]:
            note.write_text(f"The mascot is the {animal}.\n")
            assert animal in await call(client, "ask", question="what is the mascot?", budget=200)
        assert (await call(client, "search", query="quokka")).startswith(f"{note}:1:")
        assert (await call(client, "grep", pattern="quok+a", path="memory")).startswith(f"{note}:1:")
        assert await call(client, "read", path=str(note)) == "The mascot is the quokka.\n"
        assert "memory/new.md" in await call(client, "log")
        assert "outside" in await call(client, "read", path="..", fails=True)
    print(f"workfs mcp speaks {REVISIONS[mode]}")


def main() -> None:
    for mode in REVISIONS:
        with tempfile.TemporaryDirectory() as home:
            asyncio.run(check(Path(sys.argv[1]).resolve(), Path(home).resolve(), mode))


if __name__ == "__main__":
    main()
