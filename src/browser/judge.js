// Runs among the page's own scripts, and describes the value of an eval or expect_js step. This file is one
// expression. A value that is an object is `this`.
(
  /**
   * @this {any}
   * @param {{objectId?: string, value?: unknown, description?: string}} remote
   * @param {boolean} isCheck
   */
  async function (remote, isCheck) {
    const { objectId, value: primitive, description } = remote;
    const value = await (objectId ? (typeof this === "function" ? this() : this) : primitive);
    let shown = description ?? String(primitive);
    try {
      shown = value instanceof Element ? value.outerHTML : (JSON.stringify(value) ?? (objectId ? String(value) : shown));
    } catch {
      // It is circular, or a BigInt.
    }
    const clip = (/** @type {number} */ most) => (shown.length > most ? `${shown.slice(0, most)}…` : shown).toWellFormed();
    if (!isCheck) return { ok: clip(2000) };
    return value ? { ok: "" } : { retry: `The expression is ${clip(200)}.` };
  }
)
