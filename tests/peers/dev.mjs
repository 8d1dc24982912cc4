// Runs `mcplane dev --inspect` on server.py in the working folder, adds a tool to that file, and prints
// the tool's name once the Inspector shows it. Its arguments are the command and Python.
import { readFileSync, writeFileSync } from "node:fs";
import { withInspector } from "./inspector.mjs";

const [mcplane, python] = process.argv.slice(2);
const added = "@server.tool()\ndef added_later() -> int:\n    return 1\n\n\n";

await withInspector([mcplane, "dev", "--inspect", "--", python, "server.py"], {}, async (page, link, token) => {
  link.search = new URLSearchParams({ MCP_INSPECTOR_API_TOKEN: token });
  await page.goto(link.href);
  await page.getByRole("switch").click({ force: true });
  await page.getByText("Tools", { exact: true }).click();
  await page.getByText("count", { exact: true }).waitFor();
  writeFileSync("server.py", readFileSync("server.py", "utf8").replace("if len(sys.argv)", `${added}$&`));
  // The Inspector offers this once it has been told that the list has changed.
  await page.getByRole("button", { name: "Refresh" }).click();
  console.log(await page.getByText("added_later", { exact: true }).first().textContent());
});
