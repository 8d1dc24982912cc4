// Walks incident-triage with an official TypeScript client, and prints what it saw as JSON.
// Usage: triage.mjs v1|modern|legacy COMMAND|URL

const [flavour, target] = process.argv.slice(2);
const ERRORS = "log://server/errors/today";
const info = { name: "typescript-peer", version: "1.0.0" };
const capabilities = { elicitation: { form: {} } };

/** What differs between SDK 1 and SDK 2. */
async function load() {
  if (flavour === "v1") {
    const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
    const types = await import("@modelcontextprotocol/sdk/types.js");
    const client = new Client(info, { capabilities });
    return {
      ...(await import("@modelcontextprotocol/sdk/client/stdio.js")),
      ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      client,
      elicitation: types.ElicitRequestSchema,
      update: types.ResourceUpdatedNotificationSchema,
      call: (params, options) => client.callTool(params, undefined, options),
    };
  }
  const sdk = await import("@modelcontextprotocol/client");
  const versionNegotiation = { mode: flavour === "modern" ? "auto" : "legacy" };
  const client = new sdk.Client(info, { capabilities, versionNegotiation });
  return {
    ...sdk,
    ...(await import("@modelcontextprotocol/client/stdio")),
    client,
    elicitation: "elicitation/create",
    update: "notifications/resources/updated",
    call: (params, options) => client.callTool(params, options),
  };
}

const sdk = await load();
const { client } = sdk;
const call = (name, args, options) => sdk.call({ name, arguments: args }, options);
const questions = [];
client.setRequestHandler(sdk.elicitation, async ({ params }) => {
  questions.push(params.message);
  return { action: questions.length > 1 ? "accept" : "decline" };
});
const updated = new Promise((resolve) => {
  client.setNotificationHandler(sdk.update, ({ params }) => resolve(params.uri));
});

const transport = target.startsWith("http")
  ? new sdk.StreamableHTTPClientTransport(new URL(target))
  : new sdk.StdioClientTransport({ command: target });
let revision;
const setProtocolVersion = transport.setProtocolVersion?.bind(transport);
transport.setProtocolVersion = (version) => {
  revision = version;
  setProtocolVersion?.(version);
};
await client.connect(transport);

const { tools } = await client.listTools();
const prompt = await client.getPrompt({
  name: "incident-triage",
  arguments: { ticketId: "INC-9942", severity: "CRITICAL" },
});
const { completion } = await client.complete({
  ref: { type: "ref/prompt", name: "incident-triage" },
  argument: { name: "severity", value: "C" },
});
const schema = await client.readResource({ uri: "sqlite://shop/tables/orders/schema" });
if (flavour === "modern") {
  await client.listen({ resourceSubscriptions: [ERRORS] });
} else {
  await client.subscribeResource({ uri: ERRORS });
}
let progress = 0;
const before = await call("check_pool", {}, { onprogress: () => (progress += 1) });
const tooLarge = await call("scale_connection_pool", { size: 500 });
await call("scale_connection_pool", { size: 50 });
const after = await call("check_pool", {});
const order = { orderId: "ORD-20251124-001", reason: "고객 요청" };
const declined = await call("cancel_order", order);
const refund = await call("cancel_order", order);

console.log(
  JSON.stringify({
    revision: client.getNegotiatedProtocolVersion?.() ?? revision,
    tools: tools.map((tool) => tool.name),
    log: prompt.messages[1].content.resource.text,
    severities: completion.values,
    schema: schema.contents[0].text,
    progress,
    updated: await updated,
    failed: [before.structuredContent.failed, after.structuredContent.failed],
    refused: [tooLarge.isError, declined.isError],
    questions,
    refund: refund.structuredContent,
  }),
);
await client.close();
