"""An agent made with openai-agents, which has the servers of a configuration file.

Usage: `drive_agents.py CONFIG PROMPT`.
"""

import asyncio
import json
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI

import model


async def main(config: Path, prompt: str) -> None:
    client = AsyncOpenAI(base_url=f"{model.URL}/v1", api_key=model.KEY)
    async with AsyncExitStack() as stack:
        servers = []
        for entry in json.loads(config.read_text())["mcpServers"].values():
            # The default of five seconds is too short for a busy machine.
            server = MCPServerStdio(entry, client_session_timeout_seconds=60)
            servers.append(await stack.enter_async_context(server))
        scripted = OpenAIChatCompletionsModel("scripted", client)
        agent = Agent(name="on-call", model=scripted, mcp_servers=servers)
        await Runner.run(agent, prompt, run_config=RunConfig(tracing_disabled=True))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2]))
