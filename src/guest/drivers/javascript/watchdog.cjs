// A worker thread of driver.cjs. For each cell that the agent names on descriptor 4, it tells the
// main thread to give that up, and breaks off what the thread is running if it does not.
"use strict";

const net = require("node:net");
const { parentPort, workerData } = require("node:worker_threads");
const { StopState } = require("./stop.cjs");

const PATIENCE_MS = 200;
const stopState = new StopState(workerData);

function breakOff() {
  const session = new (require("node:inspector").Session)();
  session.connectToMainThread();
  session.post("Runtime.terminateExecution", () => session.disconnect());
}

const agent = new net.Socket({ fd: 4 });
agent.setEncoding("ascii").on("data", (lines) => {
  const number = Number(String(lines).trimEnd().split("\n").at(-1));
  stopState.stop(number);
  agent.write("\n"); // only now may its children be stopped, or the cell would go on
  parentPort?.postMessage(number);
  setTimeout(() => stopState.running === number && breakOff(), PATIENCE_MS);
});
parentPort?.postMessage("ready");
