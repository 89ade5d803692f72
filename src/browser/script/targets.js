// Finds a step's target, in this frame and those below it.
import { childrenOf, closest, collapse, concealerOf, controlOf, hasOwnContent, isInert, isLaidOut, isPdf, isVisible, pageRoot, queryAll, quote, shownTextOf, textOf } from "./dom.js";
import { allowCalls, handleOf, inEachFrame } from "./frames.js";
import { idOf, labelOf, labelsOf, nameOf, roleOf, targetFor } from "./roles.js";

/**
 * @typedef {object} Match
 * @property {import("./frames.js").Path} path
 * @property {number} fit How well the text matches: EXACT, WHOLE_WORDS or LOOSE.
 * @property {number} rank The higher, the better.
 * @property {number} count The matches that are as good as this one.
 * @property {string} description
 * @property {boolean} isVisible
 * @property {boolean} isConcealed It is transparent, or in a fixed panel that is off the screen.
 * @property {boolean} isDisabled
 * @property {boolean} isControl
 * @property {number} [label] The handle of a hidden control's visible label.
 * @typedef {{match?: Match, isComplete: boolean}} Search It is incomplete if a frame could not be searched.
 * @typedef {{element: any, fit: number, text?: string}} Candidate
 */

export const LOOSE = 1, WHOLE_WORDS = 2, EXACT = 3;
const CONTROLS = "a, button, input, select, textarea, label, summary, [onclick], [role]:not([role=main], [role=dialog], [role=list])";
const MAX_COMPARED = 5000;

/** @param {string} text */
export const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");

/** @param {string} text */
const unquote = (text) => text.trim().replace(/^(["'])(.*)\1$/s, (_, __, inner) => inner.replace(/\\(.)/g, "$1"));

/** The elements whose text is the wanted one or, failing those, has a word that starts with it in any case.
 * @param {any[]} elements @param {(element: any) => string} describe @param {string} given @returns {Candidate[]} */
export function matching(elements, describe, given) {
  const wanted = collapse(given), start = /^\w/.test(wanted) ? "\\b" : "";
  const loose = new RegExp(start + escaped(wanted), "i"), wholeWords = new RegExp(`${start}${escaped(wanted)}(?![\\p{L}\\p{N}])`, "u");
  // A required field's asterisk and a label's colon are not part of the name.
  const fitOf = (/** @type {string} */ text) =>
    text === wanted || text.replace(/[\s*:]+$/, "") === wanted ? EXACT : wholeWords.test(text) ? WHOLE_WORDS : LOOSE;
  const found = elements
    .map((element) => ({ element, text: describe(element) }))
    .filter(({ text }) => loose.test(text))
    .map((each) => ({ ...each, fit: fitOf(each.text) }));
  const exact = found.filter(({ fit }) => fit === EXACT);
  return exact.length ? exact : found;
}

/** @param {string} wanted */
function byText(wanted) {
  const found = matching(queryAll("*"), (each) => collapse(textOf(each)), wanted);
  const elements = new Set(found.map(({ element }) => element));
  /** @param {any} node @returns {boolean} */
  const holdsMatch = (node) => childrenOf(node).some((child) => elements.has(child) || holdsMatch(child));
  return found.filter(({ element }) => !holdsMatch(element));
}

/** @param {string} target @returns {Candidate[]} */
function candidatesFor(target) {
  const exactly = (/** @type {any} */ element) => ({ element, fit: EXACT });
  const [, kind, rest] = /^(?:(text|label|role|css)\s*=)?(.*)$/s.exec(target.trim()) ?? [];
  if (kind === "text") return byText(unquote(rest));
  if (kind === "label") return matching(queryAll("*"), labelOf, unquote(rest));
  const [, role, name] = /^\s*(\w+)\s*(?:\[\s*name\s*=(.*)\])?$/s.exec(rest) ?? [];
  if (kind === "role" ? !role : !isSelector(rest)) {
    throw new Error(`${target} is not a target. Use a CSS selector, text=Save, label=Email or role=button[name="Save"].`);
  }
  if (kind !== "role") return queryAll(rest).map(exactly);
  const withRole = queryAll("*").filter((each) => roleOf(each) === role.toLowerCase());
  return name === undefined ? withRole.map(exactly) : matching(withRole.filter(isLaidOut), nameOf, unquote(name));
}

/** @param {string} selector */
function isSelector(selector) {
  try {
    return !new DocumentFragment().querySelector(selector);
  } catch {
    return false;
  }
}

/** @param {any} element */
const isControl = (element) => Boolean(closest(element, CONTROLS)) || getComputedStyle(element).cursor === "pointer";

/** An exact match comes first, then a visible one, one within reach, and one that can be operated.
 * @param {Candidate} candidate */
const rankOf = ({ element, fit, text }) =>
  [fit === EXACT, isVisible(element), !isInert(element), !concealerOf(element), text === undefined || isControl(element), fit >= WHOLE_WORDS]
    .reduce((rank, isBetter) => 2 * rank + Number(isBetter), 0);
const BEST_RANK = 63;

/** @param {Candidate[]} candidates @returns {Match | undefined} */
function bestOf(candidates) {
  const ranks = candidates.map(rankOf), rank = ranks.reduce((a, b) => Math.max(a, b), -1);
  if (rank < 0) return undefined;
  const { element, fit, text } = candidates[ranks.indexOf(rank)];
  const label = labelsOf(element).find(isVisible);
  return {
    path: [handleOf(element)],
    fit,
    rank,
    count: ranks.filter((each) => each === rank).length,
    description: text === undefined ? targetFor(element) : `<${element.localName}> ${quote(text)}`,
    isVisible: isVisible(element),
    isConcealed: Boolean(concealerOf(element)),
    isDisabled: Boolean(closest(controlOf(element), ":disabled:not(fieldset), [aria-disabled=true]")),
    isControl: isControl(element),
    label: label && handleOf(label),
  };
}

/** A frame has an empty document until its first one arrives. @param {any} frame */
const awaitsDocument = (frame) =>
  frame.contentDocument?.URL === "about:blank" && frame.loading !== "lazy" && (/^(https?|file|blob|data):/.test(frame.src) || frame.srcdoc);

/** What is being animated may be on its way in. @param {any} element */
const mayBeSeen = (element) => isVisible(element) && (concealerOf(element)?.getAnimations().some((/** @type {Animation} */ each) => each.playState === "running") ?? true);

/** @param {string} target @param {boolean} onlyVisible @returns {Promise<Search>} */
export async function search(target, onlyVisible = false) {
  let match = bestOf(candidatesFor(target).filter(({ element }) => !onlyVisible || mayBeSeen(element)));
  let isComplete = document.readyState !== "loading";
  if (match?.rank === BEST_RANK) return { match, isComplete };
  for (const { frame, result } of await inEachFrame(document.documentElement, search, target, onlyVisible)) {
    isComplete &&= Boolean(result?.isComplete) && !awaitsDocument(frame);
    if (result?.match && result.match.rank > (match?.rank ?? -1)) match = { ...result.match, path: [handleOf(frame), ...result.match.path] };
  }
  return { match, isComplete };
}

/** The element's text, followed by that of the frames in it. @param {any} [element] @returns {Promise<string>} */
export async function textWithFrames(element = pageRoot()) {
  const own = element.selectedOptions?.[0]?.label ?? (/^(input|textarea)$/.test(element.localName) ? element.value : shownTextOf(element));
  const frames = await inEachFrame(element, textWithFrames);
  return collapse([own, ...frames.map(({ result }) => result ?? "")].join(" "));
}

/** The text of each visible match. @param {string} target @returns {Promise<string[]>} */
export async function textsOf(target) {
  const own = await Promise.all(candidatesFor(target).filter(({ element }) => isVisible(element) && !concealerOf(element)).map(({ element }) => textWithFrames(element)));
  return [...own, ...(await inEachFrame(document.documentElement, textsOf, target)).flatMap(({ result }) => result ?? [])];
}

/** @returns {Promise<boolean>} */
export async function hasContent() {
  return isPdf() || hasOwnContent() || (await inEachFrame(document.documentElement, hasContent)).some(({ result }) => result);
}

/** @returns {Promise<string[]>} */
async function usableTargets() {
  const hasOwnText = (/** @type {any} */ element) => childrenOf(element).some((child) => child instanceof Text && collapse(child.data));
  const own = queryAll("*").slice(0, MAX_COMPARED).filter((each) => (roleOf(each) || idOf(each) || hasOwnText(each)) && isVisible(each));
  const names = own.map(targetFor);
  return [...names, ...(await inEachFrame(document.documentElement, usableTargets)).flatMap(({ result }) => result ?? [])];
}

/** The targets on the page that are spelled most like this one. @param {string} target */
export async function nearestTo(target) {
  const pairsOf = (/** @type {string} */ text) =>
    new Set([...text.replace(/^\w+=|\[name=/g, " ").toLowerCase().matchAll(/(?=([\p{L}\p{N}]{2}))/gu)].map((each) => each[1]));
  const wanted = pairsOf(target);
  const scored = [...new Set(await usableTargets())].map((each) => {
    const pairs = pairsOf(each);
    const shared = [...pairs].filter((pair) => wanted.has(pair)).length;
    return { each, score: shared / (pairs.size + wanted.size || 1) + (each.startsWith("role=") ? 0.01 : 0) };
  });
  return scored.sort((a, b) => b.score - a.score).slice(0, 5).map(({ each }) => each);
}

allowCalls(search, textWithFrames, textsOf, hasContent, usableTargets);
