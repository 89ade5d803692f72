// Serves a table of routes, with an account's delays and faults.
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { applyFault } from "./accounts.mjs";

export class Refusal extends Error {
  constructor(status, message, code = status) {
    super(message);
    Object.assign(this, { status, code });
  }
}

export function insist(condition, ...refusal) {
  if (!condition) throw new Refusal(...refusal);
}

/** A cut loses what was on its way, and leaves half of a message. */
async function stream(response, account, { type, machine, log, encode, closed }) {
  response.writeHead(200, { "content-type": type }).flushHeaders();
  const cut = () => response.write(encode(null).subarray(0, 7), () => response.destroy());
  const over = account.watch(machine, () => {
    over();
    response.isCut = true;
    cut();
  });
  response.on("close", () => (over(), closed?.()));
  const gone = new Promise((resolve) => response.on("close", resolve));
  for await (const { at, ...item } of log) {
    await account.halfTrip(at);
    if (response.isCut || response.destroyed) return;
    response.isMute ||= account.isMute;
    if (response.isMute) continue;
    await Promise.race([gone, new Promise((sent) => response.write(encode(item), sent))]);
  }
  if (!response.isMute && !response.isCut) response.end();
}

function send(response, { status = 200, headers = {}, json }) {
  response.writeHead(status, { ...(json && { "content-type": "application/json" }), ...headers });
  response.end(json && JSON.stringify(json));
}

async function answer(request, response, { routes, accountFor, describe }) {
  const url = new URL(request.url, "http://mock");
  const line = `${request.method} ${url.pathname}`;
  const [name, [pattern, handle] = []] =
    Object.entries(routes).find(([, [each]]) => each.test(line)) ?? [];
  insist(name, 404, `There is no ${line}`);
  const bytes = await buffer(request);
  const call = { headers: request.headers, query: url.searchParams, bytes };
  if (request.headers["content-type"] === "application/json" && bytes.length > 0)
    call.body = JSON.parse(bytes);
  const account = (call.account = accountFor(call, name));

  const carryOut = async () => handle(call, ...line.match(pattern).slice(1));
  const fault = await account.admit(name);
  const hasFailed = await applyFault(fault, async () => (await carryOut())?.closed?.());
  const reply = hasFailed ? undefined : await carryOut();
  await account.halfTrip();
  if (reply?.log) return stream(response, account, reply);
  if (!hasFailed) return send(response, reply ?? { status: 204 });
  if (fault.status === "drop") return response.destroy();
  if (fault.status === "hang") return;
  const headers = fault.retryAfter ? { "retry-after": fault.retryAfter } : {};
  const { status, message = "as planned" } = fault;
  send(response, { status, headers, json: describe(status, message) });
}

export function serve(api) {
  const server = createServer({ noDelay: true, keepAliveTimeout: 60e3 }, (request, response) =>
    answer(request, response, api).catch((error) => {
      if (!(error instanceof Refusal) && error.code !== "ECONNRESET") console.error(error);
      if (response.headersSent) return response.destroy();
      const json = api.describe(error.code, error.message);
      send(response, { status: error.status ?? 500, json });
    }),
  );
  return new Promise((resolve) => server.listen(0, "127.0.0.1", () => resolve(server)));
}
