// What steps do to form controls. Each function runs in its element's frame.
import { clip, closest, collapse, controlOf, quote } from "./dom.js";
import { NotYet, allowCalls, allowsScripts, devtools, objectIdOf } from "./frames.js";
import { roleOf, targetFor } from "./roles.js";
import { EXACT, matching } from "./targets.js";

const CHECKABLE = "input[type=checkbox], input[type=radio], [aria-checked]";

/** @type {any} */
let firstInvalid;

export function watchValidation() {
  if (allowsScripts()) addEventListener("invalid", (event) => (firstInvalid ??= event.target), true);
}

/** Says which field last kept the browser from submitting a form. */
export function takeValidationMessage() {
  const field = firstInvalid;
  firstInvalid = undefined;
  return field?.validationMessage ? `The form is not valid, at ${targetFor(field)}: ${clip(field.validationMessage, 200)}` : "";
}

/** @param {any} target */
export function takeFocus(target) {
  const element = controlOf(target), hadFocus = element.matches(":focus");
  element.focus();
  if (!element.matches(":focus, body") && !element.closest(":focus[contenteditable]")) {
    throw new NotYet(`${targetFor(element)} does not take the focus; a dialog may be open.`);
  }
  if (!hadFocus && typeof element.selectionStart === "number") element.selectionStart = element.value.length;
}

/** @param {any} element */
function announceChange(element) {
  for (const type of ["input", "change"]) element.dispatchEvent(new Event(type, { bubbles: true, composed: true }));
}

/** Selects the field's text, and returns true if the value is still to be typed. @param {any} target @param {string} value */
export function prepareToFill(target, value) {
  const element = controlOf(target);
  if (element.readOnly) throw new NotYet("It is read-only.");
  const isField = element.matches("textarea, input") && !/^(button|checkbox|radio)$/.test(roleOf(element));
  if (!isField && !element.isContentEditable) throw new Error(`${targetFor(element)} takes no text. Use click, select or upload on it.`);
  if (element.type === "number" && Number.isNaN(Number(value))) throw new Error(`A number input does not take "${value}".`);
  takeFocus(element);
  if (!/^(date|time|datetime-local|month|week|color|range)$/.test(element.type)) {
    if (element.select) element.select();
    else getSelection()?.selectAllChildren(element);
    return true;
  }
  // Typing into these depends on the locale.
  const old = element.value;
  element.value = value;
  if (element.value !== value.toLowerCase() && element.value !== value) {
    element.value = old;
    throw new Error(`A ${element.type} input does not take "${value}".`);
  }
  announceChange(element);
  return false;
}

/** Says what the field has, if a length limit or a script kept it from getting the value. @param {any} target @param {string} value */
export function describeFill(target, value) {
  const element = controlOf(target);
  if (element.isContentEditable || collapse(element.value).toLowerCase() === collapse(value).toLowerCase()) return "";
  return `The field now has ${element.type === "password" ? "something else" : quote(element.value)}.`;
}

/** Returns the option's label if it is an inexact match. @param {any} target @param {string} value @param {boolean} mustBeExact */
export function selectOption(target, value, mustBeExact) {
  const element = controlOf(target);
  if (element.localName !== "select") throw new Error(`${targetFor(element)} is not a <select>. Click it, then its option.`);
  const options = [...element.options], byValue = options.find((each) => each.value === value);
  const matches = byValue ? [{ element: byValue, fit: EXACT }] : matching(options, (each) => collapse(each.label), value);
  const { element: option, fit } = matches.find((each) => !each.element.matches(":disabled")) ?? {};
  if (!option && matches.length) throw new NotYet(`Its option "${value}" is disabled.`);
  if (!option || (mustBeExact && fit !== EXACT)) {
    throw new NotYet(`It has no option "${value}", only ${clip(options.map((each) => quote(each.label)).join(", "), 300)}.`);
  }
  element.focus();
  for (const each of options) each.selected = each === option;
  announceChange(element);
  return fit === EXACT ? "" : `<option> ${quote(option.label)}`;
}

/** @param {any} target @returns {{isChecked: boolean, isRadio: boolean}} */
export function checkedState(target) {
  const element = closest(controlOf(target), CHECKABLE);
  if (!element) throw new Error(`${targetFor(target)} is not a checkbox, a radio button or a switch.`);
  const isChecked = element.localName === "input" ? element.checked : element.ariaChecked === "true";
  return { isChecked, isRadio: roleOf(element) === "radio" };
}

/** The file input that the target is, labels or contains. @param {any} target */
export async function fileInputOf(target) {
  const inner = target.querySelectorAll("input[type=file]");
  const input = controlOf(target).type === "file" ? controlOf(target) : inner.length === 1 && inner[0];
  return input ? { objectId: await objectIdOf(input), takesMany: input.multiple, takesDirectory: input.webkitdirectory } : undefined;
}

/** DevTools hands the page any path, so read each file first, through an input of our own. @param {string[]} files */
export async function requireFiles(files) {
  const input = Object.assign(/** @type {any} */ (document.createElementNS("http://www.w3.org/1999/xhtml", "input")), { type: "file", multiple: true });
  await devtools("DOM.setFileInputFiles", { objectId: await objectIdOf(input), files });
  for (const [index, path] of files.entries()) {
    const isReadable = await input.files[index]?.stream().getReader().read().catch(() => false);
    if (!isReadable) throw new Error(`There is no file ${path.replace(/^\/workspace\//, "")} in the sandbox.`);
  }
}

allowCalls(takeFocus, prepareToFill, describeFill, selectOption, checkedState, fileInputOf);
