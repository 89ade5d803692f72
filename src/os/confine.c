#include "os/confine.h"

#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include "os/fd.h"

/* Newer than the oldest headers that we build with. */
struct ruleset {
    uint64_t files, network, scopes;
};
#define FILE_RIGHTS_OF_VERSION_2 ((1U << 14) - 1)
#define RIGHT_TO_TRUNCATE (1U << 14) /* from version 3 */
#define RIGHT_TO_RESOLVE_SOCKETS (1U << 16)
#define SCOPE_SOCKETS_AND_SIGNALS 3U /* from version 6 */

int seccomp_install(const struct embedded *filter)
{
    struct sock_fprog program = { (unsigned short)(filter->length / sizeof(struct sock_filter)),
                                  (struct sock_filter *)filter->data };
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program);
}

int landlock_usable_version(void)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    return version >= 2 ? (int)version : 0;
}

static uint64_t rights_for(int version, enum landlock_access access)
{
    uint64_t truncate = version >= 3 ? RIGHT_TO_TRUNCATE : 0;
    if (access == LANDLOCK_READ)
        return LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE |
               LANDLOCK_ACCESS_FS_READ_DIR;
    return truncate |
           (access == LANDLOCK_ALL ? FILE_RIGHTS_OF_VERSION_2 : LANDLOCK_ACCESS_FS_WRITE_FILE);
}

bool landlock_guards_sockets(int version)
{
    return version >= 9;
}

/* No rule grants the right to resolve sockets: those bound within the domain need none. */
int landlock_begin(int version)
{
    struct ruleset handled = { .files = rights_for(version, LANDLOCK_ALL),
                               .scopes = version >= 6 ? SCOPE_SOCKETS_AND_SIGNALS : 0 };
    if (landlock_guards_sockets(version))
        handled.files |= RIGHT_TO_RESOLVE_SOCKETS;
    return (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
}

int landlock_allow_opened(int ruleset, int version, int directory, enum landlock_access access)
{
    struct landlock_path_beneath_attr rule = { .allowed_access = rights_for(version, access),
                                               .parent_fd = directory };
    return (int)syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

int landlock_allow(int ruleset, int version, const char *directory, enum landlock_access access)
{
    auto_fd int fd = open_without_links(directory, O_PATH);
    return fd < 0 ? -1 : landlock_allow_opened(ruleset, version, fd, access);
}

int landlock_enforce(int ruleset)
{
    return (int)syscall(SYS_landlock_restrict_self, ruleset, 0);
}
