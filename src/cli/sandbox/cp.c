/* `sandpit cp`, which places a copy as cp -r does. */
#include <stdio.h>

#include "archive/unpack.h"
#include "cli/commands/commands.h"
#include "cli/sandbox/target.h"
#include "os/fd.h"
#include "tools/format/changes_report.h"

/* Returns the SANDBOX of "SANDBOX:PATH", or NULL for a path on the host. The caller frees it. */
static char *sandbox_of(const char *operand)
{
    char *name = xstrndup(operand, strcspn(operand, ":"));
    if (strchr(operand, ':') && store_name_is_valid(name))
        return name;
    free(name);
    return NULL;
}

/* What the copy is called inside a directory. NULL means that only the contents are copied, as for
 * "DIRECTORY/.". The caller frees it. */
static char *name_of(const char *source)
{
    auto_free char *trimmed = xstrdup(source);
    for (size_t length = strlen(trimmed); length > 0 && trimmed[length - 1] == '/'; length--)
        trimmed[length - 1] = '\0';
    const char *name = basename(trimmed);
    return !*name || streq(name, ".") || streq(name, "..") ? NULL : xstrdup(name);
}

static bool ends_with_slash(const char *path)
{
    return *path && path[strlen(path) - 1] == '/';
}

/* The server would take a path such as /dev/stdout to be its own. */
static bool is_stream(const char *operand, const char *path)
{
    auto_free char *normal = path_normalize(path);
    return streq(operand, "-") || path_is_within(normal, "/proc") ||
           (path_is_within(normal, "/dev") && !path_is_within(normal, "/dev/shm"));
}

/* A file that the user names is replaced. Inside a directory, the sandbox's own work is not. */
static json_t *make_request(bool outward, const char *on_host, const char *in_sandbox, bool force,
                            struct error *err)
{
    const char *path = *in_sandbox ? in_sandbox : "/workspace";
    auto_free char *directory = getcwd(NULL, 0) ?: xstrdup("/");
    auto_free char *given = path_join(directory, on_host), *host_path = path_resolve(given);
    auto_free char *name = name_of(outward ? path : on_host);
    struct stat status;
    bool is_directory = stat(on_host, &status) == 0 && S_ISDIR(status.st_mode);
    if (is_stream(on_host, given)) {
        error_set(err, ERR_INVALID_ARGUMENT,
                  "%.200s is not a file or directory. To use a pipe, run: echo 'cat PATH' | "
                  "sandpit shell SANDBOX",
                  on_host);
        return NULL;
    }
    if (outward && ends_with_slash(on_host) && !is_directory) {
        error_set(err, ERR_NOT_FOUND, "%.500s is not a directory. Make it first.", on_host);
        return NULL;
    }
    auto_free char *inside = !outward && !is_directory && name && ends_with_slash(path)
                                 ? xasprintf("%s%s", path, name)
                                 : NULL;
    error_set(err, ERR_INVALID_ARGUMENT,
              "A path is not UTF-8. Rename it, or copy the directory that it is in.");
    return json_pack("{s:b, s:s, s:s, s:s*, s:b}", "outward", outward, "host_path",
                     host_path ?: given, "path", inside ?: path, "name", name, "overwrite",
                     outward || force || !is_directory);
}

/* A long copy into a stopped sandbox would lock its agent out, so the agent's server does it. */
static json_t *call(const struct control_target *target, json_t *request)
{
    struct error err;
    auto_fd int connection = control_begin(target, "cp", json_incref(request), -1, true, &err);
    if (connection >= 0)
        return control_await_reply(connection);
    return err.code == ERR_NOT_FOUND ? control_call(target, "cp", json_incref(request), -1)
                                     : report_of_error(&err);
}

/* As cp does, it prints nothing if all went well, and fails if it left anything out. */
static int report(const json_t *reply)
{
    struct copy_report copied;
    struct error err;
    auto_buffer struct buffer text = { 0 };
    reply_decode_copy(reply, &copied);
    changes_list_by_reason(&text, "Skipped", &copied.skipped);
    changes_list_by_reason(&text, "Conflict in", &copied.conflicts);
    fputs(buffer_text(&text), stderr);
    if (json_get_string(reply, "backup_path", NULL))
        log_line("The files that this replaced are kept in %s.",
                 json_get_string(reply, "backup_path", ""));
    if (copied.conflicts.total > 0) {
        log_line(
            "Nothing was copied, as it would replace the sandbox's own work. --force does that.");
        return 1;
    }
    if (report_check(reply, &err) < 0)
        return target_report_failure(&err);
    return copied.skipped.total > 0;
}

int command_cp(const struct settings *settings)
{
    const char *source = settings->operand, *destination = settings->second_operand;
    auto_free char *from = destination ? sandbox_of(source) : NULL;
    auto_free char *to = destination ? sandbox_of(destination) : NULL;
    if (!from == !to) {
        log_line("Give a source and a destination, of which exactly one is SANDBOX:PATH. Put ./ "
                 "before a name on the host that has a colon.");
        return EXIT_USAGE;
    }
    struct error err;
    json_auto_t *request =
        from ? make_request(true, destination, source + strlen(from) + 1, settings->force, &err)
             : make_request(false, source, destination + strlen(to) + 1, settings->force, &err);
    if (!request)
        return target_report_failure(&err);
    auto_target struct control_target target;
    if (target_open(&target, settings, from ?: to, &err) < 0)
        return target_report_failure(&err);
    json_auto_t *reply = call(&target, request);
    return report(reply);
}
