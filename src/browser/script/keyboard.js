// Turns the names of keys, and text, into DevTools commands.

/** @typedef {import("./pointer.js").Command} Command */

const MAX_TYPED = 100; // longer text is inserted at once

/** @type {Record<string, number>} */
const KEY_CODES = {
  Backspace: 8, Tab: 9, Enter: 13, Shift: 16, Control: 17, Alt: 18, Escape: 27, Space: 32, PageUp: 33,
  PageDown: 34, End: 35, Home: 36, ArrowLeft: 37, ArrowUp: 38, ArrowRight: 39, ArrowDown: 40, Insert: 45,
  Delete: 46, Meta: 91, ...Object.fromEntries([...Array(12).keys()].map((i) => [`F${i + 1}`, 112 + i])),
};
/** @type {Record<string, string>} */
const KEY_SYNONYMS = {
  return: "Enter", esc: "Escape", ctrl: "Control", cmd: "Meta", del: "Delete", " ": "Space",
  left: "ArrowLeft", right: "ArrowRight", up: "ArrowUp", down: "ArrowDown",
};
/** @type {Record<string, number>} */
const MODIFIERS = { Alt: 1, Control: 2, Meta: 4, Shift: 8 };

/** @param {string} given */
function keyNamed(given) {
  const lower = given.toLowerCase();
  const name = KEY_SYNONYMS[lower] ?? Object.keys(KEY_CODES).find((each) => each.toLowerCase() === lower);
  if (!name && [...given].length !== 1) {
    throw new Error(`There is no key "${given}". Use a character, or a name such as Enter, Tab or Control+a.`);
  }
  return name ?? given;
}

/** @param {string} name @returns {Command[]} */
function keyEvents(name, modifiers = 0) {
  const shifted = modifiers & MODIFIERS.Shift && name.length === 1 ? name.toUpperCase() : name;
  const key = name === "Space" ? " " : shifted;
  const isLetter = /^[a-z]$/i.test(name), isDigit = /^\d$/.test(name);
  const code = isLetter ? `Key${name.toUpperCase()}` : isDigit ? `Digit${name}` : name in KEY_CODES ? name : "";
  const windowsVirtualKeyCode = isLetter || isDigit ? name.toUpperCase().charCodeAt(0) : KEY_CODES[name];
  const printed = key === "Enter" ? "\r" : [...key].length === 1 ? key : undefined;
  const text = modifiers & ~MODIFIERS.Shift ? undefined : printed;
  const event = { key, code, windowsVirtualKeyCode, modifiers };
  return [
    ["Input.dispatchKeyEvent", { type: text ? "keyDown" : "rawKeyDown", text, ...event }],
    ["Input.dispatchKeyEvent", { type: "keyUp", ...event }],
  ];
}

/** @param {string} chord Such as Enter or Control+a. */
export function pressEvents(chord) {
  const names = chord.split(/(?<=.)\+(?=.)/).map(keyNamed);
  const modifiers = names.slice(0, -1).reduce((sum, name) => sum | MODIFIERS[name], 0);
  return keyEvents(names[names.length - 1], modifiers);
}

/** Replaces the selection. @param {string} text @returns {Command[]} */
export function typeEvents(text) {
  if (text.length > MAX_TYPED || /\p{Cc}/u.test(text)) return [["Input.insertText", { text }]];
  return (text ? [...text] : ["Delete"]).flatMap((key) => keyEvents(key === " " ? "Space" : key));
}
