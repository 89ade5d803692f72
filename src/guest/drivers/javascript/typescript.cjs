// Turns a TypeScript cell into JavaScript with the same line numbers. Types are not checked.
//
// Node 22.13 and later can replace types with spaces, which is quick and moves nothing. That fails
// for syntax that needs code, such as an enum. Then, and on older Node, a compiler prints the cell
// anew, and its source map is used to put the code back on its original lines. Stack traces and
// validation findings therefore need no translation.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const { acorn, syntaxError, withObjectInParentheses } = require("./rewrite.cjs");

const { process, JSON } = globalThis;
/** @type {((source: string, options: object) => string) | undefined} */
const stripTypes = Reflect.get(Module, "stripTypeScriptTypes");
// TypeScript 7 is a native program, without the API that is used here.
const INSTALL = "Run `npm install -g typescript@5` in bash";
// How the two compilers begin an enum or a namespace.
const ENUM = /^var (\w+)(?:;\s*\(| = (?:\/\*#__PURE__\*\/ )?)function ?\(\1\)/;

/** @type {any} */
let compiler;

/** Loads the workspace's `typescript` package, or that of a `tsc` on PATH.
 * @param {string} workspace */
function findCompiler(workspace) {
  const requireHere = Module.createRequire(`${workspace}/`);
  const programs = (process.env.PATH ?? "").split(":").map((each) => path.resolve(each, "tsc"));
  const packages = programs
    .filter((program) => fs.existsSync(program))
    .map((program) => path.join(fs.realpathSync(program), "../.."));
  for (const name of ["typescript", ...packages]) {
    try {
      const file = requireHere.resolve(name);
      // A cell that was stopped during the load has left half of the module in the cache.
      if (!requireHere.cache[file]?.loaded) delete requireHere.cache[file];
      if (requireHere(file).transpileModule) return requireHere(file);
    } catch {
      // not installed there
    }
  }
  return undefined;
}

/** Moves each token of a compiler's output to its line in the source. The output has all its
 * semicolons, so any line break between tokens can go, but only some places can take a new one.
 * @param {string} code @param {string} sourceMap */
function restoreLines(code, sourceMap) {
  const map = new Module.SourceMap(JSON.parse(sourceMap));
  let [text, line, end, previous] = ["", 0, 0, ""];
  for (const token of acorn.tokenizer(code, { ecmaVersion: "latest", locations: true })) {
    const { start, loc, type } = token;
    const gap = code.slice(end, start);
    const canBreak = gap.includes("\n") || /^[,([{;]$/.test(previous) || type.label === ".";
    const entry = map.findEntry(loc.start.line - 1, loc.start.column);
    const breaks = canBreak && "originalLine" in entry ? Math.max(entry.originalLine - line, 0) : 0;
    text += ("\n".repeat(breaks) || (gap && " ")) + code.slice(start, token.end);
    // An enum that is declared again must not keep its members from an earlier cell.
    const enumeration = type.label === "var" && ENUM.exec(code.slice(start));
    if (enumeration) text += ` ${enumeration[1]}=undefined,`;
    line += breaks + loc.end.line - loc.start.line;
    [end, previous] = [token.end, type.label];
  }
  // The compiler's mark of a module would hide the cell's last expression.
  return text.replace(/export \{ ?\};$/, "");
}

/** @param {string} source @param {string} name */
function transpile(source, name) {
  // An import that this cell does not use must stay, for later cells.
  const keepsImports =
    parseInt(compiler.version) < 5 ? "preserveValueImports" : "verbatimModuleSyntax";
  const { outputText, sourceMapText, diagnostics } = compiler.transpileModule(source, {
    fileName: "cell.ts",
    reportDiagnostics: true,
    compilerOptions: {
      target: "es2022",
      module: "esnext",
      moduleDetection: "force",
      sourceMap: true,
      [keepsImports]: true,
    },
  });
  const failure = diagnostics.find((/** @type {{file?: object}} */ each) => each.file);
  if (!failure) return restoreLines(outputText, sourceMapText);
  const { line, character } = failure.file.getLineAndCharacterOfPosition(failure.start);
  const message = compiler.flattenDiagnosticMessageText(failure.messageText, "\n");
  throw syntaxError(message, source, name, { line: line + 1, column: character });
}

/** Calls Node's own stripper, without its warning that it is experimental.
 * @param {string} source @param {object} options */
function callNode(source, options) {
  const { emitWarning } = process;
  process.emitWarning = () => {};
  try {
    return stripTypes?.(source, options) ?? "";
  } finally {
    process.emitWarning = emitWarning;
  }
}

/** Returns undefined if this Node cannot, as those before 22.13 and from 26 on.
 * @param {string} source */
function transformWithNode(source) {
  try {
    const output = callNode(source, { mode: "transform", sourceMap: true });
    const map = output.slice(output.lastIndexOf("base64,") + "base64,".length);
    return restoreLines(output, require("node:buffer").Buffer.from(map, "base64").toString());
  } catch {
    return undefined;
  }
}

/** @param {string} cell @param {string} name @param {string} workspace */
function toJavaScript(cell, name, workspace) {
  const source = withObjectInParentheses(cell.replace(/^#!/, "//"));
  /** @type {any} */
  let failure;
  try {
    if (stripTypes) return callNode(source, { mode: "strip" });
  } catch (error) {
    failure = error;
  }
  compiler ??= findCompiler(workspace);
  if (compiler) return transpile(source, name);
  if (!failure) {
    const message = `Node ${process.versions.node} needs the package 'typescript'.`;
    throw Object.assign(new Error(`${message} ${INSTALL}, or use Node 22.13 or later.`), {
      stack: "",
    });
  }

  const transformed = transformWithNode(source);
  if (transformed !== undefined) return transformed;
  const advice = failure.code === "ERR_UNSUPPORTED_TYPESCRIPT_SYNTAX" ? `. ${INSTALL}.` : "";
  const line = Number(/^.*:(\d+)\n/.exec(failure.stack)?.[1]);
  throw line ? syntaxError(failure.message + advice, source, name, { line }) : failure;
}

module.exports = { toJavaScript };
