// A sandbox's calls, newest first. Only the latest page is loaded at first, and the oldest entries
// are dropped as new ones come, so the page stays quick however many calls there are.
import { call, element, emptyState, repeat, showError } from "./ui_common.js";

/**
 * @typedef {object} TimelineRecord See docs/architecture.md.
 * @property {number} cursor
 * @property {number} time_ms
 * @property {number} [begin]
 * @property {string} [user]
 * @property {string} [tool]
 * @property {string} [detail]
 * @property {string} [code]
 * @property {string} [content]
 * @property {string} [stdin]
 * @property {string} [old_text]
 * @property {string} [new_text]
 * @property {string} [status]
 * @property {number} [duration_ms]
 * @property {string} [output]
 * @property {number[]} [images]
 *
 * @typedef {{records: TimelineRecord[], start: number, end: number, has_earlier: boolean}} Page
 */

const POLL_MS = 500;
const MAX_LIVE_ENTRIES = 300;
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

/** @param {number} timeMs */
function timeOf(timeMs) {
  const isToday = new Date(timeMs).toDateString() === new Date().toDateString();
  return element("time", {}, (isToday ? CLOCK : DATE).format(timeMs));
}

/** @param {string} className @param {string | undefined} text */
function block(className, text) {
  return text ? element("pre", { className }, text.trimEnd()) : null;
}

/** @param {string} sandbox @param {number} cursor */
function imageOf(sandbox, cursor) {
  const image = element("img", { loading: "lazy", src: `images/${sandbox}/${cursor}`, alt: "The call's image" });
  const link = element("a", { href: image.src, target: "_blank", className: "image" }, image);
  image.onerror = () => link.replaceWith(element("p", { className: "image faint" }, "This image is not kept."));
  return link;
}

/** @param {string} sandbox @param {TimelineRecord} record @param {boolean} isLive */
function contentOf(sandbox, record, isLive) {
  if (record.user) return element("div", { className: "user" }, element("span", {}, record.user), timeOf(record.time_ms));
  const status = record.status ?? (isLive ? "under way" : "no result");
  const tone = status === "ok" ? "good" : ["running", "under way", "queued"].includes(status) ? "busy" : "bad";
  const ms = record.duration_ms;
  const heading = element(
    "header",
    {},
    element("strong", {}, record.tool),
    element("span", { className: "detail" }, record.detail),
    element("span", { className: `badge ${tone}` }, status.replaceAll("_", " ")),
    ms !== undefined && element("span", { className: "faint" }, ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`),
    timeOf(record.time_ms),
  );
  return element(
    "article",
    { className: "card" },
    heading,
    block("code", record.code ?? record.content),
    block("code stdin", record.stdin),
    block("deleted", record.old_text),
    block("added", record.new_text),
    block("output", record.output?.replace(/^ok\n/, "")),
    ...(record.images ?? []).map((cursor) => imageOf(sandbox, cursor)),
  );
}

export class Timeline {
  /** A call's two records share an entry. @type {Map<number, {record: TimelineRecord, item: HTMLElement}>} */
  #entries = new Map();
  #list = element("ol", { className: "timeline" });
  #message = element("div", {});
  #earlier = element("button", { hidden: true, onclick: () => this.#loadEarlier() }, "Show earlier calls");
  #start = 0;
  #end = 0;
  #keepsAll = false;
  #isLive = true;
  node = element("div", {}, this.#message, this.#list, this.#earlier);

  /** @param {string} sandbox @param {AbortSignal} signal */
  constructor(sandbox, signal) {
    this.sandbox = sandbox;
    repeat(POLL_MS, () => this.#loadNew().catch((error) => showError(this.#message, error)), signal);
  }

  /** @param {boolean} isLive */
  setLive(isLive) {
    if (isLive === this.#isLive) return;
    this.#isLive = isLive;
    for (const { record } of this.#entries.values()) if (!record.status) this.#add(record);
  }

  /** @param {TimelineRecord} record */
  #add(record) {
    const key = record.begin ?? record.cursor;
    const entry = this.#entries.get(key) ?? { record, item: element("li", {}) };
    entry.record = { ...entry.record, ...record, cursor: Math.min(entry.record.cursor, record.cursor) };
    entry.item.replaceChildren(contentOf(this.sandbox, entry.record, this.#isLive));
    this.#entries.set(key, entry);
    return entry.item;
  }

  /** @param {Page} page */
  #append(page) {
    for (const record of page.records.toReversed()) this.#list.append(this.#add(record));
    this.#start = page.start;
    this.#earlier.hidden = !page.has_earlier;
  }

  #dropOldest() {
    if (this.#keepsAll || this.#entries.size <= MAX_LIVE_ENTRIES) return;
    const oldestFirst = [...this.#entries].sort(([, a], [, b]) => a.record.cursor - b.record.cursor);
    for (const [key, { item }] of oldestFirst.splice(0, oldestFirst.length - MAX_LIVE_ENTRIES)) {
      this.#entries.delete(key);
      item.remove();
    }
    this.#start = oldestFirst[0][1].record.cursor;
    this.#earlier.hidden = false;
  }

  async #loadNew() {
    /** @type {Page} */
    const page = await call("timeline", { sandbox: this.sandbox, from: this.#end });
    if (this.#end === 0) this.#append(page);
    else for (const item of page.records.map((record) => this.#add(record))) if (!item.parentNode) this.#list.prepend(item);
    this.#end = page.end;
    this.#dropOldest();
    if (this.#entries.size > 0) this.#message.replaceChildren();
    else if (!this.#message.querySelector(".empty"))
      this.#message.replaceChildren(
        emptyState("No calls yet", "Each call appears here as it begins. Under --audit connections, none are kept."),
      );
    return page.records.length > 2;
  }

  async #loadEarlier() {
    this.#keepsAll = true;
    await call("timeline", { sandbox: this.sandbox, before: this.#start }).then(
      (page) => this.#append(page),
      (error) => showError(this.#message, error),
    );
  }
}
