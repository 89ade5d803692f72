// page_scenarios.mjs CHROMIUM URL SCENARIO [ARGUMENT]: uses `sandpit ui` as a person would. `test` prints the name
// of a step that test_page.py takes, and waits until it has.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const [executablePath, url, scenario, argument] = process.argv.slice(2);
const replies = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const browser = await chromium.launch({ executablePath });
const page = await browser.newPage();
const button = (name) => page.getByRole("button", { name, exact: true });
const tab = (name) => page.getByRole("tab", { name });
const see = (text) => page.getByText(text).filter({ visible: true }).first().waitFor();

async function test(step) {
  console.log(step);
  assert(!(await replies.next()).done, `${step} has failed`);
}

const scenarios = {
  async hostile_text() {
    await see("No sandboxes yet");
    await test("work");
    await page.locator(".output", { hasText: argument }).first().waitFor();
    await see("<U+202E>");
    await see(`tag=${argument}`);
    await page.locator(".image img").scrollIntoViewIfNeeded();
    await page.waitForFunction("document.querySelector('.image img').naturalWidth > 100");
    await tab("Changes").click();
    await page.locator(".path", { hasText: argument }).waitFor();
    await page.locator(".path", { hasText: "two^Jlines" }).waitFor();
    await page.locator(".patch .added", { hasText: argument }).waitFor();
    assert.equal(await page.locator("main :is(script, iframe, img[src=x])").count(), 0);
    await assert.rejects(page.evaluate("document.body.innerHTML = '<b>'"), /TrustedHTML/);
  },

  async apply() {
    await tab("Changes").click();
    await see("+more");
    await test("change_again");
    await button("Apply").click();
    await page.getByRole("alert").filter({ visible: true }).waitFor();
    await test("nothing_is_applied");
    await button("Refresh").click();
    await see("+unseen");
    await button("Apply").click();
    await see("Nothing to apply");
    await test("all_is_applied");
    await button("Undo").click();
    await see("+unseen");
    await test("nothing_is_applied");
  },

  async keyboard() {
    const press = async (...keys) => {
      for (const key of keys) await page.keyboard.press(key);
    };
    const activate = async (target) => {
      await target.waitFor();
      for (let tabs = 0; !(await target.evaluate((node) => node.matches(":focus"))); tabs++) {
        assert(tabs < 30, `Tab does not reach ${target}`);
        await press("Tab");
      }
      await press("Enter");
    };
    await page.setViewportSize({ width: 360, height: 640 });
    await page.goto(url);
    await see("2 of 2 running");
    await press("Tab", "w", "o", "r", "ArrowDown", "Enter");
    await activate(button(`Allow ${argument}`));
    await activate(button("Allow"));
    await see("Allowed by you");
    await test("is_allowed");
    assert.equal(await page.getByRole("main").evaluate((main) => main.scrollWidth - main.clientWidth), 0);

    await activate(tab("Activity"));
    await press("ArrowLeft", "Tab");
    await page.keyboard.type("missing\n");
    await page.getByRole("alert").getByText("missing").waitFor();
    await press("Control+a");
    const [download] = await Promise.all([page.waitForEvent("download"), page.keyboard.type("out/a b.html\n")]);
    assert.equal(download.suggestedFilename(), "a b.html");
    assert.deepEqual(readFileSync(await download.path()), Buffer.from([0, 255, 10]));

    await activate(button("Stop"));
    await activate(page.getByRole("dialog").getByRole("button", { name: "Stop" }));
    await page.locator("header.bar").getByText("stopped").waitFor();
    await test("delete");
    await see("That sandbox is gone");
    await test("end_the_page_server");
    await see("Cannot reach");
  },

  // The app is even given the token, which it has no way to learn.
  async exposed_app() {
    const [app] = await Promise.all([page.context().waitForEvent("page"), page.getByRole("main").getByRole("link", { name: "http" }).click()]);
    await app.getByText("Directory listing").waitFor();
    assert.deepEqual(await app.evaluate("[document.referrer, opener]"), ["", null]);
    const stop = ([api, sandbox]) =>
      fetch(api, { method: "POST", mode: "no-cors", body: JSON.stringify({ action: "stop", sandbox }) }).then(() => true, () => false);
    await app.evaluate(stop, [`${url}api`, argument]);
    await test("is_running");
    await page.evaluate(stop, [`${url}api`, argument]);
    await test("is_stopped");
  },

  async many() {
    await see("200 of 200 running");
    await page.getByRole("searchbox").fill("busy");
    await page.getByRole("link", { name: "busy" }).click();
    await see("=> 9999");
    const entries = page.locator(".timeline li");
    const first = await entries.count();
    assert(first < 400);
    await test("call_more");
    await see("=> 10999");
    assert((await entries.count()) <= 300);
    await button("Show earlier calls").click();
    await entries.nth(350).waitFor({ state: "attached" });
    const shown = (await page.locator(".timeline .output").allTextContents()).map((text) => Number(text.split("=> ")[1]));
    const whole = shown.slice(0, -1);
    assert.deepEqual(whole, whole.map((_, index) => 10999 - index));
  },
};

const problems = [];
page.on("pageerror", (error) => problems.push(error.message));
page.on("dialog", (dialog) => problems.push(dialog.message()));
page.on("request", (request) => request.url().startsWith(url) || problems.push(request.url()));
try {
  await page.goto(url);
  await scenarios[scenario]();
  assert.deepEqual(problems, []);
} finally {
  await browser.close();
}
process.exit(0);
