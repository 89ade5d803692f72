// E2B's API and envd, on one port. Output that nobody listens to is lost.
import { accountOf } from "./accounts.mjs";
import { insist } from "./http.mjs";
import { DOMAIN, Log, Machine, machines, newId } from "./machines.mjs";

const ENVD = ["upload", "run", "attach", "feed"];
let lastPid = 100;

function find({ account }, id, states = ["running", "paused"]) {
  const machine = machines.get(id);
  insist(machine?.account === account && states.includes(machine.state), 404, "No such sandbox");
  return machine;
}

function describe(machine) {
  return {
    sandboxID: machine.id,
    templateID: machine.request.templateID,
    clientID: "mock",
    envdVersion: "0.6.0",
    envdAccessToken: machine.token,
    domain: DOMAIN,
    state: machine.state,
    metadata: machine.labels,
    cpuCount: 2,
    memoryMB: machine.request.templateID === "small" ? 512 : 8192,
    diskSizeMB: 20480,
    startedAt: new Date(machine.started).toISOString(),
    endAt: new Date(machine.deadline ?? 0).toISOString(),
  };
}

function setTimeoutOf(machine, seconds = 300) {
  const longest = machine.started + machine.account.longestLifeMs;
  machine.endAt(Math.min(Date.now() + seconds * 1000, longest));
}

async function create({ account, body }) {
  insist(body.templateID && body.templateID !== "absent", 404, "template not found");
  const isPublic = body.network?.allowPublicTraffic ?? true;
  const machine = await Machine.boot(account, {
    labels: body.metadata,
    request: body,
    ports: { includes: () => isPublic },
  });
  machine.token = newId();
  setTimeoutOf(machine, body.timeout);
  return { status: 201, json: describe(machine) };
}

function pause(call, id) {
  const machine = find(call, id);
  insist(machine.state === "running", 409, "It is paused already");
  machine.state = "paused";
  machine.endAt(null);
  machine.signalAll("SIGSTOP");
  machine.cut();
}

function resume(call, id) {
  const machine = find(call, id);
  const wasPaused = machine.state === "paused";
  if (wasPaused) {
    Object.assign(machine, { state: "running", started: Date.now(), token: newId() });
    machine.signalAll("SIGCONT");
  }
  setTimeoutOf(machine, call.body.timeout);
  return { status: wasPaused ? 201 : 200, json: describe(machine) };
}

function list({ account, query }) {
  const wanted = [...new URLSearchParams(query.get("metadata") ?? "")];
  const from = Number(atob(query.get("nextToken") ?? "MA=="));
  const all = account.machines.filter(
    (each) => each.isAlive && wanted.every(([name, value]) => each.labels[name] === value),
  );
  const to = from + account.pageSize;
  const headers = to < all.length ? { "x-next-token": btoa(to) } : {};
  return { headers, json: all.slice(from, to).map(describe) };
}

function inside({ headers }) {
  const machine = machines.get(headers["e2b-sandbox-id"]);
  insist(machine?.state === "running", 502, "The sandbox was not found");
  insist(headers["e2b-sandbox-port"] === "49983", 502, "That port is not open");
  insist(headers["x-access-token"] === machine.token, 401, "Bad token", "unauthenticated");
  insist(!headers["x-api-key"], 400, "The key has reached a sandbox");
  return machine;
}

async function upload(call) {
  const headers = { "content-type": call.headers["content-type"] };
  const file = (await new Response(call.bytes, { headers }).formData()).get("file");
  const path = call.query.get("path");
  await inside(call).write(path, Buffer.from(await file.arrayBuffer()));
  return { json: [{ name: path.split("/").pop(), path, type: "file" }] };
}

function envelop(message) {
  const text = Buffer.from(JSON.stringify(message ?? { event: { keepalive: {} } }));
  const head = Buffer.from([message && !message.event ? 2 : 0, 0, 0, 0, 0]);
  head.writeUInt32BE(text.length, 1);
  return Buffer.concat([head, text]);
}

function listen(machine, pid) {
  const command = machine.commands.get(pid);
  insist(command?.code === null, 404, "No such process", "not_found");
  const log = new Log();
  command.logs.add(log);
  log.add({ at: Date.now(), event: { start: { pid } } });
  const closed = () => (command.logs.delete(log), log.add(null));
  return { type: "application/connect+json", machine, log, encode: envelop, closed };
}

function run(call) {
  const [machine, pid] = [inside(call), ++lastPid];
  const { process: asked, stdin } = JSON.parse(call.bytes.subarray(5));
  insist(call.headers.authorization === `Basic ${btoa("root:")}`, 401, "It has only root");
  const command = machine.run(pid, [asked.cmd, ...asked.args], { E2B_SANDBOX_ID: machine.id });
  if (!stdin) command.child.stdin.end();
  command.logs = new Set();
  const tell = (message) => command.logs.forEach((log) => log.add(message));
  for (const name of ["stdout", "stderr"])
    command.child[name].on("data", (bytes) =>
      tell({ at: Date.now(), event: { data: { [name]: bytes.toString("base64") } } }),
    );
  command.ended.then((code) => {
    const end = { exitCode: code || undefined, exited: true, status: `exit status ${code}` };
    [{ at: 0, event: { end } }, { at: 0 }, null].forEach(tell);
  });
  return listen(machine, pid);
}

async function feed(call) {
  const command = inside(call).commands.get(call.body.process.pid);
  insist(command?.code === null, 404, "No such process", "not_found");
  await new Promise((done) => command.child.stdin.write(call.body.input.stdin, "base64", done));
  return { json: {} };
}

export const e2b = {
  describe: (code, message) => ({ code, message }),
  accountFor(call, name) {
    const key = call.headers["x-api-key"];
    const account = ENVD.includes(name) ? inside(call).account : accountOf(key);
    insist(account, 401, `Invalid API key ${key}`);
    return account;
  },
  routes: {
    create: [/^POST \/v2\/sandboxes$/, create],
    list: [/^GET \/v2\/sandboxes$/, list],
    describe: [/^GET \/sandboxes\/(\w+)$/, (call, id) => ({ json: describe(find(call, id)) })],
    renew: [
      /^POST \/sandboxes\/(\w+)\/timeout$/,
      (call, id) => setTimeoutOf(find(call, id, ["running"]), call.body.timeout),
    ],
    pause: [/^POST \/sandboxes\/(\w+)\/pause$/, pause],
    resume: [/^POST \/v2\/sandboxes\/(\w+)\/connect$/, resume],
    remove: [/^DELETE \/sandboxes\/(\w+)$/, (call, id) => find(call, id).end()],
    upload: [/^POST \/files$/, upload],
    run: [/^POST \/process.Process\/Start$/, run],
    attach: [
      /^POST \/process.Process\/Connect$/,
      (call) => listen(inside(call), JSON.parse(call.bytes.subarray(5)).process.pid),
    ],
    feed: [/^POST \/process.Process\/SendInput$/, feed],
  },
};
