// e2b_sdk.mjs PLAIN_URL: each line of input names a piece of work. The answer is the seconds that it took.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { Sandbox } = createRequire(new URL("../e2e/e2b/", import.meta.url))("@e2b/code-interpreter");
const plainUrl = process.argv[2];
const content = new Blob([randomBytes(100_000_000)]);
const cleanups = [];
let calls = 0;

async function mcp(name, args) {
  const response = await fetch(`${process.env.E2B_API_URL}/mcp`, {
    method: "POST",
    headers: {
      authorization: `Bearer ${process.env.E2B_API_KEY}`,
      "content-type": "application/json",
      accept: "application/json",
    },
    body: JSON.stringify({ jsonrpc: "2.0", id: ++calls, method: "tools/call", params: { name, arguments: args } }),
  });
  return (await response.json()).result._meta["sandpit/result"];
}

const own = await Sandbox.create({ timeoutMs: 3_600_000 });
const { sandbox_id: ownId } = await mcp("create_sandbox", {});
const hundredTimes = (work) => Promise.all(Array.from({ length: 100 }, work));

const works = {
  async command(sandbox = own) {
    assert.equal((await sandbox.commands.run("echo ok")).stdout, "ok\n");
  },
  async commandByMcp(id = ownId, code = "echo ok") {
    assert.equal((await mcp("run_code", { sandbox_id: id, language: "bash", code })).stdout, "ok\n");
  },
  loginShellByMcp: () => works.commandByMcp(ownId, "bash -l -c 'echo ok'"), // what the SDK asks for
  async create() {
    const sandbox = await Sandbox.create();
    cleanups.push(() => sandbox.kill());
    await works.command(sandbox);
  },
  async createByMcp() {
    const { sandbox_id: id } = await mcp("create_sandbox", {});
    cleanups.push(() => mcp("kill", { sandbox_id: id, delete_files: true }));
    await works.commandByMcp(id);
  },
  createMany: () => hundredTimes(works.create),
  createManyByMcp: () => hundredTimes(works.createByMcp),
  cell: async () => assert.equal((await own.runCode("1 + 1")).text, "2"),
  cellByMcp: async () => assert.equal((await mcp("run_code", { sandbox_id: ownId, code: "1 + 1" })).result, "2"),
  upload: () => own.files.write("large", content),
  uploadPlainly: async () => assert.ok((await fetch(plainUrl, { method: "POST", body: content })).ok),
  download: async () => assert.equal((await own.files.read("large", { format: "bytes" })).length, content.size),
  downloadPlainly: async () => assert.equal((await (await fetch(plainUrl)).arrayBuffer()).byteLength, content.size),
};

for await (const name of createInterface(process.stdin)) {
  const start = performance.now();
  await works[name]();
  const seconds = (performance.now() - start) / 1000;
  await Promise.all(cleanups.splice(0).map((cleanUp) => cleanUp()));
  console.log(seconds);
}
process.exit();
