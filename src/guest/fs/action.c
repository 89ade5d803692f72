#include "guest/fs/action.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <sys/sendfile.h>

#include "archive/remove.h"
#include "archive/unpack.h"
#include "base/clock.h"
#include "base/text.h"
#include "guest/limits/disk.h"
#include "guest/net/tunnel.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define SUDO GUEST_RUNTIME "/sbin/sudo"
#define AGENT GUEST_RUNTIME "/sudo/agent"

int open_files(struct channel *channel, const json_t *args, struct error *err)
{
    json_auto_t *completed = json_deep_copy(args);
    if (streq(json_get_string(args, "action", ""), "upload")) {
        json_set_count(completed, "room", disk_available());
        channel_widen(channel);
    }
    auto_buffer struct buffer text = { 0 };
    json_append_dump(&text, completed);
    auto_fd int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    struct child_spec plan = { .argv = (char *[]){ "/proc/self/exe", "files", text.data, NULL },
                               .fds = { TUNNEL_FD, TUNNEL_FD, null, -1, -1 } };
    return tunnel_to_program(channel, &plan, NULL, false, err);
}

void action_send(json_t *line)
{
    json_auto_t *owned = line;
    auto_buffer struct buffer text = { 0 };
    json_append_dump(&text, owned);
    puts(text.data);
}

static _Noreturn void end_with_error(const struct error *err, int cause)
{
    json_t *report = report_of_error(err);
    json_set_flag(report, "is_full", cause == ENOSPC || cause == EDQUOT || cause == EFBIG);
    action_send(report);
    fflush(stdout);
    _exit(0);
}

static void restart_under_sudo(json_t *args)
{
    if (json_get_flag(args, "is_under_sudo"))
        return;
    json_set_flag(args, "is_under_sudo", true);
    json_set_count(args, "own_uid", getuid());
    json_set_count(args, "own_gid", getgid());
    auto_buffer struct buffer text = { 0 };
    json_append_dump(&text, args);
    fflush(stdout);
    execl(SUDO, SUDO, AGENT, "files", text.data, NULL);
}

void action_fail(json_t *args, const char *verb, const char *path)
{
    int cause = errno;
    if (cause == EACCES || cause == EPERM || cause == EROFS)
        restart_under_sudo(args);
    struct error err;
    bool is_misuse = cause == EINVAL || cause == EBADMSG || cause == ENOTEMPTY;
    error_set(&err,
              cause == EEXIST ? ERR_CONFLICT
              : is_misuse     ? ERR_INVALID_ARGUMENT
                              : error_code_for_errno(cause),
              "Cannot %s %.700s: %s.", verb, path, strerrordesc_np(cause));
    end_with_error(&err, cause);
}

/* Accounts. A static program cannot load NSS modules, so these read the files. */

static json_t *account_names(bool of_groups)
{
    json_t *names = json_object();
    FILE *file = fopen(of_groups ? "/etc/group" : "/etc/passwd", "re");
    while (file) {
        const struct group *group = of_groups ? fgetgrent(file) : NULL;
        const struct passwd *user = of_groups ? NULL : fgetpwent(file);
        if (!group && !user)
            break;
        auto_free char *id = xasprintf("%u", group ? group->gr_gid : user->pw_uid);
        if (!json_object_get(names, id))
            json_set_string(names, id, group ? group->gr_name : user->pw_name);
    }
    if (file)
        fclose(file);
    return names;
}

static json_t *name_of(unsigned number, bool is_group)
{
    static json_t *names[2];
    names[is_group] = names[is_group] ?: account_names(is_group);
    auto_free char *id = xasprintf("%u", number);
    return json_from_text(json_get_string(names[is_group], id, id));
}

/* Sets `own_uid` and `own_gid` to the ids of the `user` that was asked for. */
static void find_user(json_t *args, const char *name)
{
    FILE *file = fopen("/etc/passwd", "re");
    const struct passwd *user = NULL;
    while (file && (user = fgetpwent(file)) && !streq(user->pw_name, name))
        ;
    struct error err;
    error_set(&err, ERR_INVALID_ARGUMENT, "The sandbox has no user '%.80s'.", name);
    if (!user)
        end_with_error(&err, 0);
    json_set_count(args, "own_uid", user->pw_uid);
    json_set_count(args, "own_gid", user->pw_gid);
    fclose(file);
}

void action_give_to_user(const json_t *args, const char *path)
{
    if (json_get_flag(args, "is_under_sudo") &&
        lchown(path, (uid_t)json_get_count(args, "own_uid", 0),
               (gid_t)json_get_count(args, "own_gid", 0)) < 0)
        return; /* the sandbox may have only one id */
}

int action_make_directories(const json_t *args, const char *path)
{
    auto_free char *partial = xasprintf("%s/", path);
    for (char *slash = partial; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(partial, 0755) == 0)
            action_give_to_user(args, partial);
        else if (errno != EEXIST)
            return -1;
    }
    return 0;
}

/* Actions */

static const char *path_of(const json_t *args)
{
    return json_get_string(args, "path", "/");
}

/* A symlink has the mode of its target, if that exists. */
static json_t *describe(const char *path, struct stat *own)
{
    if (lstat(path, own) < 0)
        return NULL;
    struct stat shown = *own;
    char target[PATH_MAX] = "";
    bool is_link = S_ISLNK(own->st_mode) && readlink(path, target, sizeof target - 1) >= 0;
    auto_free char *resolved = is_link && stat(path, &shown) == 0 ? realpath(path, NULL) : NULL;
    return json_pack("{s:o, s:i, s:I, s:I, s:o, s:o, s:o*}", "path", json_from_text(path), "mode",
                     shown.st_mode, "size", (json_int_t)own->st_size, "mtime_ms",
                     (json_int_t)timespec_to_ms(own->st_mtim), "owner", name_of(own->st_uid, false),
                     "group", name_of(own->st_gid, true), "target",
                     is_link ? json_from_text(resolved ?: target) : NULL);
}

static void send_entry(json_t *args, const char *path)
{
    json_t *entry = describe(path, &(struct stat){ 0 });
    if (!entry)
        action_fail(args, "find", path);
    action_send(entry);
}

static void show(json_t *args)
{
    send_entry(args, path_of(args));
}

/* An entry that vanishes meanwhile is left out. The depth is bounded by PATH_MAX. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static void list_into(json_t *args, const char *directory, uint64_t depth, json_t *entries)
{
    auto_free struct dirent **names = NULL;
    int count = scandir(directory, &names, NULL, alphasort);
    if (count < 0 && (errno != ENOENT || json_array_size(entries) == 0))
        action_fail(args, "list", directory);
    for (int i = 0; i < count; free(names[i++])) {
        struct stat status;
        auto_free char *path =
            xasprintf("%s/%s", streq(directory, "/") ? "" : directory, names[i]->d_name);
        if (streq(names[i]->d_name, ".") || streq(names[i]->d_name, "..") ||
            json_array_append_new(entries, describe(path, &status)) < 0)
            continue;
        static const struct error too_many = {
            ERR_INVALID_ARGUMENT,
            "A listing has at most 100,000 entries. Lower its depth, or run find."
        };
        if (json_array_size(entries) > FILES_MAX_ENTRIES)
            end_with_error(&too_many, 0);
        if (depth > 1 && S_ISDIR(status.st_mode))
            list_into(args, path, depth - 1, entries);
    }
}

/* Nothing is sent until all is known, as sudo would start over. */
static void list(json_t *args)
{
    json_t *entries = json_array();
    list_into(args, path_of(args), json_get_count(args, "depth", 1), entries);
    for (size_t i = 0; i < json_array_size(entries); i++)
        action_send(json_incref(json_array_get(entries, i)));
}

static void make_directory(json_t *args)
{
    struct stat status;
    bool exists = stat(path_of(args), &status) == 0;
    errno = S_ISDIR(exists ? status.st_mode : 0) ? EEXIST : ENOTDIR;
    if (exists || action_make_directories(args, path_of(args)) < 0)
        action_fail(args, "make the directory", path_of(args));
    show(args);
}

/* The sandbox's directories are separate mounts, between which only mv can move a tree. */
static int move_between_mounts(const char *from, const char *to)
{
    auto_buffer struct buffer command = { 0 };
    const char *const words[] = { "mv", "-T", "--", from, to };
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        append_shell_word(&command, words[i]);
    int status = system(command.data); /* NOLINT(cert-env33-c): every word is quoted */
    errno = EACCES;
    return status == 0 ? 0 : -1;
}

static void move(json_t *args)
{
    const char *from = path_of(args), *to = json_get_string(args, "destination", "/");
    auto_free char *parent = path_parent(to);
    if (lstat(from, &(struct stat){ 0 }) < 0 || action_make_directories(args, parent) < 0 ||
        (rename(from, to) < 0 && (errno != EXDEV || move_between_mounts(from, to) < 0)))
        action_fail(args, "move", from);
    send_entry(args, to);
}

static void remove_tree(json_t *args)
{
    const char *path = path_of(args);
    if (unlink(path) == 0 || errno == ENOENT)
        return;
    tree_remove(AT_FDCWD, path, NULL);
    errno = EACCES;
    if (access(path, F_OK) == 0)
        action_fail(args, "remove", path);
}

/* Files in /proc have a size of 0, so those are read to learn it. */
static void download(json_t *args)
{
    struct stat status;
    auto_buffer struct buffer content = { 0 };
    auto_fd int fd = open(path_of(args), O_RDONLY | O_NONBLOCK);
    if (fd < 0 || fstat(fd, &status) < 0)
        action_fail(args, "read", path_of(args));
    errno = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
    if (!S_ISREG(status.st_mode) || (status.st_size == 0 && read_all(fd, 16 * MIB, &content) < 0))
        action_fail(args, "read", path_of(args));
    action_send(
        json_pack("{s:I}", "size", (json_int_t)status.st_size + (json_int_t)content.length));
    fflush(stdout);
    write_all(STDOUT_FILENO, content.data, content.length);
    for (off_t at = 0; at < status.st_size;)
        if (sendfile(STDOUT_FILENO, fd, &at, (size_t)(status.st_size - at)) <= 0)
            break;
    _exit(0);
}

void action_main(const char *text)
{
    static const struct {
        const char *name;
        void (*run)(json_t *args);
    } actions[] = {
        { "stat", show },
        { "list", list },
        { "make_directory", make_directory },
        { "move", move },
        { "remove", remove_tree },
        { "download", download },
        { "upload", action_upload },
        { "watch", action_watch },
    };
    json_t *args = json_parse_object(text, strlen(text));
    const char *user = json_get_string(args, "user", NULL);
    signal(SIGXFSZ, SIG_IGN);
    if (user) {
        restart_under_sudo(args);
        find_user(args, user);
    }
    for (size_t i = 0; i < ARRAY_LEN(actions); i++)
        if (streq(actions[i].name, json_get_string(args, "action", "")))
            actions[i].run(args);
    action_send(json_pack("{s:b}", "done", true));
    fflush(stdout);
    _exit(0);
}
