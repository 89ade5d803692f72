// Finds where to point, and checks afterwards that the press reached its target.
import { childrenOf, collapse, controlOf, forgetLayout, isWithin, parentOf, rectOf, rectOfText } from "./dom.js";
import { NotYet, allowCalls, allowsScripts, connectedElement, elementOf, ignoreNotYet, inFrame } from "./frames.js";
import { labelsOf, targetFor } from "./roles.js";

/**
 * @typedef {import("./frames.js").Path} Path
 * @typedef {{x: number, y: number}} Point
 * @typedef {[string, object, string?]} Command A DevTools method, its parameters, and perhaps a frame's id.
 */

/** The page may move between aiming and pressing. So each frame on the way knows what the next press
 * should hit, and hides one that misses from the page. @type {{target: any, miss?: string} | undefined} */
let expected;

/** @param {any} hit @param {any} target */
function reaches(hit, target) {
  const isOnSlottedText = hit === target.getRootNode().host && target.querySelector("slot");
  const lacksOwnBox = getComputedStyle(target).display === "contents" && isWithin(target, hit);
  return isWithin(hit, target) || isOnSlottedText || lacksOwnBox || controlOf(hit) === target;
}

/** @param {Event} event */
function checkPress(event) {
  if (!expected || !event.isTrusted) return;
  const hit = event.composedPath().find((each) => each instanceof Element);
  if (!expected.miss && event.type === "pointerdown") {
    forgetLayout();
    expected = reaches(hit, expected.target) ? undefined : { ...expected, miss: targetFor(hit) };
  }
  if (!expected?.miss) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}

/** Call it before the page's scripts run, so that these listeners come first. document.open removes them. */
export function watchPresses() {
  const types = ["pointerdown", "pointerup", "mousedown", "mouseup", "click", "auxclick", "dblclick", "contextmenu"];
  for (const type of allowsScripts() ? types : []) addEventListener(type, checkPress, true);
}

/** What the last press hit instead of its target, if it missed. @param {Path} path @returns {Promise<string | undefined>} */
export async function takeMiss([handle, ...rest]) {
  const miss = expected?.miss, frame = rest.length && elementOf(handle);
  expected = undefined;
  return miss ?? (frame?.contentWindow ? inFrame(frame, takeMiss, rest).catch(ignoreNotYet) : undefined);
}

/** The middle of the element's part of the window. A link inside the element is avoided.
 * @param {any} element @returns {Point} */
function middleOf(element) {
  const text = element.querySelector("a[href]") && childrenOf(element).find((each) => collapse(each.data));
  const rect = (text && rectOfText(text)) || rectOf(element);
  if (!rect) throw new NotYet("It is not visible.");
  return {
    x: (Math.max(rect.left, 0) + Math.min(rect.right, innerWidth)) / 2,
    y: (Math.max(rect.top, 0) + Math.min(rect.bottom, innerHeight)) / 2,
  };
}

/** Converts a point in a child frame to this frame's coordinates. @param {any} frame @param {Point} point @returns {Point} */
function outOfFrame(frame, { x, y }) {
  const rect = frame.getBoundingClientRect(), style = getComputedStyle(frame);
  return {
    x: rect.left + ((x + frame.clientLeft + parseFloat(style.paddingLeft)) * rect.width) / frame.offsetWidth,
    y: rect.top + ((y + frame.clientTop + parseFloat(style.paddingTop)) * rect.height) / frame.offsetHeight,
  };
}

/** Scrolls the element into view, and returns the point at which to press it.
 * @param {Path} path @param {boolean} mayBeCovered @returns {Promise<Point & {isAnimated: boolean}>} */
export async function aim([handle, ...rest], mayBeCovered = false) {
  let element = connectedElement(handle);
  // A styled control may hide its real one in a single pixel.
  const isTiny = (/** @type {any} */ each) => (rectOf(each)?.width ?? 0) <= 1;
  if (isTiny(element) && element.matches("input, select")) element = labelsOf(element).find(rectOf) ?? parentOf(element);
  const inner = rest.length ? await inFrame(element, aim, rest, mayBeCovered) : undefined;
  if (!inner) element.scrollIntoViewIfNeeded(true); // to the middle, as a drag near the edge scrolls the page
  const point = inner ? outOfFrame(element, inner) : middleOf(element);

  const hit = element.getRootNode().elementFromPoint(point.x, point.y);
  if (!hit || !(mayBeCovered || reaches(hit, element))) {
    element.scrollIntoView({ block: "center", inline: "center", behavior: "instant" }); // a sticky header may cover it
    throw new NotYet(`The mouse would hit ${hit ? targetFor(hit) : "the edge of the page"} instead.`);
  }
  watchPresses();
  expected = mayBeCovered ? undefined : { target: element };
  const isAnimated = document.getAnimations().some(({ effect, playState }) => playState === "running" && isWithin(element, Reflect.get(effect ?? {}, "target")));
  return { ...point, isAnimated: isAnimated || Boolean(inner?.isAnimated) };
}

/** DevTools measures from the part of the page that is on the screen, which on a phone may be smaller than the window.
 * @param {Point} point @returns {Point} */
export const onScreen = ({ x, y }) => ({ x: x - (visualViewport?.offsetLeft ?? 0), y: y - (visualViewport?.offsetTop ?? 0) });

/** @param {string} type @param {object} more @returns {Command} */
export const mouse = (type, more) => ["Input.dispatchMouseEvent", { type, ...more }];

/** @param {string} type @param {Point[]} touchPoints @returns {Command} */
const touch = (type, ...touchPoints) => ["Input.dispatchTouchEvent", { type, touchPoints }];

/** @param {Point} at @param {"left" | "right"} button @returns {Command[]} */
export const clickEvents = (at, button = "left", count = 1) => [
  mouse("mouseMoved", at),
  ...[1, 2].slice(0, count).flatMap((clickCount) => [
    mouse("mousePressed", { ...at, button, clickCount, buttons: button === "left" ? 1 : 2 }),
    mouse("mouseReleased", { ...at, button, clickCount }),
  ]),
];

/** @param {Point} at */
export const tapEvents = (at) => [touch("touchStart", at), touch("touchEnd")];

/** @param {Point} at @param {boolean} isTouch */
export const holdEvents = (at, isTouch) => (isTouch ? [touch("touchStart", at)] : clickEvents(at).slice(0, 2));

/** @param {Point} at @param {boolean} isTouch */
export const heldMoveEvent = (at, isTouch) => (isTouch ? touch("touchMove", at) : mouse("mouseMoved", { ...at, button: "left", buttons: 1 }));

/** @param {Point} at @param {boolean} isTouch */
export const releaseEvent = (at, isTouch) => (isTouch ? touch("touchEnd") : mouse("mouseReleased", { ...at, button: "left", clickCount: 1 }));

allowCalls(aim, takeMiss);
