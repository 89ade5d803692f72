// Shows that a mock is faithful: the provider's own SDK does there what sandpit relies on.
//
//   node official_sdks.mjs e2b|vercel|modal
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

const { env } = process;
const labels = { kind: "check" };
const ECHO = "#!/bin/sh\nexec sed -u 's/^/got /'\n";

async function until(condition) {
  while (!condition()) await sleep(10);
}

function cutStreams(key) {
  return fetch(`${env.TEST_PROVIDERS}/${key}`, { method: "POST", body: '{"cut": true}' });
}

async function e2b() {
  const { Sandbox, AuthenticationError } = await import("e2b");
  await assert.rejects(Sandbox.create({ apiKey: `e2b_${"0".repeat(40)}` }), AuthenticationError);
  const box = await Sandbox.create({ metadata: labels, allowInternetAccess: false });
  await box.files.write("/tmp/echo", ECHO, { user: "root" });

  let output = "";
  const listening = { user: "root", timeoutMs: 0, onStdout: (text) => (output += text) };
  const options = { ...listening, background: true, stdin: true };
  const { pid } = await box.commands.run("sh /tmp/echo", options);
  await box.commands.sendStdin(pid, "one\n");
  await until(() => output === "got one\n");
  await assert.rejects(box.commands.run("exit 3", { user: "root" }), { exitCode: 3 });

  await box.setTimeout(60e3);
  assert.ok(Math.abs((await box.getInfo()).endAt - Date.now() - 60e3) < 30e3);
  await box.pause();
  const [listed] = await Sandbox.list({ query: { metadata: labels } }).nextItems();
  assert.deepEqual([listed.sandboxId, listed.state], [box.sandboxId, "paused"]);
  const again = await Sandbox.connect(box.sandboxId);
  await again.commands.connect(pid, listening);
  await again.commands.sendStdin(pid, "two\n");
  await until(() => output === "got one\ngot two\n");
  await again.kill();
  await assert.rejects(again.getInfo(), /not found/i);
}

async function vercel() {
  const { Sandbox } = await import("@vercel/sandbox");
  const account = {
    token: env.VERCEL_TOKEN,
    teamId: env.VERCEL_TEAM_ID,
    projectId: env.VERCEL_PROJECT_ID,
    fetch: (url, options) =>
      fetch(String(url).replace(/^https:\/\/[^/]+\/api/, env.SANDPIT_VERCEL_URL), options),
  };
  await assert.rejects(Sandbox.create({ ...account, token: "wrong" }), /403/);
  const settings = { timeout: 60e3, persistent: false, networkPolicy: "deny-all", ports: [3000] };
  const box = await Sandbox.create({ ...account, ...settings, tags: labels });
  assert.match(box.domain(3000), /^https:\/\/3000-/);
  await box.writeFiles([{ path: "/tmp/echo", content: Buffer.from(ECHO), mode: 0o755 }]);

  const command = await box.runCommand({ cmd: "/tmp/echo", detached: true, stdin: true });
  const logs = command.logs();
  await command.writeStdin("one\n");
  assert.equal((await logs.next()).value.data, "got one\n");
  await cutStreams(account.token);
  await command.writeStdin("two\n");
  assert.equal((await logs.next()).value.data, "got two\n");

  await box.extendTimeout(5000);
  const listed = async () => (await Sandbox.list({ ...account, tags: labels })).sandboxes;
  assert.equal((await listed())[0].name, box.name);
  await box.delete();
  assert.deepEqual(await listed(), []);
}

async function modal() {
  const { ModalClient } = await import("modal");
  const wrong = new ModalClient({ tokenId: "a", tokenSecret: "b" });
  await assert.rejects(wrong.apps.fromName("check"), /UNAUTHENTICATED/);
  const client = new ModalClient({ logLevel: "error" });
  const app = await client.apps.fromName("check", { createIfMissing: true });
  for (const gpu of [undefined, "T4"]) {
    const image = client.images.fromRegistry("any");
    const box = await client.sandboxes.create(app, image, { gpu, tags: labels, blockNetwork: true });
    await box.filesystem.writeText(ECHO, "/tmp/echo");

    const command = await box.exec(["sh", "/tmp/echo"]);
    const output = command.stdout.getReader();
    for (const word of ["one", "two"]) {
      await command.stdin.writeText(`${word}\n`);
      assert.equal((await output.read()).value, `got ${word}\n`);
      await cutStreams(env.MODAL_TOKEN_SECRET);
    }
    await command.stdin.close();
    assert.equal(await command.wait(), 0);

    const listed = client.sandboxes.list({ appId: app.appId, tags: labels });
    assert.deepEqual(await (await listed.next()).value.getTags(), labels);
    await box.terminate();
    assert.notEqual(await box.poll(), null);
  }
}

// An SDK that is not told of a mock would dial the real service.
for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL", "SANDPIT_VERCEL_URL", "MODAL_SERVER_URL"])
  assert.match(env[name], /^http:\/\/127\.0\.0\.1:/);
await { e2b, vercel, modal }[process.argv[2]]();
console.log("faithful");
process.exit();
