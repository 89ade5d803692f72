// One document as a reader sees it: its tree through open shadow roots, what is visible, and its text.

const MAX_ELEMENTS = 50000;

/** @param {unknown} text */
export const collapse = (text) => String(text ?? "").replace(/[\u200b\u00ad]/g, "").replace(/\s+/g, " ").trim();

/** @param {string} text */
export const clip = (text, most = 80) => (text.length > most ? `${text.slice(0, most)}…` : text).toWellFormed();

/** @param {unknown} text */
export const quote = (text, most = 80) => JSON.stringify(clip(collapse(text), most));

/** @param {any} node */
export const isFrame = (node) => /^(iframe|frame|object)$/.test(node.localName) && Boolean(node.contentWindow);

/** @param {any} element */
export const isButtonInput = (element) => element.localName === "input" && /^(button|submit|reset)$/.test(element.type);

/** @returns {any} */
export const pageRoot = () => document.body ?? document.documentElement ?? document;

/** @param {any} node @returns {any[]} */
export function childrenOf(node) {
  if (node.localName === "slot" && node.getRootNode().host) return node.assignedNodes({ flatten: true });
  if (node.localName === "textarea" || isFrame(node)) return [];
  if (node.localName === "details" && !node.open) return [...node.querySelectorAll(":scope > summary")];
  return [...(node.shadowRoot ?? node).childNodes];
}

/** @param {any} node */
export const parentOf = (node) => node.assignedSlot ?? node.parentElement ?? node.parentNode?.host;

/** @param {any} node @param {any} ancestor @returns {boolean} */
export const isWithin = (node, ancestor) => Boolean(node) && (node === ancestor || isWithin(parentOf(node), ancestor));

/** Like Element.closest, but also leaves shadow roots. @param {any} element @param {string} selector @returns {any} */
export const closest = (element, selector) => element && (element.matches(selector) ? element : closest(parentOf(element), selector));

/** The control of a label, or else the element itself. @param {any} element */
export const controlOf = (element) => element.closest("label")?.control ?? element;

/** @type {Map<Function, Map<unknown, any>>} */
const caches = new Map();

/** Call this whenever the page's scripts may have run. */
export const forgetLayout = () => caches.clear();

/** @template T @param {(node: any) => T} compute @returns {(node: any) => T} */
const cached = (compute) => (node) => {
  const cache = caches.get(compute) ?? new Map();
  caches.set(compute, cache);
  if (!cache.has(node)) cache.set(node, compute(node));
  return cache.get(node);
};

/** @type {(root: any) => any[]} */
const shadowRootsIn = cached((root) => [...root.querySelectorAll("*")].map((each) => each.shadowRoot).filter(Boolean));

/** @param {string} selector @param {any} root @returns {any[]} */
export const queryAll = (selector, root = document) =>
  [...root.querySelectorAll(selector), ...shadowRootsIn(root).flatMap((inner) => queryAll(selector, inner).slice(0, MAX_ELEMENTS))];

/** @param {any} element */
export const isInline = (element) => /^(inline|contents)/.test(getComputedStyle(element).display) && element.localName !== "br";

/** Whether it takes part in the layout, if only through its children as a <slot> does. @param {any} element @returns {boolean} */
export const isLaidOut = (element) =>
  element.checkVisibility() || (getComputedStyle(element).display === "contents" && isLaidOut(parentOf(element)));

/** Whether an ancestor of no height cuts it off, as a closed accordion does. @param {any} element @returns {boolean} */
function isCutOff(element) {
  const { position } = getComputedStyle(element);
  const container = position === "absolute" ? element.offsetParent : position !== "fixed" && parentOf(element);
  return Boolean(container) && hidesContent(container);
}

/** @type {(element: any) => boolean} */
const hidesContent = cached((element) => {
  if (/^(body|html)$/.test(element.localName)) return false;
  const { overflowY, display, contentVisibility } = getComputedStyle(element);
  const clips = overflowY !== "visible" && !/^(inline|contents)$/.test(display);
  return contentVisibility === "hidden" || (clips && !element.clientHeight) || isCutOff(element);
});

/** Whether the text nodes directly in a laid-out element are drawn. @param {any} element */
export const showsOwnText = (element) => getComputedStyle(element).visibility === "visible" && !hidesContent(element);

/** @param {Element | Range} shape */
const firstRect = (shape) => [...shape.getClientRects()].find((each) => each.width && each.height);

/** @param {Text} text */
export function rectOfText(text) {
  const range = new Range();
  range.selectNode(text);
  return firstRect(range);
}

/** Where the element is drawn, if it is visible. One with no size of its own, such as the wrapper of
 * a fixed dialog, is where its content is. @param {any} element @returns {DOMRect | undefined} */
export function rectOf(element) {
  if (!isLaidOut(element) || isCutOff(element) || getComputedStyle(element).visibility !== "visible") return undefined;
  let rect = firstRect(element);
  for (const child of rect || hidesContent(element) ? [] : childrenOf(element)) {
    rect ??= child instanceof Element ? rectOf(child) : child instanceof Text ? rectOfText(child) : undefined;
  }
  return rect;
}

/** @param {any} element */
export const isVisible = (element) => Boolean(rectOf(element));

/** @param {any} within */
export const visibleFrames = (within = document.documentElement) =>
  queryAll("iframe, frame, object").filter((each) => isFrame(each) && isWithin(each, within) && isVisible(each));

/** @type {(root: Document) => any} */
const topDialog = cached(() => queryAll(":modal, [aria-modal=true]").findLast(isVisible));

/** Whether it is out of reach, as behind a modal dialog. @param {any} element */
export const isInert = (element) =>
  Boolean(closest(element, "[inert], [aria-hidden=true]") || (topDialog(document) && !isWithin(element, topDialog(document))));

/** @param {DOMRect} rect */
const isInWindow = (rect) => rect.right > 0 && rect.bottom > 0 && rect.left < innerWidth && rect.top < innerHeight;

/** Whether it keeps its place but hides what is in it, as a faded toast or a closed drawer does. Transparent
 * content that is off the screen may be waiting for a scroll, and a transparent field is styled by its label.
 * @param {any} element */
function conceals(element) {
  const { opacity, position } = getComputedStyle(element);
  const rect = (opacity === "0" || position === "fixed") && rectOf(element);
  if (!rect) return false;
  return isInWindow(rect) ? opacity === "0" && !element.matches("input, select") : position === "fixed";
}

/** The ancestor, or the element itself, that conceals it. @param {any} element @returns {any} */
export const concealerOf = (element) => element && (conceals(element) ? element : concealerOf(parentOf(element)));

/** @param {(element: Element) => boolean} isLeftOut @returns {(element: any) => string} */
function textReader(isLeftOut) {
  /** @type {(element: any) => string} */
  const read = cached((element) => {
    if (!(element instanceof Element) || !isLaidOut(element) || isLeftOut(element)) return "";
    const own = (/** @type {string} */ text) => (showsOwnText(element) ? text : "");
    const { value, type } = /** @type {any} */ (element);
    const text = isButtonInput(element)
      ? own(value || type)
      : childrenOf(element).map((child) => (child instanceof Text ? own(child.data) : read(child))).join("");
    return isInline(element) ? text : ` ${text} `;
  });
  return read;
}

/** The text, with spaces between blocks, by which a step may name an element. A button may be transparent until it is hovered. */
export const textOf = textReader(() => false);

/** The part of that which a reader sees now. */
export const shownTextOf = textReader(conceals);

/** Whether the element itself draws something other than text. A plain background that fills the window
 * does not count, as an empty app has one. @param {any} element */
export function isGraphic(element) {
  const rect = isLaidOut(element) && showsOwnText(element) && firstRect(element);
  if (!rect) return false;
  if (/^(img|svg|canvas|video|audio|embed|object|input|button|select|textarea|progress|meter|hr)$/.test(element.localName)) return true;
  if (["::before", "::after"].some((pseudo) => !/^(none|normal|"\s*")$/.test(getComputedStyle(element, pseudo).content))) return true;
  const { backgroundImage, backgroundColor, borderWidth } = getComputedStyle(element);
  const isPainted = backgroundImage !== "none" || backgroundColor !== "rgba(0, 0, 0, 0)" || borderWidth !== "0px";
  const fillsWindow = rect.width > 0.9 * innerWidth && rect.height > 0.9 * innerHeight;
  return !isFrame(element) && (backgroundImage.includes("url(") || (isPainted && !fillsWindow));
}

/** Chromium's viewer is out of a script's sight. */
export const isPdf = () => document.contentType === "application/pdf";

/** Whether this document shows anything, frames aside. @param {any} element @returns {boolean} */
export const hasOwnContent = (element = document.documentElement) =>
  element instanceof Element && isLaidOut(element) &&
  (childrenOf(element).some((child) => (child instanceof Text ? collapse(child.data) && showsOwnText(element) : hasOwnContent(child))) ||
    (element !== document.documentElement && isGraphic(element)));
