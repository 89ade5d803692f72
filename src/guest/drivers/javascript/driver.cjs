// Runs JavaScript and TypeScript cells for the guest agent. docs/wire.md describes the protocol on
// descriptors 3 and 4.
//
//   node --expose-internals --no-force-async-hooks-checks driver.cjs serve|once [inspect]
//
// The first flag exposes Node's parser. Without the second, Node aborts when a timer's callback is
// terminated. The driver needs Node 18. Cells share its realm and may overwrite globals, so it
// saves those that it uses first.
"use strict";

const { EventEmitter } = require("node:events");
const fs = require("node:fs");
const net = require("node:net");
const path = require("node:path");
const { inspect, types } = require("node:util");
const { Buffer } = require("node:buffer");
const { runCell, stopState, Interrupted, resolveFrom } = require("./cell.cjs");
const { findCandidates } = require("./validate.cjs");

const { process, setImmediate, setTimeout, Promise } = globalThis;
const CELLS = path.join(__dirname, "../cell-");
const MAX_SUMMARY = 1000;
const REQUESTS_WAIT_MS = 2000;
const PENDING =
  "Timers or child processes of this cell are still running, and will print in a later call. " +
  "Use await to wait.\n";

const once = process.argv[2] === "once";
const validates = process.argv[3] === "inspect";
const control = new net.Socket({ fd: 3 });
const exitProcess = process.exit.bind(process);

class Exit {
  /** @param {number} code */
  constructor(code) {
    this.code = code;
  }
}

/** @type {import("./cell.cjs").Cell & {abort: (reason: unknown) => void} | null} */
let running = null;
let cellCount = 0;

/** @param {string} word @param {string} text */
function sendText(word, text) {
  control.write(`${word} ${Buffer.byteLength(text)}\n${text}`);
}

/** @type {(mayRun: boolean) => void} */
let onDecision = () => {};

/** Asks the guest agent whether the cell may run. Returns undefined if nothing needs checking.
 * @param {import("./rewrite.cjs").Node} program @param {string} source
 * @returns {Promise<boolean> | undefined} */
function askPermission(program, source) {
  const candidates = validates && findCandidates(program, source);
  if (!candidates) return undefined;
  sendText("sightings", candidates);
  control.ref().write("verdict\n");
  return new Promise((resolve) => (onDecision = resolve));
}

/** Whether a stack frame belongs to the driver or to Node. @param {string} line */
const isDriverFrame = (line) =>
  /^\s+at /.test(line) &&
  (line.includes(__dirname) || /[ (]node:|evalmachine|at new Promise \(/.test(line));

/** Formats an error without column numbers, which rewriting the cell has made wrong.
 * @param {unknown} error */
function describeError(error) {
  return (types.isNativeError(error) ? inspect(error) : `Uncaught ${inspect(error)}`)
    .replace(/^\[([^]*)\]$/, "$1")
    .replace(/(?<=^|at (?:async )?|\()\/[^\n<]*?(?=<cell )/gm, "")
    .replace(/(<cell \d+>:\d+):\d+/g, "$1")
    .replace(/(at (?:async )?)__cell__ \((.*)\)/g, "$1$2")
    .replace(/^.*\n?/gm, (line) => (!isDriverFrame(line) ? line : line.endsWith("{\n") ? "{\n" : ""))
    .trimEnd();
}

/** Returns the exit code. @param {unknown} error */
function reportError(error) {
  if (error instanceof Exit) return error.code;
  const isError = types.isNativeError(error);
  sendText("name", (isError ? String(error.name) : "Uncaught").slice(0, MAX_SUMMARY));
  sendText("message", (isError ? String(error.message) : inspect(error)).slice(0, MAX_SUMMARY));
  sendText("traceback", `${describeError(error)}\n`);
  if (error instanceof Interrupted && running?.wasWaiting) {
    sendText("note", "Timers and async functions that it started keep running; reset stops them.\n");
  }
  return 1;
}

/** @param {string} kind @param {unknown} error */
function reportUncaught(kind, error) {
  process.stderr.write(`${kind}: ${describeError(error)}\n`);
}

/** Opens the cell's input as descriptor 0, relying on open to take the lowest free number.
 * @param {string} file */
function openInput(file) {
  try {
    fs.closeSync(0);
  } catch {
    // an earlier cell has closed it
  }
  return fs.openSync(file, "r");
}

/** @param {number} fd */
function setStdin(fd) {
  /** @type {fs.ReadStream | undefined} */
  let stream;
  Object.defineProperty(process, "stdin", {
    configurable: true,
    get: () => (stream ??= Object.assign(fs.createReadStream("", { fd, autoClose: false }), { fd })),
  });
}

/** Lets pending I/O call back and rejections surface, as they would before a script exits. */
async function drainPendingIo() {
  const deadline = process.uptime() + REQUESTS_WAIT_MS / 1000;
  const isBusy = () => process.getActiveResourcesInfo().some((name) => name.includes("Req"));
  await new Promise((resolve) => setImmediate(resolve));
  while (isBusy() && process.uptime() < deadline) {
    await new Promise((resolve) => setTimeout(resolve, 1));
  }
}

const countPending = () =>
  process.getActiveResourcesInfo().filter((name) => /^(Timeout|ProcessWrap)$/.test(name)).length;

/** Servers, streams and timers are shown by their class alone. @param {unknown} value */
function describeValue(value) {
  const isHandle = value instanceof EventEmitter || typeof Object(value).hasRef === "function";
  return isHandle ? `[${Object(value).constructor.name}]` : inspect(value, { depth: 4 });
}

/** Resolves to the exit code. @param {string} number */
async function run(number) {
  const isTypeScript = !fs.existsSync(`${CELLS}${number}.js`);
  const source = fs.readFileSync(`${CELLS}${number}.${isTypeScript ? "ts" : "js"}`, "utf8");
  const pendingBefore = countPending();
  try {
    const value = await new Promise((resolve, reject) => {
      /** @type {NonNullable<typeof running>} */
      const cell = {
        name: `<cell ${++cellCount}>`,
        number: Number(number),
        isTypeScript,
        over: false,
        wasWaiting: false,
        abort: reject,
        askPermission,
      };
      running = cell;
      stopState.running = cell.number;
      control.write("started\n");
      // Run in a separate turn of the event loop, so that terminating the cell spares this code.
      setImmediate(() => {
        runCell(source, cell).then((result) => drainPendingIo().then(() => resolve([result])), reject);
      });
    });
    if (value[0] !== undefined) sendText("result", describeValue(value[0]));
    if (!once && countPending() > pendingBefore) sendText("note", PENDING);
    return Number(process.exitCode ?? 0) & 0xff;
  } catch (error) {
    return reportError(error);
  } finally {
    if (running) running.over = true;
    running = null;
    stopState.running = 0;
  }
}

/** Returns a function that takes them back.
 * @param {string} number @param {string | undefined} hasSettings */
function applySettings(number, hasSettings) {
  const applied = hasSettings ? require("./settings.cjs").apply(`${CELLS}${number}.env`) : undefined;
  resolveFrom(applied?.directory);
  return () => applied?.undo();
}

/** @type {Promise<unknown> | undefined} */
let watchdogStart;

/** @param {string} line */
async function serve(line) {
  const [number, input, hasSettings] = line.split(" ");
  if (cellCount === 0 && input !== "file") {
    setStdin(0); // it is /dev/null already, so the first cell need not wait for the watchdog
  } else {
    await watchdogStart; // the watchdog opens descriptors as it starts, and could take 0
    setStdin(openInput(input === "file" ? `${CELLS}${number}.in` : "/dev/null"));
  }
  process.exitCode = undefined;
  const undo = applySettings(number, hasSettings);
  const code = await run(number);
  undo();
  control.write(`done ${code}\n`);
}

/** Runs one cell. The process then lives until its event loop is empty. @param {string} line */
async function runOnce(line) {
  control.unref();
  const [number, , hasSettings] = line.split(" ");
  applySettings(number, hasSettings);
  const code = await run(number);
  if (code) control.end(() => exitProcess(code));
}

/** Code that never returns to the event loop can be stopped only from another thread. */
function startWatchdog() {
  const { Worker } = require("node:worker_threads");
  const options = { workerData: stopState.slots, execArgv: [] };
  const watchdog = new Worker(path.join(__dirname, "watchdog.cjs"), options);
  watchdogStart = new Promise((resolve) => {
    watchdog.once("message", resolve);
    watchdog.on("error", resolve); // the guest agent then kills a cell that does not stop
  });
  watchdog.on("message", (number) => {
    if (!running || number !== running.number) return;
    running.abort(new Interrupted());
    if (running.wasWaiting) process.emit("SIGINT", "SIGINT"); // for the cell's own handlers
  });
}

/** Replaces process.exit: terminates the running code in a way that it cannot catch.
 * @param {unknown} code */
function exitCell(code) {
  const exit = new Exit(Number(code ?? process.exitCode ?? 0) & 0xff);
  const [cell, session] = [running, new (require("node:inspector").Session)()];
  setImmediate(() => {
    session.disconnect();
    cell?.abort(exit);
  });
  session.connect();
  session.post("Runtime.terminateExecution");
  const neverSet = new Int32Array(new SharedArrayBuffer(4));
  return /** @type {never} */ (Atomics.wait(neverSet, 0, 0, REQUESTS_WAIT_MS));
}

/** Stopping a cell also kills the child that spawnSync or execSync waits for. The cell must not
 * continue when that call returns. */
function haltAfterChildren() {
  const internal = require(String("internal/child_process"));
  const { spawnSync } = internal;
  internal.spawnSync = (/** @type {unknown} */ options) => {
    const result = spawnSync(options);
    stopState.haltIfStopped();
    return result;
  };
}

function setUpServing() {
  process.on("SIGINT", () => {});
  process.on("unhandledRejection", (error) => reportUncaught("Unhandled rejection", error));
  process.on("uncaughtException", (error) => reportUncaught("Uncaught exception", error));
  process.exit = exitCell;
  control.on("end", () => exitProcess(0));
  haltAfterChildren();
  startWatchdog();
}

process.argv.length = 1;
process.execArgv.length = 0;
// Write synchronously, or a cell could finish or die with output still queued.
for (const stream of [process.stdout, process.stderr]) {
  Reflect.get(stream, "_handle")?.setBlocking?.(true);
}
if (!once) setUpServing();

let received = "";
control.setEncoding("ascii").on("data", (data) => {
  const lines = (received + data).split("\n");
  received = lines.pop() ?? "";
  for (const line of lines) {
    if (line === "go" || line === "halt") {
      if (once) control.unref();
      onDecision(line === "go");
    } else if (line === "restored") {
      require("./restored.cjs").updateHandles();
    } else if (line !== "reap") {
      Promise.resolve(line).then(once ? runOnce : serve);
    }
  }
});
