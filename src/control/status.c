/* The status command, which describes what only the server knows of its running sandboxes. That can
 * exceed a packet, so it goes to the command's file, which is in memory. It wakes no sandbox, and
 * counts as no use of one. */
#include "control/verb.h"
#include "os/fd.h"
#include "redact/redaction.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/job.h"
#include "sandbox/daemons.h"
#include "sandbox/ports/ports.h"
#include "sandbox/usage/measure.h"

struct status_query {
    struct control_command *command;
    size_t unanswered;
};

static json_t *describe_code(const struct sandbox *box, const char *code)
{
    auto_buffer struct buffer text = { 0 };
    buffer_puts(&text, code);
    redact_buffer(sandbox_manager(box)->options.redactor, &text, SEARCH_CUT, NULL);
    return json_from_text(buffer_text(&text));
}

static json_t *describe_jobs(const struct sandbox *box)
{
    json_t *jobs = json_array();
    for (const struct job *job = job_first(box); job; job = TAILQ_NEXT(job, link))
        json_array_append_new(jobs, json_pack("{s:s, s:s, s:o}", "process_id", job->id, "language",
                                              job->language, "code",
                                              describe_code(box, job->first_line)));
    return jobs;
}

static json_t *describe_daemons(const struct sandbox *box)
{
    struct process_list list;
    json_t *daemons = json_array();
    daemons_list(box, &list);
    for (size_t i = 0; i < list.length; i++)
        json_array_append_new(daemons,
                              json_pack("{s:I, s:o}", "pid", (json_int_t)list.items[i].pid,
                                        "command", describe_code(box, list.items[i].command)));
    return daemons;
}

static json_t *describe_blocked(struct sandbox *box)
{
    json_t *hosts = json_array(), *count;
    const char *host;
    json_object_foreach (sandbox_egress(box)->blocked, host, count) {
        struct endpoint endpoint;
        if (endpoint_parse(host, &endpoint))
            json_array_append_new(hosts,
                                  json_pack("{s:s, s:O, s:b}", "host", host, "count", count,
                                            "may_allow", host_may_be_offered(endpoint.host)));
    }
    return hosts;
}

static json_t *describe_allowed(const struct sandbox *box)
{
    const struct sandbox_metadata *metadata = sandbox_metadata(box);
    json_auto_t *all = json_copy(metadata->granted_hosts) ?: json_object();
    json_object_update(
        all, json_object_get(sandbox_manager(box)->principal_grants, metadata->principal));
    json_t *hosts = json_array(), *unused;
    const char *host;
    json_object_foreach (all, host, unused)
        json_array_append_new(hosts, json_string(host));
    return hosts;
}

static json_t *describe(struct sandbox *box)
{
    const struct guest_measurement *use = measure_latest(box);
    const struct limits *limits = &sandbox_spec(box)->limits;
    bool is_paused = sandbox_state(box) == SANDBOX_PAUSED;
    json_t *status = json_pack(
        "{s:s, s:o, s:o, s:o, s:o, s:{s:I, s:I}}", "state", is_paused ? "paused" : "running",
        "jobs", describe_jobs(box), "processes", describe_daemons(box), "ports",
        ports_describe(box), "blocked_hosts", describe_blocked(box), "limits", "memory_mb",
        (json_int_t)limits->memory_mb, "disk_mb", (json_int_t)limits->disk_mb);
    json_object_set_new(status, "allowed_hosts", describe_allowed(box));
    json_set_count(status, "idle_s", sandbox_idle_ms(box) / 1000);
    json_set_count(status, "cpu_percent", is_paused ? 0 : use->cpu_percent);
    json_set_count(status, "memory_bytes", use->memory_bytes);
    json_set_count(status, "disk_bytes", sandbox_metadata(box)->disk_bytes);
    return status;
}

static bool is_listed(const struct sandbox *box)
{
    return sandbox_is_live(box) && sandbox_metadata(box)->principal;
}

static void on_refreshed(void *ctx)
{
    struct status_query *query = ctx;
    if (--query->unanswered > 0)
        return;
    struct control_command *command = query->command;
    free(query);
    json_auto_t *all = json_object();
    for (struct sandbox *box = sandbox_first(command->client.manager); box; box = sandbox_next(box))
        if (is_listed(box))
            json_object_set_new(all, sandbox_id(box), describe(box));
    auto_buffer struct buffer text = { 0 };
    json_append_dump(&text, all);
    write_all(command->file, text.data, text.length); /* the client ignores an incomplete one */
    control_finish(command, NULL);
}

void control_verb_status(struct control_command *command)
{
    struct status_query *query = xmalloc(sizeof *query);
    *query = (struct status_query){ command, 1 };
    for (struct sandbox *box = sandbox_first(command->client.manager); box;
         box = sandbox_next(box)) {
        if (is_listed(box) && measure_refresh(box, on_refreshed, query))
            query->unanswered++;
        if (is_listed(box) && daemons_refresh(box, on_refreshed, query))
            query->unanswered++;
    }
    on_refreshed(query);
}
