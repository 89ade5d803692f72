// plain_http.mjs FILE: stores a POST in that file and answers a GET with it, until stdin ends. Prints its URL.
import { createReadStream, createWriteStream, statSync } from "node:fs";
import { createServer } from "node:http";
import { pipeline } from "node:stream/promises";

const file = process.argv[2];
const options = { highWaterMark: 1 << 20 };
const server = createServer(async (request, response) => {
  if (request.method === "POST") {
    await pipeline(request, createWriteStream(file, options));
    response.end();
  } else {
    response.setHeader("content-length", statSync(file).size);
    await pipeline(createReadStream(file, options), response);
  }
});
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
process.stdin.resume().on("end", () => process.exit());
