#include "backends/native/discover/host_probe.h"

#include <pthread.h>
#include <pwd.h>
#include <stdio.h>

#include "backends/native/discover/chromium.h"
#include "backends/native/discover/toolchains.h"
#include "backends/native/rootfs/idmap.h"
#include "backends/native/rootfs/overlay.h"
#include "base/text.h"
#include "os/confine.h"
#include "os/embedded.h"
#include "os/fd.h"
#include "os/subids.h"
#include "wire/protocol.h"

/* The state directory, two home directories, the .local of each, and NULL. */
#define PRIVATE_DIRECTORIES_SIZE 6

/* Root in a rootless container is an ordinary user outside it, and is treated as one. */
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

/* Lists the state directory first. A client may override HOME, so the passwd entry's home is
 * included too. */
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

/* Some systems keep home directories under /usr. A system account's home, such as /usr/sbin,
 * must stay visible. */
static void hide_private_directories(struct mount_plan *mount_plan, char *const *directories)
{
    for (size_t i = 0; directories[i]; i++) {
        auto_free char *parent = path_parent(directories[i]);
        bool system_account = i > 0 && (streq(parent, "/usr") || streq(parent, "/"));
        if (mount_plan_is_system(directories[i]) && !system_account)
            mount_plan_add(mount_plan, ENTRY_HIDDEN, directories[i], NULL);
    }
}

static void plan_mounts(struct host *host, const struct backend_options *options)
{
    char *private_directories[PRIVATE_DIRECTORIES_SIZE];
    list_private_directories(private_directories, options->state_dir);
    mount_plan_add_system(&host->mount_plan, host->guest_id);
    hide_private_directories(&host->mount_plan, private_directories);
    struct search search = { .private_directories = (const char *const *)private_directories,
                             .runs_as_other_user = host->shifted,
                             .mount_plan = &host->mount_plan,
                             .checks = host->checks };
    toolchains_find(&search);
    host->environment = search_finish(&search, host->base_environment + 1);
    auto_free char *chromium = chromium_find(&search, options->chromium);
    host->chromium_option = xasprintf("--chromium=%s", chromium ?: "");
    if (host->shifted)
        overlay_plan(&host->overlay_plan, &host->mount_plan);
    for (char **directory = private_directories; *directory; directory++)
        free(*directory);
}

static void plan_environment(struct host *host)
{
    host->base_environment[0] = "PATH=" SYSTEM_PATH;
    host->base_environment[1] = "HOME=" GUEST_HOME;
    host->base_environment[2] = host->shifted ? "USER=root" : "USER=sandpit";
    host->base_environment[3] = host->shifted ? "LOGNAME=root" : "LOGNAME=sandpit";
    host->base_environment[4] = "SHELL=/bin/bash";
}

static void probe(struct host *host, const struct backend_options *options)
{
    choose_ids(host);
    host->has_subids = !options->no_subids && subids_namespace() >= 0;
    host->agent = embedded_open_program("sandpit-agent");
    host->agent_errno = errno;
    host->landlock = landlock_usable_version();
    host->checks = json_array();
    if (!options->no_cgroups) {
        cgroup_roots_find(&host->cgroup_roots);
        cgroup_roots_enable(&host->cgroup_roots);
    }
    plan_environment(host);
    plan_mounts(host, options);
}

const struct host *host_probe(const struct backend_options *options)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct host host;

    pthread_mutex_lock(&lock);
    if (!host.checks)
        probe(&host, options);
    pthread_mutex_unlock(&lock);
    return &host;
}
