#include "backends/native/landlock.h"

#include <linux/landlock.h>
#include <stdint.h>
#include <sys/syscall.h>

#include "base/fd.h"

/* Newer than the oldest headers that we build with. */
struct ruleset {
    uint64_t files, network, scopes;
};
#define FILE_RIGHTS_OF_VERSION_2 ((1U << 14) - 1)
#define RIGHT_TO_TRUNCATE (1U << 14) /* from version 3 */
#define SCOPE_SOCKETS_AND_SIGNALS 3U /* from version 6 */

#define RIGHTS_TO_READ \
    (LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)

int landlock_usable_version(void)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    return version >= 2 ? (int)version : 0;
}

static int allow(int ruleset, const char *path, uint64_t rights)
{
    auto_fd int folder = open(path, O_PATH | O_CLOEXEC);
    struct landlock_path_beneath_attr rule = { .allowed_access = rights, .parent_fd = folder };
    return (int)syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

int landlock_confine(int version, const struct layout *layout)
{
    struct ruleset handled = {
        .files = FILE_RIGHTS_OF_VERSION_2 | (version >= 3 ? RIGHT_TO_TRUNCATE : 0),
        .scopes = version >= 6 ? SCOPE_SOCKETS_AND_SIGNALS : 0,
    };
    uint64_t to_write = handled.files & (LANDLOCK_ACCESS_FS_WRITE_FILE | RIGHT_TO_TRUNCATE);

    auto_fd int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (ruleset < 0 || allow(ruleset, "/", RIGHTS_TO_READ) < 0 ||
        allow(ruleset, "/dev", to_write) < 0 || allow(ruleset, "/proc", to_write) < 0)
        return -1;
    for (size_t i = 0; i < layout->count; i++) {
        const struct entry *entry = &layout->entries[i];
        bool writable = entry->kind == ENTRY_KEPT || entry->kind == ENTRY_TMPFS;
        if (writable && allow(ruleset, entry->path, handled.files) < 0)
            return -1;
    }
    return (int)syscall(SYS_landlock_restrict_self, ruleset, 0);
}
