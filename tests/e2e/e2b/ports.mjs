import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { eventually, fetchFrom, requestTo, sandboxFor } from "./support.mjs";

async function serving(t, options) {
  const sandbox = await sandboxFor(t, options);
  await sandbox.files.write("server.py", readFileSync(new URL("echo_server.py", import.meta.url), "utf8"));
  const server = await sandbox.commands.run("python3 server.py", { background: true });
  await eventually(() => server.stdout);
  await server.disconnect();
  return [sandbox, sandbox.getHost(8000)];
}

test("requests reach the server inside as they were sent", async (t) => {
  const [sandbox, host] = await serving(t), body = randomBytes(20 << 20);
  const reply = await fetchFrom(host, "/mcp%2F?a=b+c%26", { method: "POST", body, headers: { "X-Sent": "1" } });
  assert.deepEqual([reply.statusCode, reply.headers["x-seen"]], [201, "POST /mcp%2F?a=b+c%26 1"]);
  assert.deepEqual([reply.body.equals(body), reply.headers["set-cookie"]], [true, ["a=1", "b=2"]]);
  const chunked = { method: "POST", body: "abc", headers: { "Transfer-Encoding": "chunked" } };
  assert.equal(`${(await fetchFrom(host, "/healthz", chunked)).body}${(await fetchFrom(host, "/chunked")).body}`, "abcabc");
  assert.equal((await fetchFrom(host, "/cached")).statusCode, 304);
  await assert.rejects(fetchFrom(host, "/cut"));
  assert.match(`${(await fetchFrom(sandbox.getHost(8001), "/")).body}`, /502.*port is not open/);
  assert.equal((await fetchFrom(host.replace(/\.\w+/, ".guessed"), "/")).statusCode, 502);
});

test("an upgraded connection carries bytes both ways, until the sandbox ends", async (t) => {
  const [sandbox, host] = await serving(t), sent = randomBytes(8 << 20);
  const open = () => once(requestTo(host, "/", { headers: { Connection: "Upgrade", Upgrade: "websocket" } }).end(), "upgrade");
  (await open())[1].destroy();
  const [, socket, head] = await open(), parts = [head];
  socket.on("data", (part) => parts.push(part)).write(sent);
  await eventually(() => parts.reduce((sum, part) => sum + part.length, 0) === sent.length + 2);
  assert(Buffer.concat(parts).subarray(2).equals(sent));
  await Promise.all([once(socket, "end"), sandbox.kill()]);
});

test("a sandbox without public traffic needs its token", async (t) => {
  const [sandbox, host] = await serving(t, { network: { allowPublicTraffic: false } });
  const headers = { "E2B-Traffic-Access-Token": sandbox.trafficAccessToken };
  assert.deepEqual([(await fetchFrom(host, "/")).statusCode, (await fetchFrom(host, "/", { headers })).statusCode], [403, 201]);
});
