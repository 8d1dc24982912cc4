// Opens a tool's view in the official Inspector, uses it, and prints what it showed.
// Usage: view.mjs SERVER_URL TOOL pool|time [FOLDER_FOR_SCREENSHOTS]
import { join } from "node:path";
import { here, withInspector } from "./inspector.mjs";

const [serverUrl, tool, kind, screenshots] = process.argv.slice(2);

async function usePool(page, view) {
  const figures = () => view.locator("#state, dd").allTextContents();
  await view.locator(".check").waitFor();
  await view.locator("#incident").waitFor();
  const before = await figures();
  await view.getByRole("button", { name: "Scale the pool" }).click();
  await view.locator(".check:nth-child(2), #problem:visible").waitFor();
  const backgrounds = [];
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    await view.locator(`html[data-theme=${colorScheme}]`).waitFor();
    backgrounds.push(await view.locator("body").evaluate((it) => it.computedStyleMap().get("background-color").toString()));
    if (screenshots) {
      await view.locator("main").screenshot({ path: join(screenshots, `${colorScheme}.png`) });
    }
  }
  return {
    before,
    after: await figures(),
    problem: await view.locator("#problem").textContent(),
    log: await view.locator("pre").textContent(),
    elementsInLog: await view.locator("pre *").count(),
    title: await view.locator("html").evaluate((it) => it.ownerDocument.title),
    followsTheme: backgrounds[0] !== backgrounds[1],
  };
}

async function useTime(_, view) {
  const time = view.locator("#server-time").filter({ hasText: /^\d{4}-/ });
  const first = await time.textContent();
  await view.getByRole("button", { name: "Get Server Time" }).click();
  return { first, second: await time.filter({ hasNotText: first }).textContent() };
}

const pageOptions = { viewport: { width: 1400, height: 1000 }, deviceScaleFactor: screenshots ? 1.5 : 1 };
await withInspector([process.execPath, here("node_modules/.bin/mcp-inspector"), "--web"], pageOptions, async (page, link, token) => {
  link.search = new URLSearchParams({ serverUrl, openApp: tool, autoConnect: token, autoOpen: token, MCP_INSPECTOR_API_TOKEN: token });
  await page.goto(link.href);
  await page.locator('[data-app-status="ready"]').waitFor();
  const view = page.frameLocator("[data-app-status] iframe").frameLocator("iframe");
  console.log(JSON.stringify(await { pool: usePool, time: useTime }[kind](page, view)));
});
