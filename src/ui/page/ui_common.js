// What every part of the page uses. Text reaches the document only through `element` and `setText`,
// so nothing from a sandbox is ever parsed as HTML.

/**
 * @typedef {object} Sandbox An entry of `sandpit ls --json`.
 * @property {string} sandbox_id
 * @property {string?} name
 * @property {string?} principal
 * @property {string?} backend
 * @property {string} state
 * @property {number} idle_s
 * @property {{host_path: string, branch: string?}?} project
 * @property {Record<string, string>} labels
 * @property {string[]} allowed_hosts
 * @property {{host: string, count: number, may_allow: boolean}[]} blocked_hosts
 * @property {{language: string, code: string}[]} jobs
 * @property {{command: string}[]} processes
 * @property {{port: number, url: string}[]} ports
 * @property {number?} cpu_percent
 * @property {number?} memory_bytes
 * @property {number} disk_bytes
 * @property {{memory_mb: number, disk_mb: number}} [limits]
 */

// Control characters but tab and newline, and the characters that reorder or hide text.
const MISLEADING = /[^\P{Cc}\t\n]|[\p{Bidi_Control}\u200b\u2028\u2029\u2060\ufeff\u{e0000}-\u{e007f}]/gu;

/** @param {string} text */
function printable(text) {
  return text.replace(MISLEADING, (character) => {
    const code = character.codePointAt(0) ?? 0;
    return code < 32 ? `^${String.fromCharCode(code + 64)}` : `<U+${code.toString(16).toUpperCase().padStart(4, "0")}>`;
  });
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string | false | null | undefined)[]} children
 */
export function element(tag, properties, ...children) {
  const node = document.createElement(tag);
  Object.assign(node, properties);
  for (const child of children) if (child) node.append(typeof child === "string" ? printable(child) : child);
  return node;
}

/** Leaves an unchanged text alone, so that a selection in it survives. @param {Node} node @param {string} text */
export function setText(node, text) {
  if (node.textContent !== printable(text)) node.textContent = printable(text);
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {WeakMap<Element, string>} */
const shownValues = new WeakMap();

/**
 * Rebuilds a node only if the value that it shows has changed, so that focus and selection survive.
 * @param {Element} node @param {unknown} value @param {() => (Node | false)[]} build
 */
export function show(node, value, build) {
  const text = JSON.stringify(value);
  if (shownValues.get(node) === text) return;
  shownValues.set(node, text);
  node.replaceChildren(...build().filter((child) => child !== false));
}

/** @param {string} title @param {string} advice */
export function emptyState(title, advice) {
  return element("div", { className: "empty" }, element("strong", {}, title), element("p", {}, advice));
}

/** @param {HTMLElement} node @param {unknown} error */
export function showError(node, error) {
  const text = error instanceof Error ? error.message : String(error);
  node.replaceChildren(element("p", { className: "notice bad", role: "alert" }, text));
}

/** @param {string} action @param {object} [members] */
export async function request(action, members) {
  const response = await fetch("api", { method: "POST", body: JSON.stringify({ action, ...members }) }).catch(() => {
    throw new Error("Cannot reach `sandpit ui`. If it has stopped, start it again and open its new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** @param {string} action @param {object} [members] */
export async function call(action, members) {
  return (await request(action, members)).json();
}

/**
 * Runs `step` again and again while the tab is visible, with no pause if it returns true.
 * @param {number} pauseMs @param {() => Promise<boolean | void>} step @param {AbortSignal} [signal]
 */
export async function repeat(pauseMs, step, signal) {
  while (!signal?.aborted) {
    if (!(await step())) await new Promise((resolve) => setTimeout(resolve, pauseMs));
    while (document.hidden)
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** @param {string} title @param {string} text @param {string} yes @returns {Promise<boolean>} */
export function ask(title, text, yes) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("question"));
  setText(byId("question-title"), title);
  setText(byId("question-text"), text);
  setText(byId("question-yes"), yes);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

/** @param {Sandbox} sandbox */
export function labelOf(sandbox) {
  return sandbox.name ?? sandbox.sandbox_id;
}

/** @param {Sandbox} sandbox */
export function isLive(sandbox) {
  return sandbox.state === "running" || sandbox.state === "paused";
}

/** @param {number} bytes */
export function formatSize(bytes) {
  const power = Math.min(Math.max(Math.floor(Math.log2(bytes || 1) / 10), 1), 4);
  const size = bytes / 1024 ** power;
  return `${size.toFixed(size < 10 && power > 1 ? 1 : 0)} ${"KMGT"[power - 1]}iB`;
}

/** @param {number} seconds */
export function formatAge(seconds) {
  if (seconds < 60) return "just now";
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ago`;
  return seconds < 86400 ? `${Math.floor(seconds / 3600)} h ago` : `${Math.floor(seconds / 86400)} d ago`;
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}
