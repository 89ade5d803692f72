// Modal's two gRPC services, on one port. It ignores idempotency keys, as the harder case.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { compileFunction } from "node:vm";
import { ServerError, Status, createServer } from "nice-grpc";
import { accountOf, applyFault } from "./accounts.mjs";
import { DOMAIN, Log, Machine, machines, newId, writeAt } from "./machines.mjs";

const FILE_TOOL = "/__modal/.bin/modal-sandbox-fs-tools";
// As in a container, so that the guest agent has to do without these.
const LIMITED = ["setpriv", "--bounding-set=-sys_admin,-net_admin,-sys_ptrace,-sys_resource"];
const [SUCCESS, FAILURE, TERMINATED] = [1, 2, 3];
// The names by which tests know the other providers' requests.
const NAMES = {
  sandboxCreate: "create",
  sandboxCreateV2: "create",
  sandboxTerminate: "remove",
  sandboxTerminateV2: "remove",
  sandboxListV2: "list",
  taskExecStart: "run",
  taskExecStdinWrite: "feed",
  taskExecStdioRead: "attach",
};
const STATUSES = { 402: Status.RESOURCE_EXHAUSTED, 429: Status.RESOURCE_EXHAUSTED };

/** The SDK has the services' definitions, but does not export them. */
function loadDefinitions() {
  const path = createRequire(import.meta.url).resolve("modal");
  const source = `${readFileSync(path)}
    return { ModalClientDefinition, TaskCommandRouterDefinition, RPCStatus, RPCRetryPolicy };`;
  return compileFunction(source, ["require", "module"])(createRequire(path), {});
}

const definitions = loadDefinitions();
let routerUrl;

function insist(condition, ...refusal) {
  if (!condition) throw new ServerError(...refusal);
}

function tokenFor(key) {
  const claims = JSON.stringify({ exp: Date.now() / 1000 + 3600, sub: key });
  return `e30.${Buffer.from(claims).toString("base64url")}.mock`;
}

function keyOf(metadata) {
  const claims = metadata.get("authorization")?.split(".")[1];
  if (claims) return JSON.parse(Buffer.from(claims, "base64url")).sub;
  return metadata.get("x-modal-token-secret");
}

function find({ sandboxId, taskId }, { account }) {
  const machine = machines.get(sandboxId ?? taskId);
  insist(machine?.account === account, Status.NOT_FOUND, "No such sandbox");
  insist(sandboxId || machine.isAlive, Status.FAILED_PRECONDITION, "The task has finished");
  return machine;
}

function commandOf(request, context) {
  const command = find(request, context).commands.get(request.execId);
  insist(command, Status.NOT_FOUND, "No such exec");
  return command;
}

/** The idle timeout runs while no command does. */
function setDeadline(machine) {
  const { timeoutSecs, idleTimeoutSecs = Infinity } = machine.request;
  const isBusy = [...machine.commands.values()].some((command) => command.code === null);
  const idle = isBusy ? Infinity : Date.now() + idleTimeoutSecs * 1000;
  if (machine.isAlive) machine.endAt(Math.min(machine.started + timeoutSecs * 1000, idle));
}

function named(account, name) {
  return account.machines.find((each) => each.isAlive && name && each.request.name === name);
}

async function create({ definition, tags }, { account }) {
  const ports = definition.openPorts.ports.map(({ port }) => port);
  const gpu = definition.resources.gpuConfig?.gpuType;
  const isBlocked = definition.networkAccess.networkAccessType === 2;
  insist(!named(account, definition.name), Status.ALREADY_EXISTS, "That name is taken");
  insist(!isBlocked || ports.length === 0, Status.INVALID_ARGUMENT, "Its network is blocked");
  insist(!gpu || /^(T4|A100|H100)$/.test(gpu), Status.INVALID_ARGUMENT, `There is no GPU ${gpu}`);
  const machine = await Machine.boot(account, {
    id: `sb-${newId(gpu ? 22 : 26)}`,
    labels: Object.fromEntries(tags.map((tag) => [tag.tagName, tag.tagValue])),
    request: definition,
    ports,
  });
  if (gpu) await machine.write("/dev/nvidiactl", "");
  setDeadline(machine);
  return { sandboxId: machine.id, taskId: machine.id };
}

function tagsOf(machine) {
  return Object.entries(machine.labels).map(([tagName, tagValue]) => ({ tagName, tagValue }));
}

/** The newest come first. */
function list({ tags, beforeTimestamp }, { account }) {
  const matches = (machine) => tags.every((tag) => machine.labels[tag.tagName] === tag.tagValue);
  const sandboxes = account.machines
    .map((each, place) => ({ id: each.id, createdAt: place + 1, machine: each }))
    .filter(({ machine }) => machine.isAlive && matches(machine))
    .filter(({ createdAt }) => createdAt < (beforeTimestamp || Infinity));
  return { sandboxes: sandboxes.reverse().slice(0, account.pageSize) };
}

/** Each of these methods has a duplicate for the second generation of sandboxes. */
const twins = {
  sandboxCreate: create,
  sandboxList: list,
  sandboxGetTaskId: (request, context) => ({ taskId: find(request, context).id }),
  sandboxTagsGet: (request, context) => ({ tags: tagsOf(find(request, context)) }),
  sandboxTerminate: async (request, context) => (await find(request, context).end()) ?? {},
  sandboxWait: (request, context) =>
    find(request, context).isAlive ? {} : { result: { status: TERMINATED } },
  sandboxGetFromName({ sandboxName }, { account }) {
    insist(named(account, sandboxName), Status.NOT_FOUND, "No such sandbox");
    return { sandboxId: named(account, sandboxName).id };
  },
  sandboxGetTunnels(request, context) {
    const { id, ports } = find(request, context);
    const tunnel = (port) => ({ containerPort: port, host: `${port}-${id}.${DOMAIN}`, port: 443 });
    return { tunnels: ports.map(tunnel) };
  },
};

const access = (_, { key }) => ({ url: routerUrl, jwt: tokenFor(key) });

const control = {
  ...twins,
  ...Object.fromEntries(Object.entries(twins).map(([name, method]) => [`${name}V2`, method])),
  authTokenGet: (_, { key }) => ({ token: tokenFor(key) }),
  appGetOrCreate: () => ({ appId: "ap-mock" }),
  environmentGetOrCreate: () => ({ metadata: { settings: { imageBuilderVersion: "2025.06" } } }),
  imageGetOrCreate({ image }) {
    const status = image.dockerfileCommands[0] === "FROM absent" ? FAILURE : SUCCESS;
    return { imageId: "im-mock", result: { status, exception: "No such image" } };
  },
  sandboxGetCommandRouterAccess: access,
  taskGetCommandRouterAccess: access,
};

function start({ execId, commandArgs: words, ...request }, context) {
  const machine = find(request, context);
  if (machine.commands.has(execId)) return {};
  if (words[0] === FILE_TOOL) words = ["sh", "-c", 'cat >"$0"', JSON.parse(words[1]).WriteFile.path];
  const command = machine.run(execId, [...LIMITED, ...words], { MODAL_IDENTITY_TOKEN: newId() });
  command.logs = [command.child.stdout, command.child.stderr].map((output) => {
    const log = new Log();
    output.on("data", (data) => log.add({ at: Date.now(), data })).on("end", () => log.add(null));
    return log;
  });
  setDeadline(machine);
  command.ended.then(() => setDeadline(machine));
  return {};
}

async function write(command, { offset, data = Buffer.alloc(0), eof }) {
  insist(offset <= command.written, Status.INVALID_ARGUMENT, "The offset is past the end");
  if (data.length > 0) await writeAt(command, offset, data);
  if (eof) command.child.stdin.end();
  return {};
}

async function* read(request, context) {
  const items = commandOf(request, context).logs[request.fileDescriptor][Symbol.asyncIterator]();
  const { promise: cut, reject } = Promise.withResolvers();
  cut.catch(() => {});
  const over = context.account.watch(find(request, context), () =>
    reject(new ServerError(Status.UNAVAILABLE, "The connection was dropped")),
  );
  let isMute = false;
  try {
    for (let skip = request.offset, next; !(next = await Promise.race([cut, items.next()])).done; ) {
      const data = next.value.data.subarray(skip);
      skip = Math.max(skip - next.value.data.length, 0);
      await context.account.halfTrip(next.value.at);
      isMute ||= context.account.isMute;
      if (data.length > 0 && !isMute) yield { data };
    }
  } finally {
    over();
  }
}

const router = {
  taskExecStart: start,
  taskExecStdinWrite: (request, context) => write(commandOf(request, context), request),
  taskExecStdioRead: read,
  taskExecWait: async (request, context) => ({ code: await commandOf(request, context).ended }),
  taskExecPoll: (request, context) => ({ code: commandOf(request, context).code ?? undefined }),
  taskExecStdinStatus(request, context) {
    const { written, child } = commandOf(request, context);
    return { numBytesWritten: written, closed: child.stdin.writableEnded };
  },
  async taskExecStdinWriteStream(requests, context) {
    let command, offset;
    for await (const { start, data, end } of requests) {
      if (start) [command, offset] = [commandOf(start, context), start.offset];
      await write(command, { offset, data, eof: end });
      offset += data?.length ?? 0;
    }
    return {};
  },
};

/** A throttled caller is always told how long to wait. */
function failureFor({ status, retryAfter = 0.1 }, { trailer }) {
  if (status === 429) {
    const { RPCStatus, RPCRetryPolicy } = definitions;
    const value = RPCRetryPolicy.encode({ retryAfterSecs: retryAfter }).finish();
    const details = [{ typeUrl: "type.modal.com/modal.client.RPCRetryPolicy", value }];
    const whole = RPCStatus.encode(RPCStatus.fromPartial({ details })).finish();
    trailer.set("grpc-status-details-bin", Buffer.from(whole));
  }
  return new ServerError(STATUSES[status] ?? Status.UNAVAILABLE, "as planned");
}

async function* withMishaps({ method, next, request, responseStream }, context) {
  const key = keyOf(context.metadata);
  const account = accountOf(key);
  insist(account, Status.UNAUTHENTICATED, `The token ${key} is not valid`);
  const name = method.path.replace(/.*\/(.)/, (_, first) => first.toLowerCase());
  let fault = await account.admit(NAMES[name] ?? name);
  // The SDK takes a throttled stream for a fault, so Modal presumably throttles none.
  if (fault?.status === 429 && (method.requestStream || responseStream)) fault = { status: 503 };
  if (fault?.status === "hang") await new Promise(() => {});
  const carryOut = () => next(request, { ...context, key, account });
  if (await applyFault(fault, async () => responseStream || carryOut().next()))
    throw failureFor(fault, context);
  const reply = yield* carryOut();
  await account.halfTrip();
  return reply;
}

export async function serveModal() {
  const server = createServer().use(withMishaps);
  for (const [definition, methods] of [
    [definitions.ModalClientDefinition, control],
    [definitions.TaskCommandRouterDefinition, router],
  ]) {
    const known = Object.entries(definition.methods).filter(([name]) => methods[name]);
    server.add({ ...definition, methods: Object.fromEntries(known) }, methods);
  }
  const port = await server.listen("127.0.0.1:0");
  routerUrl = `https://127.0.0.1:${port}`; // the SDK dials loopback in plain text
  return port;
}
