// Logs in to the server at the URL given with an official TypeScript client, steps up, and prints
// what it saw as JSON. Usage: login.mjs v1|modern URL

const [flavour, url] = process.argv.slice(2);
const sdk =
  flavour === "v1"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/auth.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");

const redirectUrl = "http://127.0.0.1:1/callback";
const kept = {};

/** Plays the browser, as far as the redirect back. */
async function browse(start) {
  const cookies = new Map();
  let next = start;
  while (!next.href.startsWith(redirectUrl)) {
    const cookie = [...cookies].map((pair) => pair.join("=")).join("; ");
    const response = await fetch(next, { redirect: "manual", headers: { cookie } });
    response.headers.getSetCookie().forEach((it) => cookies.set(...it.split(";")[0].split("=")));
    next = new URL(response.headers.get("location"), next);
  }
  if (!next.searchParams.has("code")) {
    throw new Error(`${start} led to ${next}`);
  }
  kept.answer = next.searchParams;
}

const authProvider = {
  redirectUrl,
  clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none", application_type: "native", grant_types: ["authorization_code"] },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => void (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => void (kept.tokens = tokens),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
  redirectToAuthorization: browse,
};

/** Calls a tool on a new connection, and once more after a login if it needs one. */
async function call(name) {
  const client = new sdk.Client({ name: "typescript-peer", version: "1.0.0" }, { versionNegotiation: { mode: "auto" } });
  const transport = new sdk.StreamableHTTPClientTransport(new URL(url), { authProvider });
  try {
    await client.connect(transport);
    return (await client.callTool({ name, arguments: {} })).content[0].text;
  } catch (error) {
    const { answer } = kept;
    if (!answer) {
      throw error;
    }
    delete kept.answer;
    await transport.finishAuth(flavour === "v1" ? answer.get("code") : answer);
    return await call(name);
  } finally {
    await client.close();
  }
}

console.log(JSON.stringify([await call("whoami"), await call("erase")]));
