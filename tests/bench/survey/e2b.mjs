// Each line of input is a JSON list of a piece of work and its arguments. The answer is the seconds that it took.
import { readdirSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { Sandbox } = createRequire(new URL("../../e2e/e2b/", import.meta.url))("@e2b/code-interpreter");
let sandbox;

// Each returns what is timed, so that reading the host's files is not.
const works = {
  create: () => async () => (sandbox = await Sandbox.create({ timeoutMs: 3_600_000 })),
  run: (command) => () => sandbox.commands.run(command),
  cell: (code) => () => sandbox.runCode(code),
  read: (path) => () => sandbox.files.read(path, { format: "bytes" }),
  list: (path) => () => sandbox.files.list(path, { depth: 20 }),
  write(source, path) {
    const data = new Blob([readFileSync(source)]);
    return () => sandbox.files.write(path, data);
  },
  writeTree(source, path) {
    const names = readdirSync(source, { recursive: true }).filter((name) => name.endsWith(".py"));
    const files = names.map((name) => ({ path: `${path}/${name}`, data: new Blob([readFileSync(`${source}/${name}`)]) }));
    return () => sandbox.files.write(files);
  },
};

for await (const line of createInterface(process.stdin)) {
  const [name, ...words] = JSON.parse(line);
  const work = works[name](...words);
  const start = performance.now();
  await work();
  console.log((performance.now() - start) / 1000);
}
process.exit();
