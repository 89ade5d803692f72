// What the suites share. test_sdk.py starts the server, and sets the three variables that the SDKs read.
import { request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox } from "@e2b/code-interpreter";

/** Makes a sandbox that is killed when the test ends. */
export async function sandboxFor(t, ...args) {
  const sandbox = await Sandbox.create(...args);
  t.after(() => sandbox.kill());
  return sandbox;
}

export async function output(sandbox, command, options) {
  return (await sandbox.commands.run(command, options)).stdout.trimEnd();
}

export async function eventually(condition) {
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await sleep(25)) if (await condition()) return;
  throw new Error(`Still false: ${condition}`);
}

/** Not every resolver knows *.localhost, so this connects to the server and only sends the name. */
export function requestTo(host, path, options = {}) {
  return request(process.env.E2B_API_URL, { ...options, path, headers: { ...options.headers, host } });
}

export function fetchFrom(host, path, { body, ...options } = {}) {
  return new Promise((resolve, reject) => {
    const sent = requestTo(host, path, options).on("error", reject);
    sent.on("response", (response) =>
      response.toArray().then((parts) => resolve(Object.assign(response, { body: Buffer.concat(parts) })), reject),
    );
    sent.end(body);
  });
}
