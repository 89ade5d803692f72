/* Builds a template: makes a sandbox, runs each step in it, tries the start command in a fork, and
 * saves a snapshot under each of the template's names. The client polls for the status and the log.
 */
#include <inttypes.h>

#include "api/create.h"
#include "api/fork.h"
#include "api/lifecycle.h"
#include "api/snapshot.h"
#include "base/clock.h"
#include "e2b/handlers.h"
#include "e2b/process.h"
#include "e2b/record.h"
#include "e2b/templates.h"
#include "e2b/uploads.h"
#include "os/fd.h"

#define MAX_BUILDS 64
#define MAX_TAGS 16
#define BUILD_TIMEOUT_MS 3600000
#define READY_TIMEOUT_MS 300000
#define MAX_LOG_BYTES MIB
#define MAX_LOG_LINE (4 * KIB)
#define LOG_ENTRY_COST 100
#define COPY_PART_SIZE MIB
#define STEP_SCRIPT COMMAND_SCRIPTS "build_step.sh"

struct build {
    struct e2b *e2b;
    struct principal *principal;
    char id[ID_SIZE], sandbox[ID_SIZE];
    char trial[ID_SIZE]; /* the fork that tries the start command */
    struct error trial_error;
    enum {
        BUILD_WAITING,
        BUILD_RUNNING,
        BUILD_READY,
        BUILD_FAILED
    } status;
    json_t *names, *template,
        *plan; /* the snapshots to save; their defaults; the client's request */
    json_t *log, *reason;
    size_t log_bytes;
    char *base; /* the snapshot that it starts from, or NULL */
    LIST_ENTRY(build) link;

    struct operation *op, *side_op; /* the second forks, deletes or saves */
    size_t step, saved;             /* a step counts from 1 */
    struct listener listener;
    struct buffer line, output; /* the second is the end of the step's */
};

/* The log */

static void add_to_log(struct build *build, const char *bytes, size_t length)
{
    if (build->log_bytes > MAX_LOG_BYTES)
        return;
    build->log_bytes += length + LOG_ENTRY_COST;
    auto_free char *now = time_format(clock_ms(CLOCK_REALTIME));
    json_t *message = build->log_bytes > MAX_LOG_BYTES
                          ? json_string("The rest of the log is not kept.")
                          : json_from_bytes(bytes, length);
    json_array_append_new(build->log, json_pack("{s:s, s:s, s:o}", "timestamp", now, "level",
                                                "info", "message", message));
}

static void on_output(struct listener *listener, unsigned kind, const char *bytes, size_t length)
{
    struct build *build = container_of(listener, struct build, listener);
    struct buffer *line = &build->line;
    buffer_append(&build->output, bytes, length);
    buffer_drop(&build->output,
                build->output.length - MIN(build->output.length, MAX_TEMPLATE_BYTES));
    buffer_append(line, bytes, length);
    for (const char *end;
         (end = memchr(buffer_text(line), '\n', line->length)) || line->length > MAX_LOG_LINE;) {
        size_t taken = end ? (size_t)(end - line->data) : line->length;
        add_to_log(build, line->data, taken);
        buffer_drop(line, end ? taken + 1 : taken);
    }
}

/* Ending */

static void finish(struct build *build, const struct error *err)
{
    size_t steps = json_array_size(json_object_get(build->plan, "steps"));
    auto_free char *step = build->step == 0      ? xstrdup("base")
                           : build->step > steps ? xstrdup("finalize")
                                                 : xasprintf("%zu", build->step);
    build->status = err ? BUILD_FAILED : BUILD_READY;
    build->reason =
        err ? json_pack("{s:o, s:s}", "message", json_from_text(err->message), "step", step) : NULL;
    if (operation_has_sandbox(build->op))
        api_set_deadline(build->op, 1);
    operation_finish(build->op, err, 0);
    operation_free(build->op);
    buffer_clear(&build->line);
    buffer_clear(&build->output);
}

static struct operation *operation_on(struct build *build, enum operation_kind kind, const char *id)
{
    return operation_new(&build->principal->client,
                         &(struct operation_spec){ .kind = kind, .sandbox = id });
}

static void save_next(void *ctx, const struct error *err);

static void on_saved(void *ctx, const struct snapshot_result *result, const struct error *err)
{
    struct build *build = ctx;
    struct operation *saving = build->side_op;
    save_next(build, err);
    operation_free(saving);
}

static void save_next(void *ctx, const struct error *err)
{
    struct build *build = ctx;
    const char *name = json_string_value(json_array_get(build->names, build->saved++));
    if (err || !name) {
        finish(build, err);
        return;
    }
    build->side_op = operation_on(build, OPERATION_SNAPSHOT, build->sandbox);
    api_snapshot_save(build->side_op, name, on_saved, build);
}

static void on_trial_deleted(void *ctx, const struct killed_sandbox *result,
                             const struct error *err)
{
    struct build *build = ctx;
    operation_free(build->side_op);
    save_next(build, build->trial_error.code ? &build->trial_error : NULL);
}

static void on_trial_ended(void *ctx, const struct error *err)
{
    struct build *build = ctx;
    if (err)
        build->trial_error = *err;
    build->side_op = operation_on(build, OPERATION_KILL, build->trial);
    api_kill(build->side_op, true, on_trial_deleted, build);
}

/* In the build's own sandbox, the start command would leave files such as locks in the template. */
static void on_forked(void *ctx, const struct fork_result *result, const struct error *err)
{
    struct build *build = ctx;
    struct operation *forking = build->side_op;
    if (err) {
        finish(build, err);
    } else {
        memcpy(build->trial, result->ids[0], ID_SIZE);
        template_boot(build->e2b, build->principal, build->trial, build->template,
                      json_object_get(build->template, "env"), READY_TIMEOUT_MS, on_trial_ended,
                      build);
    }
    operation_free(forking);
}

/* A template that is built on another keeps that one's start command, unless it has its own. */
static void conclude(struct build *build)
{
    struct error err;
    if (json_get_string(build->plan, "startCmd", NULL))
        json_object_del(build->template, "ready");
    json_object_set(build->template, "start", json_object_get(build->plan, "startCmd"));
    json_object_set(build->template, "ready", json_object_get(build->plan, "readyCmd"));
    if (template_check_size(build->template, &err) < 0) {
        finish(build, &err);
    } else if (json_get_string(build->template, "start", NULL) ||
               json_get_string(build->template, "ready", NULL)) {
        build->side_op = operation_on(build, OPERATION_SNAPSHOT, build->sandbox);
        api_fork(build->side_op, 1, on_forked, build);
    } else {
        save_next(build, NULL);
    }
}

/* A COPY step's archive goes to its stdin. That can outlast the step, and so the build. */

struct feeder {
    struct e2b *e2b;
    char sandbox[ID_SIZE];
    uint32_t pid;
    int fd;
    uint64_t offset;
    uv_fs_t read;
    struct buffer part;
};

static void feed_next(void *ctx, const struct error *err);

static void free_feeder(void *ctx, const struct error *err)
{
    auto_free struct feeder *feeder = ctx;
    closep(&feeder->fd);
    buffer_clear(&feeder->part);
}

static void on_part_read(uv_fs_t *read)
{
    struct feeder *feeder = container_of(read, struct feeder, read);
    size_t count = (size_t)MAX(read->result, 0);
    uv_fs_req_cleanup(read);
    buffer_commit(&feeder->part, count);
    feeder->offset += count;
    struct process *process;
    LIST_FOREACH (process, &feeder->e2b->processes, link)
        if (process->pid == feeder->pid && streq(process->sandbox, feeder->sandbox))
            break;
    if (process)
        process_feed(process, &feeder->part, count == 0, count == 0 ? free_feeder : feed_next,
                     feeder);
    else
        free_feeder(feeder, NULL);
}

static void feed_next(void *ctx, const struct error *err)
{
    struct feeder *feeder = ctx;
    if (err) {
        free_feeder(feeder, err);
        return;
    }
    uv_buf_t part = uv_buf_init(buffer_reserve(&feeder->part, COPY_PART_SIZE), COPY_PART_SIZE);
    uv_fs_read(feeder->e2b->manager->loop, &feeder->read, feeder->fd, &part, 1,
               (int64_t)feeder->offset, on_part_read);
}

/* Steps */

static json_t *current_step(const struct build *build)
{
    return json_array_get(json_object_get(build->plan, "steps"), build->step - 1);
}

static bool step_is(const struct build *build, const char *type)
{
    return streq(json_get_string(current_step(build), "type", ""), type);
}

static const char *argument(const struct build *build, size_t index)
{
    return json_string_value(json_array_get(json_object_get(current_step(build), "args"), index))
               ?: "";
}

static void on_step_began(struct listener *listener, uint32_t pid, uint32_t cell_number)
{
    struct build *build = container_of(listener, struct build, listener);
    if (!step_is(build, "COPY"))
        return;
    struct feeder *feeder = xmalloc(sizeof *feeder);
    *feeder = (struct feeder){ .e2b = build->e2b,
                               .pid = pid,
                               .fd = uploads_open(
                                   build->e2b, build->principal,
                                   json_get_string(current_step(build), "filesHash", "")) };
    memcpy(feeder->sandbox, build->sandbox, ID_SIZE);
    feed_next(feeder, NULL);
}

/* An ENV step prints each value, with its variables expanded, and a NUL. */
static void take_variables(struct build *build)
{
    json_t *env = json_copy(json_object_get(build->template, "env")) ?: json_object();
    const char *value = buffer_text(&build->output), *end = value + build->output.length;
    for (size_t i = 0; *argument(build, i) && value < end; i += 2, value += strlen(value) + 1)
        json_set_string(env, argument(build, i), value);
    json_object_set_new(build->template, "env", env);
    buffer_clear(&build->line);
}

static void run_next_step(struct build *build);

static void on_step_ended(struct listener *listener, const struct process_end *end,
                          const struct error *err)
{
    struct build *build = container_of(listener, struct build, listener);
    struct error failure;
    if (!err && end->result->reply.status != EXEC_OK) {
        const char *output =
            buffer_text(&build->output) + build->output.length - MIN(build->output.length, 300);
        error_set(&failure, ERR_INVALID_ARGUMENT,
                  "%s '%.100s' failed with exit status %" PRIu64 ".\n%s%s",
                  json_get_string(current_step(build), "type", ""), argument(build, 0),
                  end->result->reply.exit_code, output, end->why);
        err = &failure;
    }
    if (!err && step_is(build, "ENV"))
        take_variables(build);
    if (build->line.length > 0)
        on_output(listener, CHUNK_STDOUT, "\n", 1);
    if (err)
        finish(build, err);
    else
        run_next_step(build);
}

static json_t *argv_for_variables(const struct build *build)
{
    auto_buffer struct buffer command = { 0 };
    buffer_puts(&command, "printf '%s\\0'");
    for (size_t i = 0; *argument(build, i); i += 2) {
        buffer_puts(&command, " \"");
        for (const char *at = argument(build, i + 1); *at; at++)
            buffer_printf(&command, strchr("\"\\`", *at) || starts_with(at, "$(") ? "\\%c" : "%c",
                          *at);
        buffer_puts(&command, "\"");
    }
    return json_pack("[sss]", "/bin/bash", "-c", command.data);
}

static char *resolve(const struct build *build, const char *path)
{
    auto_free char *resolved = record_resolve(api_metadata(build->op), path);
    return xasprintf("%s%s", resolved, *path && path[strlen(path) - 1] == '/' ? "/" : "");
}

/* Returns what to run for the step, and may change the user. */
static json_t *argv_for_step(struct build *build, const char **user)
{
    const char *owner = *user;
    if (step_is(build, "ENV"))
        return argv_for_variables(build);
    if (step_is(build, "RUN")) {
        *user = *argument(build, 1) ? argument(build, 1) : owner;
        return process_shell_argv(argument(build, 0));
    }
    *user = "root";
    auto_free char *path = resolve(build, argument(build, step_is(build, "COPY") ? 1 : 0));
    if (step_is(build, "COPY"))
        return json_pack("[sssssss]", "/bin/bash", STEP_SCRIPT, "copy", argument(build, 0), path,
                         *argument(build, 2) ? argument(build, 2) : owner, argument(build, 3));
    if (step_is(build, "WORKDIR")) {
        json_set_string(build->template, "cwd", path);
        return json_pack("[sssss]", "/bin/bash", STEP_SCRIPT, "workdir", path, owner);
    }
    json_set_string(build->template, "user", argument(build, 0));
    return json_pack("[ssss]", "/bin/bash", STEP_SCRIPT, "user", argument(build, 0));
}

static void run_next_step(struct build *build)
{
    static const struct listener_events events = { on_step_began, on_output, on_step_ended };
    build->step++;
    if (!current_step(build)) {
        conclude(build);
        return;
    }
    auto_free char *user = xstrdup(json_get_string(build->template, "user", GUEST_USER));
    auto_free char *cwd = resolve(build, "");
    auto_free char *shown =
        xasprintf("%s %s", json_get_string(current_step(build), "type", ""), argument(build, 0));
    add_to_log(build, shown, strlen(shown));
    struct process_spec spec = { .logged_as = "e2b.build_step",
                                 .shown_as = shown,
                                 .exec = { .cwd = cwd,
                                           .env = json_object_get(build->template, "env") },
                                 .user = user,
                                 .has_stdin = step_is(build, "COPY") };
    json_auto_t *argv = argv_for_step(build, &spec.user);
    spec.argv = argv;
    build->listener.events = &events;
    buffer_clear(&build->output);
    process_start(build->e2b, build->principal, build->sandbox, &spec, &build->listener);
}

static void on_created(void *ctx, const struct create_result *result, const struct error *err)
{
    struct build *build = ctx;
    if (err) {
        finish(build, err);
        return;
    }
    memcpy(build->sandbox, result->sandbox.id, ID_SIZE);
    api_set_deadline(build->op, api_metadata(build->op)->deadline_ms);
    run_next_step(build);
}

/* E2B's own images stand for whatever this server's sandboxes run. */
static void on_admitted(void *ctx, const struct error *err)
{
    struct build *build = ctx;
    if (err) {
        finish(build, err);
        return;
    }
    const char *image = json_get_string(build->plan, "fromImage", NULL);
    bool is_base = !image || starts_with(image, "e2bdev/base") ||
                   starts_with(image, "e2bdev/code-interpreter");
    json_auto_t *record = record_new("build", build->template);
    json_set_flag(record, "is_build", true);
    api_create(
        build->op,
        &(struct create_request){ .image = is_base ? NULL : image,
                                  .from_snapshot = build->base,
                                  .project = "none",
                                  .memory_mb = json_get_count(build->template, "memory_mb", 0),
                                  .cpus = json_get_number(build->template, "cpus", 0),
                                  .e2b = record,
                                  .deadline_ms = clock_ms(CLOCK_REALTIME) + BUILD_TIMEOUT_MS },
        on_created, build);
}

/* Requests */

static void build_free(struct build *build)
{
    LIST_REMOVE(build, link);
    json_decref(build->names);
    json_decref(build->template);
    json_decref(build->plan);
    json_decref(build->log);
    json_decref(build->reason);
    free(build->base);
    free(build);
}

/* With no principal, it drops all. */
static void drop_builds(struct e2b *e2b, const struct principal *principal, size_t kept)
{
    size_t count = 0;
    for (struct build *build = LIST_FIRST(&e2b->builds), *next; build; build = next) {
        next = LIST_NEXT(build, link);
        if (!principal ||
            (build->principal == principal && ++count > kept && build->status != BUILD_RUNNING))
            build_free(build);
    }
}

void builds_clear(struct e2b *e2b)
{
    drop_builds(e2b, NULL, 0);
}

static json_t *read_names(const json_t *body, struct error *err)
{
    const char *given = json_get_string(body, "name", json_get_string(body, "alias", ""));
    const json_t *tags = json_object_get(body, "tags");
    json_auto_t *names = json_array();
    for (size_t i = 0; i <= json_array_size(tags); i++) {
        auto_free char *id = i == 0
                                 ? xstrdup(given)
                                 : xasprintf("%.*s:%s", (int)strcspn(given, ":"), given,
                                             json_string_value(json_array_get(tags, i - 1)) ?: "");
        auto_free char *name = template_snapshot_name(id);
        if (!store_name_is_valid(name) || i > MAX_TAGS) {
            error_set(
                err, ERR_INVALID_ARGUMENT,
                "'%.100s' cannot be a template's name, which has up to %d tags. " STORE_NAME_RULE,
                id, MAX_TAGS);
            return NULL;
        }
        json_array_append_new(names, json_string(name));
    }
    return json_incref(names);
}

void e2b_request_build(struct e2b_call *call)
{
    struct error err;
    json_t *body = call->body;
    json_t *names = e2b_check_members(body, "name alias tags cpuCount memoryMB", &err) < 0
                        ? NULL
                        : read_names(body, &err);
    if (!names) {
        e2b_fail(call, &err);
        return;
    }
    struct build *build = xmalloc(sizeof *build);
    *build = (struct build){ call->e2b, call->principal, .names = names, .log = json_array() };
    build->template = json_pack("{s:O*, s:O*}", "cpus", json_object_get(body, "cpuCount"),
                                "memory_mb", json_object_get(body, "memoryMB"));
    id_generate(build->id, "b-");
    LIST_INSERT_HEAD(&call->e2b->builds, build, link);
    drop_builds(call->e2b, call->principal, MAX_BUILDS);
    json_t *tags = json_object_get(body, "tags");
    e2b_reply(call, 202,
              json_pack("{s:O, s:s, s:b, s:O, s:O, s:o}", "templateID", json_array_get(names, 0),
                        "buildID", build->id, "public", false, "names", names, "aliases", names,
                        "tags", json_is_array(tags) ? json_incref(tags) : json_array()));
}

/* Fails the call if there is none. */
static struct build *select_build(struct e2b_call *call)
{
    struct build *build;
    LIST_FOREACH (build, &call->e2b->builds, link)
        if (build->principal == call->principal && streq(build->id, e2b_word(call, 1)))
            return build;
    e2b_fail_with(call, ERR_NOT_FOUND,
                  "There is no such build. The server keeps the latest %d, until it exits.",
                  MAX_BUILDS);
    return NULL;
}

static int check_plan(const struct e2b_call *call, struct error *err)
{
    static const char *const types[] = { "RUN", "COPY", "ENV", "WORKDIR", "USER" };
    json_t *step, *word;
    size_t i, j;
    json_array_foreach (json_object_get(call->body, "steps"), i, step) {
        const char *type = json_get_string(step, "type", "");
        auto_fd int archive =
            uploads_open(call->e2b, call->principal, json_get_string(step, "filesHash", ""));
        if (json_get_choice(step, "type", types, ARRAY_LEN(types)) == ARRAY_LEN(types))
            return fail(err, ERR_INVALID_ARGUMENT, "sandpit does not support the step %.40s.",
                        type);
        if (streq(type, "COPY") && archive < 0)
            return fail(err, ERR_INVALID_ARGUMENT, "The files for step %zu have not been uploaded.",
                        i + 1);
        json_array_foreach (json_object_get(step, "args"), j, word)
            if (!json_is_c_string(word))
                return fail(err, ERR_INVALID_ARGUMENT, "An argument of step %zu is not text.",
                            i + 1);
    }
    return e2b_check_members(call->body, "fromImage fromTemplate steps startCmd readyCmd force",
                             err);
}

/* Nothing is cached between builds, so `force` always holds. */
void e2b_start_build(struct e2b_call *call)
{
    static const struct call_description description = { .name = "e2b.build" };
    struct error err = { ERR_CONFLICT, "That build has been started already." };
    struct build *build = select_build(call);
    if (!build)
        return;
    const char *base = json_get_string(call->body, "fromTemplate", NULL);
    json_auto_t *inherited = NULL;
    if (build->status != BUILD_WAITING || check_plan(call, &err) < 0 ||
        (base && !(inherited = template_open(call->principal, base, &build->base, &err)))) {
        e2b_fail(call, &err);
        return;
    }
    json_object_update_missing(build->template, inherited);
    build->plan = json_incref(call->body);
    build->status = BUILD_RUNNING;
    build->op =
        operation_new(&call->principal->client,
                      &(struct operation_spec){ .kind = OPERATION_CREATE, .call = &description });
    operation_start(build->op, on_admitted, build);
    e2b_reply(call, 202, NULL);
}

void e2b_get_build(struct e2b_call *call)
{
    static const char *const statuses[] = { "waiting", "building", "ready", "error" };
    const struct build *build = select_build(call);
    if (!build)
        return;
    json_t *entries = json_array();
    for (size_t i = strtoul(e2b_query(call, "logsOffset") ?: "", NULL, 10);
         i < json_array_size(build->log); i++)
        json_array_append(entries, json_array_get(build->log, i));
    e2b_reply(call, 200,
              json_pack("{s:O, s:s, s:s, s:[], s:o, s:O*}", "templateID",
                        json_array_get(build->names, 0), "buildID", build->id, "status",
                        statuses[build->status], "logs", "logEntries", entries, "reason",
                        build->reason));
}
