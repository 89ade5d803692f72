import assert from "node:assert/strict";
import { test } from "node:test";
import { Template } from "e2b";
import { output, sandboxFor } from "./support.mjs";

test("a template from an image has its programs, and not the host's", async (t) => {
  const probe = "test -e /etc/profile && echo host || echo image"; // the tests' image has no such file
  const template = Template().fromImage(process.env.IMAGE).runCmd(`(${probe}) >/etc/built; chown user:user /etc/built`, { user: "root" });
  await Template.build(template.setStartCmd("touch started", "test -e started"), "from-image");
  const sandbox = await sandboxFor(t, "from-image");
  assert.equal(await output(sandbox, `${probe}; cat /etc/built; ls; whoami; pwd`), "image\nimage\nstarted\nuser\n/home/user");
  assert.equal((await sandbox.runCode("6 * 7")).text, "42");
  assert.equal(await output(await sandboxFor(t), probe), "host");
});
