// A worker thread of driver.cjs. For each cell that the agent names on descriptor 4, it tells the
// main thread to give that up, and breaks off what the thread is running if it does not.
"use strict";

const net = require("node:net");
const { Session } = require("node:inspector");
const { parentPort, workerData } = require("node:worker_threads");

const PATIENCE_MS = 200;
/** @type {Int32Array} */
const runningNumber = workerData;

function breakOff() {
  const session = new Session();
  session.connectToMainThread();
  session.post("Runtime.terminateExecution", () => session.disconnect());
}

new net.Socket({ fd: 4, writable: false }).setEncoding("ascii").on("data", (lines) => {
  const number = Number(String(lines).trimEnd().split("\n").at(-1));
  parentPort?.postMessage(number);
  setTimeout(() => Atomics.load(runningNumber, 0) === number && breakOff(), PATIENCE_MS);
});
parentPort?.postMessage("ready");
