// A small server on the official TypeScript SDK 2, for both eras, over HTTP on the port given.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

import { NodeStreamableHTTPServerTransport, toNodeHandler } from "@modelcontextprotocol/node";
import * as mcp from "@modelcontextprotocol/server";
import { z } from "zod";

const say = (text) => ({ content: [{ type: "text", text }] });

function build() {
  const capabilities = { resources: { subscribe: true } };
  const server = new mcp.McpServer({ name: "typescript-peer", version: "1.0.0" }, { capabilities });
  const sum = z.object({ a: z.number(), b: z.number() });
  server.registerTool("add", { inputSchema: sum }, ({ a, b }) => say(String(a + b)));
  server.registerTool("count", {}, async ({ mcpReq }) => {
    for (const progress of [1, 2, 3]) {
      const params = { progressToken: mcpReq._meta.progressToken, progress, total: 3 };
      await mcpReq.notify({ method: "notifications/progress", params });
    }
    return say("counted");
  });
  server.registerTool("greet", {}, ({ mcpReq }) => {
    const requestedSchema = z.object({ name: z.string() });
    const who = mcp.acceptedContent(mcpReq.inputResponses, "who", requestedSchema);
    const question = mcp.inputRequired.elicit({ message: "Who are you?", requestedSchema });
    return who ? say(`Hello, ${who.name}!`) : mcp.inputRequired({ inputRequests: { who: question } });
  });
  server.registerTool("touch", {}, () => {
    modern.notify.resourceUpdated("note://7");
    return say("touched");
  });
  server.registerResource("note", "note://7", {}, ({ href }) => ({ contents: [{ uri: href, text: "note 7" }] }));
  server.registerPrompt("review", { argsSchema: z.object({ code: z.string() }) }, ({ code }) => ({
    messages: [{ role: "user", content: { type: "text", text: `Review ${code}` } }],
  }));
  return server;
}

const modern = mcp.createMcpHandler(build, { legacy: "reject" });
const serveModern = toNodeHandler(modern);
const sessions = new Map();

createServer(async (request, response) => {
  const body = request.method === "POST" ? await json(request) : undefined;
  let transport = sessions.get(request.headers["mcp-session-id"]);
  if (body?.method === "initialize") {
    const onsessioninitialized = (id) => sessions.set(id, transport);
    transport = new NodeStreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized });
    await build().connect(transport);
  }
  await (transport ? transport.handleRequest(request, response, body) : serveModern(request, response, body));
}).listen(Number(process.argv[2]), "127.0.0.1");
