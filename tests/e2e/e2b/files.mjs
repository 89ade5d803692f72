import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { test } from "node:test";
import * as e2b from "e2b";
import { eventually, output, sandboxFor } from "./support.mjs";

const hashOf = (bytes) => createHash("md5").update(bytes).digest("hex");

test("bytes are exact in every form of upload", async (t) => {
  const sandbox = await sandboxFor(t), { files } = sandbox;
  const tricky = Buffer.from("\r\n--\r\n------formdata-undici-0\r\n\0\ufeff\r");
  for (const bytes of [Buffer.alloc(0), tricky, randomBytes(5_000_001), Buffer.alloc(3_000_000, "\r\n-")])
    for (const options of [{}, { useOctetStream: true }, { gzip: true }]) {
      const written = await files.write("deep/a \"é\"+%20.bin", new Blob([bytes]), options);
      assert.equal(written.path, "/home/user/deep/a \"é\"+%20.bin");
      assert.equal(hashOf(await files.read(written.path, { format: "bytes" })), hashOf(bytes));
    }
  const many = Array.from({ length: 300 }, (_, index) => ({ path: `many/${index % 7}/${index}`, data: "x".repeat(index % 3 ? index * 50 : 0) }));
  assert.equal((await files.write(many)).length, many.length);
  assert.deepEqual(await Promise.all(many.map(({ path }) => files.read(path))), many.map(({ data }) => data));
});

test("a stream past the limit of a request", async (t) => {
  const { files } = await sandboxFor(t), part = randomBytes(1 << 20);
  const sent = createHash("md5"), received = createHash("md5");
  async function* parts(count, error) {
    for (let i = 0; i < count; i++) yield (sent.update(part), part);
    if (error) throw error;
  }
  await files.write("large", ReadableStream.from(parts(140)));
  const expected = sent.copy().digest("hex");
  for (const path of ["large", "new"]) await assert.rejects(files.write(path, ReadableStream.from(parts(5, new Error("cut")))));
  for await (const bytes of await files.read("large", { format: "stream" })) received.update(bytes);
  assert.equal(received.digest("hex"), expected);
  await eventually(async () => !(await files.exists("new")));
});

test("list, stat, move and remove", async (t) => {
  const sandbox = await sandboxFor(t), { files } = sandbox;
  assert.deepEqual([await files.makeDir("a/b"), await files.makeDir("a/b")], [true, false]);
  await sandbox.commands.run("echo old >a/b/run; chmod 750 a/b/run; ln -s b/run a/link; ln a/b/run hard");
  await files.write("a/link", "hello");
  assert.equal(await files.read("~/hard"), "hello");
  const names = async (depth) => (await files.list("a", { depth })).map((each) => `${each.type} ${each.name}`);
  assert.deepEqual([await names(1), await names(2)], [["dir b", "symlink link"], ["dir b", "file run", "symlink link"]]);
  const { size, mode, permissions, owner, modifiedTime } = await files.getInfo("a/b/run");
  assert.deepEqual([size, mode, permissions, owner], [5, 0o750, "-rwxr-x---", "user"]);
  assert(Math.abs(Date.now() - modifiedTime) < 120_000);
  assert.equal((await files.getInfo("a/link")).symlinkTarget, "/home/user/a/b/run");

  assert.equal((await files.rename("a", "/tmp/new/place")).path, "/tmp/new/place");
  assert.deepEqual([await files.exists("a"), await files.read("/tmp/new/place/link")], [false, "hello"]);
  await files.remove("/tmp/new");
  await files.remove("/tmp/new");
  for (const method of ["read", "getInfo", "list", "watchDir"]) await assert.rejects(files[method]("/tmp/new"), e2b.NotFoundError);
  for (const attempt of [files.read("/tmp"), files.write("/tmp", "a"), files.list("hard"), files.makeDir("hard"), files.remove("")].map((each) => each.catch((error) => error)))
    assert((await attempt) instanceof e2b.InvalidArgumentError, await attempt);
  assert.match(await files.read("/proc/self/status"), /^Name:/);
});

test("files outside the home, and as root", async (t) => {
  const sandbox = await sandboxFor(t);
  await sandbox.files.write([{ path: "first", data: "1" }, { path: "/usr/local/app/conf", data: "2" }, { path: "last", data: "3" }]);
  await sandbox.files.write("/etc/by-root", "4", { user: "root" });
  assert.equal(await output(sandbox, "echo 5 >>/usr/local/app/conf; cat first last /etc/by-root /usr/local/app/conf"), "13425");
  await assert.rejects(sandbox.files.read("first", { user: "stranger" }), /stranger/);
});

test("watching", async (t) => {
  const sandbox = await sandboxFor(t), seen = new Set();
  await sandbox.files.write("src/old", "1");
  const watch = await sandbox.files.watchDir("src", ({ type, name }) => seen.add(`${type} ${name}`), { recursive: true });
  await sandbox.files.write("src/old", "2");
  await sandbox.commands.run("cd src; mkdir -p a/b; touch a/b/deep; chmod +x old; mv old new; rm new");
  await eventually(() => seen.has("remove new"));
  for (const event of ["write old", "create a/b/deep", "chmod old", "rename old", "create new"]) assert(seen.has(event), event);
  await watch.stop();
  await eventually(async () => !(await output(sandbox, "cat /proc/*/cmdline | tr -d '\\0' | grep -c '\"[w]atch\"' | tr -d 0")));
});

test("signed URLs", async (t) => {
  const [, sandbox] = [await sandboxFor(t), await sandboxFor(t)], body = new FormData();
  body.append("file", new Blob(["signed"]), "ignored");
  assert((await fetch(await sandbox.uploadUrl("a b"), { method: "POST", body })).ok);
  const url = await sandbox.downloadUrl("a b", { useSignatureExpiration: 100 });
  assert.equal(await (await fetch(url)).text(), "signed");
  const expired = await sandbox.downloadUrl("a b", { useSignatureExpiration: -10 });
  for (const wrong of [url.replace("a+b", "other"), url.replace(/expiration=\d/, "expiration=9"), url.split("&")[0], expired])
    assert.equal((await fetch(wrong)).status, 401);
  assert.equal((await fetch(url, { method: "POST", body })).status, 401);
});
