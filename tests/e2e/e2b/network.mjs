// The server allows the two hosts in ALLOWED.
import assert from "node:assert/strict";
import { test } from "node:test";
import { ALL_TRAFFIC, Sandbox } from "e2b";
import { output, sandboxFor } from "./support.mjs";

const hosts = process.env.ALLOWED.split(" ");
const reach = (sandbox) => Promise.all(hosts.map((host) => output(sandbox, `curl -sf http://${host}/ || true`)));

test("rules narrow the operator's, and never widen them", async (t) => {
  assert.deepEqual(await reach(await sandboxFor(t)), ["reached", "reached"]);
  assert.deepEqual(await reach(await sandboxFor(t, { allowInternetAccess: false })), ["", ""]);
  const sandbox = await sandboxFor(t, { network: { allowOut: [hosts[0]], denyOut: [ALL_TRAFFIC] } });
  assert.deepEqual(await reach(sandbox), ["reached", ""]);
  await sandbox.updateNetwork({ allowOut: [hosts[1]], denyOut: [ALL_TRAFFIC] });
  await assert.rejects(sandbox.updateNetwork({ allowOut: ["more.test"] }), /more\.test/);
  await assert.rejects(Sandbox.create({ network: { allowOut: ["more.test"] } }), /more\.test/);
  assert.deepEqual([await reach(sandbox), (await sandbox.getInfo()).network.allowOut], [["", "reached"], [hosts[1]]]);
  await sandbox.updateNetwork({});
  assert.deepEqual(await reach(sandbox), ["reached", "reached"]);
});

test("a blocked command's error says how this differs from E2B", async (t) => {
  const sandbox = await sandboxFor(t), advice = /no internet access.*--allow-host more\.test/s;
  await assert.rejects(sandbox.commands.run("curl -sf http://more.test/"), advice);
  assert.match((await sandbox.runCode("import urllib.request as r; r.urlopen('http://more.test/')")).error.value, advice);
});
