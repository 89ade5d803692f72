// ARIA roles and accessible names.
import { clip, collapse, quote, textOf } from "./dom.js";

/** @type {Record<string, string>} */
const ROLES = {
  article: "article", aside: "complementary", button: "button", dialog: "dialog", fieldset: "group",
  footer: "contentinfo", form: "form", header: "banner", hr: "separator", iframe: "iframe", img: "img",
  li: "listitem", main: "main", nav: "navigation", ol: "list", option: "option", output: "status",
  progress: "progressbar", summary: "button", table: "table", td: "cell", textarea: "textbox",
  th: "columnheader", tr: "row", ul: "list",
};

/** @type {Record<string, string>} */
const INPUT_ROLES = {
  button: "button", checkbox: "checkbox", file: "button", hidden: "", image: "button", number: "spinbutton",
  radio: "radio", range: "slider", reset: "button", search: "searchbox", submit: "button",
};

export const NAMED_BY_CONTENT =
  /^(button|link|heading|option|tab|menuitem|menuitemcheckbox|menuitemradio|cell|gridcell|columnheader|checkbox|radio|switch|tooltip)$/;

/** @param {any} element @returns {string} */
export function roleOf(element) {
  const tag = element.localName;
  if (element.getAttribute("role")) return element.getAttribute("role").split(" ")[0];
  if (tag === "input") return INPUT_ROLES[element.type] ?? "textbox";
  if (tag === "select") return element.multiple ? "listbox" : "combobox";
  if (tag === "a") return element.hasAttribute("href") ? "link" : "";
  if (element.contentEditable === "true") return "textbox";
  return /^h[1-6]$/.test(tag) ? "heading" : (ROLES[tag] ?? "");
}

/** A form's fields hide its properties of the same name, so this file reads attributes where it can.
 * @param {any} element @returns {any[]} */
export const labelsOf = (element) => (element.localName === "form" ? [] : [...(element.labels ?? [])]);

/** @param {any} element */
export const idOf = (element) => (element.getAttribute("id") ? `#${CSS.escape(element.getAttribute("id"))}` : "");

/** @param {any} element @returns {string} */
export function labelOf(element) {
  /** @type {string[]} */
  const ids = element.getAttribute("aria-labelledby")?.split(" ") ?? [];
  const named = ids.map((id) => element.getRootNode().getElementById(id)?.textContent ?? "");
  const labels = labelsOf(element).flatMap((label) =>
    [...label.childNodes].filter((node) => !node.contains(element) && !(node instanceof Comment)).map((node) => node.textContent),
  );
  return collapse(named.join(" ")) || collapse(element.getAttribute("aria-label") || labels.join(""));
}

/** @param {any} element */
export function nameOf(element) {
  const hasContent = NAMED_BY_CONTENT.test(roleOf(element));
  const hint = ["alt", "title", "placeholder"].map((name) => element.getAttribute(name)).find(Boolean);
  const icon = hasContent && element.querySelector("img[alt], [aria-label], svg title");
  const content = hasContent && collapse(textOf(element));
  return labelOf(element) || content || collapse(hint || (icon ? icon.alt || icon.ariaLabel || icon.textContent : ""));
}

/** A target by which a step could name the element. @param {any} element */
export function targetFor(element) {
  const [role, name, id] = [roleOf(element), nameOf(element), idOf(element)];
  if (role && name) return `role=${role}[name=${quote(name, 50)}]${id && ` (${id})`}`;
  const hasOwnText = [...element.childNodes].some((child) => child instanceof Text && collapse(child.data));
  const text = hasOwnText ? collapse(textOf(element)) : "";
  return id || (text ? `text=${clip(text, 50)}` : clip([element.localName, ...element.classList].join(".")));
}
