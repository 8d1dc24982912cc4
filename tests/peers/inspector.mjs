// Starts a program that serves the official Inspector on loopback, and opens that in a browser.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { launchChromium } from "./chromium.mjs";

export const here = (path) => join(import.meta.dirname, path);

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  server.close();
  return port;
}

// `use` gets a blank page, the Inspector's address and its token.
export async function withInspector([program, ...args], pageOptions, use) {
  const [home, port, token] = [mkdtempSync(join(tmpdir(), "inspector-")), await freePort(), crypto.randomUUID()];
  const inspector = spawn(program, args, {
    stdio: ["ignore", "pipe", "inherit"],
    env: {
      PATH: [dirname(process.execPath), here("node_modules/.bin"), process.env.PATH].join(":"),
      NODE_OPTIONS: `--require ${JSON.stringify(here("loopback.cjs"))}`,
      HOME: home,
      HOST: "127.0.0.1",
      CLIENT_PORT: port,
      MCP_SANDBOX_PORT: await freePort(),
      MCP_APP_ORIGIN_PORT: await freePort(),
      MCP_INSPECTOR_API_TOKEN: token,
      MCP_INSPECTOR_SECRET_STORE: "memory",
      MCP_AUTO_OPEN_ENABLED: "false",
    },
  });
  // This waits for every process that holds the Inspector's output open.
  const ended = once(inspector, "close");
  let browser;
  try {
    await new Promise((resolve, reject) => {
      inspector.stdout.on("data", (words) => String(words).includes(`:${port}`) && resolve());
      inspector.on("exit", (status) => reject(new Error(`the Inspector ended with ${status}`)));
    });
    browser = await launchChromium();
    const page = await browser.newPage(pageOptions);
    page.setDefaultTimeout(90_000);
    page.on("pageerror", (error) => console.error(error.message));
    await use(page, new URL(`http://127.0.0.1:${port}`), token);
  } finally {
    await browser?.close();
    inspector.kill();
    await ended;
    rmSync(home, { recursive: true });
  }
}
