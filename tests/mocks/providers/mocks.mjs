// Serves the three mocks on loopback, and prints the variables that lead to them. It needs root.
//
//   node mocks.mjs IMAGE FOLDER
//
// TEST_PROVIDERS is where tests look at an account and set its faults. A CONNECT there reaches a
// public URL.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { accountOf } from "./accounts.mjs";
import { e2b } from "./e2b.mjs";
import { serve } from "./http.mjs";
import { machines } from "./machines.mjs";
import { serveModal } from "./modal.mjs";
import { vercel } from "./vercel.mjs";

/** The path is the key. `cut` and `end` act on its machines, and the rest is set in it. */
async function configure(request, response) {
  const account = accountOf(request.url.slice(1));
  const { cut, end, ...settings } = await json(request);
  Object.assign(account, settings);
  for (const machine of account.machines) {
    if (cut) machine.cut();
    if (end) await machine.end("expired");
  }
  const fields = ["id", "state", "labels", "request", "deadline"];
  const shown = (machine) => Object.fromEntries(fields.map((name) => [name, machine[name]]));
  const { requests } = account;
  response.end(JSON.stringify({ machines: account.machines.map(shown), requests }));
}

function letIn(request, socket) {
  const [, port, id] = request.url.match(/^(\d+)-([\w-]+)\./) ?? [];
  const machine = machines.get(id);
  socket.on("error", () => {});
  if (machine?.state !== "running" || !machine.ports.includes(Number(port)))
    return socket.end("HTTP/1.1 502 Not open\r\n\r\n");
  socket.write("HTTP/1.1 200 OK\r\n\r\n");
  const { stdin, stdout } = machine.dial(port);
  stdout.pipe(socket).pipe(stdin.on("error", () => {}));
}

const control = createServer(configure).on("connect", letIn);
await new Promise((resolve) => control.listen(0, "127.0.0.1", resolve));
const urlOf = (server) => `http://127.0.0.1:${server.address().port}`;
const e2bUrl = urlOf(await serve(e2b));
console.log(`E2B_API_URL=${e2bUrl}
E2B_SANDBOX_URL=${e2bUrl}
SANDPIT_VERCEL_URL=${urlOf(await serve(vercel))}/api
MODAL_SERVER_URL=http://127.0.0.1:${await serveModal()}
TEST_PROVIDERS=${urlOf(control)}`);
