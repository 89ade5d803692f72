// Vercel Sandbox's API. A command's output is text, and its log always starts from the first byte.
import { execFileSync } from "node:child_process";
import { accountOf } from "./accounts.mjs";
import { insist } from "./http.mjs";
import { DOMAIN, Log, Machine, machines, newId, writeAt } from "./machines.mjs";

const SESSION = "/api/v2/sandboxes/sessions/(\\w+)";

function find({ account }, id, mayHaveStopped = false) {
  const machine = machines.get(id);
  insist(machine?.account === account && !machine.isDeleted, 404, "No such session", "not_found");
  insist(machine.isAlive || mayHaveStopped, 410, "It has stopped", "sandbox_stopped");
  return machine;
}

function describe({ id, request, labels, started, timeout, isAlive }) {
  const vcpus = request.resources?.vcpus ?? 2;
  const both = { status: isAlive ? "running" : "stopped", createdAt: started, updatedAt: started };
  const place = { region: "iad1", cwd: "/", requestedAt: started };
  return {
    sandbox: { ...both, name: request.name, persistent: false, currentSessionId: id, tags: labels },
    session: { ...both, ...place, id, vcpus, memory: vcpus * 2048, timeout },
    routes: (request.ports ?? []).map((port) => {
      const subdomain = `${port}-${id}`;
      return { port, subdomain, url: `https://${subdomain}.${DOMAIN}` };
    }),
  };
}

function grant(machine, timeout) {
  insist(timeout <= machine.account.longestLifeMs, 400, "Too long for the plan", "bad_request");
  machine.timeout = timeout;
  machine.endAt(machine.started + timeout);
  return { json: describe(machine) };
}

async function create({ account, body }) {
  const vcpus = body.resources?.vcpus ?? 2;
  insist(body.projectId === "prj_mock", 404, "No such project", "not_found");
  insist(body.image !== "absent", 404, "No such image", "not_found");
  insist([1, 2, 4, 6, 8].includes(vcpus), 400, "Not that many vCPUs", "bad_request");
  body.name ??= newId();
  const machine = await Machine.boot(account, { labels: body.tags, request: body, ports: body.ports });
  return grant(machine, body.timeout ?? 300e3);
}

function extend(call, id) {
  const machine = find(call, id);
  insist(call.body.duration >= 1000, 400, "Too short", "bad_request");
  return grant(machine, machine.timeout + call.body.duration);
}

function list({ account, query }) {
  const [name, value] = (query.get("tags") ?? ":").split(":");
  const all = account.machines.filter(
    (each) => !each.isDeleted && (!name || each.labels[name] === value),
  );
  const from = Number(atob(query.get("cursor") ?? "MA=="));
  const sandboxes = all.slice(from, from + account.pageSize).map((each) => describe(each).sandbox);
  const next = from + sandboxes.length < all.length ? btoa(from + sandboxes.length) : null;
  return { json: { sandboxes, pagination: { count: sandboxes.length, next } } };
}

async function remove(call, name) {
  const machine = find(call, call.account.machines.find((m) => m.request.name === name)?.id, true);
  machine.isDeleted = true;
  await machine.end();
  return { json: describe(machine) };
}

function upload(call, id) {
  insist(call.headers["content-type"] === "application/gzip", 415, "It takes a gzipped tar");
  const folder = `/proc/${find(call, id).pid}/root${call.headers["x-cwd"]}`;
  execFileSync("tar", ["-xz", "--no-same-owner", "-C", folder], { input: call.bytes });
  return { json: {} };
}

function commandOf(call, id, commandId) {
  const command = find(call, id).commands.get(commandId);
  insist(command, 404, "No such command", "not_found");
  return command;
}

function run(call, sessionId) {
  const [{ command: name, args, sudo, attachStdin }, id] = [call.body, `cmd_${newId()}`];
  const become = sudo ? [] : ["setpriv", "--reuid=1000", "--regid=1000", "--clear-groups"];
  const command = find(call, sessionId).run(id, [...become, name, ...args], { SUDO_USER: "ubuntu" });
  if (!attachStdin) command.child.stdin.end();
  command.facts = { id, name, args, cwd: "/", sessionId, exitCode: null, startedAt: Date.now() };
  command.log = new Log();
  for (const stream of ["stdout", "stderr"])
    command.child[stream]
      .setEncoding("utf8")
      .on("data", (data) => command.log.add({ at: Date.now(), stream, data }));
  command.ended.then(() => command.log.add(null));
  return { json: { command: command.facts } };
}

async function feed(call, ...ids) {
  const command = commandOf(call, ...ids);
  const { data = "", offset = command.written } = call.body;
  insist(call.bytes.length <= 1e6, 413, "The body is too large", "payload_too_large");
  insist(command.code === null, 400, "It has exited", "command_stdin_unavailable");
  insist(offset <= command.written, 400, "The offset is past the end", "bad_request");
  await writeAt(command, offset, Buffer.from(data, "base64"));
  return { json: { command: command.facts, bytesWritten: command.written } };
}

function logs(call, ...ids) {
  const encode = (line) => Buffer.from(`${JSON.stringify(line ?? { stream: "stdout" })}\n`);
  const { log } = commandOf(call, ...ids);
  return { type: "application/x-ndjson", machine: find(call, ids[0]), log, encode };
}

/** An OIDC token stands for the key in its `sub`. */
function keyOf(token) {
  const claims = token.split(".")[1];
  return claims ? JSON.parse(Buffer.from(claims, "base64url")).sub : token;
}

export const vercel = {
  describe: (code, message) => ({ error: { code: String(code), message } }),
  accountFor({ headers, query }) {
    const token = headers.authorization?.replace("Bearer ", "") ?? "";
    const account = accountOf(keyOf(token));
    insist(account, 403, `The token ${token} is not valid`, "forbidden");
    insist(query.get("teamId") === "team_mock", 403, "Not in that team", "forbidden");
    return account;
  },
  routes: {
    create: [/^POST \/api\/v3\/sandboxes$/, create],
    list: [/^GET \/api\/v2\/sandboxes$/, list],
    remove: [/^DELETE \/api\/v2\/sandboxes\/([\w-]+)$/, remove],
    describe: [RegExp(`^GET ${SESSION}$`), (call, id) => ({ json: describe(find(call, id, true)) })],
    renew: [RegExp(`^POST ${SESSION}/extend-timeout$`), extend],
    upload: [RegExp(`^POST ${SESSION}/fs/write$`), upload],
    run: [RegExp(`^POST ${SESSION}/cmd$`), run],
    feed: [RegExp(`^POST ${SESSION}/cmd/(\\w+)/stdin$`), feed],
    attach: [RegExp(`^GET ${SESSION}/cmd/(\\w+)/logs$`), logs],
  },
};
