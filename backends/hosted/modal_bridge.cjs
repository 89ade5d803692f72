// Exposes the parts of Modal's SDK that sandpit needs over HTTP, on the listener at descriptor 3.
//
// A request is POST /VERB with a JSON body. The script's argument is the directory from which to
// resolve the SDK.
// When stdin closes, the server has gone, so the bridge terminates the sandboxes that it created.
"use strict";

const { randomUUID } = require("node:crypto");
const { once } = require("node:events");
const { createServer } = require("node:http");
const { createRequire } = require("node:module");
const { json } = require("node:stream/consumers");
const { setTimeout: sleep } = require("node:timers/promises");

/** @typedef {import("modal").ModalClient} Client */
/** @typedef {import("modal").Sandbox} Sandbox */
/** @typedef {import("node:http").ServerResponse} Response */

const SDK = "modal@0.11.2";
const APP = "sandpit";
const KEY_NAMES = ["MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET"];
// Without a limit, the SDK waits as long as Modal asks, which delays the backend fallback.
const MAX_THROTTLE_S = 20;
const KEEP_ALIVE_MS = 1000;
const SHUTDOWN_TIMEOUT_MS = 10000;
const LOCAL_SETUP = 428;
/** HTTP statuses, by gRPC code or error name. @type {Record<string, number>} */
const STATUSES = {
  ...{ 3: 400, 5: 404, 7: 401, 8: 429, 9: 400, 16: 401 },
  ...{ NotFoundError: 404, ResourceExhaustedError: 402, SandboxFilesystemError: 503 },
};

/** @type {Client | undefined} */
let client;
/** @type {Promise<import("modal").App> | undefined} */
let foundApp;
/** @type {Map<string, Sandbox>} */
const created = new Map();
/** The names of sandboxes that are being created. @type {Set<string>} */
const pending = new Set();
/** @type {Map<string, import("modal").ContainerProcess<string>>} */
const commands = new Map();

/** @param {number} status @param {string} message @returns {Error} */
function httpError(status, message) {
  return Object.assign(new Error(message), { status });
}

/** @returns {typeof import("modal")} */
function loadSdk() {
  const directory = process.argv[1];
  try {
    const sdk = createRequire(`${directory}/`)("modal");
    if (sdk.ModalClient) return sdk; // another package of this name is not Modal's SDK
  } catch (/** @type {any} */ error) {
    if (error.code !== "MODULE_NOT_FOUND") throw error;
  }
  const install = `npm install --prefix '${directory}' ${SDK}`;
  throw httpError(LOCAL_SETUP, `Modal's SDK is not installed. Run: ${install}`);
}

/** @returns {Client} */
function modal() {
  const ignore = () => {};
  client ??= new (loadSdk().ModalClient)({
    logger: { debug: ignore, info: ignore, warn: ignore, error: ignore },
    maxThrottleWaitSecs: MAX_THROTTLE_S,
  });
  const { tokenId, tokenSecret, oauthRefreshToken } = client.profile;
  if (oauthRefreshToken || (tokenId && tokenSecret)) return client;
  throw httpError(
    LOCAL_SETUP,
    `${KEY_NAMES[tokenId ? 1 : 0]} is not set. Put ${KEY_NAMES.join(" and ")} in the server's ` +
      "environment, or run `modal token new`.",
  );
}

/** @returns {Promise<import("modal").App>} */
function findApp() {
  foundApp ??= modal().apps.fromName(APP, { createIfMissing: true });
  foundApp.catch(() => (foundApp = undefined));
  return foundApp;
}

/** @param {string} id @returns {Promise<Sandbox>} */
async function find(id) {
  return created.get(id) ?? modal().sandboxes.fromId(id);
}

/** Goes by name, as a sandbox that is waiting for a GPU has no handle yet. @param {string} name */
async function abandon(name) {
  await (await modal().sandboxes.fromName(APP, name)).terminate();
}

/**
 * The SDK retries a create whose reply was lost. A unique name keeps that from making a duplicate.
 * @param {{image: string, parameters: import("modal").SandboxCreateParams, slowMs: number}} body
 * @param {Response} response
 */
async function create({ image: tag, parameters, slowMs }, response) {
  const [app, name, until] = [await findApp(), randomUUID(), Date.now() + slowMs];
  const timer = setInterval(() => Date.now() < until && response.writeProcessing(), KEEP_ALIVE_MS);
  response.on("close", () => {
    clearInterval(timer);
    if (!response.writableEnded) abandon(name).catch(() => {});
  });
  const image = await modal().images.fromRegistry(tag).build(app);
  if (response.destroyed) return {};
  pending.add(name);
  try {
    const sandbox = await modal()
      .sandboxes.create(app, image, { ...parameters, name })
      .catch((error) => {
        if (error.name !== "AlreadyExistsError") throw error;
        return modal().sandboxes.fromName(APP, name);
      });
    const ports = parameters.encryptedPorts;
    const tunnels = ports && (await sandbox.tunnels());
    if (response.destroyed) await sandbox.terminate();
    else created.set(sandbox.sandboxId, sandbox);
    return { id: sandbox.sandboxId, urls: tunnels && ports.map((port) => tunnels[port].url) };
  } finally {
    pending.delete(name);
  }
}

/** Streams one line of JSON for each event.
 * @param {{id: string, command: string[]}} body @param {Response} response */
async function run({ id, command }, response) {
  const [started, running] = [randomUUID(), await (await find(id)).exec(command)];
  const closed = new AbortController();
  /** @param {object} event */
  const emit = async (event) => {
    if (!response.write(`${JSON.stringify(event)}\n`)) await once(response, "drain", closed);
  };
  /** @param {"stdout" | "stderr"} name */
  const pass = (name) =>
    running[name].pipeTo(new WritableStream({ write: (text) => emit({ [name]: text }) }), closed);

  commands.set(started, running);
  response.on("close", () => (commands.delete(started), closed.abort()));
  await emit({ started });
  await pass("stdout");
  await pass("stderr");
  return {};
}

/** @param {{commandId: string, text: string}} body */
async function feed({ commandId, text }) {
  const running = commands.get(commandId);
  if (!running) throw httpError(404, "That command is over");
  await running.stdin.writeText(text).catch((error) => {
    throw httpError(410, error.message); // the SDK accepts no more writes after a failure
  });
  return {};
}

/** @type {Record<string, (body: any, response: Response) => Promise<object | void>>} */
const verbs = {
  create,
  run,
  feed,
  async upload({ id, path, data }) {
    await (await find(id)).filesystem.writeBytes(Buffer.from(data, "base64"), path);
  },
  async check({ id }) {
    if ((await (await find(id)).poll()) !== null) throw httpError(404, "It has finished");
  },
  async list({ tags }) {
    const found = [];
    for await (const each of modal().sandboxes.list({ appId: (await findApp()).appId, tags }))
      found.push([each.sandboxId, await each.getTags()]);
    return Object.fromEntries(found);
  },
  async remove({ id }) {
    const sandbox = await find(id);
    created.delete(id);
    await sandbox.terminate();
    sandbox.detach();
  },
};

/** @param {any} error @param {Response} response */
function fail(error, response) {
  const { tokenId, tokenSecret, oauthRefreshToken, oauthClientSecret } = client?.profile ?? {};
  let message = String(error.details ?? error.message);
  for (const key of [tokenId, tokenSecret, oauthRefreshToken, oauthClientSecret])
    if (key) message = message.replaceAll(key, "[key]");
  const fallback = typeof error.code === "number" ? 503 : 400;
  const status = error.status ?? STATUSES[error.code ?? error.name] ?? fallback;
  if (response.headersSent) response.destroy();
  else response.writeHead(status).end(JSON.stringify({ message }));
}

async function shutDown() {
  /** @type {Promise<unknown>[]} */
  const ending = [...created.values()].map((sandbox) => sandbox.terminate());
  ending.push(...[...pending].map(abandon));
  await Promise.race([Promise.allSettled(ending), sleep(SHUTDOWN_TIMEOUT_MS)]);
  process.exit(0);
}

for (const name of KEY_NAMES)
  process.env[name] = process.env[name]?.replace(/^[\s"']+|[\s"']+$/g, "") ?? "";
process.stdin.on("close", shutDown).resume();
createServer({ keepAliveTimeout: 0 }, async (request, response) => {
  try {
    const reply = await verbs[request.url?.slice(1) ?? ""](await json(request), response);
    response.end(JSON.stringify(reply ?? {}));
  } catch (error) {
    fail(error, response);
  }
}).listen({ fd: 3 });
