// The view of one sandbox: what it is using, what needs attention, and the three tabs.
import { Changes } from "./ui_changes.js";
import { ask, call, counted, element, formatSize, isLive, labelOf, request, setText, show, showError } from "./ui_common.js";
import { Timeline } from "./ui_timeline.js";

/** @typedef {import("./ui_common.js").Sandbox} Sandbox */

const MIB = 1024 * 1024;

/** @param {string} name @param {string} value @param {string | false} [limit] */
function figure(name, value, limit) {
  const shown = element("dd", {}, value, limit && element("span", { className: "faint" }, ` of ${limit}`));
  return element("div", {}, element("dt", {}, name), shown);
}

/** @param {Sandbox} sandbox */
function figuresOf({ cpu_percent, memory_bytes, disk_bytes, limits, jobs, processes }) {
  const limitOf = (/** @type {number | undefined} */ mb) => !!mb && formatSize(mb * MIB);
  return [
    figure("CPU", cpu_percent === null ? "–" : `${cpu_percent}%`),
    figure("Memory", memory_bytes === null ? "–" : formatSize(memory_bytes), limitOf(limits?.memory_mb)),
    figure("Disk", formatSize(disk_bytes), limitOf(limits?.disk_mb)),
    figure("Jobs", cpu_percent === null ? "–" : `${jobs.length + processes.length}`),
  ];
}

/** @param {string} title @param {(Node | string | false)[][]} rows */
function panel(title, rows) {
  const list = element("ul", {}, ...rows.map((row) => element("li", {}, ...row)));
  return [rows.length > 0 && element("section", { className: "card" }, element("h2", {}, title), list)];
}

/** @param {{port: number, url: string}} port */
function portRow({ port, url }) {
  const text = url.split("?")[0];
  const link = /^https?:/.test(url) && element("a", { href: url, target: "_blank", rel: "noreferrer" }, text);
  return [element("code", {}, link || text), element("span", { className: "faint" }, `port ${port}`)];
}

/** @param {string} sandbox */
function downloadForm(sandbox) {
  const path = element("input", { required: true, placeholder: "out/report.pdf", ariaLabel: "Path in the sandbox" });
  const message = element("div", {});
  const form = element("form", { className: "bar" }, path, element("button", { className: "primary" }, "Download"));
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      const href = URL.createObjectURL(await (await request("download", { sandbox, path: path.value })).blob());
      element("a", { href, download: path.value.split("/").at(-1) }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
      message.replaceChildren();
    } catch (error) {
      showError(message, error);
    }
  };
  const advice = "A relative path starts at /workspace. For a directory, or a file over 64 MiB, use `sandpit cp`.";
  return element("div", {}, form, message, element("p", { className: "faint" }, advice));
}

/** @param {{title: string, node: HTMLElement, open?: () => void}[]} pages */
function tabsOf(pages) {
  const tabs = pages.map(({ title }, index) => element("button", { role: "tab", onclick: () => select(index) }, title));
  const select = (/** @type {number} */ chosen) => {
    for (const [index, { title, node }] of pages.entries()) {
      Object.assign(tabs[index], { ariaSelected: `${index === chosen}`, tabIndex: index === chosen ? 0 : -1 });
      Object.assign(node, { role: "tabpanel", ariaLabel: title, hidden: index !== chosen });
    }
    pages[chosen].open?.();
  };
  const list = element("div", { role: "tablist" }, ...tabs);
  list.onkeydown = (event) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!step) return;
    const index = (tabs.findIndex((tab) => tab === event.target) + step + tabs.length) % tabs.length;
    tabs[index].focus();
    select(index);
  };
  select(0);
  return element("div", {}, list, ...pages.map(({ node }) => node));
}

export class SandboxView {
  #closed = new AbortController();
  #state = element("span", {});
  #stop = element("button", { onclick: () => this.#stopSandbox() }, "Stop");
  #facts = element("p", { className: "facts" });
  #error = element("div", {});
  #figures = element("dl", { className: "figures" });
  #blocked = element("div", {});
  #allowed = element("div", {});
  #ports = element("div", {});
  #jobs = element("div", {});

  /** @param {Sandbox} sandbox @param {() => Promise<void>} refresh Loads the list again. */
  constructor(sandbox, refresh) {
    this.id = sandbox.sandbox_id;
    this.label = labelOf(sandbox);
    this.refresh = refresh;
    this.timeline = new Timeline(this.id, this.#closed.signal);
    const changes = new Changes(this.id, sandbox.project?.host_path);
    this.node = element(
      "div",
      {},
      element("a", { href: "#", className: "back" }, "← All sandboxes"),
      element("header", { className: "bar" }, element("h1", {}, this.label), this.#state, this.#stop),
      this.#facts,
      this.#error,
      this.#figures,
      element("div", { className: "panels" }, this.#blocked, this.#allowed, this.#ports, this.#jobs),
      tabsOf([
        { title: "Activity", node: this.timeline.node },
        { title: "Changes", node: changes.node, open: () => changes.load() },
        { title: "Download", node: downloadForm(this.id) },
      ]),
    );
  }

  close() {
    this.#closed.abort();
  }

  /** @param {Sandbox} sandbox */
  update(sandbox) {
    const { state, project, blocked_hosts, allowed_hosts, ports } = sandbox;
    this.#state.className = `badge ${state === "running" ? "good" : ""}`;
    setText(this.#state, state);
    this.#stop.hidden = !isLive(sandbox);
    this.timeline.setLive(isLive(sandbox));

    const facts = [
      this.id,
      sandbox.principal !== "local" && sandbox.principal,
      sandbox.backend,
      project && project.host_path + (project.branch ? ` (${project.branch})` : ""),
      ...Object.entries(sandbox.labels).map((label) => label.join("=")),
    ].filter(Boolean);
    const commands = [...sandbox.jobs.map((job) => job.code), ...sandbox.processes.map((each) => each.command)];
    show(this.#facts, facts, () => facts.map((fact) => element("span", {}, fact)));
    show(this.#figures, sandbox, () => figuresOf(sandbox));
    show(this.#blocked, blocked_hosts.map(({ host }) => host), () =>
      panel(`Blocked: ${counted(blocked_hosts.length, "host")}`, blocked_hosts.map((each) => this.#blockedRow(each))),
    );
    show(this.#allowed, allowed_hosts, () => panel("Allowed by you", allowed_hosts.map((host) => this.#allowedRow(host))));
    show(this.#ports, ports, () => panel("Exposed ports", ports.map(portRow)));
    show(this.#jobs, commands, () => panel("Running", commands.map((command) => [element("code", {}, command)])));
  }

  /** @param {{host: string, may_allow: boolean}} blocked */
  #blockedRow({ host, may_allow }) {
    const onclick = async () => {
      const risk = `Code in ${this.label} could then send anything in the sandbox to that host.`;
      if (await ask(`Allow ${host}?`, risk, "Allow")) await this.#act("allow", { host });
    };
    const choice = may_allow
      ? element("button", { onclick, ariaLabel: `Allow ${host}` }, "Allow")
      : element("span", { className: "faint", title: "Only `sandpit allow` opens a private address." }, "private");
    return [element("code", {}, host), choice];
  }

  /** @param {string} host */
  #allowedRow(host) {
    const onclick = () => this.#act("allow", { host, undo: true });
    return [element("code", {}, host), element("button", { onclick, ariaLabel: `Block ${host}` }, "Block")];
  }

  async #stopSandbox() {
    const effect = "Its processes end. Its files are kept, and the agent's next call starts it again.";
    if (await ask(`Stop ${this.label}?`, effect, "Stop")) await this.#act("stop", {});
  }

  /** @param {string} action @param {object} members */
  async #act(action, members) {
    try {
      await call(action, { sandbox: this.id, ...members });
      this.#error.replaceChildren();
      await this.refresh();
    } catch (error) {
      showError(this.#error, error);
    }
  }
}
