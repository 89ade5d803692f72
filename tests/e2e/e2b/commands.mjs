import assert from "node:assert/strict";
import { test } from "node:test";
import * as e2b from "e2b";
import { eventually, output, sandboxFor } from "./support.mjs";

test("output, exit codes, cwd and envs", async (t) => {
  const sandbox = await sandboxFor(t);
  assert.equal(await output(sandbox, "whoami; pwd -P; echo ~"), "user\n/home/user\n/home/user");
  assert.equal(await output(sandbox, "mkdir sub; echo $A$0 'it'\"'\"s", { envs: { A: "a b" } }), "a b/bin/bash it's");
  assert.equal(await output(sandbox, "pwd; echo $A", { cwd: "sub" }), "/home/user/sub");
  assert.equal((await sandbox.commands.run("printf 'a\r\nb\\033[1m\\r'; cat")).stdout, "a\r\nb\x1b[1m\r");
  assert.equal((await sandbox.commands.run("seq 1000000")).stdout.length, 6888896);
  const token = `ghp_${"a1B2c3".repeat(6)}`;
  assert.equal(await output(sandbox, `echo ${token}`), token);
  const failure = { name: "CommandExitError", exitCode: 3, stdout: "out\n", stderr: "err\n", message: "exit status 3" };
  await assert.rejects(sandbox.commands.run("echo out; echo err >&2; exit 3"), failure);
  await assert.rejects(sandbox.commands.run("true", { cwd: "/missing" }), e2b.InvalidArgumentError);
  await assert.rejects(sandbox.commands.run(`: ${"x".repeat(200_000)}`), /128 KiB/);
});

test("a command gets all of its own output, and no other's", async (t) => {
  const sandbox = await sandboxFor(t);
  assert.equal(await output(sandbox, "exec > >(sleep 0.02; sort); echo b; echo a"), "a\nb");
  await sandbox.commands.run("(until [ -e go ]; do sleep 0.01; done; echo late; echo late >&2; touch printed) &");
  await sandbox.files.write("go", "");
  await eventually(() => sandbox.files.exists("printed"));
  const { stdout, stderr } = await sandbox.commands.run("echo $E2B_SANDBOX_ID");
  assert.deepEqual([stdout, stderr], [`${sandbox.sandboxId}\n`, ""]);
  assert.match(await output(sandbox, "while echo chatter; do sleep 0.01; done &"), /^(chatter|$)/);
});

test("root", async (t) => {
  const sandbox = await sandboxFor(t), root = { user: "root" };
  assert.equal(await output(sandbox, "whoami; sudo whoami", root), "root\nroot");
  await sandbox.commands.run("echo 'export FROM_PROFILE=1' >>/etc/profile; mkdir /app; chown user:user /app", root);
  assert.equal(await output(sandbox, "touch /app/a; echo $FROM_PROFILE; sudo id -u"), "1\n0");
  const sleeper = await sandbox.commands.run("echo started; sleep 1234", { ...root, background: true });
  await eventually(() => sleeper.stdout);
  assert(await sleeper.kill());
  await eventually(async () => !(await output(sandbox, "cat /proc/*/cmdline | tr '\\0' ' ' | grep -c '[s]leep 123[4]' | tr -d 0")));
});

test("background, stdin, reconnecting and signals", async (t) => {
  const sandbox = await sandboxFor(t);
  const first = await sandbox.commands.run("echo $$; cat", { background: true, stdin: true });
  await eventually(() => first.stdout === `${first.pid}\n`);
  await first.disconnect();
  const [listed] = await sandbox.commands.list();
  assert.deepEqual([listed.pid, listed.args.at(-1)], [first.pid, "echo $$; cat"]);

  const [second, third] = [await sandbox.commands.connect(first.pid), await sandbox.commands.connect(first.pid)];
  await Promise.all(Array.from({ length: 20 }, () => sandbox.commands.sendStdin(first.pid, "é")));
  const input = sandbox.commands.streamInput(first.pid);
  for (const part of ["a", "b".repeat(3_000_000), "c"]) await input.send(part);
  await input.close();
  await sandbox.commands.closeStdin(first.pid);
  for (const handle of [second, third]) assert((await handle.wait()).stdout === `${"é".repeat(20)}a${"b".repeat(3_000_000)}c`);

  const sleeper = await sandbox.commands.run("sleep 100; :", { background: true });
  await assert.rejects(sleeper.sendStdin("a"), /no stdin/);
  assert(await sleeper.kill());
  await assert.rejects(sleeper.wait(), { exitCode: -1, message: "signal: killed" });
  assert.equal(await sandbox.commands.kill(sleeper.pid), false);
  await assert.rejects(sandbox.commands.connect(sleeper.pid), e2b.NotFoundError);
});

test("a timeout ends the command, and a daemon outlives one", async (t) => {
  const sandbox = await sandboxFor(t);
  await assert.rejects(sandbox.commands.run("sleep 100", { timeoutMs: 500 }), e2b.TimeoutError);
  await eventually(async () => (await sandbox.commands.list()).length === 0);
  await sandbox.commands.run("(until [ -e go ]; do echo waiting; sleep 0.01; done; touch done) &");
  await sandbox.files.write("go", "");
  await eventually(() => sandbox.files.exists("done"));
});

test("a terminal", async (t) => {
  const sandbox = await sandboxFor(t);
  let screen = "";
  const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData: (data) => (screen += Buffer.from(data)) });
  const type = (keys) => sandbox.pty.sendInput(terminal.pid, Buffer.from(keys));
  await type("stty size; echo $TERM $(command -v sudo)\r");
  await eventually(() => screen.includes("24 80\r\nxterm-256color /run/sandpit/sbin/sudo"));
  await sandbox.pty.resize(terminal.pid, { cols: 100, rows: 30 });
  await type("(stty size; exec sleep 100)\r");
  await eventually(() => screen.includes("30 100"));
  await type("\x03");
  await eventually(() => screen.includes("^C"));
  await type("exit 7\r");
  await assert.rejects(terminal.wait(), { exitCode: 7 });
});

test("git", async (t) => {
  const sandbox = await sandboxFor(t), { git } = sandbox;
  if (!(await output(sandbox, "command -v git || true"))) return t.skip("the image has no git");
  await git.init("repo", { initialBranch: "main" });
  await sandbox.files.write("repo/a", "1");
  assert.equal((await git.status("repo")).untrackedCount, 1);
  await git.add("repo");
  await git.commit("repo", "First", { authorName: "Test", authorEmail: "test@example.test" });
  await git.clone("/home/user/repo", { path: "copy" });
  await git.createBranch("copy", "fix");
  assert.deepEqual(await git.branches("copy"), { branches: ["fix", "main"], currentBranch: "fix" });
});
