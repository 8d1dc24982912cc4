"""The model APIs that hosts speak, each reduced to the tools on offer, the results and a reply."""

import json
import re
from typing import NamedTuple

LAST_WORDS = "That is all."


class Tool(NamedTuple):
    name: str
    group: str | None = None
    """The namespace that holds it, or the tool through which it is called."""


class Call(NamedTuple):
    id: str
    tool: Tool
    arguments: dict


class Reply(NamedTuple):
    content_type: str
    text: str


def whole(body: dict) -> Reply:
    return Reply("application/json", json.dumps(body))


def streamed(*events: dict, end: str = "") -> Reply:
    lines = [f"data: {json.dumps(event)}\n\n" for event in events]
    return Reply("text/event-stream", "".join(lines) + end)


def as_text(content: str | list[dict]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "") for part in content)


class Responses:
    """A request to OpenAI's Responses API."""

    def __init__(self, body: dict) -> None:
        self.body = body

    def tools(self) -> list[Tool]:
        found = []
        for entry in self.body.get("tools", []):
            if entry["type"] == "function":
                found.append(Tool(entry["name"]))
            elif entry["type"] == "namespace":
                found.extend(Tool(member["name"], entry["name"]) for member in entry["tools"])
        return found

    def results(self) -> list[str]:
        items = self.body["input"]
        return [as_text(it["output"]) for it in items if it.get("type") == "function_call_output"]

    def reply(self, call: Call | None) -> Reply:
        if call:
            item = {
                "type": "function_call",
                "call_id": call.id,
                "namespace": call.tool.group,
                "name": call.tool.name,
                "arguments": json.dumps(call.arguments),
            }
        else:
            content = [{"type": "output_text", "text": LAST_WORDS}]
            item = {"type": "message", "role": "assistant", "content": content}
        return streamed(
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "response"}},
        )


class ChatCompletions:
    """A request to OpenAI's Chat Completions API."""

    # Qwen Code declares no MCP tool. It lists them in a message, to be called through this one.
    DISPATCHER = "tool_call"

    def __init__(self, body: dict) -> None:
        self.body = body

    def tools(self) -> list[Tool]:
        found = [Tool(entry["function"]["name"]) for entry in self.body.get("tools") or []]
        if Tool(self.DISPATCHER) in found:
            prose = "\n".join(as_text(it.get("content") or "") for it in self.body["messages"])
            listed = re.findall(r'^- "(mcp__[^"]+)"', prose, re.MULTILINE)
            found.extend(Tool(name, self.DISPATCHER) for name in listed)
        return found

    def results(self) -> list[str]:
        return [as_text(it["content"]) for it in self.body["messages"] if it["role"] == "tool"]

    def reply(self, call: Call | None) -> Reply:
        if call:
            name, arguments = call.tool.name, call.arguments
            if call.tool.group:
                name, arguments = call.tool.group, {"name": name, "arguments": arguments}
            function = {"name": name, "arguments": json.dumps(arguments)}
            calls = [{"index": 0, "id": call.id, "type": "function", "function": function}]
            message = {"role": "assistant", "tool_calls": calls}
        else:
            message = {"role": "assistant", "content": LAST_WORDS}
        choice = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
        completion = {"id": call.id if call else "end", "created": 0, "model": self.body["model"]}
        if self.body.get("stream"):
            chunk = {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
            return streamed(completion | chunk, end="data: [DONE]\n\n")
        answer = {"object": "chat.completion", "choices": [choice | {"message": message}]}
        return whole(completion | answer)


class GenerateContent:
    """A streaming request to Gemini's API."""

    def __init__(self, body: dict) -> None:
        self.body = body

    def tools(self) -> list[Tool]:
        entries = self.body.get("tools", [])
        return [Tool(it["name"]) for entry in entries for it in entry["functionDeclarations"]]

    def results(self) -> list[str]:
        parts = [part for turn in self.body["contents"] for part in turn["parts"]]
        responses = [it["functionResponse"]["response"] for it in parts if "functionResponse" in it]
        return [it.get("output", it.get("error", "")) for it in responses]

    def reply(self, call: Call | None) -> Reply:
        if call:
            part = {"functionCall": {"name": call.tool.name, "args": call.arguments}}
        else:
            part = {"text": LAST_WORDS}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        return streamed({"candidates": [candidate]})


Request = Responses | ChatCompletions | GenerateContent


def parse(path: str, body: dict) -> Request:
    if path.endswith("/responses"):
        return Responses(body)
    if path.endswith("/chat/completions"):
        return ChatCompletions(body)
    if ":streamGenerateContent" in path:
        return GenerateContent(body)
    raise LookupError(f"The scripted model has no API at {path}")
