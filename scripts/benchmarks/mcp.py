"""As much of an MCP client as it takes to time calls."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .harness import Run, require, stopwatch


class Client:
    def __init__(self, server: subprocess.Popen[bytes]) -> None:
        self.server, self.requests = server, 0
        client = {"name": "bench", "version": "1"}
        self.request("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
        self.send({"method": "notifications/initialized"})

    def send(self, message: dict[str, object]) -> None:
        assert self.server.stdin
        self.server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.server.stdin.flush()

    def request(self, method: str, params: dict[str, object]) -> dict[str, Any]:
        assert self.server.stdout
        self.requests += 1
        self.send({"id": self.requests, "method": method, "params": params})
        reply: dict[str, Any] = {}
        while reply.get("id") != self.requests:
            line = self.server.stdout.readline()
            require(line, "the MCP server ended")
            reply = json.loads(line)
        require("result" in reply and not reply["result"].get("isError"), f"{method} {params} gave {reply}")
        return dict(reply["result"])

    def call(self, tool: str, **arguments: str) -> Run:
        def text() -> bytes:
            result = self.request("tools/call", {"name": tool, "arguments": arguments})
            return "".join(block["text"] for block in result["content"]).encode()

        return stopwatch(text)


@contextmanager
def served(source: Path) -> Iterator[Client]:
    with subprocess.Popen(["workfs", "mcp", "-C", source], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield Client(server)
