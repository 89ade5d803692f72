// After a restore, points each descriptor of a replaced file at the new file, or makes it throw.
// docs/wire.md describes the list. The guest agent kills the interpreter if a stale one remains.
"use strict";

const { Buffer } = require("node:buffer");
const { closeSync, constants, openSync, readFileSync, truncateSync } = require("node:fs");
const path = require("node:path");

const LIST = path.join(__dirname, "../restored.javascript");

/** Node has no dup2, but open takes the lowest free number, so the lower ones are filled first.
 * @param {number} fd @param {Buffer | null} file to append to */
function replace(fd, file) {
  const openDirectory = () => openSync("/", "r"); // reads and writes fail on it
  const fillers = [];
  closeSync(fd);
  do fillers.push(openDirectory());
  while (Number(fillers.at(-1)) < fd);
  if (fillers.at(-1) === fd) {
    fillers.pop();
    if (file) {
      closeSync(fd);
      try {
        openSync(file, constants.O_WRONLY | constants.O_APPEND);
      } catch {
        openDirectory();
      }
    }
  }
  fillers.forEach((filler) => closeSync(filler));
}

function updateHandles() {
  for (const entry of readFileSync(LIST, "latin1").split("\0")) {
    const [, action, fd, file] = /^(append|close) (\d+) ([^]*)/.exec(entry) ?? [];
    if (action) replace(Number(fd), action === "append" ? Buffer.from(file, "latin1") : null);
  }
  truncateSync(LIST);
}

module.exports = { updateHandles };
