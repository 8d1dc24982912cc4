"""Walks incident-triage with the official Python client, and prints what it saw as JSON.

Usage: triage.py modern|legacy COMMAND|URL
"""

import json
import sys

import anyio
from mcp import Client, StdioServerParameters, types

ERRORS = "log://server/errors/today"


async def walk(era: str, target: str) -> dict:
    questions, progress, updates = [], [], []
    updated = anyio.Event()

    async def elicit(_context, params):
        questions.append(params.message)
        return types.ElicitResult(action="accept" if len(questions) > 1 else "decline")

    async def on_progress(done, _total, _message):
        progress.append(done)

    async def on_message(message):
        if era == "legacy" and isinstance(message, types.ResourceUpdatedNotification):
            updates.append(str(message.params.uri))
            updated.set()

    server = target if target.startswith("http") else StdioServerParameters(command=target)
    mode = "auto" if era == "modern" else "legacy"
    async with Client(
        server, mode=mode, elicitation_callback=elicit, message_handler=on_message
    ) as client:
        tools = await client.list_tools()
        prompt = await client.get_prompt(
            "incident-triage", {"ticketId": "INC-9942", "severity": "CRITICAL"}
        )
        completed = await client.complete(
            types.PromptReference(type="ref/prompt", name="incident-triage"),
            {"name": "severity", "value": "C"},
        )
        schema = await client.read_resource("sqlite://shop/tables/orders/schema")
        if era == "modern":
            async with client.listen(resource_subscriptions=[ERRORS]) as changes:
                before = await client.call_tool("check_pool", progress_callback=on_progress)
                updates.append((await anext(changes)).uri)
        else:
            await client.subscribe_resource(ERRORS)
            before = await client.call_tool("check_pool", progress_callback=on_progress)
            await updated.wait()
        too_large = await client.call_tool("scale_connection_pool", {"size": 500})
        await client.call_tool("scale_connection_pool", {"size": 50})
        after = await client.call_tool("check_pool")
        order = {"orderId": "ORD-20251124-001", "reason": "고객 요청"}
        declined = await client.call_tool("cancel_order", order)
        refund = await client.call_tool("cancel_order", order)
        return {
            "revision": client.protocol_version,
            "tools": [tool.name for tool in tools.tools],
            "log": prompt.messages[1].content.resource.text,
            "severities": completed.completion.values,
            "schema": schema.contents[0].text,
            "progress": len(progress),
            "updated": updates[0],
            "failed": [before.structured_content["failed"], after.structured_content["failed"]],
            "refused": [too_large.is_error, declined.is_error],
            "questions": questions,
            "refund": refund.structured_content,
        }


print(json.dumps(anyio.run(walk, *sys.argv[1:])))
