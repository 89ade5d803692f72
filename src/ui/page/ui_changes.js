// The project's diff. It is loaded only on request, and Apply sends its digest, so that what is
// applied is what was shown even if the agent has gone on working.
import { call, counted, element, emptyState, showError } from "./ui_common.js";

/**
 * @typedef {{path: string, old_path?: string, status: string, warning?: string, patch: string}} Change
 * @typedef {{files: Change[], total: number, digest: string, summary: string, omissions: string}} Diff
 */

// Past this many lines in all, files start closed, and are drawn when they are opened.
const MAX_OPEN_LINES = 2000;

/** @param {string} line */
function kindOf(line) {
  return { "+": "added", "-": "deleted", "@": "hunk" }[line[0]] ?? "";
}

/** The lines below the header. Of the header, only what the heading does not say is kept. @param {string} patch */
function linesOf(patch) {
  const lines = patch.split("\n").slice(0, -1);
  const first = lines.findIndex((line) => line.startsWith("@@"));
  const header = lines.splice(0, first < 0 ? lines.length : first);
  const notes = header.filter((line) => /^(old mode|new mode|new file mode (?!100644))/.test(line));
  if (header.some((line) => line.startsWith("Binary files "))) notes.push("A binary file, which is not shown.");
  return [...notes, ...lines];
}

/** Neighbouring lines of one kind share an element, which keeps a long file quick. @param {string[]} lines */
function patchOf(lines) {
  const patch = element("pre", { className: "patch" });
  for (let from = 0, to = 0; from < lines.length; from = to) {
    while (to < lines.length && kindOf(lines[to]) === kindOf(lines[from])) to++;
    patch.append(element("div", { className: kindOf(lines[from]) }, lines.slice(from, to).join("\n")));
  }
  return patch;
}

/** @param {Change} change @param {string[]} lines @param {boolean} open */
function fileOf(change, lines, open) {
  const count = (/** @type {string} */ sign) => `${sign}${lines.filter((line) => line[0] === sign).length}`;
  const path = change.old_path ? `${change.old_path} → ${change.path}` : change.path;
  const summary = element(
    "summary",
    {},
    element("strong", { className: "path" }, path.replaceAll("\n", "^J")),
    change.warning && element("span", { className: "badge warn" }, change.warning),
    element("span", { className: "faint" }, `${change.status} ${count("+")} ${count("-")}`),
  );
  const file = element("details", { className: "card", open }, summary);
  const draw = () => file.childElementCount === 1 && lines.length > 0 && file.append(patchOf(lines));
  file.ontoggle = draw;
  if (open) draw();
  return file;
}

export class Changes {
  #outcome = element("div", {});
  #diff = element("div", {});
  #isBusy = false;
  node = element("div", {}, this.#outcome, this.#diff);

  /** @param {string} sandbox @param {string | undefined} project */
  constructor(sandbox, project) {
    this.sandbox = sandbox;
    this.project = project;
  }

  async load() {
    if (!this.project) {
      const advice = "A server that is started with --project DIR gives each new sandbox a copy of that directory.";
      this.#diff.replaceChildren(emptyState("This sandbox has no project", advice));
      return;
    }
    this.#diff.replaceChildren(element("p", { className: "empty" }, "Comparing…"));
    try {
      this.#show(await call("diff", { sandbox: this.sandbox }));
    } catch (error) {
      showError(this.#diff, error);
      this.#diff.append(this.#refreshButton());
    }
  }

  #refreshButton() {
    const onclick = () => {
      this.#outcome.replaceChildren();
      this.load();
    };
    return element("button", { onclick }, "Refresh");
  }

  /** @param {Diff} diff */
  #show(diff) {
    const missing = diff.total - diff.files.length;
    const onclick = () => this.#merge("apply", diff.digest);
    const bar = element(
      "div",
      { className: "bar" },
      element("span", {}, `${diff.total > 0 ? diff.summary : "No changes"} in ${this.project}`),
      this.#refreshButton(),
      diff.total > 0 && element("button", { className: "primary", disabled: missing > 0, onclick }, "Apply"),
    );
    const tooLarge = `The diff is too large for this page, which lacks ${counted(missing, "file")} of it. Use \`sandpit diff\` and \`sandpit apply\`.`;
    const files = element("div", {});
    let room = MAX_OPEN_LINES;
    for (const change of diff.files) {
      const lines = linesOf(change.patch);
      const open = lines.length < room;
      if (open) room -= lines.length + 10;
      files.append(fileOf(change, lines, open));
    }
    this.#diff.replaceChildren(
      bar,
      missing > 0 ? element("p", { className: "notice warn" }, tooLarge) : "",
      diff.omissions ? element("p", { className: "notice" }, diff.omissions.trimEnd()) : "",
      diff.total > 0 ? files : emptyState("Nothing to apply", "What the agent changes in the project appears here."),
    );
  }

  /** @param {"apply" | "undo"} action @param {string} digest Of the diff to apply, or the id of the apply to undo. */
  async #merge(action, digest) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    try {
      const { conflict, summary, id } = await call(action, { sandbox: this.sandbox, digest });
      if (conflict) throw new Error(conflict.trimEnd());
      const undo = action === "apply" && element("button", { onclick: () => this.#merge("undo", id) }, "Undo");
      const text = element("span", {}, `${action === "apply" ? "Applied" : "Took back"} ${summary}.`);
      const notice = element("p", { className: "notice good bar", role: "status", tabIndex: -1 }, text, undo);
      this.#outcome.replaceChildren(notice);
      notice.focus();
      await this.load();
    } catch (error) {
      showError(this.#outcome, error);
    }
    this.#isBusy = false;
  }
}
