// The state that the main thread and the watchdog thread share in order to stop a cell.
//
// Until its first await, a cell is stopped by Node's breakOnSigint. A SIGINT that arrives just as
// that mode begins or ends kills Node, or is left over for the next cell. So the guest agent sends
// none. The watchdog raises it once, and only while the main thread is in that mode. The main
// thread then stays in that mode until the signal has taken effect.
"use strict";

const { Atomics, process } = globalThis;
const SIGNAL_WAIT_MS = 2000;

// Each slot holds the guest agent's number for a cell, or 0.
const RUNNING = 0;
const STOPPED = 1;
const INTERRUPTIBLE = 2; // negated once the signal is on its way

class StopState {
  /** @param {Int32Array} slots */
  constructor(slots = new Int32Array(new SharedArrayBuffer(12))) {
    this.slots = slots;
  }

  get running() {
    return Atomics.load(this.slots, RUNNING);
  }

  set running(number) {
    Atomics.store(this.slots, INTERRUPTIBLE, 0);
    Atomics.store(this.slots, RUNNING, number);
  }

  /** @param {number} number */
  isStopped(number) {
    return Atomics.load(this.slots, STOPPED) === number;
  }

  /** For the main thread, under breakOnSigint. @param {number} number @param {() => any} call */
  allowSignal(number, call) {
    Atomics.store(this.slots, INTERRUPTIBLE, number);
    try {
      return call();
    } finally {
      if (Atomics.compareExchange(this.slots, INTERRUPTIBLE, number, 0) !== number) {
        Atomics.wait(this.slots, INTERRUPTIBLE, -number, SIGNAL_WAIT_MS);
      }
    }
  }

  /** For the main thread: if its cell was stopped, blocks until the watchdog terminates it. */
  haltIfStopped() {
    if (this.running) Atomics.wait(this.slots, STOPPED, this.running, SIGNAL_WAIT_MS);
  }

  /** For the watchdog. @param {number} number */
  stop(number) {
    Atomics.store(this.slots, STOPPED, number);
    if (Atomics.compareExchange(this.slots, INTERRUPTIBLE, number, -number) === number) {
      process.kill(process.pid, "SIGINT");
    }
  }
}

module.exports = { StopState };
