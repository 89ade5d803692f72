// Each key has an account of its own, so that tests can run side by side.
//
// A key that begins with "calm-" is served faithfully. One with "rough-" has 100 ms added to each
// round trip, a twentieth of its requests fail, and its streams are cut every few seconds.
import { setTimeout as sleep } from "node:timers/promises";
import { machines } from "./machines.mjs";

const ROUGH = { delayMs: 100, failures: 0.05, cutEveryMs: 3000 };
const MISHAPS = [
  { status: 429 },
  { status: 429, retryAfter: 1 },
  { status: 500, after: true },
  { status: 502 },
  { status: 503 },
  { status: "drop" },
  { status: "drop", after: true },
];

const accounts = new Map();

class Account {
  delayMs = 0;
  failures = 0;
  cutEveryMs = 0;
  longestLifeMs = 24 * 3600e3;
  pageSize = 100;
  isMute = false; // streams stay open, and carry nothing
  // Each is {name, status, message, retryAfter, after, lateMs, times}. With `after`, the request is carried
  // out all the same; with `lateMs`, that long after the reply.
  script = [];
  requests = [];
  #seed = 1;

  random() {
    this.#seed = (this.#seed * 48271) % 0x7fffffff;
    return this.#seed / 0x7fffffff;
  }

  get machines() {
    return [...machines.values()].filter((machine) => machine.account === this);
  }

  /** Notes a request, and returns how it is to fail, if at all. */
  async admit(name) {
    this.requests.push({ name, at: Date.now() });
    if (this.requests.length > 1e5) this.requests.length = 0;
    await this.halfTrip();
    const planned = this.script.find((step) => step.name === name && step.times !== 0);
    if (planned) planned.times = (planned.times ?? 1) - 1;
    if (planned || this.random() >= this.failures) return planned;
    return MISHAPS[Math.floor(this.random() * MISHAPS.length)];
  }

  async halfTrip(since = Date.now()) {
    const left = since + this.delayMs / 2 - Date.now();
    if (left > 0) await sleep(left);
  }

  /** Lets a stream be cut. Returns what to call when it is over. */
  watch(machine, cut) {
    const timer = this.cutEveryMs && setTimeout(cut, this.cutEveryMs * (0.1 + 2 * this.random()));
    machine.streams.add(cut);
    return () => {
      clearTimeout(timer);
      machine.streams.delete(cut);
    };
  }
}

/** Undefined for a key that is not valid. */
export function accountOf(key) {
  if (!accounts.has(key) && /^(calm|rough)-/.test(key))
    accounts.set(key, Object.assign(new Account(), key.startsWith("rough-") && ROUGH));
  return accounts.get(key);
}

/** Carries out a request with the given fault injected. Returns whether there was a fault. */
export async function applyFault(fault, carryOut) {
  if (fault?.lateMs) sleep(fault.lateMs).then(carryOut).catch(console.error);
  else if (fault?.after) await carryOut().catch(() => {});
  return Boolean(fault);
}
