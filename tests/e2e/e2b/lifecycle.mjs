import assert from "node:assert/strict";
import { test } from "node:test";
import { Sandbox } from "@e2b/code-interpreter";
import * as e2b from "e2b";
import { eventually, output, sandboxFor } from "./support.mjs";

const COUNTER = "i=0; while sleep 0.01; do echo $((i += 1)) >>count; done";
const idsOf = async (options) => (await Sandbox.list(options).nextItems()).map((each) => each.sandboxId);

test("create, connect, info and kill", async () => {
  const sandbox = await e2b.Sandbox.create({ metadata: { task: "a" }, envs: { WORD: "é $x" }, timeoutMs: 100_000 });
  const again = await e2b.Sandbox.connect(sandbox.sandboxId, { timeoutMs: 1000 });
  assert.equal(await output(again, 'echo "$WORD"'), "é $x");
  const info = await sandbox.getInfo();
  assert.deepEqual([info.state, info.templateId, info.metadata], ["running", "base", { task: "a" }]);
  assert(Math.abs(info.endAt - info.startedAt - 100_000) < 1000 && info.memoryMB === 2048);

  const running = await sandbox.commands.run("sleep 100", { background: true });
  assert.deepEqual([await sandbox.isRunning(), await sandbox.kill()], [true, true]);
  assert.deepEqual([await sandbox.isRunning(), await sandbox.kill()], [false, false]);
  await assert.rejects(running.wait(), e2b.SandboxNotRunningError);
  await assert.rejects(sandbox.commands.run("true"), e2b.SandboxNotRunningError);
  await assert.rejects(sandbox.files.read("a"), e2b.SandboxNotRunningError);
  await assert.rejects(e2b.Sandbox.connect(sandbox.sandboxId), e2b.SandboxNotFoundError);
});

test("list with filters and pages", async (t) => {
  const odd = { "a b&=": "é+%25/" }, ids = [];
  for (const metadata of [odd, odd, odd, { other: "1" }]) ids.push((await sandboxFor(t, { metadata })).sandboxId);
  await Sandbox.pause(ids[1]);
  const pages = Sandbox.list({ query: { metadata: odd }, limit: 2 });
  assert.deepEqual((await pages.nextItems()).map((each) => each.sandboxId), [ids[2], ids[1]]);
  await Sandbox.kill(ids[1]);
  assert.deepEqual([(await pages.nextItems()).map((each) => each.sandboxId), pages.hasNext], [[ids[0]], false]);
  await Sandbox.pause(ids[0]);
  assert.deepEqual(await idsOf({ query: { state: ["paused"] } }), [ids[0]]);
  assert.deepEqual(await idsOf({ order: "asc" }), [ids[0], ids[2], ids[3]]);
  assert.deepEqual(await idsOf({ query: { template: "base" } }), []);
  const { startedAt } = await Sandbox.getInfo(ids[3]);
  assert.deepEqual(await idsOf({ query: { startedAfter: startedAt } }), [ids[3]]);
});

test("a timeout kills or pauses, however busy the sandbox is", async (t) => {
  const killed = await sandboxFor(t);
  const paused = await sandboxFor(t, { lifecycle: { onTimeout: "pause", autoResume: true } });
  await paused.runCode("x = 42");
  const busy = await killed.commands.run(COUNTER, { background: true });
  await Promise.all([killed.setTimeout(1000), paused.setTimeout(1000)]);
  await assert.rejects(busy.wait(), e2b.SandboxNotRunningError);
  await eventually(async () => (await paused.getInfo()).state === "paused");
  assert.equal((await paused.runCode("x")).text, "42");
  assert.equal((await paused.getInfo()).state, "running");
  await assert.rejects(paused.setTimeout(1e12), /--max-lifetime/);
});

test("pause keeps memory and processes", async (t) => {
  const sandbox = await sandboxFor(t);
  await sandbox.runCode("x = 42");
  const counter = await sandbox.commands.run(COUNTER, { background: true });
  await counter.disconnect();
  assert.deepEqual([await sandbox.pause(), await sandbox.pause(), await sandbox.isRunning()], [true, false, false]);
  await assert.rejects(sandbox.commands.run("true"), e2b.SandboxNotRunningError);
  await sandbox.connect();
  assert.equal((await sandbox.runCode("x")).text, "42");
  assert.deepEqual((await sandbox.commands.list()).map((each) => each.pid), [counter.pid]);

  await sandbox.files.write("kept", "yes");
  await sandbox.pause({ mode: "filesystem" });
  await sandbox.connect();
  assert.deepEqual([await sandbox.commands.list(), await output(sandbox, "cat kept")], [[], "yes"]);
  assert.equal((await sandbox.runCode("x")).error.name, "NameError");
});

test("snapshots and forks have files, variables and envs", async (t) => {
  const parent = await sandboxFor(t, { envs: { WORD: "kept" } });
  await parent.runCode("x = 42; open('file', 'w').write('one'); open('/tmp/file', 'w').write('tmp')");
  const { snapshotId } = await parent.createSnapshot();
  const children = [...(await parent.fork({ count: 2 })), await Sandbox.create(snapshotId)];
  await parent.files.write("file", "two");
  for (const child of children) {
    assert.equal(await output(child, "cat file /tmp/file; echo $WORD $PWD"), "onetmpkept /home/user");
    if (process.env.KEEPS_VARIABLES) assert.equal((await child.runCode("x")).text, "42");
    assert.notEqual(child.trafficAccessToken, parent.trafficAccessToken);
    await child.kill();
  }
  assert.deepEqual((await parent.listSnapshots().nextItems()).map((each) => each.snapshotId), [snapshotId]);
  assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false]);
  await assert.rejects(Sandbox.create(snapshotId), /not found/);
});

test("metrics", async (t) => {
  const sandbox = await sandboxFor(t);
  await sandbox.runCode("held = b'x' * (100 << 20); open('file', 'wb').write(held[:20 << 20])");
  await eventually(async () => {
    const [{ memUsed, memTotal, diskUsed }] = await sandbox.getMetrics();
    return memUsed > 100 << 20 && memUsed < memTotal && diskUsed >= 20 << 20;
  });
  assert.deepEqual(await sandbox.getMetrics({ end: new Date(2020, 1) }), []);
});

test("a repeated create with one key makes one sandbox", async (t) => {
  const [first, second] = [await sandboxFor(t, { idempotencyKey: "a" }), await sandboxFor(t, { idempotencyKey: "a" })];
  assert.equal(first.sandboxId, second.sandboxId);
});

test("what is not supported is refused by name", async (t) => {
  const sandbox = await sandboxFor(t);
  for (const [attempt, name] of [
    [() => Sandbox.create({ volumeMounts: { "/data": "v" } }), /volumeMounts/],
    [() => Sandbox.create({ network: { maskRequestHost: "a" } }), /maskRequestHost/],
    [() => Sandbox.create({ network: { denyOut: ["192.0.2.1"] } }), /denyOut/],
    [() => Sandbox.create("desktop"), /'desktop' was not found/],
    [() => sandbox.createSnapshot({ mode: "filesystem" }), /memory/],
    [() => e2b.Volume.create("v"), /support POST \/volumes/],
    [() => e2b.Template.assignTags("a", "b"), /support POST \/templates\/tags/],
  ])
    await assert.rejects(attempt, name);
  assert.deepEqual(await idsOf(), [sandbox.sandboxId]);
});

test("another principal and a wrong key get nothing", async (t) => {
  const sandbox = await sandboxFor(t), other = { apiKey: process.env.OTHER_KEY };
  const { snapshotId } = await sandbox.createSnapshot();
  await assert.rejects(Sandbox.create({ apiKey: "e2b_00" }), e2b.AuthenticationError);
  await assert.rejects(Sandbox.connect(sandbox.sandboxId, other), e2b.SandboxNotFoundError);
  await assert.rejects(Sandbox.create(snapshotId, other), /not found/);
  assert.deepEqual([await Sandbox.kill(sandbox.sandboxId, other), await idsOf(other)], [false, []]);
  const { envdVersion } = await sandbox.getInfo();
  const forged = new Sandbox({ sandboxId: sandbox.sandboxId, envdVersion, envdAccessToken: "0".repeat(32) });
  await assert.rejects(forged.commands.run("true"), e2b.AuthenticationError);
  await assert.rejects(forged.files.read("/etc/hosts"), e2b.AuthenticationError);
  await assert.rejects(forged.runCode("1"), /401/);
  assert(await sandbox.isRunning());
});
