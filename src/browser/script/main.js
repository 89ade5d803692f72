// The script that DevTools puts in every frame before the page's own scripts run. It has a JavaScript world of
// its own, so the page can neither see it nor change what it relies on. The server calls the top frame's copy.
import { BRIEFLY_MS, advance, awaitContent, isSettling, joined } from "./actions.js";
import { clip, forgetLayout, quote } from "./dom.js";
import { watchValidation } from "./forms.js";
import { NotYet, elementOf, receive, serveCall } from "./frames.js";
import { StillLoading, errorPage, hasTimersPending, httpStatus, isStillBlank, showsContent, watchNavigation } from "./loading.js";
import { outline } from "./outline.js";
import { watchPresses } from "./pointer.js";
import { placeOf } from "./source_maps.js";

/**
 * @typedef {import("./actions.js").Attempt & {is_new_tab: boolean, has_older_tab: boolean}} Request
 * @typedef {import("./actions.js").Outcome & {fail?: string, is_slow?: boolean, is_unused?: boolean, size?: object}} Answer
 */

/** How long after its creation a new tab may still be waiting for its first navigation to start. */
const NEW_TAB_MS = 150;
/** How long after its last input a test waits for the page's requests, and for its timers. */
const LAST_RESPONSE_MS = 5000, LAST_TIMER_MS = 1200;

function pageSize() {
  const { scrollWidth = 0, scrollHeight = 0 } = document.scrollingElement ?? {};
  return { width: Math.max(scrollWidth, innerWidth), height: Math.max(scrollHeight, innerHeight) };
}

/** Fails a test that ends on a blank page or an error, unless its last step showed that this is as meant.
 * @param {Request} request Its step's value is the last action other than a screenshot. @returns {Promise<Answer>} */
async function conclude(request) {
  const { is_last, loading, idle_ms } = request;
  // An error or a download may still come of the last input.
  if (!is_last && ((loading && idle_ms < LAST_RESPONSE_MS) || (hasTimersPending() && idle_ms < LAST_TIMER_MS))) throw new NotYet();
  const lastAction = request.step.value ?? "";
  const ranScript = /^(eval|expect_js)$/.test(lastAction), isChecked = ranScript || /^(expect_text|expect_visible|wait_for)$/.test(lastAction);
  const status = httpStatus();
  if (!isChecked && status >= (lastAction ? 500 : 400)) throw new Error(`The page came with HTTP status ${status}.`);
  if (!isChecked && errorPage()) throw new Error(errorPage());

  const wasEmptied = lastAction === "expect_hidden" && !(await isStillBlank());
  if (wasEmptied || (await showsContent()) || location.href === "about:blank") return { ok: "" };
  if (ranScript && !isSettling(request, BRIEFLY_MS)) return { ok: "" };
  throw new NotYet("The page is blank. If it is only slow, add a wait_for step.");
}

/** @param {Request} request @returns {Promise<Answer>} */
async function tryStep(request) {
  // Steps stay with the opener of a tab that has nothing in it, such as one that only led to a download.
  if (request.has_older_tab && /^(about:blank|)$/.test(location.href) && !(await showsContent())) {
    if (isSettling(request) || performance.now() < NEW_TAB_MS) throw new StillLoading("The new tab did not load.");
    return { is_unused: true };
  }
  if (request.step.action === "conclude") return conclude(request);
  if (request.step.action === "screenshot") return awaitContent(request).then(() => ({ ok: "" }));
  return advance(request);
}

/** @param {Request} request @returns {Promise<Answer>} */
async function attempt(request) {
  forgetLayout();
  /** @type {Answer} */
  const answer = await tryStep(request).catch((error) =>
    error instanceof NotYet ? { retry: error.message, is_slow: error instanceof StillLoading } : { fail: clip(String(error.message), 600) });
  if (request.is_new_tab) {
    for (const key of /** @type {const} */ (["ok", "retry", "fail"])) {
      if (key in answer) answer[key] = joined(answer[key], `Now in the tab ${quote(document.title)} at ${clip(location.href, 200)}.`);
    }
  }
  return /^(conclude|screenshot)$/.test(request.step.action) ? { ...answer, size: pageSize() } : answer;
}

/** @param {{max_length: number, errors: {stack: string}[]}} request */
async function report({ max_length, errors }) {
  forgetLayout();
  return {
    title: clip(document.title, 200),
    url: clip(location.href, 300),
    outline: (await outline(max_length)).join("\n").toWellFormed(),
    places: await Promise.all(errors.map(placeOf)),
  };
}

watchPresses();
watchNavigation();
watchValidation();
Object.assign(globalThis, { sandpit: { attempt, report, receive, serveCall, elementOf } });
