// Calls one tool with the official TypeScript SDK 1, accepts every question, and prints them as JSON.
// Usage: confirm.mjs TOOL ARGUMENTS COMMAND ARGS…
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [name, text, command, ...args] = process.argv.slice(2);
const client = new Client({ name: "typescript-peer", version: "1.0.0" }, { capabilities: { elicitation: { form: {} } } });
const questions = [];
client.setRequestHandler(ElicitRequestSchema, async ({ params }) => {
  questions.push(params.message);
  return { action: "accept" };
});
await client.connect(new StdioClientTransport({ command, args }));
await client.listTools();
await client.callTool({ name, arguments: JSON.parse(text) });
console.log(JSON.stringify(questions));
await client.close();
