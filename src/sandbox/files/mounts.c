#include "sandbox/files/mounts.h"

#include <sys/stat.h>

#include "base/utf8.h"
#include "policy/shares.h"
#include "wire/protocol.h"

static bool overlap(const char *a, const char *b)
{
    return path_is_within(a, b) || path_is_within(b, a);
}

/* Mounts may not nest, since creating the inner mount point would change a host directory. */
static int check_mount_point(const char *path, const json_t *others, struct error *err)
{
    static const char *const reserved[] = { "/usr",        "/bin",     "/sbin",    "/lib",
                                            "/lib64",      "/etc",     "/proc",    "/dev",
                                            GUEST_RUNTIME, GUEST_LOGS, "/var/run", "/var/tmp" };
    auto_free char *terminated = xasprintf("%s/", path);
    bool clashes = strstr(terminated, "/../") || streq(path, "/home");
    for (size_t i = 0; i < ARRAY_LEN(reserved); i++)
        clashes |= overlap(path, reserved[i]);
    if (clashes)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "Nothing can be mounted at %.300s. Choose a path such as /workspace/data or "
                    "/data, without '..'.",
                    path);

    for (size_t i = 0; i < json_array_size(others); i++) {
        const char *other = json_get_string(json_array_get(others, i), "path", "");
        if (overlap(path, other))
            return fail(err, ERR_INVALID_ARGUMENT,
                        "The mounts at %.300s and %.300s overlap. Give each a path of its own.",
                        other, path);
    }
    return 0;
}

/* With the state directory mounted, code could read other sandboxes or rewrite its own metadata. */
static int check_directory(const struct manager *manager, const char *host_path, struct error *err)
{
    struct stat status;
    if (overlap(manager->store.path, host_path))
        return fail(
            err, ERR_DENIED,
            "%.300s holds sandpit's state directory, so it cannot be mounted. Mount a folder "
            "below it.",
            host_path);
    if (!utf8_is_valid(host_path, strlen(host_path)))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "%.300s has a name that is not UTF-8, so it cannot be mounted. Rename it, or "
                    "mount a folder above it.",
                    host_path);
    if (lstat(host_path, &status) < 0)
        return fail(err, error_code_for_errno(errno),
                    "Cannot mount %.300s: %m. Name a folder that exists on the host.", host_path);
    if (!S_ISDIR(status.st_mode))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "%.300s is not a folder. Mount its folder, or use copy_files.", host_path);
    return 0;
}

int mounts_check_paths(const struct manager *manager, const char *host_path, const char *path,
                       const json_t *others, struct error *err)
{
    return check_directory(manager, host_path, err) < 0 ? -1 : check_mount_point(path, others, err);
}

static char *guest_path_of(const char *given)
{
    bool at_home = streq(given, "~") || starts_with(given, "~/");
    const char *base = at_home ? GUEST_HOME : given[0] == '/' ? "" : GUEST_WORKSPACE;
    auto_free char *absolute = xasprintf("%s/%s", base, given + at_home);
    return path_normalize(absolute);
}

static int add_checked(const struct manager *manager, const json_t *asked, json_t *mounts,
                       struct error *err)
{
    bool writable = json_get_flag(asked, "writable");
    struct host_path resolved;
    if (shares_resolve(manager->options.policy, manager->store.path,
                       json_get_string(asked, "host_path", ""), writable, &resolved, err) < 0)
        return -1;
    auto_free char *host_path = resolved.path;

    auto_free char *path = guest_path_of(json_get_string(asked, "path", basename(host_path)));
    if (mounts_check_paths(manager, host_path, path, mounts, err) < 0 ||
        check_mount_point(path, manager->options.policy->mounts, err) < 0)
        return -1;
    json_array_append_new(mounts, json_pack("{s:s, s:s, s:b}", "host_path", host_path, "path", path,
                                            "writable", writable));
    return 0;
}

json_t *mounts_check(const struct manager *manager, const json_t *asked, struct error *err)
{
    json_auto_t *mounts = json_array();
    for (size_t i = 0; i < json_array_size(asked); i++)
        if (add_checked(manager, json_array_get(asked, i), mounts, err) < 0)
            return NULL;
    return json_incref(mounts);
}

json_t *mounts_for_launch(const struct manager *manager, const json_t *recorded, json_t *dropped)
{
    json_auto_t *allowed = json_array();
    struct error err;
    for (size_t i = 0; i < json_array_size(recorded); i++)
        if (add_checked(manager, json_array_get(recorded, i), allowed, &err) < 0)
            json_array_append(dropped, json_object_get(json_array_get(recorded, i), "host_path"));

    json_t *mounts = json_deep_copy(manager->options.policy->mounts);
    json_array_extend(mounts, allowed);
    return mounts;
}

int mounts_check_operator_flags(const struct manager *manager, struct error *err)
{
    json_t *mounts = manager->options.policy->mounts;
    json_auto_t *checked = json_array();
    for (size_t i = 0; i < json_array_size(mounts);) {
        json_t *mount = json_array_get(mounts, i);
        const char *path = json_get_string(mount, "path", "");
        if (path_is_within(path, "/usr")) { /* every sandbox has it already */
            json_array_remove(mounts, i);
            continue;
        }
        const char *host_path = json_get_string(mount, "host_path", "");
        if (mounts_check_paths(manager, host_path, path, checked, err) < 0)
            return -1;
        json_array_append(checked, mount);
        i++;
    }
    return 0;
}
