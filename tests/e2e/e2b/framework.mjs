// The OpenAI Agents SDK, with a scripted model.
import assert from "node:assert/strict";
import { test } from "node:test";
import { run, setTracingDisabled } from "@openai/agents";
import { Manifest, SandboxAgent, shell } from "@openai/agents/sandbox";
import { ScriptedModel, assistantMessage, functionCall } from "@openai/agents/testing";
import { E2BSandboxClient } from "@openai/agents-extensions/sandbox/e2b";
import { Sandbox } from "e2b";

setTracingDisabled(true);

test("an agent fixes a bug in its workspace", async () => {
  const commands = ["python3 check.py", "sed -i 's/a - b/a + b/' add.py", "python3 -B check.py"];
  const calls = commands.map((cmd, index) => [functionCall("exec_command", { cmd: `rm -rf __pycache__; ${cmd}` }, { callId: `${index}` })]);
  const entries = {
    "add.py": { type: "file", content: "def add(a, b): return a - b\n" },
    "check.py": { type: "file", content: "from add import add\nassert add(1, 2) == 3\nprint('passed')\n" },
  };
  const model = new ScriptedModel([...calls, [assistantMessage("Fixed.")]]);
  const agent = new SandboxAgent({ name: "fixer", model, defaultManifest: new Manifest({ entries }), capabilities: [shell()] });
  const result = await run(agent, "Fix add.", { sandbox: { client: new E2BSandboxClient() } });
  const outputs = result.newItems.filter((item) => item.type === "tool_call_output_item").map((item) => item.output);
  assert.match(outputs[0], /AssertionError/);
  assert.match(outputs[2], /passed/);
  assert.deepEqual(await Sandbox.list({ query: { state: ["running"] } }).nextItems(), []);
});
