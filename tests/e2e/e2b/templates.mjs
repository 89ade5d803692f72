import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { after, test } from "node:test";
import { BuildError, Sandbox, Template, waitForFile } from "e2b";
import { output, sandboxFor } from "./support.mjs";

const fileContextPath = mkdtempSync(`${tmpdir()}/context-`);
mkdirSync(`${fileContextPath}/src/lib`, { recursive: true });
for (const [name, content] of Object.entries({ "src/.hidden": "", "src/lib/large": randomBytes(3 << 20), "a.txt": "a", "b.txt": "b", tool: "echo tool" }))
  writeFileSync(`${fileContextPath}/${name}`, content);
after(() => rmSync(fileContextPath, { recursive: true }));
const base = () => Template({ fileContextPath }).fromBaseImage();

test("a template's steps, and its start command in each sandbox", async (t) => {
  const lines = [];
  const template = base()
    .setWorkdir("/app")
    .copy("src", "code")
    .copy("*.txt", "texts/")
    .copy("tool", "/usr/local/bin/tool", { mode: 0o755, user: "root" })
    .setEnvs({ MODE: 'a "b" $(c)', PATH: "/app/bin:$PATH" })
    .runCmd("echo built in $PWD as $(whoami); echo $MODE >mode")
    .runCmd("whoami >/etc/builder", { user: "root" })
    .setStartCmd("echo $WORD >/dev/shm/new; mv /dev/shm/new /dev/shm/started; sleep 1000", waitForFile("/dev/shm/started"));
  assert.equal(await Template.exists("app"), false);
  await Template.build(template, "app", { tags: ["v1"], memoryMB: 512, onBuildLogs: ({ message }) => lines.push(message) });
  assert(lines.includes("built in /app as user") && (await Template.exists("app")), lines.join("\n"));
  assert.deepEqual(await Sandbox.list().nextItems(), []);

  for (const name of ["app", "app:v1"]) {
    const sandbox = await sandboxFor(t, name, { envs: { WORD: name } });
    const facts = await output(sandbox, "cat /dev/shm/started mode /etc/builder texts/*; tool; ls -A code; wc -c <code/lib/large");
    assert.equal(facts, `${name}\na "b" $(c)\nroot\nabtool\n.hidden\nlib\n3145728`);
    assert.match(await output(sandbox, "echo $PATH"), /\/app\/bin:.*\/usr\/bin/);
    assert.deepEqual([await sandbox.files.read("texts/a.txt"), (await sandbox.getInfo()).memoryMB], ["a", 512]);
    assert.equal(await (await sandbox.fork())[0].files.read("/dev/shm/started"), `${name}\n`);
  }

  await Template.build(Template().fromTemplate("app").setUser("root").runCmd("touch more"), "derived");
  assert.equal(await output(await sandboxFor(t, "derived"), "whoami; ls more mode /dev/shm/started"), "root\n/dev/shm/started\nmode\nmore");
});

test("a template has /tmp, and nothing that its start command wrote", async (t) => {
  const start = "cat /tmp/built >>/tmp/log; touch /tmp/ready";
  await Template.build(base().runCmd("echo once >/tmp/built").setStartCmd(start, waitForFile("/tmp/ready")), "clean");
  assert.equal(await output(await sandboxFor(t, "clean"), "cat /tmp/log; ls -A /tmp"), "once\nbuilt\nlog\nready");
});

test("a failed build names its cause, and keeps the earlier template", async (t) => {
  await Template.build(base().runCmd("touch first"), "kept");
  for (const [template, cause] of [
    [base().runCmd("echo the reason >&2; exit 3"), /status 3.*the reason/s],
    [base().setStartCmd("echo no port; exit 1", "false"), /start command.*no port/s],
    [Template().fromImage("absent.test/image"), /absent\.test/],
    [Template().fromImage("a.test/b", { username: "a", password: "b" }), /fromImageRegistry/],
  ])
    await assert.rejects(Template.build(template, "kept"), (error) => error instanceof BuildError && cause.test(error.message));
  assert(await (await sandboxFor(t, "kept")).files.exists("first"));
});
