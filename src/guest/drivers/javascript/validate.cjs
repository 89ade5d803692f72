// Finds the commands, paths and addresses in a cell's syntax tree, for the guest agent to validate.
// No code is run: each expression is evaluated statically to a dotted name, a string or a list,
// where that is possible.
"use strict";

const { childrenOf } = require("./rewrite.cjs");

/**
 * @typedef {import("./rewrite.cjs").Node} Node
 * @typedef {string | {name: string} | unknown[] | undefined} Value
 */

// Shell expressions stand in for strings whose value is unknown.
const [UNKNOWN, DOWNLOADED, DECODED] = ["$_", "$(curl)", "$(base64 -d)"];
const MAX_TEXT = 16384;
const MAX_PARTS = 128;

const SHELLS = /^child_process\.exec(Sync)?$/;
const PROGRAMS = /^child_process\.(spawn|execFile)(Sync)?$/;
const EVALUATORS = /^(eval|Function|vm\.(Script|runIn\w+))$/;
const READERS = /^fs\.(promises\.)?(readFile|readdir|createReadStream|copyFile|cp)(Sync)?$/;
const REMOVERS = /^fs\.(promises\.)?(rm|rmdir)(Sync)?$/;
const DOWNLOADERS = /^(fetch|axios|(https?|axios)\.(get|request|post|put))$/;

/** Known bindings, including those from earlier cells. @type {Map<string, Value>} */
const names = new Map();

/** @param {unknown} value */
const textOf = (value) => (typeof value === "string" ? value : UNKNOWN);
/** @param {unknown} value */
const nameOf = (value) => String(Object(value).name ?? "");
/** @param {unknown} value */
const isOrigin = (value) => value === DOWNLOADED || value === DECODED;
/** @param {unknown} source */
const moduleNamed = (source) => ({ name: textOf(source).replace(/^node:/, "").replace("/", ".") });

/** @param {unknown[]} values @param {string} separator */
function joined(values, separator) {
  const text = values.slice(0, MAX_PARTS).map(textOf).join(separator);
  return text.length <= MAX_TEXT ? text : undefined;
}

/** @param {unknown} value */
const quoted = (value) =>
  isOrigin(value) ? `"${value}"` : `'${textOf(value).replaceAll("'", "'\\''")}'`;

/** @param {Value} owner @param {unknown} key @returns {Value} */
function memberOf(owner, key) {
  const name = nameOf(owner);
  if (isOrigin(owner) || (name && key === "default")) return owner;
  if (name === "process.env" && key === "HOME") return "~";
  if (!name || name.length > MAX_PARTS) return undefined;
  return { name: /^global(This)?$/.test(name) ? textOf(key) : `${name}.${textOf(key)}` };
}

/** @param {Node} pattern @param {Value} value */
function bind(pattern, value) {
  if (pattern.type === "Identifier") names.set(pattern.name, value);
  for (const { key, value: target } of pattern.properties ?? []) {
    if (key) bind(target, memberOf(value, key.name));
  }
}

/** @param {string} name @param {Value[]} values @returns {Value} */
function returnedBy(name, values) {
  if (name === "require") return moduleNamed(values[0]);
  if (DOWNLOADERS.test(name)) return DOWNLOADED;
  if (name === "atob" || (name === "Buffer.from" && /^(base64|hex)/.test(textOf(values[1])))) {
    return DECODED;
  }
  if (name === "os.homedir") return "~";
  if (/^path\.(join|resolve)$/.test(name)) return joined(values, "/");
  return /^(util\.promisify|String|URL)$/.test(name) ? values[0] : undefined;
}

class Analyzer {
  /** @type {Map<Node, Value>} */ values = new Map();
  /** @type {{kind: string, start: number, text: string}[]} */ candidates = [];

  /** @param {string} kind @param {Node} node @param {unknown} text */
  addCandidate(kind, node, text) {
    if (typeof text === "string") this.candidates.push({ kind, start: node.start, text });
  }

  /** @param {Node} node */
  call(node) {
    const callee = this.values.get(node.callee);
    if (isOrigin(callee)) return callee;
    const name = nameOf(callee);
    const values = node.arguments.map((/** @type {Node} */ each) => this.values.get(each));
    const [first, second] = values;
    if (SHELLS.test(name) || (EVALUATORS.test(name) && isOrigin(first))) {
      this.addCandidate("command", node, first);
    } else if (PROGRAMS.test(name)) {
      const rest = Array.isArray(second) ? second : [];
      this.addCandidate("command", node, [textOf(first), ...rest.map(quoted)].join(" "));
    } else if (READERS.test(name) || REMOVERS.test(name) || DOWNLOADERS.test(name)) {
      const kind = READERS.test(name) ? "path" : REMOVERS.test(name) ? "removal" : "address";
      this.addCandidate(kind, node, first);
    }
    return returnedBy(name, values);
  }

  /** The node's children must have been evaluated already.
   * @param {Node} node @returns {Value | void} */
  evaluate(node) {
    const valueOf = (/** @type {Node} */ child) => this.values.get(child);
    const sum = () => joined([node.left, node.right].map(valueOf), "");
    switch (node.type) {
      case "Literal":
        return typeof node.value === "string" ? node.value : undefined;
      case "Identifier":
        return names.has(node.name) ? names.get(node.name) : { name: node.name };
      case "TemplateLiteral":
        return joined(
          node.quasis
            .flatMap((/** @type {Node} */ part, /** @type {number} */ i) => [
              part.value.cooked,
              valueOf(node.expressions[i]),
            ])
            .slice(0, -1),
          "",
        );
      case "BinaryExpression":
        return node.operator === "+" ? sum() : undefined;
      case "ArrayExpression":
        return node.elements.slice(0, MAX_PARTS).map(valueOf);
      case "AwaitExpression":
      case "ChainExpression":
        return valueOf(node.argument ?? node.expression);
      case "MemberExpression":
        return memberOf(
          valueOf(node.object),
          node.computed ? valueOf(node.property) : node.property.name,
        );
      case "ImportExpression":
        return moduleNamed(valueOf(node.source));
      case "ImportDeclaration":
        for (const { local, imported } of node.specifiers) {
          const module = moduleNamed(node.source.value);
          bind(local, imported ? memberOf(module, imported.name) : module);
        }
        return undefined;
      case "VariableDeclarator":
        return bind(node.id, valueOf(node.init));
      case "AssignmentExpression":
        return bind(node.left, node.operator === "+=" ? sum() : valueOf(node.right));
      case "CallExpression":
      case "NewExpression":
        return this.call(node);
    }
  }

  /** Iterates, because the tree may be too deep for recursion. @param {Node} program */
  walk(program) {
    const order = [];
    for (const pending = [program]; pending.length > 0; ) {
      const node = /** @type {Node} */ (pending.pop());
      order.push(node);
      for (const child of childrenOf(node)) pending.push(child);
    }
    for (const node of order.reverse()) {
      const value = this.evaluate(node);
      if (value !== undefined) this.values.set(node, value);
    }
  }
}

/** Returns the candidates in the wire format, or "" if there are none.
 * @param {Node} program @param {string} source */
function findCandidates(program, source) {
  const analyzer = new Analyzer();
  analyzer.walk(program);
  let [line, counted] = [1, 0];
  return analyzer.candidates
    .sort((a, b) => a.start - b.start)
    .map(({ kind, start, text }) => {
      for (; counted < start; counted++) line += Number(source[counted] === "\n");
      return `${kind} ${line} ${text.replaceAll("\0", " ")}\0`;
    })
    .join("");
}

module.exports = { findCandidates };
