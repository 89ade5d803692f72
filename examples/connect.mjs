// Connects the JavaScript examples to sandpit through the official TypeScript SDK.
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

/**
 * Starts the server that the command line names.
 * @param {string[]} flags
 */
export async function connect(...flags) {
  const client = new Client({ name: "example", version: "1" });
  await client.connect(new StdioClientTransport({ command: process.argv[2], args: ["serve", ...flags] }));

  /**
   * Returns the facts that sandpit attaches for programs, and the content that a model would see.
   * @param {string} name
   * @param {Record<string, unknown>} args
   * @returns {Promise<any>}
   */
  async function call(name, args) {
    const { content, isError, _meta } = await client.callTool({ name, arguments: args });
    if (isError) throw new Error(JSON.stringify(content));
    return Object.assign({ content }, _meta?.["sandpit/result"]);
  }
  return { call, close: () => client.close() };
}
