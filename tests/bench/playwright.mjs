// playwright.mjs CHROMIUM URL: runs the benchmark's test for each line of input, and answers "ok".
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const [executablePath, url] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath });
for await (const line of createInterface(process.stdin)) {
  const page = await browser.newPage();
  await page.goto(url);
  await page.getByLabel("Name").fill(line);
  await page.locator("select").selectOption("b");
  await page.getByRole("button", { name: "Save" }).click();
  await page.locator("p", { hasText: `${line} b` }).waitFor();
  await page.getByText("Form").waitFor();
  await page.screenshot();
  console.log("ok");
  await page.close();
}
await browser.close();
