// Scrolls as a wheel would, but at once.
import { isInert, isVisible, parentOf, queryAll } from "./dom.js";
import { allowCalls, inEachFrame } from "./frames.js";

/** @param {any} element */
function canScroll(element) {
  if (element.scrollHeight <= element.clientHeight + 1) return false;
  const overflow = (/** @type {any} */ each) => (each ? getComputedStyle(each).overflowY : "");
  if (element !== document.scrollingElement) return /auto|scroll/.test(overflow(element));
  return ![document.documentElement, document.body].some((each) => /hidden|clip/.test(overflow(each)));
}

/** @param {any} element @returns {any} */
const scrollerAround = (element) => element && (canScroll(element) ? element : scrollerAround(parentOf(element)));

/** The page itself or, in an app that fills the window or has a dialog open, the largest part that scrolls.
 * @param {any} root */
function mainScroller(root = document) {
  const area = (/** @type {any} */ each) => (each === document.scrollingElement ? Infinity : each.clientWidth * each.clientHeight);
  const scrollers = queryAll("*", root).filter((each) => canScroll(each) && isVisible(each));
  return scrollers.sort((a, b) => Number(isInert(a)) - Number(isInert(b)) || area(b) - area(a))[0];
}

/** Returns the distance moved, or undefined if nothing scrolls.
 * @param {any} target Null for the page. @param {number} pixels @returns {Promise<number | undefined>} */
export async function scrollPart(target, pixels) {
  const [inner] = target?.contentWindow ? await inEachFrame(target, scrollPart, null, pixels) : [];
  const scroller = target ? (canScroll(target) ? target : (mainScroller(target) ?? scrollerAround(target))) : mainScroller();
  if (inner?.result !== undefined || !scroller) return inner?.result;
  const before = scroller.scrollTop;
  scroller.scrollBy({ top: pixels, behavior: "instant" });
  return Math.round(scroller.scrollTop - before);
}

/** @param {any} element */
export function scrollToMiddle(element) {
  element.scrollIntoView({ block: element.offsetHeight > innerHeight ? "start" : "center", inline: "nearest", behavior: "instant" });
}

allowCalls(scrollPart, scrollToMiddle);
