#include "backends/native/discover/chromium.h"

#include "backends/backend.h"
#include "base/text.h"
#include "os/fd.h"
#include "wire/protocol.h"

/* What is on PATH is often a script that reads settings from /etc. The browser itself is beside
 * its resources, in one of these folders of the script's. */
static const char *const neighbourhoods[] = { ".", "../lib/chromium", "../lib/chromium-browser",
                                              "../lib64/chromium-browser" };

static char *browser_in(const char *directory, const char *name)
{
    auto_free char *snapshot = xasprintf("%s/v8_context_snapshot.bin", directory);
    const char *const names[] = { name, "chrome" };
    for (size_t i = 0; i < ARRAY_LEN(names) && access(snapshot, R_OK) == 0; i++) {
        auto_free char *path = xasprintf("%s/%s", directory, names[i]);
        if (is_native_program(path))
            return realpath(path, NULL);
    }
    return NULL;
}

static char *browser_behind(const char *program)
{
    auto_free char *real = realpath(program, NULL);
    auto_free char *directory = real ? path_parent(real) : NULL;
    char *browser = NULL;
    for (size_t i = 0; real && !browser && i < ARRAY_LEN(neighbourhoods); i++) {
        auto_free char *near = xasprintf("%s/%s", directory, neighbourhoods[i]);
        browser = browser_in(near, basename(real));
    }
    return browser;
}

static char *search_path(void)
{
    static const char *const names[] = { CHROMIUM_NAMES };
    char *browser = NULL;
    for (size_t i = 0; !browser && i < ARRAY_LEN(names); i++) {
        auto_free char *directories = xstrdup(getenv("PATH") ?: SYSTEM_PATH);
        for (char *rest = directories, *directory; !browser && (directory = strsep(&rest, ":"));) {
            auto_free char *program = xasprintf("%s/%s", directory, names[i]);
            if (directory[0] == '/' && access(program, X_OK) == 0)
                browser = browser_behind(program);
        }
    }
    return browser;
}

char *chromium_find(const struct interpreter_search *search, const char *setting)
{
    auto_free char *browser = setting ? browser_behind(setting) : search_path();
    auto_free char *directory = browser ? path_parent(browser) : NULL;
    const char *objection =
        browser ? interpreters_objection_to(search, directory, directory) : "it is not a Chromium";
    if (objection && (browser || setting))
        backend_add_check(search->checks, "chromium", VERDICT_WARN, "%s is passed over: %s.",
                          browser ?: setting, objection);
    if (objection)
        return NULL;
    if (!layout_is_system(directory))
        layout_offer(search->layout, ENTRY_HOST, directory, directory);
    bool is_googles = strstr(browser, "/google/");
    layout_offer(search->layout, ENTRY_LINK,
                 is_googles ? "/etc/opt/chrome" CHROMIUM_POLICY : "/etc/chromium" CHROMIUM_POLICY,
                 GUEST_CHROMIUM_POLICY);
    return xstrdup(browser);
}
