#include "backends/native/chromium.h"

#include "backends/backend.h"
#include "base/text.h"
#include "os/fd.h"
#include "wire/protocol.h"

/* What is on PATH is often a script that reads settings from /etc. The browser itself is beside
 * its resources, in one of these folders of the script's. */
static const char *const neighbourhoods[] = { ".", "../lib/chromium", "../lib/chromium-browser",
                                              "../lib64/chromium-browser" };

static char *browser_in(const char *folder, const char *name)
{
    auto_free char *snapshot = xasprintf("%s/v8_context_snapshot.bin", folder);
    const char *const names[] = { name, "chrome" };
    for (size_t i = 0; i < ARRAY_LEN(names) && access(snapshot, R_OK) == 0; i++) {
        auto_free char *path = xasprintf("%s/%s", folder, names[i]);
        if (is_native_program(path))
            return realpath(path, NULL);
    }
    return NULL;
}

static char *browser_behind(const char *program)
{
    auto_free char *real = realpath(program, NULL);
    auto_free char *folder = real ? path_parent(real) : NULL;
    char *browser = NULL;
    for (size_t i = 0; real && !browser && i < ARRAY_LEN(neighbourhoods); i++) {
        auto_free char *near = xasprintf("%s/%s", folder, neighbourhoods[i]);
        browser = browser_in(near, basename(real));
    }
    return browser;
}

static char *search_path(void)
{
    static const char *const names[] = { CHROMIUM_NAMES };
    char *browser = NULL;
    for (size_t i = 0; !browser && i < ARRAY_LEN(names); i++) {
        auto_free char *folders = xstrdup(getenv("PATH") ?: SYSTEM_PATH);
        for (char *rest = folders, *folder; !browser && (folder = strsep(&rest, ":"));) {
            auto_free char *program = xasprintf("%s/%s", folder, names[i]);
            if (folder[0] == '/' && access(program, X_OK) == 0)
                browser = browser_behind(program);
        }
    }
    return browser;
}

char *chromium_find(const struct interpreter_search *search, const char *setting)
{
    auto_free char *browser = setting ? browser_behind(setting) : search_path();
    auto_free char *folder = browser ? path_parent(browser) : NULL;
    const char *objection =
        browser ? interpreters_objection_to(search, folder, folder) : "it is not a Chromium";
    if (objection && (browser || setting))
        backend_add_check(search->checks, "chromium", VERDICT_WARN, "%s is passed over: %s.",
                          browser ?: setting, objection);
    if (objection)
        return NULL;
    if (!layout_is_system(folder))
        layout_offer(search->layout, ENTRY_HOST, folder, folder);
    bool is_googles = strstr(browser, "/google/");
    layout_offer(search->layout, ENTRY_LINK,
                 is_googles ? "/etc/opt/chrome" CHROMIUM_POLICY : "/etc/chromium" CHROMIUM_POLICY,
                 GUEST_CHROMIUM_POLICY);
    return xstrdup(browser);
}
