// The steps of a test. An action returns its result, or the input for the server to send and the stage
// with which to go on. The server keeps that stage, since input may replace this document or close its tab.
import { clip, collapse, closest, quote } from "./dom.js";
import { checkedState, describeFill, fileInputOf, prepareToFill, requireFiles, selectOption, takeFocus, takeValidationMessage } from "./forms.js";
import { NotYet, allowCalls, allowsScripts, devtools, frameIdOf, ignoreNotYet, onElement, sleep } from "./frames.js";
import { pressEvents, typeEvents } from "./keyboard.js";
import { DOCUMENT_ID, awaitLoad, errorPage, httpStatus, isStillBlank, showsContent, traversals } from "./loading.js";
import { aim, clickEvents, heldMoveEvent, holdEvents, mouse, onScreen, releaseEvent, takeMiss, tapEvents } from "./pointer.js";
import { scrollPart, scrollToMiddle } from "./scrolling.js";
import { EXACT, WHOLE_WORDS, escaped, nearestTo, search, textWithFrames, textsOf } from "./targets.js";

/**
 * @typedef {import("./frames.js").Path} Path
 * @typedef {import("./pointer.js").Command} Command
 * @typedef {import("./pointer.js").Point} Point
 *
 * @typedef {object} Stage
 * @property {string} [name] In STAGES. Without one, the action starts afresh.
 * @property {number} [document] The one in which the action began.
 * @property {string} [note] For the step's result.
 * @property {Path} [path] The target.
 * @property {Point} [at] Where the pointer is, or where the target last was.
 * @property {boolean} [isPress] The input has a press, which may have missed.
 * @property {boolean} [isTouch]
 * @property {Point[]} [route] The moves that a drag has yet to make.
 * @property {boolean} [hasDestination] The route ends at the destination.
 * @property {boolean} [awaitsPaint]
 * @property {number} [traversals] The input must replace the document, or raise this count.
 *
 * @typedef {object} Attempt
 * @property {{action: string, target?: string, value?: string}} step
 * @property {Stage} [stage]
 * @property {string} [base] The test's URL.
 * @property {boolean} is_last The step's time is up.
 * @property {boolean} is_mobile
 * @property {number} idle_ms Since the last input, or the page that it loaded.
 * @property {"code" | "data"} [loading] What the page is waiting for.
 * @property {{frameId: string, backendNodeId?: number, mode: string}} [chooser] A file chooser that this step opened.
 *
 * @typedef {{ok?: string, retry?: string, commands?: Command[], next?: Stage, evaluate?: boolean, tab?: string}} Outcome
 * @typedef {(attempt: Attempt) => Outcome | Promise<Outcome>} Action
 */

/** How long after the last input an exact match may still appear: beside one that looks usable, and one that does not. */
export const BRIEFLY_MS = 1000;
const PATIENTLY_MS = 3000;
/** A page that polls is always waiting for data. */
const DATA_WAIT_MS = 2000;
const MAX_PAINT_WAIT_MS = 100;
/** A drag begins only after some distance, which is longest for a finger. */
const DRAG_START_PX = [6, 18];
/** Some pages begin a drag only after a hold. */
const HOLD_MS = 320;
/** The parts of the way. Some pages see what is below the pointer only at its next move. */
const DRAG_ROUTE = [0.25, 0.5, 0.75, 0.97, 1, 1];
const STILL_PX = 0.01, FAR_PX = 1e7;

/** Whether the page may still be reacting to the last input. @param {Attempt} attempt */
export const isSettling = ({ is_last, loading, idle_ms }, waitMs = 0) =>
  !is_last && (idle_ms < waitMs || loading === "code" || (loading === "data" && idle_ms < DATA_WAIT_MS));

/** @param {(string | undefined | false)[]} sentences */
export const joined = (...sentences) => sentences.filter(Boolean).join(" ");

/** @param {string} target @param {number} idleMs */
async function describeMissing(target, idleMs) {
  if (!(await showsContent())) return `Nothing matches ${target}. The page is blank.`;
  const nearest = await nearestTo(target);
  return joined(`Nothing matches ${target}.`, errorPage(), performance.now() < idleMs && "The page has loaded anew since the last input.", nearest.length > 0 && `Nearest: ${nearest.join(", ")}`);
}

/** Finds a target that is ready for its `use`.
 * @param {Attempt} attempt @param {"check" | "point" | "operate" | "upload"} use */
async function locate(attempt, use, target = attempt.step.target ?? "") {
  const { match } = await search(target);
  if (!match) throw new NotYet(attempt.is_last ? await describeMissing(target, attempt.idle_ms) : `Nothing matches ${target}.`);

  // The page may be about to give way to one with an exact match. A message may not stay that long, so
  // a check accepts whole words at once.
  const isCloseEnough = match.fit === EXACT || (use === "check" && match.fit === WHOLE_WORDS);
  if (!isCloseEnough && isSettling(attempt, use === "operate" && !match.isControl ? PATIENTLY_MS : BRIEFLY_MS)) {
    throw new NotYet(`Nothing matches ${target} exactly.`);
  }
  const usesLabel = !match.isVisible && use === "operate" && match.label;
  if (!match.isVisible && !usesLabel && use !== "upload") throw new NotYet(`${target} is there, but not visible.`);
  if (match.isConcealed && use === "check") throw new NotYet(`${target} is there, but transparent or off the screen.`);
  if (match.isDisabled && (use === "operate" || use === "upload")) throw new NotYet(`${target} is disabled.`);
  await isStillBlank();
  const note = joined(
    match.fit !== EXACT && `Inexact match: ${match.description}.`,
    use !== "check" && match.count > 1 && `Used the first of ${match.count} matches.`,
  );
  return { path: usesLabel ? [...match.path.slice(0, -1), usesLabel] : match.path, note };
}

/** @param {Command[]} commands @param {Stage} stage @returns {Outcome} */
const send = (commands, stage = {}) => ({ commands, next: { name: "settle", document: DOCUMENT_ID, ...stage } });

/** Sends input at the target, once it has stopped moving.
 * @param {Attempt} attempt @param {Stage & {path: Path}} stage @param {(at: Point) => Command[]} events @returns {Promise<Outcome>} */
async function sendAt(attempt, stage, events) {
  const point = await aim(stage.path), at = onScreen(point), before = attempt.stage?.at;
  if (point.isAnimated && !(before && Math.hypot(at.x - before.x, at.y - before.y) < STILL_PX)) return { retry: "It is still moving.", next: { at } };
  return send(events(at), { isPress: true, at, ...stage });
}

/** @param {Attempt} attempt @param {Stage & {path: Path}} stage */
const sendClick = (attempt, stage) =>
  sendAt(attempt, { ...stage, awaitsPaint: attempt.is_mobile }, attempt.is_mobile ? tapEvents : clickEvents);

/** @param {Attempt} attempt @param {boolean} wanted */
async function setChecked(attempt, wanted) {
  const target = await locate(attempt, "operate");
  const { isChecked, isRadio } = await onElement(target.path, checkedState);
  if (isChecked === wanted) return { ok: target.note };
  if (isRadio && !wanted) throw new Error("A radio button cannot be unchecked. Check another in its group.");
  return sendClick(attempt, target);
}

/** Input with no target would be lost on a page that has yet to appear. @param {Attempt} attempt */
export async function awaitContent(attempt) {
  if (isSettling(attempt, BRIEFLY_MS) && (await isStillBlank())) throw new NotYet("The page is blank.");
}

/** @param {Attempt} attempt */
const filesOf = ({ step }) => (step.value ?? "").split("\n").filter(Boolean).map((path) =>
  path.startsWith("/") ? path : path.startsWith("~/") ? `/home/sandpit${path.slice(1)}` : `/workspace/${path}`);

/** @param {string[]} files @param {object} input @param {boolean} takesMany @param {string} [frame] @returns {Command} */
function setFiles(files, input, takesMany, frame) {
  if (files.length > 1 && !takesMany) throw new Error("It takes only one file.");
  return ["DOM.setFileInputFiles", { ...input, files }, frame];
}

/** @param {string} value */
function pixelsOf(value) {
  const pixels = { top: -FAR_PX, bottom: FAR_PX }[value.trim().toLowerCase()] ?? Number(value.replace(/px\s*$/, "") || NaN);
  if (!Number.isFinite(pixels)) throw new Error(`"${value}" is not a distance. Give pixels, such as 500 or -500, or top or bottom.`);
  return pixels;
}

/** A path is not looked for in the query, where a sign-in page names the page to return to. @param {string} pattern */
function urlMatches(pattern) {
  const url = /^\/[^?=]*$/.test(pattern) ? location.href.replace(/\?[^#]*/g, "") : location.href;
  return [pattern, encodeURI(pattern)].some((each) => new RegExp(each.split("*").map(escaped).join(".*")).test(url));
}

/** "paid" is not in "unpaid", nor "1" in "10". @param {string} text @param {string} phrase */
function hasPhrase(text, phrase) {
  const before = /^\p{Ll}/u.test(phrase) ? "(?<!\\p{LC})" : /^\d/.test(phrase) ? "(?<!\\d)" : "";
  return new RegExp(before + escaped(phrase) + (/\d$/.test(phrase) ? "(?!\\d)" : ""), "u").test(text);
}

/** @param {string} text @param {number} at @param {number} length */
const wordsAround = (text, at, length) => text.slice(text.lastIndexOf(" ", at) + 1, `${text} `.indexOf(" ", at + length));

/** The browser's own drag and drop needs a mouse. @param {any} element */
function isDraggable(element) {
  return Boolean(closest(element, "[draggable=true]"));
}

/** @type {Record<string, Action>} */
export const ACTIONS = {
  goto({ step: { target, value }, base }) {
    const from = /^(http|file)/.test(location.protocol) ? location.href : base;
    const given = (value ?? target ?? "").replace(/^(localhost|127\.0\.0\.1)\b/, "http://$&");
    if (!URL.canParse(given, from)) throw new Error(`"${given}" is not a whole URL, and no page is open.`);
    return send([["Page.navigate", { url: new URL(given, from).href }]]);
  },
  reload: () => send([["Page.reload", {}]], { traversals }),
  async back() {
    const { entries, currentIndex } = await devtools("Page.getNavigationHistory");
    const entry = entries[currentIndex - 1];
    if (!entry || entry.url === "about:blank") throw new Error("This tab has no earlier page.");
    return send([["Page.navigateToHistoryEntry", { entryId: entry.id }]], { traversals });
  },
  async switch_tab({ step: { target, value } }) {
    const wanted = collapse(value ?? target).toLowerCase(), { targetInfo: self } = await devtools("Target.getTargetInfo");
    /** @type {{targetId: string, browserContextId: string, title: string, url: string}[]} */
    const all = (await devtools("Target.getTargets", { filter: [{ type: "page" }] })).targetInfos;
    const tabs = all.filter((each) => each.browserContextId === self.browserContextId);
    const matches = tabs.filter(({ title, url }) => `${title} ${url}`.toLowerCase().includes(wanted));
    const tab = matches.find(({ title, url }) => [title.toLowerCase(), url.toLowerCase()].includes(wanted)) ??
      matches.find(({ targetId }) => targetId !== self.targetId) ?? matches[0];
    if (!tab) throw new NotYet(`No tab matches "${value ?? target}". The tabs: ${tabs.map(({ title, url }) => `${quote(title)} at ${clip(url)}`).join(", ")}.`);
    return { tab: tab.targetId, next: { name: "settle" } };
  },

  click: async (attempt) => sendClick(attempt, await locate(attempt, "operate")),
  double_click: async (attempt) => sendAt(attempt, await locate(attempt, "operate"), (at) => clickEvents(at, "left", 2)),
  right_click: async (attempt) => sendAt(attempt, await locate(attempt, "operate"), (at) => clickEvents(at, "right")),
  hover: async (attempt) => sendAt(attempt, await locate(attempt, "point"), (at) => [mouse("mouseMoved", at)]),
  check: (attempt) => setChecked(attempt, true),
  uncheck: (attempt) => setChecked(attempt, false),
  async drag(attempt) {
    const source = await locate(attempt, "operate"), isTouch = attempt.is_mobile && !(await onElement(source.path, isDraggable));
    const outcome = await sendAt(attempt, { ...source, name: "carry", isTouch }, (at) => holdEvents(at, isTouch));
    const { x = 0, y = 0 } = outcome.next?.at ?? {};
    return { ...outcome, next: { ...outcome.next, route: DRAG_START_PX.map((distance) => ({ x: x + distance, y })) } };
  },
  async scroll(attempt) {
    const { target, value } = attempt.step, pixels = value ? pixelsOf(value) : undefined;
    const { path, note } = target ? await locate(attempt, "point") : { path: undefined, note: await awaitContent(attempt).then(() => "") };
    if (path && pixels === undefined) return onElement(path, scrollToMiddle).then(() => send([], { note, awaitsPaint: true }));

    const deltaY = pixels ?? 0, moved = await (path ? onElement(path, scrollPart, deltaY) : scrollPart(null, deltaY));
    if (moved !== undefined) {
      return send([], { note: joined(note, moved !== deltaY && `Moved ${moved} px, to the end.`), awaitsPaint: true });
    }
    // Maps and editors scroll by themselves.
    const at = onScreen(path ? await aim(path, true) : { x: innerWidth / 2, y: innerHeight / 2 });
    const wheel = [mouse("mouseMoved", at), mouse("mouseWheel", { ...at, deltaX: 0, deltaY })];
    return send(wheel, { note: joined(note, "Nothing has a scroll bar, so the wheel was turned."), awaitsPaint: true });
  },

  async fill(attempt) {
    const target = await locate(attempt, "operate"), value = attempt.step.value ?? "";
    return send((await onElement(target.path, prepareToFill, value)) ? typeEvents(value) : [], target);
  },
  async select(attempt) {
    const { path, note } = await locate(attempt, "operate");
    const inexact = await onElement(path, selectOption, attempt.step.value ?? "", isSettling(attempt, BRIEFLY_MS));
    return send([], { note: joined(note, inexact && `Inexact match: ${inexact}.`) });
  },
  async press(attempt) {
    const commands = pressEvents(attempt.step.value ?? ""), target = attempt.step.target ? await locate(attempt, "operate") : undefined;
    await (target ? onElement(target.path, takeFocus) : awaitContent(attempt));
    return send(commands, { note: target?.note });
  },
  async upload(attempt) {
    const { path, note } = await locate(attempt, "upload"), files = filesOf(attempt), input = await onElement(path, fileInputOf);
    if (!input?.takesDirectory) await requireFiles(files);
    if (!input) return sendClick(attempt, { path, note, name: "choose" });
    const frame = path.length > 1 ? await onElement(path.slice(0, -1), frameIdOf) : undefined;
    return send([setFiles(files, { objectId: input.objectId }, input.takesMany, frame)], { note });
  },

  wait_for: (attempt) => (attempt.step.value ? ACTIONS.expect_text(attempt) : ACTIONS.expect_visible(attempt)),
  expect_visible: async (attempt) => ({ ok: (await locate(attempt, "check")).note }),
  async expect_hidden(attempt) {
    const target = attempt.step.target ?? "", { match, isComplete } = await search(target, true);
    const isBlank = await isStillBlank();
    if (match) throw new NotYet(joined(`${target} is still visible.`, match.fit !== EXACT && `Inexact match: ${match.description}.`));
    // Anything is absent from a page that has yet to arrive.
    if (isBlank) throw new NotYet("The page is blank, so it shows nothing either way.");
    if (!isComplete) throw new NotYet("The page or one of its frames is still loading, so it could not be searched.");
    if (isSettling(attempt)) throw new NotYet("The page is still loading.");
    if (errorPage()) throw new NotYet(errorPage());
    return { ok: "" };
  },
  async expect_text(attempt) {
    const { target, value } = attempt.step, wanted = collapse(value), note = target ? (await locate(attempt, "check")).note : "";
    const shown = target ? await textsOf(target) : [await textWithFrames()];
    if (shown.some((text) => (wanted ? hasPhrase(text, wanted) : !text))) return { ok: note };
    const text = shown.join(" | "), at = wanted ? text.indexOf(wanted) : -1;
    if (at >= 0) throw new NotYet(`Expected ${quote(wanted)}, but it is only part of a word or number, in ${quote(wordsAround(text, at, wanted.length), 300)}.`);
    throw new NotYet(`Expected ${quote(wanted)}, but ${target ?? "the page"} shows ${quote(text, 300)}.`);
  },
  expect_url({ step: { target, value } }) {
    if (urlMatches(value ?? target ?? "")) return { ok: "" };
    throw new NotYet(`Expected the URL to contain "${value ?? target}", but it is ${clip(location.href, 200)}.`);
  },
  // The server runs these, as they need the page's own variables.
  expect_js: () => ({ evaluate: true }),
  eval: () => ({ evaluate: true }),
};

/** Says what came of the input, if the target is still there. @param {Attempt} attempt @param {Path} path */
async function verify({ step: { action, value }, chooser }, path) {
  if (action === "fill") return onElement(path, describeFill, value ?? "").catch(ignoreNotYet);
  const state = /^(un)?check$/.test(action) && (await onElement(path, checkedState).catch(ignoreNotYet));
  if (state && state.isChecked !== (action === "check")) throw new NotYet(`The click did not ${action} it.`);
  return chooser && action !== "upload" ? "It opened a file chooser. Use upload to pick a file." : "";
}

const nextPaint = () => Promise.race([new Promise((resolve) => allowsScripts() && requestAnimationFrame(resolve)), sleep(MAX_PAINT_WAIT_MS)]).then(() => sleep(0));

/** @type {Record<string, (attempt: Attempt, stage: Stage) => Promise<Outcome>>} */
const STAGES = {
  /** Lets the input's handlers run, and any page that it led to load. */
  async settle(attempt, stage) {
    await (stage.awaitsPaint ? nextPaint() : sleep(0));
    const isSameDocument = stage.document === DOCUMENT_ID;
    if (isSameDocument && stage.traversals === traversals) throw new NotYet("The page did not change.");
    await awaitLoad();
    const result = isSameDocument && stage.path && (await verify(attempt, stage.path));
    if (location.protocol === "chrome-error:" && !isSameDocument && errorPage()) throw new Error(errorPage());
    return { ok: joined(stage.note, result, takeValidationMessage(), !isSameDocument && httpStatus() >= 400 && `The page came with HTTP status ${httpStatus()}.`) };
  },
  async choose(attempt, { note }) {
    const { chooser } = attempt;
    if (!chooser) throw new NotYet("It is not a file input, and clicking it opened no file chooser.");
    if (!chooser.backendNodeId) throw new Error("It uses showOpenFilePicker, whose dialog Chromium does not let a test fill in.");
    return send([setFiles(filesOf(attempt), { backendNodeId: chooser.backendNodeId }, chooser.mode === "selectMultiple", chooser.frameId)], { note });
  },
  /** Chromium merges the moves of one frame, so each is sent by itself. */
  async carry(attempt, stage) {
    const { at = { x: 0, y: 0 }, isTouch = false, route = [] } = stage;
    await (stage.isPress ? sleep(HOLD_MS) : nextPaint());
    if (route.length) return send([heldMoveEvent(route[0], isTouch)], { ...stage, isPress: false, at: route[0], route: route.slice(1) });
    if (stage.hasDestination) return send([releaseEvent(at, isTouch)], { note: stage.note, awaitsPaint: true });

    // The destination may appear only once the drag has begun, and what is dragged may cover it.
    const destination = await locate(attempt, "point", attempt.step.value), to = onScreen(await aim(destination.path, true));
    const rest = DRAG_ROUTE.map((part) => ({ x: at.x + (to.x - at.x) * part, y: at.y + (to.y - at.y) * part }));
    return send([], { ...stage, note: joined(stage.note, destination.note), route: rest, hasDestination: true });
  },
};

/** @param {Attempt} attempt @returns {Promise<Outcome>} */
export async function advance(attempt) {
  const { stage, step } = attempt;
  if (!stage?.name) return ACTIONS[step.action](attempt);
  const miss = stage.isPress && stage.document === DOCUMENT_ID && (await takeMiss(stage.path ?? []));
  return miss ? { retry: `The mouse hit ${miss} instead.`, next: {} } : STAGES[stage.name](attempt, stage);
}

allowCalls(isDraggable);
