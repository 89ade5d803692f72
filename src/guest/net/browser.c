/* Starts Chromium, with its DevTools pipe on a tunnel. */
#include "guest/core/config.h"
#include "guest/limits/activity.h"
#include "guest/net/tunnel.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define BLOCKED_URL "https://localhost:1"

static const char *const flags[] = {
    "--headless",
    "--remote-debugging-pipe",
    "--no-startup-window",
    "--no-sandbox", /* Chromium's sandbox needs namespaces, and it already runs in ours */
    "--disable-gpu",
    "--enable-unsafe-swiftshader", /* WebGL on the CPU */
    /* Headless Chromium reports no mouse, so styles under (hover: hover) would never apply. */
    ("--blink-settings=primaryHoverType=2,availableHoverTypes=2,primaryPointerType=4,"
     "availablePointerTypes=4"),
    "--allow-insecure-localhost", /* a dev server's certificate is self-signed */
    "--disable-smooth-scrolling",
    /* Turn off background traffic and interactive features. */
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-component-extensions-with-background-pages",
    "--disable-default-apps",
    "--disable-extensions",
    "--disable-sync",
    "--disable-breakpad",
    "--disable-field-trial-config",
    /* These services cannot be turned off, so point them at a port that Chromium refuses to use. */
    ("--component-updater=url-source=" BLOCKED_URL),
    ("--gaia-url=" BLOCKED_URL),
    ("--gcm-checkin-url=" BLOCKED_URL),
    "--password-store=basic",
    "--mute-audio",
    "--hide-scrollbars",
    /* Keep hidden pages running at full speed. */
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-ipc-flooding-protection",
    "--disable-hang-monitor",
    /* Fewer processes to start. */
    "--disable-site-isolation-trials",
    "--enable-features=NetworkServiceInProcess2",
    ("--disable-features=Translate,MediaRouter,OptimizationHints,BackForwardCache,RenderDocument,"
     "PaintHolding,SpareRendererForSitePerProcess,HttpsUpgrades,NetworkTimeServiceQuerying,"
     "AutofillServerCommunication"),
};

static char *find_browser(void)
{
    static const char *const names[] = { CHROMIUM_NAMES };
    if (guest.chromium)
        return access(guest.chromium, X_OK) == 0 ? xstrdup(guest.chromium) : NULL;
    char *path = NULL;
    for (size_t i = 0; !path && i < ARRAY_LEN(names); i++)
        path = guest_find_program(names[i]);
    return path;
}

int open_browser(struct channel *channel, const json_t *args, struct error *err)
{
    auto_free char *program = find_browser();
    if (!program && guest.is_in_image)
        return fail(err, ERR_UNAVAILABLE,
                    "There is no Chromium in this sandbox. Run `sudo apt-get install -y chromium`, "
                    "or use an image that has it, such as sandpit's images/Containerfile.");
    if (!program)
        return fail(
            err, ERR_UNAVAILABLE,
            "There is no Chromium. Run `sudo apt-get install -y chromium` here. Ubuntu's is a "
            "snap, which cannot run here: install Google Chrome's .deb on the host and "
            "restart the server, or name a browser with --chromium PATH.");

    /* Chromium keeps files in the home directory open, unless these variables send it elsewhere. A
     * restore would replace those files, and so have to kill it. */
    auto_free char *cache = xasprintf("XDG_CACHE_HOME=%s/chromium-cache", guest.runtime);
    auto_free char *config = xasprintf("CHROME_CONFIG_HOME=%s/chromium-config", guest.runtime);
    auto_free char *profile = xasprintf("--user-data-dir=%s/chromium", guest.runtime);
    char *argv[ARRAY_LEN(flags) + 6] = { "/usr/bin/env", cache, config, program, profile };
    for (size_t i = 0; i < ARRAY_LEN(flags); i++)
        argv[5 + i] = (char *)flags[i];
    auto_fd int log = guest_create_file(guest.logs, "chromium.log", 0644);
    struct child_spec plan = { .argv = argv,
                               .fds = { STDIN_FILENO, STDOUT_FILENO, log < 0 ? STDERR_FILENO : log,
                                        TUNNEL_FD, TUNNEL_FD } };
    if (tunnel_to_program(channel, &plan, NULL, true, err) < 0)
        return -1;
    activity_ignore_tag(plan.tag);
    return 0;
}
