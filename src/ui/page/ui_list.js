// The list of sandboxes. A row keeps its place while the page is open, so that it never moves away
// from under the pointer; new ones go to the top.
import { byId, element, formatAge, formatSize, isLive, labelOf, setText, show } from "./ui_common.js";

/** @typedef {import("./ui_common.js").Sandbox} Sandbox */

const list = byId("sandboxes");
const filter = /** @type {HTMLInputElement} */ (byId("filter"));
/** @type {Map<string, {item: HTMLElement, link: HTMLElement, words: string}>} */
const rows = new Map();

/** @param {Sandbox} sandbox */
function summaryOf(sandbox) {
  const state =
    sandbox.state === "running" && sandbox.cpu_percent !== null
      ? [`${sandbox.cpu_percent}% CPU`, formatSize(sandbox.memory_bytes ?? 0)]
      : [sandbox.state, formatAge(sandbox.idle_s)];
  return [sandbox.principal !== "local" && sandbox.principal, ...state].filter(Boolean).join(" · ");
}

/** @param {Sandbox} sandbox */
function updateRow(sandbox) {
  let row = rows.get(sandbox.sandbox_id);
  if (!row) {
    const link = element("a", { href: `#${sandbox.sandbox_id}`, tabIndex: -1 });
    row = { item: element("li", {}, link), link, words: "" };
    rows.set(sandbox.sandbox_id, row);
    list.prepend(row.item);
  }
  const labels = Object.entries(sandbox.labels).map((label) => label.join("="));
  const { sandbox_id, name, principal, state, project } = sandbox;
  row.words = [sandbox_id, name, principal, state, project?.host_path, ...labels].join(" ").toLowerCase();
  const [summary, blocked] = [summaryOf(sandbox), sandbox.blocked_hosts.length];
  show(row.link, [state, summary, blocked], () => [
    element("span", { className: `dot ${state}` }),
    element("span", { className: "name" }, labelOf(sandbox)),
    blocked > 0 && element("span", { className: "badge warn" }, `${blocked} blocked`),
    element("span", { className: "summary" }, summary),
  ]);
}

function visibleLinks() {
  return /** @type {HTMLElement[]} */ ([...list.querySelectorAll("li:not([hidden]) a")]);
}

// The list is one stop for the Tab key, and the arrow keys move within it.
function refreshRows() {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const row of rows.values()) {
    row.item.hidden = !words.every((word) => row.words.includes(word));
    row.link.tabIndex = -1;
  }
  const links = visibleLinks();
  const stop = links.find((link) => link === document.activeElement) ?? links.find((link) => link.ariaCurrent);
  if (links.length > 0) (stop ?? links[0]).tabIndex = 0;
  byId("no-match").hidden = links.length > 0;
  setText(byId("no-match"), rows.size > 0 ? "No sandbox matches." : "No sandboxes yet.");
}

/** @param {Sandbox[]} sandboxes @param {string} selected */
export function showList(sandboxes, selected) {
  const ids = new Set(sandboxes.map((sandbox) => sandbox.sandbox_id));
  const live = sandboxes.filter(isLive);
  for (const sandbox of [...live, ...sandboxes.filter((each) => !isLive(each))].reverse()) updateRow(sandbox);
  for (const [id, row] of rows) {
    row.link.ariaCurrent = id === selected ? "page" : null;
    if (!ids.has(id) && rows.delete(id)) row.item.remove();
  }
  setText(byId("count"), sandboxes.length > 0 ? `${live.length} of ${sandboxes.length} running` : "");
  refreshRows();
}

/** @param {KeyboardEvent} event */
function moveFocus(event) {
  const stops = [filter, ...visibleLinks()];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  stops[stops.indexOf(/** @type {HTMLElement} */ (event.target)) + step]?.focus();
  refreshRows();
}

filter.addEventListener("input", refreshRows);
filter.addEventListener("keydown", moveFocus);
list.addEventListener("keydown", moveFocus);
