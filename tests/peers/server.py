"""A small server on the official Python SDK: stdio, or HTTP on the port given."""

import sys
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("python-peer", log_level="WARNING")


class Name(BaseModel):
    name: str


def ask_name() -> Elicit[Name]:
    return Elicit("Who are you?", Name)


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.tool()
async def count(ctx: Context) -> str:
    for step in (1, 2, 3):
        await ctx.report_progress(step, 3)
    return "counted"


@server.tool()
def greet(who: Annotated[Name, Resolve(ask_name)]) -> str:
    return f"Hello, {who.name}!"


@server.tool()
async def touch(ctx: Context) -> str:
    await ctx.notify_resource_updated("note://7")
    return "touched"


@server.resource("note://{number}")
def note(number: str) -> str:
    return f"note {number}"


@server.prompt()
def review(code: str) -> str:
    return f"Review {code}"


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
