// typescript_sdk.mjs legacy|modern SERVER CALLS: prints the tools, then each call's result.
const [era, command, calls] = process.argv.slice(2);
const modern = era === "modern";
const { Client } = await import(
  modern ? "@modelcontextprotocol/client" : "@modelcontextprotocol/sdk/client/index.js"
);
const { StdioClientTransport } = await import(
  modern ? "@modelcontextprotocol/client/stdio" : "@modelcontextprotocol/sdk/client/stdio.js"
);

const options = modern ? { versionNegotiation: { mode: { pin: "2026-07-28" } } } : {};
const client = new Client({ name: "test", version: "1" }, options);
await client.connect(new StdioClientTransport({ command }));

console.log(JSON.stringify(await client.listTools()));
for (const [name, args] of JSON.parse(calls)) {
  console.log(JSON.stringify(await client.callTool({ name, arguments: args })));
}
await client.close();
