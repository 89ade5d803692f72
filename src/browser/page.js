// Runs in the page under test, afresh for each request, so that it survives any navigation.
// This file is one expression. It finds targets and judges steps; the input that it asks for is
// sent by the server through DevTools, so the page gets real events.
/**
 * @typedef {{action: string, target?: string, value?: string}} Step
 * @typedef {[string, object]} Command
 * @typedef {{ok?: string, retry?: string, fail?: string, commands?: Command[], upload?: boolean, last?: boolean}} Outcome
 * @typedef {{text: string, stack: string}} PageError
 * @typedef {{op: string, step: Step, base?: string, slice_ms: number, last?: boolean, max_length: number,
 *   errors: PageError[], remote: {objectId?: string, value?: unknown, description?: string}}} Request
 */
(
  /** @this {any} @param {Request} request */
  async function (request) {
    const UPLOAD_TARGET = Symbol.for("sandpit.upload");
    const UPLOADED = Symbol.for("sandpit.uploaded");
    const MAX_TYPED = 100; // longer text is inserted at once
    const MAX_ELEMENTS = 50000;

    /** @param {number} ms */
    const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
    /** @param {unknown} text */
    const collapse = (text) => String(text ?? "").replace(/\s+/g, " ").trim();
    /** @param {string} text */
    const clip = (text, most = 80) => (text.length > most ? `${text.slice(0, most)}…` : text).toWellFormed();
    /** @param {unknown} text */
    const quote = (text, most = 80) => JSON.stringify(clip(collapse(text), most));

    // The page as a tree, through open shadow roots and same-origin frames

    /** @param {any} node @returns {any[]} */
    function childrenOf(node) {
      if (node.localName === "slot") return node.assignedNodes({ flatten: true });
      if (node.localName === "textarea") return [];
      if (node.localName === "details" && !node.open) return [...node.querySelectorAll(":scope > summary")];
      if (node.contentDocument) return [node.contentDocument.body].filter(Boolean);
      return [...(node.shadowRoot ?? node).childNodes];
    }

    /** @param {any} node */
    const parentOf = (node) => node.assignedSlot ?? node.parentElement ?? node.parentNode?.host;

    /** @param {any} node @param {any} ancestor @returns {boolean} */
    const isWithin = (node, ancestor) => Boolean(node) && (node === ancestor || isWithin(parentOf(node), ancestor));

    /** @param {string} selector @param {any} root @returns {any[]} */
    function queryAll(selector, root = document) {
      const found = [...root.querySelectorAll(selector)];
      for (const element of root.querySelectorAll("*")) {
        const inner = element.shadowRoot ?? element.contentDocument;
        if (inner) found.push(...queryAll(selector, inner).slice(0, MAX_ELEMENTS));
      }
      return found;
    }

    /** @param {any} element */
    const styleOf = (element) => element.ownerDocument.defaultView.getComputedStyle(element);

    /** @param {any} element @returns {boolean} */
    function isVisible(element) {
      const frame = element.ownerDocument.defaultView.frameElement;
      if (frame && !isVisible(frame)) return false;
      const { width, height } = boxedOf(element).getBoundingClientRect();
      if (!(width > 0 && height > 0) && element.localName !== "body") return false;
      for (let outer = parentOf(element); outer; outer = parentOf(outer)) {
        const collapsed = !outer.clientHeight && !/^(body|html)$/.test(outer.localName);
        if (collapsed && styleOf(outer).overflowY === "hidden" && styleOf(element).position === "static") return false;
      }
      return isRendered(element);
    }

    /** The nearest element that has a box: itself, or an ancestor of something like a <slot>. @param {any} element @returns {any} */
    const boxedOf = (element) => (styleOf(element).display === "contents" ? boxedOf(parentOf(element)) : element);

    /** @param {any} element */
    const isRendered = (element) => boxedOf(element).checkVisibility({ visibilityProperty: true });

    /** @param {any} element */
    function isInert(element) {
      const modal = [...element.ownerDocument.querySelectorAll(":modal")].pop();
      return Boolean(element.closest("[inert]")) || (modal && !isWithin(element, modal));
    }

    /** @param {any} element */
    const isButtonInput = (element) => element.localName === "input" && /^(button|submit|reset)$/.test(element.type);

    /** @type {Map<unknown, string>} */
    const texts = new Map();

    /** What a reader sees, with spaces between blocks. @param {any} node @returns {string} */
    function textOf(node) {
      if (node.nodeType === Node.TEXT_NODE) return node.data;
      if (node.nodeType !== Node.ELEMENT_NODE || !isRendered(node)) return "";
      let text = texts.get(node);
      if (text === undefined) {
        text = isButtonInput(node) ? node.value || node.type : childrenOf(node).map(textOf).join("");
        const inline = /^(inline|contents)/.test(styleOf(node).display) && node.localName !== "br";
        texts.set(node, (text = inline ? String(text) : ` ${text} `));
      }
      return text;
    }

    // Roles and names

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
    const NAMED_BY_CONTENT = /^(button|link|heading|option|tab|menuitem|cell|columnheader|checkbox|radio|switch)$/;

    /** @param {any} element @returns {string} */
    function roleOf(element) {
      const tag = element.localName;
      if (element.getAttribute("role")) return element.getAttribute("role").split(" ")[0];
      if (tag === "input") return INPUT_ROLES[element.type] ?? "textbox";
      if (tag === "select") return element.multiple ? "listbox" : "combobox";
      if (tag === "a") return element.hasAttribute("href") ? "link" : "";
      if (element.contentEditable === "true") return "textbox";
      return /^h[1-6]$/.test(tag) ? "heading" : (ROLES[tag] ?? "");
    }

    /** @param {any} element @returns {string} */
    function labelOf(element) {
      /** @type {string[]} */
      const ids = element.getAttribute("aria-labelledby")?.split(" ") ?? [];
      const named = ids.map((id) => element.getRootNode().getElementById(id)?.textContent);
      const labels = [...(element.labels ?? [])].flatMap((label) =>
        [...label.childNodes].filter((node) => !node.contains(element)).map((node) => node.textContent),
      );
      return collapse(named.join(" ") || element.getAttribute("aria-label") || labels.join(""));
    }

    /** @param {any} element */
    function nameOf(element) {
      const content = NAMED_BY_CONTENT.test(roleOf(element)) ? collapse(textOf(element)) : "";
      const hint = element.alt || element.title || element.placeholder || element.querySelector("img")?.alt;
      return labelOf(element) || content || collapse(hint);
    }

    // Targets

    /** @param {string} text */
    const escaped = (text) => text.replace(/[^\w]/g, "\\$&");

    /** @param {string} text */
    const unquote = (text) => text.trim().replace(/^(["'])(.*)\1$/s, (_, __, inner) => inner.replace(/\\(.)/g, "$1"));

    /** The exact matches or, failing those, the elements with a word that starts with the text, ignoring case.
     * @param {any[]} elements @param {(element: any) => string} describe @param {string} wanted */
    function matching(elements, describe, wanted) {
      const pattern = new RegExp(`${/^\w/.test(collapse(wanted)) ? "\\b" : ""}${escaped(collapse(wanted))}`, "i");
      const loose = elements.filter((each) => pattern.test(describe(each)));
      const exact = loose.filter((each) => describe(each) === collapse(wanted));
      return exact.length ? exact : loose;
    }

    /** @param {string} wanted */
    function byText(wanted) {
      const found = new Set(matching(queryAll("body, body *, :host *"), (each) => collapse(textOf(each)), wanted));
      /** @param {any} node @returns {boolean} */
      const holdsMatch = (node) => childrenOf(node).some((child) => found.has(child) || holdsMatch(child));
      const innermost = [...found].filter((each) => !holdsMatch(each));
      const controls = innermost.filter((each) => each.closest("a, button, input, label, summary, [role]"));
      return [...controls, ...innermost];
    }

    /** @param {string} target @returns {any[]} */
    function findAll(target) {
      const [, kind, rest] = /^(?:(text|label|role|css)\s*=)?(.*)$/s.exec(target.trim()) ?? [];
      if (kind === "text") return byText(unquote(rest));
      if (kind === "label") return matching(queryAll("*"), labelOf, unquote(rest));
      if (kind !== "role") return queryAll(rest);
      const [, role, name] = /^\s*(\w+)\s*(?:\[\s*name\s*=(.*)\])?$/s.exec(rest) ?? [];
      if (!role) throw new SyntaxError();
      const withRole = queryAll("*").filter((each) => roleOf(each) === role.toLowerCase());
      return name === undefined ? withRole : matching(withRole.filter(isRendered), nameOf, unquote(name));
    }

    /** A target by which a step could name the element. @param {any} element */
    function targetFor(element) {
      const [role, name] = [roleOf(element), nameOf(element)];
      const id = element.id ? `#${CSS.escape(element.id)}` : "";
      if (role && name) return `role=${role}[name=${quote(name, 50)}]${id && ` (${id})`}`;
      const text = element.children.length ? "" : collapse(textOf(element));
      return id || (text ? `text=${clip(text, 50)}` : [element.localName, ...element.classList].join("."));
    }

    /** @param {string} text */
    const pairsOf = (text) => new Set([...text.toLowerCase().matchAll(/(?=([\p{L}\p{N}]{2}))/gu)].map((m) => m[1]));

    /** @param {string} target */
    function nearestTo(target) {
      /** @param {string} text */
      const words = (text) => pairsOf(text.replace(/^\w+=|\[name=/g, " "));
      const wanted = words(target);
      const usable = queryAll("body *, :host *").slice(0, 5000)
        .filter((each) => (roleOf(each) || each.id || !each.children.length) && isVisible(each));
      const scored = [...new Set(usable.map(targetFor))].map((each) => {
        const pairs = words(each);
        const shared = [...pairs].filter((pair) => wanted.has(pair)).length;
        return { each, score: shared / (pairs.size + wanted.size) + (each.startsWith("role=") ? 0.01 : 0) };
      });
      return scored.sort((a, b) => b.score - a.score).slice(0, 5).map(({ each }) => each);
    }

    /** Thrown by a step that should be tried again. */
    class NotYet extends Error {}

    /** @param {string | undefined} target */
    function locate(target, { hidden = false, enabled = false } = {}) {
      const found = findAll(target ?? "");
      const visible = found.filter(isVisible);
      const styled = () => found.flatMap((each) => [...(each.labels ?? [])]).find(isVisible); // a hidden control's visible label
      const element = visible.find((each) => !isInert(each)) ?? visible[0] ?? (hidden ? found[0] : enabled && styled());
      if (!found.length) {
        const nearest = request.last ? nearestTo(target ?? "").join(", ") : "";
        throw new NotYet(`Nothing matches ${target}. ${nearest ? `Nearest: ${nearest}` : "The page is empty."}`);
      }
      if (!element) throw new NotYet(`${target} is there, but not visible.`);
      if (enabled && controlOf(element).closest(":disabled, [aria-disabled=true]")) throw new NotYet(`${target} is disabled.`);
      return element;
    }

    /** The control of a label, or else the element itself. @param {any} element */
    const controlOf = (element) => element.closest("label")?.control ?? element;

    // Input

    /** What covers the element at that point of its own document, if anything.
     * @param {any} element @param {number} x @param {number} y */
    function obstacleAt(element, x, y) {
      const hit = element.getRootNode().elementFromPoint(x, y);
      const onOwnText = hit && hit === element.getRootNode().host && element.querySelector("slot");
      if (isWithin(hit, element) || onOwnText || (hit && controlOf(hit) === element)) return "";
      return hit ? targetFor(hit) : "the edge of the page";
    }

    /** The box of the element's own first text, so that a click misses any link inside it; or else its whole box.
     * @param {any} element @returns {DOMRect} */
    function boxToAimAt(element) {
      const text = element.querySelector("a[href]") && childrenOf(element).find((each) => collapse(each.data));
      const range = element.ownerDocument.createRange();
      if (text) range.selectNode(text);
      return [...(text ? range : element).getClientRects()].find((each) => each.width && each.height) ?? element.getBoundingClientRect();
    }

    /** The point at which to click the target, in the top frame's coordinates. @param {any} target */
    async function pointOn(target) {
      const tiny = target.labels?.length && target.offsetWidth <= 1;
      const element = boxedOf(tiny ? target.labels[0] : target);
      element.scrollIntoView({ block: "nearest", inline: "nearest", behavior: "instant" });
      if (element.ownerDocument.getAnimations().length) {
        const before = JSON.stringify(element.getBoundingClientRect());
        await sleep(35);
        if (before !== JSON.stringify(element.getBoundingClientRect())) throw new NotYet("It is still moving.");
      }
      const box = boxToAimAt(element);
      let view = element.ownerDocument.defaultView;
      let x = (Math.max(box.left, 0) + Math.min(box.right, view.innerWidth)) / 2;
      let y = (Math.max(box.top, 0) + Math.min(box.bottom, view.innerHeight)) / 2;

      let obstacle = obstacleAt(element, x, y);
      for (; view.frameElement; view = view.parent) {
        const [frame, style] = [view.frameElement, styleOf(view.frameElement)];
        x += frame.getBoundingClientRect().left + frame.clientLeft + parseFloat(style.paddingLeft);
        y += frame.getBoundingClientRect().top + frame.clientTop + parseFloat(style.paddingTop);
        obstacle ||= obstacleAt(frame, x, y);
      }
      if (obstacle) {
        element.scrollIntoView({ block: "center", behavior: "instant" }); // a sticky header may cover it
        throw new NotYet(`The mouse would hit ${obstacle} instead.`);
      }
      if (element.ownerDocument !== document) await sleep(50); // input is routed to frames by the last paint
      return { x, y };
    }

    /** @param {any} element */
    function focus(element) {
      const hadFocus = element.matches(":focus");
      element.focus();
      if (!element.matches(":focus, body") && !element.closest(":focus[contenteditable]")) {
        throw new NotYet(`${targetFor(element)} does not take the focus; a dialog may be open.`);
      }
      if (!hadFocus && typeof element.selectionStart === "number") element.selectionStart = element.value.length;
    }

    /** @param {string} type @param {object} more @returns {Command} */
    const mouse = (type, more) => ["Input.dispatchMouseEvent", { type, ...more }];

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

    /** @param {any} element */
    function announceChange(element) {
      for (const type of ["input", "change"]) element.dispatchEvent(new Event(type, { bubbles: true, composed: true }));
    }

    /** @param {any} element @param {string} value @returns {Outcome} */
    function fill(element, value) {
      const view = element.ownerDocument.defaultView;
      if (element.readOnly) throw new NotYet("It is read-only.");
      const isField = element.matches("textarea, input") && !/^(button|checkbox|radio)$/.test(roleOf(element));
      if (!isField && !element.isContentEditable) {
        return { fail: `${targetFor(element)} takes no text. Use click, select or upload on it.` };
      }
      if (element.type === "number" && Number.isNaN(Number(value))) return { fail: `A number input does not take "${value}".` };
      focus(element);
      if (/^(date|time|datetime-local|month|week|color|range)$/.test(element.type)) {
        // Typing into these depends on the locale. Use the prototype's setter, as React intercepts the element's own.
        Reflect.set(view.HTMLInputElement.prototype, "value", value, element);
        announceChange(element);
        return element.value === value ? { ok: "" } : { fail: `A ${element.type} input does not take "${value}".` };
      }
      if (element.select) element.select();
      else view.getSelection().selectAllChildren(element);
      if (value.length > MAX_TYPED || /\p{Cc}/u.test(value)) return { ok: "", commands: [["Input.insertText", { text: value }]] };
      return { ok: "", commands: (value ? [...value] : ["Delete"]).flatMap((key) => keyEvents(key === " " ? "Space" : key)) };
    }

    /** @param {any} element @param {string} value @returns {Outcome} */
    function select(element, value) {
      if (element.localName !== "select") return { fail: `${targetFor(element)} is not a <select>. Click it, then its option.` };
      const options = [...element.options].filter((each) => !each.disabled);
      const option = options.find((each) => each.value === value) ?? matching(options, (each) => collapse(each.label), value)[0];
      if (!option) throw new NotYet(`It has no option "${value}", only ${clip(options.map((each) => quote(each.label)).join(", "), 300)}.`);
      element.focus();
      for (const each of element.options) each.selected = each === option;
      announceChange(element);
      return { ok: "" };
    }

    /** @param {Step} step */
    function shownText({ target }) {
      if (!target) return [collapse(textOf(document.body ?? document.documentElement))];
      locate(target);
      /** @param {any} each */
      const shown = (each) => (/^(input|textarea)$/.test(each.localName) ? each.value : textOf(each));
      return findAll(target).filter(isVisible).map((each) => collapse(each.selectedOptions?.[0]?.label ?? shown(each)));
    }

    /** @param {string} pattern */
    const urlMatches = (pattern) =>
      [pattern, encodeURI(pattern)].some((each) => new RegExp(each.split("*").map(escaped).join(".*")).test(location.href));

    /** @type {Record<string, (step: Step) => Outcome | Promise<Outcome>>} */
    const ACTIONS = {
      goto({ target, value }) {
        const base = /^(http|file)/.test(location.protocol) ? location.href : request.base;
        const given = (value ?? target ?? "").replace(/^(localhost|127\.0\.0\.1)\b/, "http://$&");
        if (!URL.canParse(given, base)) return { fail: `"${given}" is not a whole URL, and no page is open.` };
        return { ok: "", commands: [["Page.navigate", { url: new URL(given, base).href }]] };
      },
      async click({ target }) {
        const at = await pointOn(locate(target, { enabled: true }));
        const click = { ...at, button: "left", clickCount: 1 };
        return { ok: "", commands: [mouse("mouseMoved", at), mouse("mousePressed", { ...click, buttons: 1 }), mouse("mouseReleased", click)] };
      },
      hover: async ({ target }) => ({ ok: "", commands: [mouse("mouseMoved", await pointOn(locate(target)))] }),
      fill: ({ target, value }) => fill(controlOf(locate(target, { enabled: true })), value ?? ""),
      select: ({ target, value }) => select(controlOf(locate(target, { enabled: true })), value ?? ""),
      press({ target, value }) {
        const names = (value ?? "").split(/(?<=.)\+(?=.)/).map(keyNamed);
        if (target) focus(controlOf(locate(target, { enabled: true })));
        const modifiers = names.slice(0, -1).reduce((sum, name) => sum | MODIFIERS[name], 0);
        return { ok: "", commands: keyEvents(names[names.length - 1], modifiers) };
      },
      upload({ target }) {
        const input = controlOf(locate(target, { hidden: true, enabled: true }));
        if (input.type !== "file") return { fail: `${targetFor(input)} is not an <input type=file>.` };
        Reflect.set(globalThis, UPLOAD_TARGET, input);
        // The page may empty the input as soon as it has the file.
        input.addEventListener("input", () => Reflect.set(globalThis, UPLOADED, input.files[0]), { capture: true, once: true });
        return { ok: "", upload: true };
      },
      wait_for: (step) => (step.value ? ACTIONS.expect_text(step) : ACTIONS.expect_visible(step)),
      expect_visible: ({ target }) => locate(target) && { ok: "" },
      expect_hidden({ target }) {
        if (findAll(target ?? "").some(isVisible)) throw new NotYet(`${target} is still visible.`);
        return { ok: "" };
      },
      expect_text(step) {
        const shown = shownText(step), wanted = collapse(step.value);
        if (shown.some((text) => (wanted ? text.includes(wanted) : !text))) return { ok: "" };
        throw new NotYet(`Expected ${quote(wanted)}, but ${step.target ?? "the page"} shows ${quote(shown.join(" | "), 300)}.`);
      },
      expect_url({ target, value }) {
        if (urlMatches(value ?? target ?? "")) return { ok: "" };
        throw new NotYet(`Expected the URL to contain "${value ?? target}", but it is ${clip(location.href, 200)}.`);
      },
    };

    /** Tries the step until it works or the slice is over; the server then asks again. */
    async function attempt() {
      for (const end = performance.now() + request.slice_ms; ; await sleep(15)) {
        try {
          texts.clear();
          return await ACTIONS[request.step.action](request.step);
        } catch (/** @type {any} */ error) {
          if (error.name === "SyntaxError") {
            return { fail: `${request.step.target} is not a target. Use a CSS selector, text=Save, label=Email or role=button[name="Save"].` };
          }
          if (!(error instanceof NotYet)) return { fail: clip(String(error.message), 300) };
          if (performance.now() >= end) return { retry: error.message, last: request.last };
        }
      }
    }

    /** After input: lets its handlers run, and any page that it led to load. */
    async function awaitLoad() {
      await sleep(0);
      if (request.step.action === "upload") {
        const file = Reflect.get(globalThis, UPLOADED);
        const readable = await (file?.stream().getReader().read() ?? Promise.resolve(true)).catch(() => false);
        if (!readable) return { fail: `There is no file ${request.step.value} in the sandbox.` };
      }
      /** @type {any} */
      const navigation = performance.getEntriesByType("navigation")[0];
      for (const end = performance.now() + request.slice_ms; document.readyState !== "complete"; await sleep(4)) {
        // An image that never loads should not hold up a page that works.
        const parsedAt = navigation?.domContentLoadedEventEnd;
        if (parsedAt && performance.now() > parsedAt + 2000) break;
        if (performance.now() >= end) return { retry: "The page did not finish loading.", last: true };
      }
      const status = request.step.action === "goto" ? navigation?.responseStatus : 0;
      return { ok: status >= 400 ? `The page came with HTTP status ${status}.` : "" };
    }

    /** The value of an eval or expect_js step. An object is `this`. @param {any} self */
    async function judge(self) {
      const { objectId, value: primitive, description } = request.remote;
      const value = await (objectId ? (typeof self === "function" ? self() : self) : primitive);
      let shown = description ?? String(primitive);
      try {
        shown = value instanceof Element ? value.outerHTML : (JSON.stringify(value) ?? (objectId ? String(value) : shown));
      } catch {
        // It is circular, or a BigInt.
      }
      if (request.step.action === "eval") return { ok: clip(shown, 2000) };
      return value ? { ok: "" } : { retry: `The expression is ${clip(shown, 200)}.`, last: true };
    }

    // The report

    /** @param {any} element */
    function stateOf(element) {
      const isField = /^(input|textarea)$/.test(element.localName) && !/^(checkbox|radio)$/.test(element.type) && !isButtonInput(element);
      const value = element.selectedOptions?.[0]?.label ?? (isField ? element.value : "");
      return [
        element.id && `#${element.id}`,
        value && `= ${element.type === "password" ? "•••" : quote(value)}`,
        (element.checked || element.ariaChecked === "true") && "[checked]",
        element.matches(":disabled") && "[disabled]",
      ];
    }

    function outline() {
      const FLAT = /^(listitem|row|cell|columnheader|separator)$/;
      /** @type {string[]} */
      const lines = [];
      let size = 0, run = "";
      /** @param {number} depth @param {string} line */
      const add = (depth, line) => line && (size += lines[lines.push(" ".repeat(depth) + line) - 1].length + 1);
      /** @param {number} depth */
      const endRun = (depth) => (add(depth, collapse(run) && quote(run, 200)), (run = ""));

      /** @param {any} node @param {number} depth */
      function visit(node, depth) {
        if (node.nodeType === Node.TEXT_NODE) run += node.data;
        if (node.nodeType !== Node.ELEMENT_NODE || size > request.max_length || !isRendered(node)) return;
        const role = FLAT.test(roleOf(node)) ? "" : roleOf(node);
        const isCell = /^t[dh]$/.test(node.localName);
        const breaks = role || !(isCell || /^(inline|contents)/.test(styleOf(node).display));
        if (breaks) endRun(depth);
        if (isCell && collapse(run)) run += " | ";
        if (role) add(depth, [role, nameOf(node) && quote(nameOf(node)), ...stateOf(node)].filter(Boolean).join(" "));
        if (role && (NAMED_BY_CONTENT.test(role) || /^(select|textarea)$/.test(node.localName))) return;
        for (const child of childrenOf(node)) visit(child, depth + (role ? 1 : 0));
        if (breaks) endRun(depth + (role ? 1 : 0));
      }
      visit(document.body ?? document.documentElement ?? document, 0);
      return [...lines, ...(size > request.max_length ? ["…"] : [])].join("\n").toWellFormed();
    }

    /** Decodes a source map's base64 VLQ numbers. @param {string} segment */
    function decodeSegment(segment) {
      const DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
      return (segment.match(/[g-z0-9+/]*[A-Za-f]/g) ?? []).map((digits) => {
        const number = [...digits].reduceRight((sum, digit) => sum * 32 + (DIGITS.indexOf(digit) & 31), 0);
        return number & 1 ? -(number >> 1) : number >> 1;
      });
    }

    /** Maps a position back to the source, as dev servers serve compiled files. @param {string} url @param {number} line @param {number} column */
    async function originalPlace(url, line, column) {
      /** @param {string | URL} address */
      const get = (address) => fetch(address, { signal: AbortSignal.timeout(1000) });
      const link = [...(await (await get(url)).text()).matchAll(/^\/\/# sourceMappingURL=(\S+)/gm)].pop()?.[1];
      if (!link) return undefined;
      const inline = /^data:.*?base64,(.*)/.exec(link)?.[1];
      const map = inline ? JSON.parse(atob(inline)) : await (await get(new URL(link, url))).json();

      let source = 0, sourceLine = 0, sourceColumn = 0, found;
      for (const [index, group] of map.mappings.split(";", line).entries()) {
        let at = 0;
        for (const numbers of group.split(",").map(decodeSegment)) {
          at += numbers[0] ?? 0;
          if (numbers.length < 4) continue;
          [source, sourceLine, sourceColumn] = [source + numbers[1], sourceLine + numbers[2], sourceColumn + numbers[3]];
          if (index === line - 1 && (at < column || !found)) {
            found = `${new URL(map.sources[source], inline ? url : new URL(link, url)).pathname}:${sourceLine + 1}:${sourceColumn + 1}`;
          }
        }
      }
      return found;
    }

    /** The location of the first stack frame in the app's own code. @param {PageError} error */
    async function placeOf({ stack }) {
      const frames = [...stack.matchAll(/((?:https?|file):\/\/\S+):(\d+):(\d+)/g)];
      const frame = frames.find(([, url]) => !/node_modules|\/@/.test(url)) ?? frames[0];
      if (!frame) return "";
      const [, url, line, column] = frame;
      const { pathname } = new URL(url);
      const mapped = /\.[cm]?[jt]sx?$|\.vue$|\.svelte$/.test(pathname) && (await originalPlace(url, +line, +column).catch(() => ""));
      return mapped || `${pathname}:${line}:${column}`;
    }

    switch (request.op) {
      case "attempt":
        return attempt();
      case "await_load":
        return awaitLoad();
      case "judge":
        return judge(this);
      case "upload_target":
        return Reflect.get(globalThis, UPLOAD_TARGET);
      default:
        return {
          title: clip(document.title, 200),
          url: clip(location.href, 300),
          outline: outline(),
          places: await Promise.all(request.errors.map(placeOf)),
        };
    }
  }
)
