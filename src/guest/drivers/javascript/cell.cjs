// Runs one cell, keeping its declarations for later cells.
"use strict";

const Module = require("node:module");
const path = require("node:path");
const vm = require("node:vm");
const { childrenOf, rewrite } = require("./rewrite.cjs");
const { StopState } = require("./stop.cjs");

const WORKSPACE = "/workspace";
const stopState = new StopState();

/**
 * @typedef {import("./rewrite.cjs").Node} Node
 * @typedef {object} Cell
 * @property {string} name
 * @property {number} number The guest agent's number for the cell.
 * @property {boolean} isTypeScript
 * @property {boolean} over True once its code must not continue after an `await`.
 * @property {boolean} wasWaiting
 * @property {(program: Node, source: string) => Promise<boolean> | undefined} askPermission
 */

class Interrupted extends Error {
  name = "Interrupted";
  message = "the cell was stopped";
  stack = `${this.name}: ${this.message}`;
}

/** A cell's variables are globals, unless they would hide a built-in that libraries need; those go
 * in `shadows`. `crypto` may be hidden, because the module does all that the global does. */
const builtIns = new Set(Object.getOwnPropertyNames(globalThis));
builtIns.delete("crypto");
const shadows = Object.create(null);
const homeOf = (/** @type {string} */ name) => (builtIns.has(name) ? shadows : globalThis);

/** Declares a variable, keeping any value that it already has. @param {string} name */
function declare(name) {
  const home = homeOf(name);
  const value = home[name];
  Object.defineProperty(home, name, { value, writable: true, configurable: true, enumerable: true });
}

/** @param {string[]} names */
function makeConstant(...names) {
  for (const name of names) {
    const value = homeOf(name)[name];
    Object.defineProperty(homeOf(name), name, {
      get: () => value,
      set() {
        throw new TypeError("Assignment to constant variable.");
      },
    });
  }
}

/**
 * Compiles the cell as a CommonJS file in its directory, so that `import()` resolves from there.
 * @param {string} name @param {string} head @param {string} body
 * @returns {(...values: any[]) => any}
 */
function compile(name, head, body) {
  const module = new Module(name);
  // `with` makes code many times slower, so use it only where it is needed.
  const needsShadows = Object.keys(shadows).some((each) => new RegExp(`\\b${each}\\b`).test(body));
  const scope = needsShadows ? "with (module.shadows) " : "";
  const text = `${scope}module.exports = ${head} {${body}\n}`;
  Reflect.get(Object.assign(module, { shadows }), "_compile").call(
    module,
    text,
    path.join(place.directory, name),
  );
  return module.exports;
}

/** Where a cell's imports resolve from. @param {string} directory */
function placeAt(directory) {
  const main = Object.assign(new Module("."), { filename: path.join(directory, "[cell]") });
  return { directory, main, require: Object.assign(Module.createRequire(main.filename), { main }) };
}

const workspace = placeAt(WORKSPACE);
let place = workspace;

/** Sets that for the next cells. @param {string} [directory] by default, the workspace */
function resolveFrom(directory) {
  place = directory ? placeAt(directory) : workspace;
}

const PARAMETERS = "(require, module, exports, __sandpit)";

/** Whether the name occurs outside the imports. @param {Node} node @param {string} name
 * @returns {boolean} */
const mentions = (node, name) =>
  node.type !== "ImportDeclaration" &&
  (node.name === name || childrenOf(node).some((child) => mentions(child, name)));

/** @param {import("./rewrite.cjs").Import} declaration @param {Cell} cell @param {Node} program */
async function bindImport({ source, attributes, bindings }, cell, program) {
  const load = compile(cell.name, "(source, options) =>", "return import(source, options)");
  const namespace = await load(source, attributes && { with: attributes, assert: attributes });
  for (const { local, imported } of bindings) {
    if (imported !== null && !(imported in namespace)) {
      if (cell.isTypeScript && !mentions(program, local)) continue; // it names a type
      throw new SyntaxError(`The module '${source}' has no export named '${imported}'`);
    }
    homeOf(local)[local] = imported === null ? namespace : namespace[imported];
  }
}

/** @param {Cell} cell */
function helpersFor(cell) {
  const { main, directory } = place;
  return {
    makeConstant,
    meta: { url: `file://${main.filename}`, filename: main.filename, dirname: directory },
    /** @param {unknown} value */
    resume(value) {
      if (cell.over) throw new Interrupted();
      return value;
    },
  };
}

const CALL = new vm.Script("call()");
const callContext = vm.createContext({ call: () => {} });

/** Stops `call` on SIGINT. breakOnSigint leaves Node's state consistent, but covers only the code
 * before the first await.
 * @param {() => any} call */
function callInterruptibly(call) {
  try {
    return CALL.runInContext(Object.assign(callContext, { call }), { breakOnSigint: true });
  } catch (error) {
    throw Object(error).code === "ERR_SCRIPT_EXECUTION_INTERRUPTED" ? new Interrupted() : error;
  }
}

/** Code that started after its cell was abandoned could never be stopped. @param {Cell} cell */
function throwIfStopped(cell) {
  if (cell.over || stopState.isStopped(cell.number)) throw new Interrupted();
}

/** Resolves to the value of the cell's last expression.
 * @param {string} code @param {Cell} cell */
async function runCell(code, cell) {
  const source = cell.isTypeScript
    ? require("./typescript.cjs").toJavaScript(code, cell.name, place.directory)
    : code;
  const { program, names, imports, functions, statements } = rewrite(source, cell.name);
  const decision = cell.askPermission(program, source);
  if (decision && !(await decision)) return undefined;
  throwIfStopped(cell);
  names.forEach(declare);
  for (const declaration of imports) {
    await bindImport(declaration, cell, program);
    throwIfStopped(cell);
  }

  const values = [place.require, place.main, place.main.exports, helpersFor(cell)];
  if (functions) compile(cell.name, `function ${PARAMETERS}`, functions)(...values);
  const body = compile(cell.name, `async function __cell__${PARAMETERS}`, statements);
  const start = () => {
    throwIfStopped(cell);
    return body(...values);
  };
  const result = callInterruptibly(() => stopState.allowSignal(cell.number, start));
  cell.wasWaiting = true;
  return result;
}

module.exports = { runCell, stopState, Interrupted, resolveFrom };
