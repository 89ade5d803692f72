// Calls between frames, whatever their origins, and to DevTools. The server relays both (see frames.h).
//
// An element is named by its path: the handle of each frame element on the way to it, then its own.
import { forgetLayout, visibleFrames } from "./dom.js";

/** @typedef {number[]} Path */

/** Thrown by a step that should be tried again. */
export class NotYet extends Error {}

/** In a sandboxed document our timers and listeners do not run either, and each try logs an error. */
export const allowsScripts = () => !matchMedia("(scripting: none)").matches;

/** @param {number} ms @returns {Promise<unknown>} */
export const sleep = (ms) => (allowsScripts() ? new Promise((resolve) => setTimeout(resolve, ms)) : devtools("Runtime.getIsolateId"));

/** It survives the trip through the server, which rounds fractions. */
export const randomId = () => Math.floor(Math.random() * Number.MAX_SAFE_INTEGER);

/** @param {object} message */
export const tellServer = (message) => Reflect.get(globalThis, "sandpitSend")(JSON.stringify(message));

/** @type {Map<number, PromiseWithResolvers<any>>} */
const unanswered = new Map();
let lastId = 0;

/** Runs a DevTools command for this frame, or for the one with that id.
 * @param {string} method @param {object} params @param {string} [frame] @returns {Promise<any>} */
export function devtools(method, params = {}, frame) {
  const reply = Promise.withResolvers();
  unanswered.set(++lastId, reply);
  tellServer({ id: lastId, method, params, frame });
  return reply.promise;
}

/** @param {{id: number, result?: unknown, error?: string}} reply */
export function receive({ id, result, error }) {
  const waiting = unanswered.get(id);
  unanswered.delete(id);
  forgetLayout();
  if (error) waiting?.reject(new NotYet(`A frame is not ready: ${error}`));
  else waiting?.resolve(result);
}

/** @type {Map<number, WeakRef<any>>} */
const elements = new Map();
/** @type {WeakMap<any, number>} */
const handles = new WeakMap();

/** A handle is random, so that it means nothing to the frame's next document. @param {any} element */
export function handleOf(element) {
  const handle = handles.get(element) ?? randomId();
  handles.set(element, handle);
  elements.set(handle, new WeakRef(element));
  return handle;
}

/** @param {number} handle */
export const elementOf = (handle) => elements.get(handle)?.deref();

/** @param {number} handle */
export function connectedElement(handle) {
  if (!elementOf(handle)?.isConnected) throw new NotYet("The page keeps replacing the element.");
  return elementOf(handle);
}

/** What DevTools calls the element. @param {any} element @returns {Promise<string>} */
export async function objectIdOf(element) {
  return (await devtools("Runtime.evaluate", { expression: `sandpit.elementOf(${handleOf(element)})` })).result.objectId;
}

/** @type {WeakMap<Window, string>} */
const frameIds = new WeakMap();

/** @param {any} frame */
export async function frameIdOf(frame) {
  const view = frame.contentWindow;
  const id = frameIds.get(view) ?? (await devtools("DOM.describeNode", { objectId: await objectIdOf(frame) })).node.frameId;
  if (!id || !view) throw new NotYet("A frame was removed.");
  frameIds.set(view, id);
  return id;
}

/** @type {Map<string, Function>} */
const callable = new Map();

/** Lets a parent frame call these functions. @param {Function[]} functions */
export const allowCalls = (...functions) => functions.forEach((each) => callable.set(each.name, each));

/** The other end of inFrame. @param {string} name @param {unknown[]} args */
export async function serveCall(name, args) {
  forgetLayout();
  try {
    return { value: await callable.get(name)?.(...args) };
  } catch (/** @type {any} */ error) {
    return { error: String(error.message), isFinal: !(error instanceof NotYet) };
  }
}

/** Runs the function in a child frame. Its arguments and result travel as JSON.
 * @template {unknown[]} A @template R
 * @param {any} frame @param {(...args: A) => R} work @param {A} args @returns {Promise<Awaited<R>>} */
export async function inFrame(frame, work, ...args) {
  const expression = `sandpit.serveCall("${work.name}", ${JSON.stringify(args)})`;
  const { result } = await devtools("Runtime.evaluate", { expression, awaitPromise: true, returnByValue: true }, await frameIdOf(frame));
  const { value, error, isFinal } = result.value ?? { error: "A frame is not ready." };
  if (error) throw isFinal ? new Error(error) : new NotYet(error);
  return value;
}

/** Runs the function in all visible frames. The result of one that is not ready is undefined.
 * @template {unknown[]} A @template R
 * @param {any} within @param {(...args: A) => R} work @param {A} args
 * @returns {Promise<{frame: any, result?: Awaited<R>}[]>} */
export const inEachFrame = (within, work, ...args) =>
  Promise.all(visibleFrames(within).map(async (frame) => ({ frame, result: await inFrame(frame, work, ...args).catch(ignoreNotYet) })));

/** @param {unknown} error */
export function ignoreNotYet(error) {
  if (!(error instanceof NotYet)) throw error;
  return undefined;
}

/** @param {Path} path @param {string} name @param {unknown[]} args @returns {Promise<any>} */
async function callAlong([handle, ...rest], name, args) {
  const element = connectedElement(handle);
  return rest.length ? inFrame(element, callAlong, rest, name, args) : callable.get(name)?.(element, ...args);
}

/** Runs the function in the element's own frame.
 * @template {unknown[]} A @template R
 * @param {Path} path @param {(element: any, ...args: A) => R} work @param {A} args @returns {Promise<Awaited<R>>} */
export const onElement = (path, work, ...args) => callAlong(path, work.name, args);

allowCalls(callAlong, frameIdOf, objectIdOf);
