/* The control API's calls about one sandbox. */
#include "api/create.h"
#include "api/fork.h"
#include "api/lifecycle.h"
#include "api/network.h"
#include "base/clock.h"
#include "e2b/handlers.h"
#include "e2b/record.h"
#include "e2b/templates.h"

#define DEFAULT_TIMEOUT_S 300
#define MAX_FORK_COUNT 20
/* Less than the 60 s after which the SDKs give up on a request. */
#define BOOT_TIMEOUT_MS 55000

static int read_deadline(const struct e2b_call *call, uint64_t *deadline_ms, struct error *err)
{
    double timeout_s = json_get_number(call->body, "timeout", DEFAULT_TIMEOUT_S);
    double longest_s = ms_to_seconds(call->e2b->manager->options.max_lifetime_ms);
    if (json_object_get(call->body, "timeout") && (timeout_s < 0 || timeout_s > longest_s))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "The timeout is from 0 to %.15g s, the server's --max-lifetime.", longest_s);
    *deadline_ms = clock_ms(CLOCK_REALTIME) + seconds_to_ms(timeout_s);
    return 0;
}

/* The network */

static bool is_everything(const json_t *rule)
{
    const char *text = json_string_value(rule) ?: "";
    return streq(text, "0.0.0.0/0") || streq(text, "::/0");
}

/* Sets `hosts` to the sandbox's allow_hosts, or to NULL for all that the operator allows. */
static int read_network(json_t *network, json_t **hosts, struct error *err)
{
    json_t *allowed = json_object_get(network, "allowOut"),
           *denied = json_object_get(network, "denyOut"), *rule;
    bool narrows = json_array_size(allowed) + json_array_size(denied) > 0 ||
                   json_is_false(json_object_get(network, "allow_internet_access"));
    size_t i;
    if (e2b_check_members(network, "allowOut denyOut allowPublicTraffic allow_internet_access",
                          err) < 0)
        return -1;
    json_array_foreach (denied, i, rule)
        if (!is_everything(rule))
            return fail(err, ERR_INVALID_ARGUMENT,
                        "sandpit does not support a denyOut other than ALL_TRAFFIC. List the hosts "
                        "to keep in allowOut.");
    json_array_foreach (allowed, i, rule) {
        if (!json_is_c_string(rule))
            return fail(err, ERR_INVALID_ARGUMENT, "allowOut is a list of hosts.");
        narrows &= !is_everything(rule);
    }
    *hosts = !narrows ? NULL : json_is_array(allowed) ? json_copy(allowed) : json_array();
    return 0;
}

void e2b_set_network(struct e2b_call *call)
{
    json_auto_t *hosts = NULL;
    struct error err;
    if (read_network(call->body, &hosts, &err) < 0 || api_narrow_hosts(call->op, hosts, &err) < 0) {
        e2b_fail(call, &err);
        return;
    }
    json_t *record = call->metadata->e2b;
    json_object_set(call->body, "allowPublicTraffic",
                    json_object_get(json_object_get(record, "network"), "allowPublicTraffic"));
    json_object_set(record, "network", call->body);
    api_save_metadata(call->op);
    e2b_on_done(call, NULL);
}

/* Creating and connecting */

struct opening {
    uint64_t deadline_ms;
    unsigned status;
    bool is_new;
    char *snapshot;
    json_t *hosts;
    const char **host_names;
};

static void clear_opening(struct e2b_call *call)
{
    struct opening *opening = call->state;
    free(opening->snapshot);
    json_decref(opening->hosts);
    free(opening->host_names);
}

static struct opening *opening_for(struct e2b_call *call)
{
    static const struct e2b_hooks hooks = { .clear = clear_opening };
    return e2b_set_state(call, sizeof(struct opening), &hooks);
}

/* Nobody will learn the id of a new sandbox that has failed or whose client has gone. */
static void on_booted(void *ctx, const struct error *err)
{
    struct e2b_call *call = ctx;
    const struct opening *opening = call->state;
    if (opening->is_new && (err || !call->request)) {
        api_metadata(call->op)->pauses_at_deadline = false;
        api_set_deadline(call->op, 1);
    }
    if (err)
        e2b_fail(call, err);
    else
        e2b_reply(call, opening->status,
                  record_describe_access(call, call->id, api_metadata(call->op)));
}

static void on_opened(void *ctx, const struct create_result *result, const struct error *err)
{
    struct e2b_call *call = ctx;
    const struct opening *opening = call->state;
    if (err) {
        e2b_fail(call, err);
        return;
    }
    struct sandbox_metadata *metadata = api_metadata(call->op);
    memcpy(call->id, result->sandbox.id, ID_SIZE);
    api_set_deadline(call->op, MAX(opening->deadline_ms, metadata->deadline_ms));
    if (opening->is_new || operation_has_restarted(call->op))
        template_boot(call->e2b, call->principal, call->id,
                      json_object_get(metadata->e2b, "template"), NULL, BOOT_TIMEOUT_MS, on_booted,
                      call);
    else
        on_booted(call, NULL);
}

static int check_creation(json_t *body, struct error *err)
{
    if (json_is_false(json_object_get(body, "autoPauseMemory")))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "sandpit does not support autoPauseMemory: false. Leave it out.");
    if (e2b_check_strings(json_object_get(body, "envVars"), "envVars", err) < 0 ||
        e2b_check_strings(json_object_get(body, "metadata"), "metadata", err) < 0)
        return -1;
    return e2b_check_members(body,
                             "templateID timeout metadata envVars allow_internet_access network "
                             "autoPause autoPauseMemory autoResume secure",
                             err);
}

/* Returns the record for a new sandbox. */
static json_t *plan_creation(struct e2b_call *call, struct opening *opening, struct error *err)
{
    json_t *body = call->body;
    const char *id = json_get_string(body, "templateID", "base");
    json_auto_t *network = json_object();
    json_object_update(network, json_object_get(body, "network"));
    json_object_set(network, "allow_internet_access",
                    json_object_get(body, "allow_internet_access"));
    if (check_creation(body, err) < 0 || read_deadline(call, &opening->deadline_ms, err) < 0 ||
        read_network(network, &opening->hosts, err) < 0)
        return NULL;
    json_auto_t *template = template_open(call->principal, id, &opening->snapshot, err);
    if (!template)
        return NULL;
    json_t *env = json_copy(json_object_get(template, "env")) ?: json_object();
    json_object_update(env, json_object_get(body, "envVars"));
    json_object_set_new(template, "env", env);
    if (template_check_size(template, err) < 0)
        return NULL;
    json_t *record = record_new(id, template);
    json_object_set(record, "network", network);
    json_set_count(record, "timeout_s", json_get_count(body, "timeout", DEFAULT_TIMEOUT_S));
    json_set_flag(record, "auto_resume",
                  json_get_flag(json_object_get(body, "autoResume"), "enabled"));
    if (httpd_header(call->request, "Idempotency-Key"))
        json_set_string(record, "idempotency_key", httpd_header(call->request, "Idempotency-Key"));
    return record;
}

static bool find_repeated(struct e2b_call *call, const json_t *record)
{
    const json_t *key = json_object_get(record, "idempotency_key");
    for (const struct sandbox *box = key ? sandbox_first(call->e2b->manager) : NULL; box;
         box = sandbox_next(box))
        if (sandbox_is_live(box) && client_owns(&call->principal->client, box) &&
            json_equal(key, json_object_get(sandbox_metadata(box)->e2b, "idempotency_key")))
            memcpy(call->id, sandbox_id(box), ID_SIZE);
    return *call->id;
}

void e2b_create(struct e2b_call *call)
{
    struct opening *opening = opening_for(call);
    struct error err;
    json_auto_t *record = plan_creation(call, opening, &err);
    if (!record) {
        e2b_fail(call, &err);
        return;
    }
    opening->status = 201;
    if (find_repeated(call, record)) {
        api_create(call->op, &(struct create_request){ .name = call->id }, on_opened, call);
        return;
    }
    size_t host_count = json_array_size(opening->hosts);
    opening->is_new = true;
    opening->host_names =
        opening->hosts ? xmalloc((host_count + 1) * sizeof *opening->host_names) : NULL;
    for (size_t i = 0; i < host_count; i++)
        opening->host_names[i] = json_string_value(json_array_get(opening->hosts, i));
    json_t *template = json_object_get(record, "template"),
           *labels = json_object_get(call->body, "metadata");
    api_create(
        call->op,
        &(struct create_request){ .from_snapshot = opening->snapshot,
                                  .project = "none",
                                  .env = json_object_get(template, "env"),
                                  .labels = json_is_object(labels) ? labels : NULL,
                                  .host_count = host_count,
                                  .allow_hosts = opening->host_names,
                                  .memory_mb = json_get_count(template, "memory_mb", 0),
                                  .cpus = json_get_number(template, "cpus", 0),
                                  .e2b = record,
                                  .pauses_at_deadline = json_get_flag(call->body, "autoPause"),
                                  .deadline_ms = opening->deadline_ms },
        on_opened, call);
}

/* It can lengthen the timeout, but not shorten it. */
void e2b_connect(struct e2b_call *call)
{
    struct opening *opening = opening_for(call);
    struct error err;
    opening->status = record_is_paused(call->metadata) ? 201 : 200;
    if (e2b_check_memory(call->body, &err) < 0 ||
        read_deadline(call, &opening->deadline_ms, &err) < 0)
        e2b_fail(call, &err);
    else
        api_create(call->op, &(struct create_request){ .name = call->id }, on_opened, call);
}

/* Forking. Each child gets its own record and deadline, and then runs the start command. */

struct child {
    struct e2b_call *call;
    char id[ID_SIZE];
    struct operation *op;
};

struct forking {
    uint64_t deadline_ms;
    size_t unfinished;
    json_t *results;
    struct child children[MAX_FORK_COUNT];
};

static void on_child_booted(void *ctx, const struct error *err)
{
    struct child *child = ctx;
    struct e2b_call *call = child->call;
    struct forking *forking = call->state;
    json_array_append_new(
        forking->results,
        err ? json_pack("{s:{s:i, s:o}}", "error", "code", 500, "message",
                        json_from_text(err->message))
            : json_pack("{s:o}", "sandbox",
                        record_describe_access(call, child->id, api_metadata(child->op))));
    if ((err || !call->request) && operation_has_sandbox(child->op)) {
        api_metadata(child->op)->pauses_at_deadline = false;
        api_set_deadline(child->op, 1);
    }
    operation_free(child->op);
    if (--forking->unfinished == 0)
        e2b_reply(call, 201, forking->results);
}

static void on_child_ready(void *ctx, const struct error *err)
{
    struct child *child = ctx;
    struct e2b_call *call = child->call;
    if (err) {
        on_child_booted(child, err);
        return;
    }
    json_t *record = api_metadata(child->op)->e2b;
    json_set_count(record, "started_ms", clock_ms(CLOCK_REALTIME));
    json_object_del(record, "idempotency_key");
    json_object_set_new(record, "contexts",
                        json_object()); /* only the default one has its variables */
    api_set_deadline(child->op, ((struct forking *)call->state)->deadline_ms);
    template_boot(call->e2b, call->principal, child->id, json_object_get(record, "template"), NULL,
                  BOOT_TIMEOUT_MS, on_child_booted, child);
}

static void on_forked(void *ctx, const struct fork_result *result, const struct error *err)
{
    struct e2b_call *call = ctx;
    struct forking *forking = call->state;
    if (err) {
        e2b_fail(call, err);
        return;
    }
    forking->results = json_array();
    forking->unfinished = result->count;
    for (size_t i = 0; i < result->count; i++) {
        struct child *child = &forking->children[i];
        child->call = call;
        memcpy(child->id, result->ids[i], ID_SIZE);
        child->op = operation_new(
            &call->principal->client,
            &(struct operation_spec){ .kind = OPERATION_CONTROL, .sandbox = child->id });
        operation_start(child->op, on_child_ready, child);
    }
}

void e2b_fork(struct e2b_call *call)
{
    struct forking *forking = e2b_set_state(call, sizeof *forking, NULL);
    uint64_t count = json_get_count(call->body, "count", 1);
    struct error err;
    if (count < 1 || count > MAX_FORK_COUNT)
        e2b_fail_with(call, ERR_INVALID_ARGUMENT, "The count is from 1 to %d.", MAX_FORK_COUNT);
    else if (read_deadline(call, &forking->deadline_ms, &err) < 0)
        e2b_fail(call, &err);
    else
        api_fork(call->op, count, on_forked, call);
}

/* The rest */

void e2b_get(struct e2b_call *call)
{
    e2b_reply(call, 200, record_describe_access(call, call->id, call->metadata));
}

static void on_killed(void *call, const struct killed_sandbox *result, const struct error *err)
{
    e2b_on_done(call, err);
}

void e2b_kill(struct e2b_call *call)
{
    api_kill(call->op, true, on_killed, call);
}

void e2b_set_timeout(struct e2b_call *call)
{
    struct error err;
    uint64_t deadline_ms;
    int result = read_deadline(call, &deadline_ms, &err);
    if (result == 0)
        api_set_deadline(call->op, deadline_ms);
    e2b_on_done(call, result < 0 ? &err : NULL);
}

static void on_paused(void *ctx, const struct pause_result *result, const struct error *err)
{
    struct e2b_call *call = ctx;
    if (!err)
        api_set_deadline(call->op, 0);
    e2b_on_done(call, err);
}

void e2b_pause(struct e2b_call *call)
{
    if (json_is_false(json_object_get(call->body, "memory"))) {
        api_set_deadline(call->op, 0);
        api_stop(call->op, e2b_on_done, call);
    } else {
        api_pause(call->op, on_paused, call);
    }
}

/* No history is kept, so there is one sample, of now. */
static void on_measured(void *ctx)
{
    struct e2b_call *call = ctx;
    const struct guest_measurement *use = api_measurement(call->op);
    struct sandbox_info info;
    api_describe(call->op, &info);
    uint64_t now_ms = clock_ms(CLOCK_REALTIME);
    auto_free char *now = time_format(now_ms);
    json_t *sample = json_pack("{s:s, s:f, s:i}", "timestamp", now, "cpuUsedPct",
                               (double)use->cpu_percent / info.limits.cpus, "memCache", 0);
    json_set_count(sample, "timestampUnix", now_ms / 1000);
    json_set_count(sample, "cpuCount", (uint64_t)(info.limits.cpus + 0.999));
    json_set_count(sample, "memUsed", use->memory_bytes);
    json_set_count(sample, "memTotal", info.limits.memory_mb * MIB);
    json_set_count(sample, "diskUsed", use->disk_bytes);
    json_set_count(sample, "diskTotal", info.limits.disk_mb * MIB);
    e2b_reply(call, 200, json_pack("[o]", sample));
}

/* The SDKs round the times to seconds. */
void e2b_get_metrics(struct e2b_call *call)
{
    const char *start = e2b_query(call, "start"), *end = e2b_query(call, "end");
    if ((start && strtoll(start, NULL, 10) > time(NULL) + 1) ||
        (end && strtoll(end, NULL, 10) < time(NULL) - 1))
        e2b_reply(call, 200, json_array());
    else
        api_measure(call->op, on_measured, call);
}
