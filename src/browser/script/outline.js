// Describes the page as an indented list of its controls and text.
import { childrenOf, collapse, isButtonInput, isFrame, isGraphic, isInline, isLaidOut, isPdf, queryAll, quote, showsOwnText } from "./dom.js";
import { allowCalls, inEachFrame } from "./frames.js";
import { NAMED_BY_CONTENT, idOf, nameOf, roleOf } from "./roles.js";

/** Roles that would only add depth. */
const FLAT = /^(listitem|row|cell|columnheader|separator|presentation|none)$/;

/** @param {any} element */
function stateOf(element) {
  const isField = /^(input|textarea)$/.test(element.localName) && !/^(checkbox|radio)$/.test(element.type) && !isButtonInput(element);
  const value = element.selectedOptions?.[0]?.label ?? (isField ? element.value : "");
  return [
    idOf(element),
    value && `= ${element.type === "password" ? "•••" : quote(value)}`,
    (element.checked === true || element.ariaChecked === "true") && "[checked]",
    element.matches(":disabled") && "[disabled]",
  ];
}

/** @param {any} element */
const kindOf = (element) => (FLAT.test(roleOf(element)) ? "" : roleOf(element) || (/^(canvas|video|embed)$/.test(element.localName) ? element.localName : ""));

/** @param {number} maxLength @returns {Promise<string[]>} */
export async function outline(maxLength) {
  if (isPdf()) return ["(a PDF, whose text steps cannot read)"];
  const frames = new Map((await inEachFrame(document.documentElement, outline, maxLength)).map(({ frame, result }) => [frame, result]));
  /** @type {string[]} */
  const lines = [];
  let size = 0, run = "";
  /** @param {number} depth @param {string} line */
  const add = (depth, line) => line && size <= maxLength && (size += lines[lines.push(" ".repeat(depth) + line) - 1].length + 1);
  /** @param {number} depth */
  const endRun = (depth) => (add(depth, collapse(run) && quote(run, 200)), (run = ""));

  /** @param {any} node @param {number} depth */
  function visit(node, depth) {
    if (!(node instanceof Element) || size > maxLength || !isLaidOut(node) || (isFrame(node) && !frames.has(node))) return;
    const isShown = showsOwnText(node), kind = isShown ? kindOf(node) : "", inner = depth + (kind ? 1 : 0);
    const isCell = /^t[dh]$/.test(node.localName), breaks = kind || !(isCell || isInline(node));
    if (breaks) endRun(depth);
    if (isCell && collapse(run)) run += " | ";
    if (kind) add(depth, [kind, nameOf(node) && quote(nameOf(node)), ...stateOf(node)].filter(Boolean).join(" "));
    for (const line of frames.get(node) ?? []) add(inner, line);
    if (kind && (NAMED_BY_CONTENT.test(kind) || /^(select|textarea)$/.test(node.localName))) return;
    for (const child of childrenOf(node)) {
      if (child instanceof Text && isShown) run += child.data;
      visit(child, inner);
    }
    if (breaks) endRun(inner);
  }
  // A dev server's error overlay is beside the body, not in it.
  visit(document.documentElement, 0);
  endRun(0);
  if (!lines.length && queryAll("body *, :root:not(html)").some(isGraphic)) lines.push("(graphics, with no text)");
  return size > maxLength ? [...lines, "…"] : lines;
}

allowCalls(outline);
