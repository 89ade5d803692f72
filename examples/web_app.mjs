// Clones a Vite and React app, hosts it, edits it, and tests it in a browser:
//   npm ci --prefix examples/web_app
//   node examples/web_app.mjs build/sandpit [SCREENSHOT.png]
import { execSync } from "node:child_process";
import { chmodSync, cpSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { connect } from "./connect.mjs";

// Make a git repository of the app, as a user would have.
const repo = mkdtempSync(`${tmpdir()}/counter-`);
chmodSync(repo, 0o755);
cpSync(`${import.meta.dirname}/web_app`, repo, { recursive: true, verbatimSymlinks: true });
execSync("git init -q && git add . && git -c user.name=example -c user.email=example@localhost commit -qm App", { cwd: repo });

const { call, close } = await connect("--share", repo);
await call("create_sandbox", { repo });
await call("copy_files", { direction: "in", host_path: `${repo}/node_modules`, path: "node_modules" });
await call("run_code", { language: "bash", code: "node_modules/.bin/vite", background: true, until: "ready in" });

const { url } = await call("expose_port", { port: 5173 });
console.log("From the host:", /<title>.*<\/title>/.exec(await (await fetch(url)).text())?.[0]);

const steps = [
  { action: "expect_text", target: "h1", value: "Tally" },
  { action: "fill", target: "label=Name", value: "The jar" },
  { action: "click", target: 'role=button[name="Add one"]' },
  { action: "expect_text", target: "p", value: "The jar has 1" },
];
await call("edit_file", { path: "src/App.jsx", old_text: "<h1>Counter", new_text: "<h1>Tally" });
const edited = await call("browser_test", { port: 5173, steps, timeout_s: 40 });
console.log(edited.content[0].text);
if (process.argv[3]) writeFileSync(process.argv[3], edited.content[1].data, "base64");

// Introduce a bug: the test fails, and reports the file and line.
await call("edit_file", { path: "src/App.jsx", old_text: "count + 1", new_text: "cuont + 1" });
const broken = await call("browser_test", { port: 5173, steps: steps.slice(0, 3), timeout_s: 40 });
console.log(broken.content[0].text);

await call("kill", { delete_files: true });
await close();
rmSync(repo, { recursive: true });
