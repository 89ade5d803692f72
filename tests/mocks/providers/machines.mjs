// A mock provider's machines: namespaces with their own root and a timeout.
import { spawn, spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdir, mkdtemp, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

export const DOMAIN = "mock.test";
export const machines = new Map();

const [IMAGE, FOLDER] = process.argv.slice(2);
const BOOT = fileURLToPath(new URL("machine.sh", import.meta.url));
const PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const NAMESPACES = ["--mount", "--pid", "--net", "--uts", "--ipc"];

export function newId(length = 20) {
  return randomBytes(length).toString("hex").slice(0, length);
}

export class Machine {
  state = "running";
  started = Date.now();
  commands = new Map();
  streams = new Set(); // each is a function that cuts one

  /** `request` is what it was made from, and `ports` says which ones the internet reaches. */
  static async boot(account, { id = newId(), labels = {}, request, ports = [] }) {
    const machine = Object.assign(new Machine(), { account, id, labels, request, ports });
    machine.folder = await mkdtemp(`${FOLDER}/machine-`);
    const words = [...NAMESPACES, "--kill-child", "bash", BOOT, IMAGE, machine.folder];
    const init = spawn("unshare", words, { stdio: ["ignore", "pipe", "pipe"] });
    machine.exited = once(init, "exit");
    const failed = text(init.stderr).then((said) => Promise.reject(new Error(`No boot: ${said}`)));
    machine.pid = Number(await Promise.race([once(init.stdout, "data"), failed]));
    machines.set(id, machine);
    return machine;
  }

  endAt(deadline) {
    clearTimeout(this.timer);
    this.deadline = deadline;
    if (deadline) this.timer = setTimeout(() => this.end("expired"), deadline - Date.now());
  }

  get isAlive() {
    return ["running", "paused"].includes(this.state);
  }

  async end(state = "removed") {
    if (!this.isAlive) return;
    this.state = state;
    this.endAt(null);
    this.cut();
    process.kill(this.pid, "SIGKILL");
    for (const command of this.commands.values()) command.child.kill("SIGCONT");
    await this.exited;
    this.commands.clear();
    spawn("rm", ["-rf", this.folder]); // a tree may be too deep for Node
  }

  cut() {
    for (const cut of this.streams) cut();
  }

  signalAll(name) {
    spawnSync("nsenter", ["--target", this.pid, "--pid", "kill", `-${name}`, "--", "-1"]);
    // An nsenter stops when its child does.
    for (const command of this.commands.values()) command.child.kill(name);
  }

  async write(path, bytes, mode = 0o644) {
    const there = `/proc/${this.pid}/root/${path}`;
    await mkdir(dirname(there), { recursive: true });
    await writeFile(there, bytes, { mode });
  }

  /** The command has `child`, and `code` once its output has ended. */
  run(id, words, env = {}) {
    const child = spawn("nsenter", ["--target", this.pid, ...NAMESPACES, "--", ...words], {
      env: { PATH, HOME: "/root", ...env },
      stdio: ["pipe", "pipe", "pipe", "ignore", "ignore", 2], // as a careless daemon might
    });
    child.stdin.on("error", () => {});
    const command = { child, written: 0, code: null };
    command.ended = once(child, "close").then(([code]) => (command.code = code ?? 137));
    this.commands.set(id, command);
    return command;
  }

  dial(port) {
    const words = ["socat", "-", `TCP:127.0.0.1:${port}`];
    return spawn("nsenter", ["--target", this.pid, "--net", ...words]);
  }
}

/** Writes those of the bytes that lie past the command's count. */
export function writeAt(command, offset, bytes) {
  const fresh = bytes.subarray(command.written - offset);
  command.written += fresh.length;
  return new Promise((resolve) => command.child.stdin.write(fresh, resolve));
}

/** Keeps all that is added, so that it can be read from any place. */
export class Log {
  items = [];
  #waiters = [];

  add(item) {
    if (item === null) this.isOver = true;
    else this.items.push(item);
    for (const wake of this.#waiters.splice(0)) wake();
  }

  async *[Symbol.asyncIterator]() {
    for (let place = 0; place < this.items.length || !this.isOver; ) {
      if (place < this.items.length) yield this.items[place++];
      else await new Promise((wake) => this.#waiters.push(wake));
    }
  }
}
