// Rewrites a cell as the body of an async function whose declarations are assignments to globals.
// Lines keep their numbers, and the text of functions stays as it was written.
"use strict";

// The parser that Node's own REPL uses for the same job.
const acorn = require(String("internal/deps/acorn/acorn/dist/acorn"));

/**
 * @typedef {{type: string, start: number, end: number, [member: string]: any}} Node
 * @typedef {{start: number, end: number, text: string}} Edit
 * @typedef {object} Import
 * @property {string} source
 * @property {Record<string, string> | undefined} attributes
 * @property {{local: string, imported: string | null}[]} bindings Null imports the namespace.
 */

const OPTIONS = {
  ecmaVersion: "latest",
  allowAwaitOutsideFunction: true,
  allowImportExportEverywhere: true,
  allowReturnOutsideFunction: true,
  allowHashBang: true,
};

/** @param {string} message @param {string} source @param {string} name
 * @param {{line: number, column?: number}} position */
function syntaxError(message, source, name, { line, column }) {
  const error = new SyntaxError(message);
  const shown = source.split("\n")[line - 1] ?? "";
  const caret = column === undefined ? "" : `${" ".repeat(column)}^\n`;
  error.stack = `${name}:${line}\n${shown}\n${caret}SyntaxError: ${message}`;
  return error;
}

/** @param {string} source @param {string} name @returns {Node} */
function parse(source, name) {
  try {
    return acorn.parse(source, OPTIONS);
  } catch (/** @type {any} */ failure) {
    if (!failure.loc) throw failure;
    throw syntaxError(failure.message.replace(/ \(\d+:\d+\)$/, ""), source, name, failure.loc);
  }
}

/** Like a REPL, treats a cell in braces as an object literal if it parses as one.
 * @param {string} source */
function withObjectInParentheses(source) {
  if (!/^\s*\{[^]*\}\s*$/.test(source)) return source;
  try {
    acorn.parse(`(${source})`, OPTIONS);
    return `(${source})`;
  } catch {
    return source;
  }
}

/** @param {Node} node @returns {Node[]} */
const childrenOf = (node) => Object.values(node).flatMap((v) => [v].flat().filter((c) => c?.type));

/** @param {Node | null} pattern @returns {string[]} */
function namesIn(pattern) {
  if (!pattern) return [];
  if (pattern.type === "Identifier") return [pattern.name];
  const parts = pattern.elements ?? pattern.properties;
  return parts?.flatMap(namesIn) ?? namesIn(pattern.left ?? pattern.argument ?? pattern.value);
}

/** @param {string} text */
const blank = (text) => text.replace(/[^\n]/g, " ");

/** @param {Node} node @returns {Import} */
function describeImport(node) {
  const nameOf = (/** @type {Node} */ name) => name.name ?? name.value;
  /** @type {Node[]} */
  const attributes = node.attributes ?? [];
  return {
    source: node.source.value,
    attributes: attributes.length
      ? Object.fromEntries(attributes.map(({ key, value }) => [nameOf(key), value.value]))
      : undefined,
    bindings: node.specifiers.map((/** @type {Node} */ { type, local, imported }) => ({
      local: local.name,
      imported: imported ? nameOf(imported) : type === "ImportDefaultSpecifier" ? "default" : null,
    })),
  };
}

class Rewriter {
  /** @type {Edit[]} */ edits = [];
  /** @type {Edit[]} Function declarations, which are run first. */ hoisted = [];
  /** @type {string[]} */ names = [];
  /** @type {Import[]} */ imports = [];

  /** @param {string} source */
  constructor(source) {
    this.source = source;
  }

  /** @param {number} start @param {number} end @param {string} text */
  replace(start, end, text) {
    this.edits.push({ start, end, text });
  }

  /** The semicolon keeps the neighboring statements apart.
   * @param {number} start @param {number} end */
  remove(start, end) {
    this.replace(start, end, `;${blank(this.source.slice(start + 1, end))}`);
  }

  /** Calls `inside` between the two insertions, because edits at one position apply in order.
   * @param {{start: number, end: number}} span @param {string} before @param {string} after
   * @param {() => void} inside */
  wrap({ start, end }, before, after, inside) {
    this.replace(start, start, before);
    inside();
    this.replace(end, end, after);
  }

  /** @param {Node} node @param {Node} parent */
  variables(node, parent) {
    /** @type {Node[]} */
    const declarations = node.declarations;
    const names = declarations.flatMap(({ id }) => namesIn(id));
    this.names.push(...names);
    const isLoopTarget = parent.left === node;
    this.replace(node.start, node.start + node.kind.length, isLoopTarget ? "" : "0,(");
    for (const declaration of declarations) {
      this.visit(declaration, node);
      if (!declaration.init && node.kind === "let") {
        this.replace(declaration.end, declaration.end, "=undefined");
      }
    }
    if (isLoopTarget) return;
    const sealed = node.kind === "const" ? `,__sandpit.makeConstant("${names.join('","')}")` : "";
    this.replace(declarations[declarations.length - 1].end, node.end, `)${sealed}`);
    if (parent.init !== node) this.replace(node.end, node.end, ";");
  }

  /** Rewrites code that is outside every function. @param {Node} node @param {Node} parent */
  visit(node, parent) {
    const visitChildren = () => childrenOf(node).forEach((child) => this.visit(child, node));
    if (node.type === "VariableDeclaration" && node.kind === "var") {
      this.variables(node, parent);
    } else if (node.type === "AwaitExpression") {
      this.wrap(node, "__sandpit.resume(", ")", visitChildren);
    } else if (node.type === "MetaProperty" && node.meta.name === "import") {
      this.replace(node.start, node.end, "__sandpit.meta");
    } else if (!/Function|StaticBlock/.test(node.type)) {
      visitChildren();
    }
  }

  /** @param {Node} node @param {Node} program */
  statement(node, program) {
    const { start, end, type } = node;
    if (type.startsWith("Export")) {
      this.remove(start, node.declaration?.start ?? end);
      if (node.declaration?.id || node.declaration?.kind) this.statement(node.declaration, program);
      else if (node.declaration) this.wrap(node.declaration, "void(", ");", () => {});
    } else if (type === "ImportDeclaration") {
      this.imports.push(describeImport(node));
      this.names.push(...node.specifiers.map((/** @type {Node} */ each) => each.local.name));
      this.remove(start, end);
    } else if (type === "FunctionDeclaration") {
      this.names.push(node.id.name);
      this.hoisted.push({ start, end, text: `${node.id.name}=${this.source.slice(start, end)};` });
      this.remove(start, end);
    } else if (type === "ClassDeclaration") {
      this.names.push(node.id.name);
      this.wrap(node, `${node.id.name}=`, ";", () => this.visit(node, program));
    } else if (type === "VariableDeclaration" && !node.kind.includes("using")) {
      this.variables(node, program);
    } else if (type === "ExpressionStatement" && node === program.body.at(-1)) {
      const span = { start, end: this.source[end - 1] === ";" ? end - 1 : end };
      this.wrap(span, "return(", ")", () => this.visit(node, program));
    } else {
      this.visit(node, program);
    }
  }

  /** @param {Edit[]} edits In order. @param {(text: string) => string} between */
  apply(edits, between) {
    let text = "";
    let position = 0;
    for (const edit of edits.sort((a, b) => a.start - b.start)) {
      text += between(this.source.slice(position, edit.start)) + edit.text;
      position = Math.max(position, edit.end);
    }
    return text + between(this.source.slice(position));
  }
}

/** The caller must run `functions` before `statements`.
 * @param {string} source @param {string} name */
function rewrite(source, name) {
  const rewriter = new Rewriter(withObjectInParentheses(source.replace(/^#!/, "//")));
  const program = parse(rewriter.source, name);
  for (const node of program.body) rewriter.statement(node, program);

  const strictness = program.body[0]?.directive === "use strict" ? '"use strict";' : "";
  const { names, imports, hoisted, edits } = rewriter;
  return {
    program,
    names,
    imports,
    functions: hoisted.length > 0 ? strictness + rewriter.apply(hoisted, blank) : "",
    statements: rewriter.apply(edits, (text) => text),
  };
}

module.exports = { acorn, childrenOf, rewrite, syntaxError, withObjectInParentheses };
