// Tries a question's page from another origin, then fills it in, and prints what it saw.
// Usage: question.mjs URL [FOLDER_FOR_SCREENSHOTS]
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { launchChromium } from "./chromium.mjs";

const [url, screenshots] = process.argv.slice(2);

const other = createServer((_, response) => {
  response.setHeader("content-type", "text/html");
  response.end(`<iframe src="${url}"></iframe><form method="post" action="${url}"><button name="action" value="decline">Go</button></form>`);
}).listen(0, "127.0.0.1");
await once(other, "listening");

const browser = await launchChromium();
try {
  const page = await browser.newPage({ viewport: { width: 900, height: 980 } });
  page.setDefaultTimeout(90_000);
  const click = async (name) => {
    const [response] = await Promise.all([page.waitForNavigation(), page.getByRole("button", { name }).click()]);
    return response.status();
  };

  await page.goto(`http://127.0.0.1:${other.address().port}`);
  const formsInFrame = await page.frames()[1].locator("form").count();
  const foreignPost = await click("Go");

  await page.goto(url);
  const title = await page.title();
  const question = await page.locator(".question").textContent();
  const markup = await page.locator("b, i, u, script").count();
  await page.getByLabel("Name").fill("A name that is too long");
  await page.getByLabel("Bags").fill("9");
  const outOfRange = await page.locator("input:out-of-range").count();
  await page.getByLabel("Bags").fill("02");
  await page.getByLabel("Day").fill("2027-03-04");
  await page.getByLabel("Seat").selectOption({ label: "<i>Aisle</i>" });
  await page.getByLabel('"tea"').check();
  await page.getByLabel("Insurance").uncheck();
  for (const colorScheme of screenshots ? ["light", "dark"] : []) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: join(screenshots, `question-${colorScheme}.png`) });
  }
  await click("Accept");
  const problem = (await page.getByRole("alert").textContent()).includes("name");
  await page.getByLabel("Name").fill("고객");
  await click("Accept");
  console.log(JSON.stringify({ title, question, markup, formsInFrame, foreignPost, outOfRange, problem, end: await page.title() }));
} finally {
  await browser.close();
  other.close();
}
