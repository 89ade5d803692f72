// A worker thread of driver.cjs. When the guest agent names a cell on descriptor 4, this asks the
// main thread to abandon that cell, and terminates the running code if it does not.
"use strict";

const net = require("node:net");
const { parentPort, workerData } = require("node:worker_threads");
const { StopState } = require("./stop.cjs");

const TERMINATE_AFTER_MS = 200;
const stopState = new StopState(workerData);

function terminateMainThread() {
  const session = new (require("node:inspector").Session)();
  session.connectToMainThread();
  session.post("Runtime.terminateExecution", () => session.disconnect());
}

const agent = new net.Socket({ fd: 4 });
agent.setEncoding("ascii").on("data", (lines) => {
  const number = Number(String(lines).trimEnd().split("\n").at(-1));
  stopState.stop(number);
  agent.write("\n"); // acknowledge before its children are killed, or the cell would continue
  parentPort?.postMessage(number);
  setTimeout(() => stopState.running === number && terminateMainThread(), TERMINATE_AFTER_MS);
});
parentPort?.postMessage("ready");
