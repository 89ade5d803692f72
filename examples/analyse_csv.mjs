// Analyses a CSV file in a sandbox, with the official TypeScript SDK:
//   node examples/analyse_csv.mjs build/sandpit
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const client = new Client({ name: "analyse-csv", version: "1" });
await client.connect(new StdioClientTransport({ command: process.argv[2], args: ["serve"] }));

/**
 * Calls a tool, and returns the facts that sandpit attaches for programs.
 * @param {string} name
 * @param {Record<string, unknown>} args
 * @returns {Promise<any>}
 */
async function call(name, args) {
  const result = await client.callTool({ name, arguments: args });
  if (result.isError) throw new Error(JSON.stringify(result.content));
  return result._meta?.["sandpit/result"];
}

const { sandbox_id } = await call("create_sandbox", {});
const content = "region,amount\nnorth,120\nsouth,80\nnorth,45\n";
await call("write_file", { sandbox_id, path: "sales.csv", content });
await call("run_code", { sandbox_id, code: "import csv; rows = list(csv.DictReader(open('sales.csv')))" });

// The variable is still there in the next call.
const { result } = await call("run_code", { sandbox_id, code: "sum(int(r['amount']) for r in rows)" });
console.log(`Total sales: ${result}`);

await call("kill", { sandbox_id, delete_files: true });
await client.close();
