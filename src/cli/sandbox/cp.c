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

static json_t *make_request(bool outward, const char *on_host, const char *in_sandbox)
{
    const char *path = *in_sandbox ? in_sandbox : "/workspace";
    auto_free char *directory = getcwd(NULL, 0) ?: xstrdup("/");
    auto_free char *host_path = path_join(directory, on_host);
    auto_free char *name = name_of(outward ? path : on_host);
    return json_pack("{s:b, s:s, s:s, s:s*}", "outward", outward, "host_path", host_path, "path",
                     path, "name", name);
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
    json_auto_t *request = from ? make_request(true, destination, source + strlen(from) + 1)
                                : make_request(false, source, destination + strlen(to) + 1);
    if (!request) {
        log_line("A path is not UTF-8. Rename it, or copy the directory that it is in.");
        return EXIT_USAGE;
    }
    auto_target struct control_target target;
    struct error err;
    if (target_open(&target, settings, from ?: to, &err) < 0)
        return target_report_failure(&err);
    json_auto_t *reply = call(&target, request);
    return report(reply);
}
