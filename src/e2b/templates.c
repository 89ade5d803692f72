#include "e2b/templates.h"

#include <inttypes.h>

#include "api/snapshot.h"
#include "e2b/handlers.h"
#include "e2b/process.h"
#include "e2b/record.h"
#include "store/snapshots.h"

#define MAX_OUTPUT_SHOWN 600

char *template_snapshot_name(const char *id)
{
    const char *tag = strchrnul(id, ':');
    bool is_default = !*tag || streq(tag, ":default");
    return xasprintf("%.*s%s%s", (int)(tag - id), id, is_default ? "" : "--",
                     is_default ? "" : tag + 1);
}

json_t *template_open(const struct principal *principal, const char *id, char **snapshot,
                      struct error *err)
{
    auto_free char *name = template_snapshot_name(id);
    struct snapshot *found = snapshot_open_source(&principal->client, name, err);
    *snapshot = found ? xstrdup(name) : NULL;
    json_t *defaults = found ? json_deep_copy(json_object_get(found->manifest, "template")) : NULL;
    snapshot_unref(found);
    if (*snapshot || streq(name, "base") || streq(name, "code-interpreter-v1"))
        return defaults ?: json_object();
    if (err->code == ERR_NOT_FOUND || err->code == ERR_INVALID_ARGUMENT)
        error_set(err, ERR_NOT_FOUND,
                  "The template '%.80s' was not found. sandpit has base, code-interpreter-v1, and "
                  "those that you build with Template.build.",
                  id);
    return NULL;
}

int template_check_size(const json_t *template, struct error *err)
{
    return json_dumpb(template, NULL, 0, JSON_COMPACT) <= MAX_TEMPLATE_BYTES
               ? 0
               : fail(err, ERR_INVALID_ARGUMENT,
                      "The environment variables and the start command have over 48 KiB. Put the "
                      "data in a file.");
}

void e2b_find_template(struct e2b_call *call)
{
    struct error err;
    auto_free char *snapshot = NULL;
    json_auto_t *template = template_open(call->principal, e2b_word(call, 0), &snapshot, &err);
    if (template)
        e2b_reply(
            call, 200,
            json_pack("{s:s, s:b}", "templateID", snapshot ?: e2b_word(call, 0), "public", false));
    else
        e2b_fail(call, &err);
}

void e2b_delete_template(struct e2b_call *call)
{
    struct error err;
    auto_free char *name = template_snapshot_name(e2b_word(call, 0));
    e2b_on_done(call, api_snapshot_delete(call->op, name, &err) < 0 ? &err : NULL);
}

static void on_saved(void *ctx, const struct snapshot_result *result, const struct error *err)
{
    if (err)
        e2b_fail(ctx, err);
    else
        e2b_reply(ctx, 201,
                  json_pack("{s:s, s:[s]}", "snapshotID", result->name, "names", result->name));
}

void e2b_save_snapshot(struct e2b_call *call)
{
    char id[ID_SIZE];
    struct error err;
    if (e2b_check_memory(call->body, &err) < 0 ||
        e2b_check_members(call->body, "name memory", &err) < 0) {
        e2b_fail(call, &err);
        return;
    }
    id_generate(id, "sn-");
    call->state = template_snapshot_name(json_get_string(call->body, "name", id));
    api_snapshot_save(call->op, call->state, on_saved, call);
}

/* Starting */

struct boot {
    struct listener start, ready;
    struct buffer output; /* the end of the start command's */
    struct error err;
    api_done_cb *done;
    void *ctx;
};

static void on_start_output(struct listener *listener, unsigned kind, const char *bytes,
                            size_t length)
{
    struct buffer *output = &container_of(listener, struct boot, start)->output;
    buffer_append(output, bytes, length);
    buffer_drop(output, output->length - MIN(output->length, MAX_OUTPUT_SHOWN));
}

static void on_start_ended(struct listener *listener, const struct process_end *end,
                           const struct error *err)
{
    struct boot *boot = container_of(listener, struct boot, start);
    if (err)
        boot->err = *err;
    else if (end->result->reply.status != EXEC_OK)
        error_set(&boot->err, ERR_INVALID_ARGUMENT,
                  "The template's start command failed with exit status %" PRIu64 ".\n%s%s",
                  end->result->reply.exit_code, buffer_text(&boot->output), end->why);
    if (boot->err.code && boot->ready.process)
        operation_cancel(boot->ready.process->op);
}

static void on_ready_ended(struct listener *listener, const struct process_end *end,
                           const struct error *err)
{
    auto_free struct boot *boot = container_of(listener, struct boot, ready);
    process_unlisten(&boot->start);
    if (!boot->err.code && !err && end->result->reply.status != EXEC_OK)
        error_set(&boot->err, ERR_INVALID_ARGUMENT,
                  "The template's ready command did not succeed in time.\n%s",
                  buffer_text(&boot->output));
    buffer_clear(&boot->output);
    boot->done(boot->ctx, boot->err.code ? &boot->err : err);
}

void template_boot(struct e2b *e2b, struct principal *principal, const char *sandbox,
                   json_t *template, json_t *env, uint64_t timeout_ms, api_done_cb *done, void *ctx)
{
    static const struct listener_events start_events = { .output = on_start_output,
                                                         .ended = on_start_ended };
    static const struct listener_events ready_events = { .ended = on_ready_ended };
    const char *start = json_get_string(template, "start", NULL),
               *ready = json_get_string(template, "ready", NULL);
    if (!start && !ready) {
        done(ctx, NULL);
        return;
    }
    struct boot *boot = xmalloc(sizeof *boot);
    *boot = (struct boot){
        .start.events = &start_events, .ready.events = &ready_events, .done = done, .ctx = ctx
    };
    json_auto_t *start_argv = process_shell_argv(start ?: "");
    json_auto_t *ready_argv =
        json_pack("[ssss]", "/bin/bash", "-l", COMMAND_SCRIPTS "wait_until.sh", ready ?: "true");
    struct process_spec spec = { .logged_as = "e2b.start",
                                 .shown_as = start,
                                 .exec = { .cwd = json_get_string(template, "cwd", NULL),
                                           .env = env },
                                 .argv = start_argv,
                                 .user = json_get_string(template, "user", NULL) };
    if (start)
        process_start(e2b, principal, sandbox, &spec, &boot->start);
    spec.logged_as = "e2b.ready";
    spec.shown_as = ready ?: "true";
    spec.argv = ready_argv;
    spec.exec.timeout_ms = timeout_ms;
    process_start(e2b, principal, sandbox, &spec, &boot->ready);
}
