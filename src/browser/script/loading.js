// Follows this document's navigations, and says when the page has loaded and shows something.
import { clip, collapse, queryAll, textOf } from "./dom.js";
import { NotYet, allowsScripts, randomId, sleep, tellServer } from "./frames.js";
import { hasContent } from "./targets.js";

/** A page that is loading may take all of the test's time, not only the step's. */
export class StillLoading extends NotYet {}

export const DOCUMENT_ID = randomId();

/** Within this time the browser has heard of a navigation, and holds back our requests until it ends. */
const NAVIGATION_START_MS = 60;
/** An image that never loads should not hold up a page that works. */
const SLOW_RESOURCE_MS = 2000;
const LOAD_POLL_MS = 4, MAX_LOAD_WAIT_MS = 400;

let leavingSince = -Infinity;
export let traversals = 0;
/** The URL at which this document last showed something. */
let shownAt = "";

export function watchNavigation() {
  if (!allowsScripts()) return;
  addEventListener("popstate", () => traversals++, true);
  Reflect.get(globalThis, "navigation")?.addEventListener("navigate", async (/** @type {any} */ event) => {
    if (event.downloadRequest === null) {
      if (!event.destination.sameDocument) leavingSince = performance.now();
      return;
    }
    // DevTools says nothing of a download until its server has answered.
    await sleep(0);
    if (!event.defaultPrevented) tellServer({ is_download: true });
  });
}

/** @returns {any} */
const navigationTiming = () => performance.getEntriesByType("navigation")[0];

export const httpStatus = () => navigationTiming()?.responseStatus ?? 0;

export async function awaitLoad() {
  if (performance.now() < leavingSince + NAVIGATION_START_MS) throw new StillLoading("The page did not finish loading.");
  for (const end = performance.now() + MAX_LOAD_WAIT_MS; document.readyState !== "complete"; await sleep(LOAD_POLL_MS)) {
    const parsedAt = navigationTiming()?.domContentLoadedEventEnd;
    if (parsedAt && performance.now() > parsedAt + SLOW_RESOURCE_MS) break;
    if (performance.now() >= end) throw new StillLoading("The page did not finish loading.");
  }
}

/** Describes the error that Chromium or a dev tool shows in place of the app, if there is one. */
export function errorPage() {
  if (location.protocol === "chrome-error:" && httpStatus() < 400) {
    return `The page did not load: ${collapse(document.querySelector(".error-code")?.textContent)} at ${clip(navigationTiming()?.name ?? "", 200)}.`;
  }
  // React Router catches what a route throws, and shows this if the app has no error page.
  const heading = queryAll("h2").find((each) => each.textContent === "Unexpected Application Error!");
  if (heading) return `The app has crashed: ${clip(collapse(heading.nextElementSibling?.textContent), 400)}`;
  const [overlay] = queryAll("vite-error-overlay, #webpack-dev-server-client-overlay");
  return overlay ? `The dev server shows an error: ${clip(collapse(textOf(overlay.contentDocument?.body ?? overlay)), 400)}` : "";
}

/** See timers.js. */
export const hasTimersPending = () => allowsScripts() && !dispatchEvent(new Event("sandpit-timers-done", { cancelable: true }));

export async function showsContent() {
  const isShown = await hasContent();
  if (isShown) shownAt = location.href;
  return isShown;
}

/** Whether the page has shown nothing since it came to this URL. */
export const isStillBlank = async () => shownAt !== location.href && !(await showsContent());
