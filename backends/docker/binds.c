#include "backends/docker/binds.h"

#include "base/hash.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/utf8.h"
#include "os/fd.h"

/* Podman joins a mount's fields into an unquoted CSV line, and then parses that line. */
static int check_for_podman(const char *path, struct error *err)
{
    if (!strpbrk(path, ",\"\r\n"))
        return 0;
    return fail(err, ERR_INVALID_ARGUMENT,
                "Podman would misread the path %.300s, as it has a comma, a quote or a line break. "
                "Choose another, or use copy_files.",
                path);
}

static int add_bind(json_t *mounts, const char *source, const char *target, bool is_writable,
                    bool is_podman, struct error *err)
{
    if (is_podman && (check_for_podman(source, err) < 0 || check_for_podman(target, err) < 0))
        return -1;
    auto_fd int fd = open_without_links(source, O_PATH);
    if (fd < 0)
        return fail(
            err, ERR_DENIED,
            "Cannot mount %.300s: %m. The path must not contain a symlink. Use copy_files instead.",
            source);
    /* NonRecursive, because the engine would leave submounts writable. */
    return json_array_append_new(mounts,
                                 json_pack("{s:s, s:s, s:s, s:b, s:{s:b}}", "Type", "bind",
                                           "Source", source, "Target", target, "ReadOnly",
                                           !is_writable, "BindOptions", "NonRecursive", true));
}

static int add_guard(json_t *mounts, const struct guard *guard, bool is_podman, struct error *err)
{
    auto_free char *source = xasprintf("%s%s", guard->mount->host_path, guard->below);
    auto_free char *target = xasprintf("%s%s", guard->mount->path, guard->below);
    if (guard->is_link || !utf8_is_valid(guard->below, strlen(guard->below)))
        return fail(err, ERR_DENIED,
                    "%.300s must be protected from the sandbox, which a container engine cannot do "
                    "for a link or a name that is not UTF-8. Replace it, or use copy_files.",
                    source);
    return add_bind(mounts, guard->kind == GUARD_COVERED ? "/dev/null" : source, target,
                    guard->kind < GUARD_READ_ONLY, is_podman, err);
}

static bool is_root_guarded(const struct guards *guards, const struct mount *mount)
{
    for (size_t i = 0; i < guards->count; i++)
        if (!*guards->list[i].below && streq(guards->list[i].mount->path, mount->path))
            return true;
    return false;
}

int binds_describe(const struct launch_spec *spec, const struct guards *guards, bool is_podman,
                   json_t *mounts, struct error *err)
{
    for (size_t i = 0; i < spec->mount_count; i++) {
        const struct mount *mount = &spec->mounts[i];
        bool is_writable = mount->writable && !is_root_guarded(guards, mount);
        if (add_bind(mounts, mount->host_path, mount->path, is_writable, is_podman, err) < 0)
            return -1;
    }
    /* gVisor refuses to open the host's FIFOs, and would hang while mounting over one. */
    bool covers_fifos = !streq(spec->backend->capabilities.isolation, "user_kernel");
    for (size_t i = 0; i < guards->count; i++) {
        const struct guard *guard = &guards->list[i];
        bool is_needed = *guard->below && (guard->kind != GUARD_COVERED || covers_fifos);
        if (is_needed && add_guard(mounts, guard, is_podman, err) < 0)
            return -1;
    }
    return 0;
}

/* A rename updates the ctime, which no process can set back. */
static void add_stamp(struct buffer *stamps, const char *path, size_t length, const char *part)
{
    auto_free char *full_path = xasprintf("%.*s%s", (int)length, path, part);
    struct stat status = { 0 };
    lstat(full_path, &status);
    buffer_append(stamps, &status.st_ino, sizeof status.st_ino);
    buffer_append(stamps, &status.st_ctim, sizeof status.st_ctim);
}

uint64_t binds_stamp(const struct launch_spec *spec, const struct guards *guards)
{
    auto_buffer struct buffer stamps = { 0 };
    for (const struct mount *mount = spec->mounts; mount < spec->mounts + spec->mount_count;
         mount++) {
        size_t length = strlen(mount->host_path);
        for (size_t end = mount->fixed_length + 1; end <= length; end++)
            if (end == length || mount->host_path[end] == '/')
                add_stamp(&stamps, mount->host_path, end, "");
    }
    for (size_t i = 0; i < guards->count; i++) {
        const char *host_path = guards->list[i].mount->host_path;
        if (guards->list[i].kind != GUARD_COVERED)
            add_stamp(&stamps, host_path, strlen(host_path), guards->list[i].below);
    }
    return hash_bytes(stamps.data, stamps.length);
}

/* Uses the first writable mount's owner. Failing that, uses the first mount that is not both
 * root-owned and world-searchable. */
bool binds_find_owner(const struct launch_spec *spec, unsigned *uid, unsigned *gid)
{
    bool is_found = false;
    for (const struct mount *mount = spec->mounts; mount < spec->mounts + spec->mount_count;
         mount++) {
        struct stat status;
        if (stat(mount->host_path, &status) < 0)
            continue;
        bool is_public = status.st_uid == 0 && status.st_mode & S_IXOTH;
        if (!mount->writable && (is_found || is_public))
            continue;
        is_found = true;
        *uid = status.st_uid;
        *gid = status.st_gid;
        if (mount->writable)
            break;
    }
    return is_found;
}
