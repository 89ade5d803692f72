// typescript_sdk.mjs legacy|modern SERVER CALLS [DECISION]: prints the tools, then each call's result.
// SERVER is a program, or a URL whose fragment is the token. DECISION answers each elicitation.
const [era, command, calls, decision] = process.argv.slice(2);
const modern = era === "modern";
const { Client } = await import(
  modern ? "@modelcontextprotocol/client" : "@modelcontextprotocol/sdk/client/index.js"
);
const { StdioClientTransport } = await import(
  modern ? "@modelcontextprotocol/client/stdio" : "@modelcontextprotocol/sdk/client/stdio.js"
);
const { StreamableHTTPClientTransport } = await import(
  modern ? "@modelcontextprotocol/client" : "@modelcontextprotocol/sdk/client/streamableHttp.js"
);

const options = modern ? { versionNegotiation: { mode: { pin: "2026-07-28" } } } : {};
const capabilities = decision ? { elicitation: { form: {} } } : {};
const client = new Client({ name: "test", version: "1" }, { ...options, capabilities });
if (decision) {
  const { ElicitRequestSchema } = await import("@modelcontextprotocol/sdk/types.js");
  client.setRequestHandler(modern ? "elicitation/create" : ElicitRequestSchema, () => ({
    action: "accept",
    content: { decision },
  }));
}
if (command.startsWith("http")) {
  const [url, token] = command.split("#");
  const requestInit = { headers: { Authorization: `Bearer ${token}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
} else {
  await client.connect(new StdioClientTransport({ command }));
}

console.log(JSON.stringify(await client.listTools()));
for (const [name, args] of JSON.parse(calls)) {
  console.log(JSON.stringify(await client.callTool({ name, arguments: args })));
}
await client.close();
