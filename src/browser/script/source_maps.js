// Finds where in the app's source an error happened.

/** Decodes a source map's base64 VLQ numbers. @param {string} segment */
function decodeSegment(segment) {
  const DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  return (segment.match(/[g-z0-9+/]*[A-Za-f]/g) ?? []).map((digits) => {
    const number = [...digits].reduceRight((sum, digit) => sum * 32 + (DIGITS.indexOf(digit) & 31), 0);
    return number & 1 ? -(number >> 1) : number >> 1;
  });
}

/** Maps a position back to the source, as dev servers serve compiled files. @param {string} url @param {number} line @param {number} column */
async function originalPlace(url, line, column) {
  /** @param {string | URL} address */
  const get = (address) => fetch(address, { signal: AbortSignal.timeout(1000) });
  const link = [...(await (await get(url)).text()).matchAll(/^\/\/# sourceMappingURL=(\S+)/gm)].pop()?.[1];
  if (!link) return undefined;
  const inline = /^data:.*?base64,(.*)/.exec(link)?.[1];
  const map = inline ? JSON.parse(atob(inline)) : await (await get(new URL(link, url))).json();

  let source = 0, sourceLine = 0, sourceColumn = 0, found;
  for (const [index, group] of map.mappings.split(";", line).entries()) {
    let at = 0;
    for (const numbers of group.split(",").map(decodeSegment)) {
      at += numbers[0] ?? 0;
      if (numbers.length < 4) continue;
      [source, sourceLine, sourceColumn] = [source + numbers[1], sourceLine + numbers[2], sourceColumn + numbers[3]];
      if (index === line - 1 && (at < column || !found)) {
        found = `${new URL(map.sources[source], inline ? url : new URL(link, url)).pathname}:${sourceLine + 1}:${sourceColumn + 1}`;
      }
    }
  }
  return found;
}

/** The location of the first stack frame in the app's own code. @param {{stack: string}} error */
export async function placeOf({ stack }) {
  const frames = [...stack.matchAll(/((?:https?|file):\/\/\S+):(\d+):(\d+)/g)];
  const frame = frames.find(([, url]) => !/node_modules|\/@/.test(url)) ?? frames[0];
  if (!frame) return "";
  const [, url, line, column] = frame;
  const { pathname } = new URL(url);
  const mapped = /\.[cm]?[jt]sx?$|\.vue$|\.svelte$/.test(pathname) && (await originalPlace(url, +line, +column).catch(() => ""));
  return mapped || `${pathname}:${line}:${column}`;
}
