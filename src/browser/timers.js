// Runs among the page's own scripts, and notes when their short timers are due. An error or a download may come
// from one, so a test does not end before they have fired. The script in script/ asks by sending an event.
if (window === top && !matchMedia("(scripting: none)").matches) {
  const MAX_DELAY_MS = 1000, MARGIN_MS = 20;
  const now = performance.now.bind(performance), { apply } = Reflect;
  let dueAt = 0;
  window.setTimeout = new Proxy(setTimeout, {
    apply(original, self, args) {
      const due = typeof args[1] === "number" && args[1] > 0 && args[1] <= MAX_DELAY_MS ? now() + args[1] + MARGIN_MS : 0;
      if (due > dueAt) dueAt = due;
      return apply(original, self, args);
    },
  });
  addEventListener("sandpit-timers-done", (event) => now() < dueAt && event.preventDefault());
}
