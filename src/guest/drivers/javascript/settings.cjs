// A cell's own directory and environment variables. docs/wire.md describes their file.
"use strict";

const fs = require("node:fs");
const process = require("node:process");

/** @param {string} name @param {string | undefined} value */
function setVariable(name, value) {
  if (value === undefined) delete process.env[name];
  else process.env[name] = value;
}

/** Returns the cell's directory, and a function that takes it all back. @param {string} file */
function apply(file) {
  /** @type {(() => void)[]} */
  const undo = [];
  let directory;
  for (const entry of fs.readFileSync(file, "utf8").split("\0").slice(0, -1)) {
    const [, verb, argument] = /** @type {string[]} */ (/^(\w+) ([^]*)/.exec(entry));
    if (verb === "cd") {
      const before = fs.readlinkSync("/proc/self/cwd");
      undo.push(() => process.chdir(fs.existsSync(before) ? before : "/"));
      process.chdir(argument);
      directory = argument;
      continue;
    }
    const name = argument.slice(0, argument.indexOf("="));
    const before = process.env[name];
    if (verb === "set") undo.push(() => setVariable(name, before));
    setVariable(name, argument.slice(name.length + 1));
  }
  return { directory, undo: () => undo.forEach((step) => step()) };
}

module.exports = { apply };
