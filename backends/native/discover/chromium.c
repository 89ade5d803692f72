#include "backends/native/discover/chromium.h"

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define DEBIAN_CHROMIUM "/usr/lib/chromium/chromium"

/* The program on PATH is often a wrapper script that reads settings from /etc. The real browser
 * is beside its resources, in one of these directories relative to the script. */
static const char *const browser_directories[] = { ".", "../lib/chromium",
                                                   "../lib/chromium-browser",
                                                   "../lib64/chromium-browser" };

static char *browser_in(const char *directory, const char *name)
{
    auto_free char *snapshot = xasprintf("%s/v8_context_snapshot.bin", directory);
    const char *const names[] = { name, "chrome" };
    for (size_t i = 0; i < ARRAY_LEN(names) && access(snapshot, R_OK) == 0; i++) {
        auto_free char *path = xasprintf("%s/%s", directory, names[i]);
        if (is_elf_file(path))
            return realpath(path, NULL);
    }
    return NULL;
}

static char *resolve_browser(const char *program)
{
    auto_free char *real = realpath(program, NULL);
    auto_free char *directory = real ? path_parent(real) : NULL;
    char *browser = NULL;
    for (size_t i = 0; real && !browser && i < ARRAY_LEN(browser_directories); i++) {
        auto_free char *near = xasprintf("%s/%s", directory, browser_directories[i]);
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
                browser = resolve_browser(program);
        }
    }
    return browser;
}

static void link_policy(const struct search *search, const char *browser)
{
    bool is_chrome = strstr(browser, "/google/");
    mount_plan_add_optional(search->mount_plan, ENTRY_LINK,
                            is_chrome ? "/etc/opt/chrome" CHROMIUM_POLICY
                                      : "/etc/chromium" CHROMIUM_POLICY,
                            GUEST_CHROMIUM_POLICY);
}

char *chromium_find(const struct search *search, const char *setting)
{
    auto_free char *browser = setting ? resolve_browser(setting) : search_path();
    if (!browser && !setting && access(DEBIAN_CHROMIUM, F_OK) < 0) { /* code may install it */
        link_policy(search, DEBIAN_CHROMIUM);
        return xstrdup(DEBIAN_CHROMIUM);
    }
    auto_free char *directory = browser ? path_parent(browser) : NULL;
    const char *reason =
        browser ? search_check(search, directory, directory) : "it is not Chromium";
    if (reason && (browser || setting))
        search_skip(search, "chromium", browser ?: setting, reason);
    if (reason)
        return NULL;
    if (!mount_plan_is_system(directory))
        mount_plan_add_optional(search->mount_plan, ENTRY_HOST, directory, directory);
    link_policy(search, browser);
    return xstrdup(browser);
}
