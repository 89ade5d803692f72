#include "backends/native/host.h"

#include <pthread.h>
#include <pwd.h>
#include <stdio.h>

#include "backends/native/chromium.h"
#include "backends/native/layers.h"
#include "base/text.h"
#include "os/confine.h"
#include "os/embedded.h"
#include "os/fd.h"
#include "wire/protocol.h"

/* The state folder, two homes, the .local of each, and NULL. */
#define PRIVATE_DIRECTORIES_SIZE 6

/* The root of a rootless container is somebody else outside, and is mapped as such. */
static bool is_real_root(void)
{
    auto_buffer struct buffer map = { 0 };
    if (geteuid() != 0)
        return false;
    if (read_file_at(AT_FDCWD, "/proc/self/uid_map", 4 * KIB, &map) < 0 || map.length == 0)
        return true;
    char *outside;
    return strtoul(map.data, &outside, 10) != 0 || strtoul(outside, NULL, 10) == 0;
}

static void choose_ids(struct host *host)
{
    host->shifted = is_real_root();
    host->guest_id = host->shifted ? 0 : GUEST_DEFAULT_ID;
    unsigned count = host->shifted ? SHIFTED_ID_COUNT : 1;
    snprintf(host->uid_map, sizeof host->uid_map, "%u %u %u\n", host->guest_id,
             host->shifted ? SHIFTED_ID_BASE : geteuid(), count);
    snprintf(host->gid_map, sizeof host->gid_map, "%u %u %u\n", host->guest_id,
             host->shifted ? SHIFTED_ID_BASE : getegid(), count);
}

static void add_private(char **directories, size_t *count, const char *base, const char *name)
{
    auto_free char *path = base && *base ? xasprintf("%s/%s", base, name) : NULL;
    char *real = path ? realpath(path, NULL) : NULL;
    if (real)
        directories[(*count)++] = real;
}

/* The state folder first. A client may set HOME to something else, so the account's counts too. */
static void list_private_directories(char *directories[static PRIVATE_DIRECTORIES_SIZE],
                                     const char *state_dir)
{
    char strings[4 * KIB];
    struct passwd storage, *account = NULL;
    getpwuid_r(geteuid(), &storage, strings, sizeof strings, &account);
    const char *homes[] = { getenv("HOME"), account ? account->pw_dir : NULL };

    size_t count = 0;
    directories[count++] = xstrdup(state_dir);
    for (size_t i = 0; i < ARRAY_LEN(homes); i++) {
        add_private(directories, &count, homes[i], "");
        add_private(directories, &count, homes[i], ".local");
    }
    directories[count] = NULL;
}

/* Some systems keep homes under /usr. A system account's "home" is /usr/sbin or the like. */
static void hide_private_directories(struct layout *layout, char *const *directories)
{
    for (size_t i = 0; directories[i]; i++) {
        auto_free char *parent = path_parent(directories[i]);
        bool system_account = i > 0 && (streq(parent, "/usr") || streq(parent, "/"));
        if (layout_is_system(directories[i]) && !system_account)
            layout_add(layout, ENTRY_HIDDEN, directories[i], NULL);
    }
}

/* `path` gets the folders that go before SYSTEM_PATH. */
static void plan_layouts(struct host *host, const struct backend_options *settings,
                         struct buffer *path)
{
    char *private_directories[PRIVATE_DIRECTORIES_SIZE];
    list_private_directories(private_directories, settings->state_dir);
    layout_add_system(&host->layout, host->guest_id);
    hide_private_directories(&host->layout, private_directories);
    struct interpreter_search search = { (const char *const *)private_directories, host->shifted,
                                         &host->layout, path, host->checks };
    interpreters_find(&search);
    auto_free char *chromium = chromium_find(&search, settings->chromium);
    host->chromium_option = xasprintf("--chromium=%s", chromium ?: "");
    if (host->shifted)
        layers_plan(&host->layered, &host->layout);
    for (char **directory = private_directories; *directory; directory++)
        free(*directory);
}

static void plan_environment(struct host *host, const char *path)
{
    host->environment[0] = xasprintf("PATH=%s%s", path, SYSTEM_PATH);
    host->environment[1] = "HOME=" GUEST_HOME;
    host->environment[2] = host->shifted ? "USER=root" : "USER=sandpit";
    host->environment[3] = host->shifted ? "LOGNAME=root" : "LOGNAME=sandpit";
    host->environment[4] = "SHELL=/bin/bash";
}

static void survey(struct host *host, const struct backend_options *settings)
{
    choose_ids(host);
    host->agent = embedded_open_program("sandpit-agent");
    host->agent_errno = errno;
    host->landlock = landlock_usable_version();
    host->checks = json_array();
    if (!settings->no_cgroups) {
        hierarchies_find(&host->hierarchies);
        hierarchies_enable(&host->hierarchies);
    }
    auto_buffer struct buffer path = { 0 };
    plan_layouts(host, settings, &path);
    plan_environment(host, buffer_text(&path));
}

const struct host *host_survey(const struct backend_options *settings)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct host host;

    pthread_mutex_lock(&lock);
    if (!host.checks)
        survey(&host, settings);
    pthread_mutex_unlock(&lock);
    return &host;
}
