// playwright_steps.mjs CHROMIUM: for each line of input, a test as JSON, runs its steps with playwright-core and
// prints "passed" or why it failed. Playwright finds the targets, acts, and judges what is visible. This file adds
// what a Playwright test would spell out: which frame and tab, and that nothing threw and the page is not blank.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

const browser = await chromium.launch({ executablePath: process.argv[2], args: ["--enable-unsafe-swiftshader"] });

function locatorIn(frame, target, exact) {
  const [, kind, rest] = /^(?:(text|label|role)=)?(.*)$/.exec(target);
  if (kind === "text") return frame.getByText(rest, { exact });
  if (kind === "label") return frame.getByLabel(rest, { exact });
  if (kind !== "role") return frame.locator(rest);
  const [, role, name] = /^(\w+)(?:\[name=(.*)\])?$/.exec(rest);
  return frame.getByRole(role, { name, exact });
}

async function run({ url, steps, device, is_exact, files, timeout_ms, settle_ms }) {
  const isMobile = device === "mobile";
  const context = await browser.newContext({
    ignoreHTTPSErrors: true,
    ...(isMobile && { isMobile, hasTouch: true, viewport: { width: 390, height: 844 }, userAgent: "Android Mobile" }),
  });
  context.setDefaultTimeout(timeout_ms);
  const tabs = [], errors = [], downloads = [];
  context.on("weberror", (error) => errors.push(error.error().message));
  context.on("dialog", (dialog) => dialog.accept());
  context.on("page", (page) => {
    tabs.push(page);
    page.on("download", (download) => downloads.push(download));
  });
  const tab = () => tabs.findLast((page) => !page.isClosed() && (page === tabs[0] || page.url() !== "about:blank"));
  const unlessClosed = (error) => {
    if (!/has been closed/.test(error.message)) throw error;
  };

  async function until(what, probe) {
    for (const end = Date.now() + timeout_ms; Date.now() < end; await sleep(20)) {
      const found = await probe().catch(() => false);
      if (found) return found;
    }
    throw new Error(`Timed out: ${what}`);
  }
  async function visible(make) {
    for (const frame of tab().frames()) {
      const locator = make(frame).filter({ visible: true }).first();
      const isFrameVisible = !frame.parentFrame() || (await (await frame.frameElement()).isVisible());
      if (isFrameVisible && (await locator.count())) return locator;
    }
  }
  const find = (target) => until(target, () => visible((frame) => locatorIn(frame, target, is_exact)));
  const isBlank = async () =>
    !(await visible((frame) => frame.getByText(/\S/).or(frame.locator("input, select, button, canvas, svg, img, [style]"))));
  const hasText = (target, text) =>
    until(text, async () => {
      const locator = await visible((frame) => (target ? locatorIn(frame, target, is_exact) : frame.getByText(text)));
      return (await locator.evaluate((element) => (element.localName === "input" ? element.value : element.innerText))).includes(text);
    });
  const click = async (target) => (await find(target))[isMobile ? "tap" : "click"]().catch(unlessClosed);

  const actions = {
    goto: (_, value) => tab().goto(new URL(value, tab().url()).href),
    back: async () => {
      const before = tab().url();
      await tab().goBack();
      if ([before, "about:blank"].includes(tab().url())) throw new Error("No earlier page");
    },
    reload: () => tab().reload(),
    switch_tab: (_, value) =>
      until(value, async () => {
        for (const page of tabs) if (`${await page.title()} ${page.url()}`.includes(value)) return tabs.push(page);
      }),
    click,
    double_click: async (target) => (await find(target)).dblclick(),
    right_click: async (target) => (await find(target)).click({ button: "right" }),
    hover: async (target) => (await find(target)).hover(),
    check: async (target) => (await find(target)).check(),
    uncheck: async (target) => (await find(target)).uncheck(),
    drag: async (target, value) => (await find(target)).dragTo(await find(value), { steps: 5 }),
    async scroll(target, value) {
      if (!value) return (await find(target)).scrollIntoViewIfNeeded();
      await (target ? (await find(target)).hover() : tab().mouse.move(200, 200));
      await tab().mouse.wheel(0, Number(value));
    },
    fill: async (target, value) => (await find(target)).fill(value),
    select: async (target, value) => (await find(target)).selectOption(value),
    press: async (target, value) => (target ? await find(target) : tab().locator(":focus, body").last()).press(value),
    async upload(target, value) {
      const locator = await find(target), paths = value.split("\n").map((name) => `${files}/${name}`);
      if (await locator.evaluate((element) => element.type === "file")) return locator.setInputFiles(paths);
      const [chooser] = await Promise.all([tab().waitForEvent("filechooser"), locator.click()]);
      await chooser.setFiles(paths);
    },
    wait_for: (target, value) => (value ? hasText(target, value) : find(target)),
    expect_visible: find,
    expect_hidden: (target) => until(target, async () => !(await visible((frame) => locatorIn(frame, target, false)))),
    expect_text: hasText,
    expect_url: (_, value) => until(value, async () => tab().url().includes(value)),
    expect_js: (_, value) => until(value, () => tab().evaluate(value)),
    eval: (_, value) => tab().evaluate(value),
  };

  try {
    await (await context.newPage()).goto(url);
    for (const { action, target, value } of steps) await actions[action](target, value);
    for (const end = Date.now() + settle_ms; Date.now() < end && !errors.length; ) await sleep(20);
    if (!/^(expect_js|eval)$/.test(steps.at(-1)?.action)) await until("the page is blank", async () => !(await isBlank()));
    for (const download of downloads) errors.push(await download.failure());
    return errors.find(Boolean) ?? "passed";
  } catch (error) {
    return error.message.split("\n")[0];
  } finally {
    await context.close();
  }
}

for await (const line of createInterface(process.stdin)) console.log(await run(JSON.parse(line)));
await browser.close();
