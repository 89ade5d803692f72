// The page's entry point. It polls the list of sandboxes, and shows the one that the URL names.
import { byId, call, element, emptyState, isLive, labelOf, repeat, setText } from "./ui_common.js";
import { showList } from "./ui_list.js";
import { SandboxView } from "./ui_sandbox.js";

const POLL_MS = 1500;
const isNarrow = matchMedia("(max-width: 760px)");

/** @type {{sandboxes: import("./ui_common.js").Sandbox[], state_dir: string} | undefined} */
let latest;
/** @type {SandboxView | undefined} */
let view;

/** @param {string} id @param {string} stateDir @param {number} count */
function placeholder(id, stateDir, count) {
  if (id) return emptyState("That sandbox is gone", "It was deleted, or its files have expired.");
  if (count > 0) return emptyState("Choose a sandbox", "Its calls, changes and blocked hosts appear here.");
  const where = `This page shows the sandboxes in ${stateDir}. If your server has another --state-dir, give \`sandpit ui\` the same.`;
  return emptyState("No sandboxes yet", `One appears here as soon as an agent uses it. ${where}`);
}

function render() {
  if (!latest) return;
  const sandboxes = latest.sandboxes.filter((sandbox) => sandbox.sandbox_id);
  if (!location.hash && !isNarrow.matches && sandboxes.length > 0)
    history.replaceState(null, "", `#${(sandboxes.find(isLive) ?? sandboxes[0]).sandbox_id}`);
  const id = location.hash.slice(1);
  const sandbox = sandboxes.find((each) => each.sandbox_id === id);
  showList(sandboxes, id);
  document.body.classList.toggle("has-selection", id !== "");
  document.title = sandbox ? `${labelOf(sandbox)} · sandpit` : "sandpit";

  if (!sandbox || view?.id !== id) {
    view?.close();
    view = sandbox && new SandboxView(sandbox, refresh);
    const back = element("a", { href: "#", className: "back" }, "← All sandboxes");
    const shown = view?.node ?? element("div", {}, id && back, placeholder(id, latest.state_dir, sandboxes.length));
    if (view || shown.textContent !== byId("main").textContent) byId("main").replaceChildren(shown);
  }
  if (sandbox) view?.update(sandbox);
}

async function refresh() {
  try {
    latest = await call("list");
    byId("offline").hidden = true;
  } catch (error) {
    setText(byId("offline"), /** @type {Error} */ (error).message);
    byId("offline").hidden = false;
  }
  render();
}

addEventListener("hashchange", () => {
  render();
  byId("main").scrollTo(0, 0);
  if (isNarrow.matches) byId(location.hash ? "main" : "filter").focus();
});
repeat(POLL_MS, refresh);
