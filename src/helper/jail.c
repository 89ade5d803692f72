#include "helper/jail.h"

#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/confine.h"
#include "os/fd.h"

/* Libraries read their data files here, and OpenSSL its CA certificates. */
static const char *const system_directories[] = { "/usr", "/etc/ssl/certs", "/etc/pki" };

static int fail_to_confine(struct error *err)
{
    return fail(err, ERR_UNAVAILABLE,
                "Cannot confine the helper, so nothing was done: %m. Run `sandpit doctor`.");
}

/* Allows `directory` except for `secret`. Landlock has no deny rules, so a directory that contains
 * `secret` is allowed entry by entry. */
static void add_all_but(json_t *directories, const char *directory, const char *secret)
{
    if (!path_is_within(secret, directory)) {
        json_array_append_new(directories, json_string_nocheck(directory));
        return;
    }
    auto_dir DIR *listing = streq(directory, secret) ? NULL : opendir(directory);
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        auto_free char *part =
            xasprintf("%s/%s", streq(directory, "/") ? "" : directory, entry->d_name);
        add_all_but(directories, part, secret);
    }
}

json_t *jail_shares(const json_t *job)
{
    json_t *readable = json_array();
    const json_t *shares = json_object_get(job, "shares");
    for (size_t i = 0; i < json_array_size(shares); i++)
        add_all_but(readable, json_string_value(json_array_get(shares, i)),
                    json_get_string(job, "state_dir", ""));
    return readable;
}

int jail_restrict_files(const json_t *readable, const int *writable, size_t writable_count,
                        struct error *err)
{
    int version = landlock_usable_version();
    if (prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) < 0)
        return fail_to_confine(err);
    if (!version)
        return 0;
    auto_fd int ruleset = landlock_begin(version);
    for (size_t i = 0; i < ARRAY_LEN(system_directories); i++)
        landlock_allow(ruleset, version, system_directories[i], LANDLOCK_READ);
    for (size_t i = 0; i < json_array_size(readable); i++)
        landlock_allow(ruleset, version, json_string_value(json_array_get(readable, i)),
                       LANDLOCK_READ);
    for (size_t i = 0; i < writable_count; i++)
        if (landlock_allow_opened(ruleset, version, writable[i], LANDLOCK_ALL) < 0)
            return fail_to_confine(err);
    return landlock_enforce(ruleset) < 0 ? fail_to_confine(err) : 0;
}

/* Root keeps only CAP_DAC_READ_SEARCH, to read shares that other users own. */
static int trim_capabilities(void)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct now[2] = { 0 }, kept[2] = { 0 };
    if (syscall(SYS_capget, &header, now) < 0)
        return -1;
    kept[0].effective = kept[0].permitted = now[0].effective & 1U << CAP_DAC_READ_SEARCH;
    return (int)syscall(SYS_capset, &header, kept);
}

int jail_drop_privileges(const struct stat *owner, struct error *err)
{
    bool changes_user = owner && geteuid() == 0 && owner->st_uid != 0;
    if ((changes_user &&
         (setgroups(0, NULL) < 0 || setgid(owner->st_gid) < 0 || setuid(owner->st_uid) < 0)) ||
        trim_capabilities() < 0 || seccomp_install(embedded_get("allow.bpf")) < 0 ||
        seccomp_install(embedded_get("helper.bpf")) < 0)
        return fail_to_confine(err);
    return 0;
}

int jail_enter(const json_t *readable, const char *writable, const struct stat *owner,
               struct error *err)
{
    auto_fd int dir = writable ? open_without_links(writable, O_PATH) : -1;
    if (jail_restrict_files(readable, &dir, writable ? 1 : 0, err) < 0)
        return -1;
    return jail_drop_privileges(owner, err);
}

void jail_limit_memory(rlim_t bytes)
{
#ifndef __SANITIZE_ADDRESS__ /* ASan reserves terabytes of address space */
    setrlimit(RLIMIT_DATA, &(struct rlimit){ bytes, bytes });
#endif
}
