// typescript_sdk.mjs legacy|modern SERVER CALLS: prints the tools, then each call's result.
// SERVER is a program, or a URL whose fragment is the token.
const [era, command, calls] = process.argv.slice(2);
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
const client = new Client({ name: "test", version: "1" }, options);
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
