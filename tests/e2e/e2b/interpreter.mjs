import assert from "node:assert/strict";
import { test } from "node:test";
import * as e2b from "e2b";
import { eventually, output, sandboxFor } from "./support.mjs";

test("cells keep variables, and stream their logs", async (t) => {
  const sandbox = await sandboxFor(t, { envs: { A: "1" } });
  const first = await sandbox.runCode("import os, sys, time\nprint('é', os.getcwd()); print('no', file=sys.stderr); x = 'text'; x");
  assert.deepEqual([first.logs, first.text, first.executionCount], [{ stdout: ["é /home/user\n"], stderr: ["no\n"] }, "text", 1]);
  const waits = "print('dots', end='')\nwhile not os.path.exists('go'): time.sleep(0.01)\nos.environ['A'] + os.environ['B']";
  const second = await sandbox.runCode(waits, { envs: { B: "2" }, onStdout: () => sandbox.files.write("go", "") });
  assert.deepEqual([second.text, second.executionCount], ["12", 2]);
  const { error } = await sandbox.runCode("os.environ['B']");
  assert.deepEqual([error.name, error.value], ["KeyError", "'B'"]);
  assert.match(error.traceback, /os\.environ\['B'\]/);
  assert.deepEqual((await sandbox.runCode("{'a': [1, None]}")).results[0].json, { a: [1, null] });
  assert.equal((await sandbox.runCode("print('y' * 3_000_000)")).logs.stdout.join("").length, 3_000_001);
  assert.match((await sandbox.runCode("os.abort()")).error.value, /crashed/);
});

test("a cell says when variables were undone", async (t) => {
  const sandbox = await sandboxFor(t);
  assert.deepEqual((await sandbox.runCode("import os, sys; x = 1")).logs.stderr, []);
  assert.match((await sandbox.runCode("x = 2; os._exit(0)")).logs.stderr.join(""), /variables were (rolled back|lost)/);
  const { error, logs } = await sandbox.runCode("raise SystemExit(3)");
  assert.deepEqual([error.name, error.value, logs.stderr], ["SystemExit", "3", []]);
});

test("R's plots are results", async (t) => {
  const sandbox = await sandboxFor(t);
  if (!(await output(sandbox, "command -v Rscript || true"))) return t.skip("no R");
  const { results } = await sandbox.runCode("plot(1:3)", { language: "r" });
  assert.deepEqual(results.map((each) => Buffer.from(each.png, "base64").toString("latin1", 1, 4)), ["PNG"]);
});

test("rich results", async (t) => {
  const sandbox = await sandboxFor(t);
  const shown = await sandbox.runCode("class Page:\n  def _repr_html_(self): return '<b>a</b>'\ndisplay(Page()); 5");
  assert.deepEqual(shown.results.map((each) => [each.isMainResult, each.html]), [[false, "<b>a</b>"], [true, undefined]]);
  if ((await sandbox.runCode("import pandas as pd, matplotlib.pyplot as plt")).error) return t.skip("no pandas or matplotlib");
  const [table] = (await sandbox.runCode("pd.DataFrame({'a': [1, None], 2: pd.to_datetime(['2027-01-02', None])})")).results;
  assert.deepEqual(table.data, { a: [1, null], 2: ["2027-01-02T00:00:00", null] });
  assert.match(table.html, /<table/);
  const { results } = await sandbox.runCode("plt.plot([1, 2]); plt.show()");
  assert.deepEqual(results.map((each) => Buffer.from(each.png, "base64").toString("latin1", 1, 4)), ["PNG"]);
});

test("contexts are separate interpreters", async (t) => {
  const sandbox = await sandboxFor(t), context = await sandbox.createCodeContext({ cwd: "/tmp" });
  await sandbox.runCode("x = 1");
  assert.equal((await sandbox.runCode("x", { context })).error.name, "NameError");
  const slow = sandbox.runCode("import os\nx = 2\nwhile not os.path.exists('go'): pass\nos.getcwd()", { context });
  assert.equal((await sandbox.runCode("open('/tmp/go', 'w'); x")).text, "1");
  assert.equal((await slow).text, "/tmp");
  assert.deepEqual((await sandbox.listCodeContexts()).map((each) => each.id), ["python", context.id]);

  const began = Promise.withResolvers();
  const endless = sandbox.runCode("print()\nwhile True: pass", { context, onStdout: began.resolve });
  await began.promise;
  for (const id of [context.id, "python"]) {
    await sandbox.restartCodeContext(id);
    assert.equal((await sandbox.runCode("x", { context: { id } })).error.name, "NameError");
  }
  assert((await endless).error);
  await sandbox.removeCodeContext(context);
  await assert.rejects(sandbox.runCode("1", { context }), e2b.NotFoundError);
  await assert.rejects(sandbox.createCodeContext({ cwd: "/missing" }), /not a directory/);
});

test("each language", async (t) => {
  const sandbox = await sandboxFor(t);
  for (const [language, program, ...cells] of [
    ["bash", "bash", "x=6; cd /tmp", "[ $PWD = /tmp ] && echo $((x * 7))"],
    ["js", "node", "const x = await 6", "x * 7"],
    ["ts", "tsc", "const y: number = x", "y * 7"],
    ["ruby", "ruby", "x = 6", "x * 7"],
    ["r", "Rscript", "x <- 6", "x * 7"],
    ["c", "cc", '#include <stdio.h>\nint main(void) { puts("42"); }'],
    ["java", "javac", "public class Main { public static void main(String[] a) { System.out.println(42); } }"],
  ]) {
    if (!(await output(sandbox, `command -v ${program} || true`))) continue;
    let last;
    for (const cell of cells) last = await sandbox.runCode(cell, { language });
    assert.match(last.text ?? last.logs.stdout.join(""), /^(\[1\] )?42\n?$/, `${language}: ${JSON.stringify(last)}`);
  }
  assert.equal((await sandbox.runCode("(exit 3)", { language: "bash" })).error.value, "3");
  await assert.rejects(sandbox.runCode("1", { language: "cobol" }), /cobol/);
});

test("hanging up interrupts the cell and keeps its variables", async (t) => {
  const sandbox = await sandboxFor(t);
  await sandbox.runCode("import time; x = 42");
  await assert.rejects(sandbox.runCode("time.sleep(1000)", { timeoutMs: 500 }), e2b.TimeoutError);
  assert.equal((await sandbox.runCode("x")).text, "42");
  const cut = assert.rejects(sandbox.runCode("open('began', 'w'); time.sleep(1000)"), e2b.TimeoutError);
  await eventually(() => sandbox.files.exists("began"));
  await sandbox.kill();
  await cut;
});
