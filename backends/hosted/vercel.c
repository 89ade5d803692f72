/* Vercel Sandbox. A sandbox there has a name, which is its id here, and runs as one session. */
#include <inttypes.h>
#include <stdio.h>
#include <zlib.h>

#include "backends/common/labels.h"
#include "backends/common/worker.h"
#include "backends/hosted/gc.h"
#include "backends/hosted/hosted.h"
#include "backends/hosted/lifecycle.h"
#include "backends/hosted/provider.h"
#include "base/base64.h"
#include "base/memory.h"
#include "base/text.h"
#include "wire/protocol.h"

#define USUAL_VCPUS 2
#define MB_FOR_EACH_VCPU 2048
#define SHORTEST_EXTENSION_MS 1000
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

/* Its claims name the team and the project. */
static int sign_in_by_oidc(struct account *account, struct error *err)
{
    const char *claims = strchr(account->key, '.') ?: ".";
    auto_buffer struct buffer text = { 0 };
    base64_decode(&text, claims + 1, strcspn(claims + 1, "."));
    json_auto_t *parsed = json_parse_object(buffer_text(&text), text.length);
    free(account->team);
    free(account->project);
    account->team = xstrdup(json_get_string(parsed, "owner_id", ""));
    account->project = xstrdup(json_get_string(parsed, "project_id", ""));
    account->expiry = (time_t)json_get_count(parsed, "exp", 0);
    account->key_name = "VERCEL_OIDC_TOKEN, which lasts 12 hours";
    if (caller_takes_id(account->team) && caller_takes_id(account->project))
        return 0;
    return fail(
        err, ERR_UNAVAILABLE,
        "The server's VERCEL_OIDC_TOKEN is not a token of Vercel's. `vercel env pull` gets one.");
}

static int sign_in(struct account *account, struct error *err)
{
    auto_free char *oidc = NULL;
    if (account_variable("VERCEL_TOKEN", &account->key, err) < 0 ||
        account_variable("VERCEL_TEAM_ID", &account->team, err) < 0 ||
        account_variable("VERCEL_PROJECT_ID", &account->project, err) < 0 ||
        account_variable("VERCEL_OIDC_TOKEN", &oidc, err) < 0 ||
        account_variable("SANDPIT_VERCEL_URL", &account->api_url, err) < 0)
        return -1;
    account->api_url = account->api_url ?: xstrdup("https://vercel.com/api");
    const char *missing = !account->key                              ? "VERCEL_TOKEN"
                          : !caller_takes_id(account->team ?: "")    ? "VERCEL_TEAM_ID"
                          : !caller_takes_id(account->project ?: "") ? "VERCEL_PROJECT_ID"
                                                                     : NULL;
    if (missing && oidc) {
        free(account->key);
        account->key = xstrdup(oidc);
        return sign_in_by_oidc(account, err);
    }
    if (!missing)
        return 0;
    return fail(err, ERR_UNAVAILABLE,
                "%s is not set, or is not valid. Put VERCEL_TOKEN, VERCEL_TEAM_ID and "
                "VERCEL_PROJECT_ID in the server's environment, or else VERCEL_OIDC_TOKEN.",
                missing);
}

static enum trouble read_trouble(long status, const char *message, enum trouble usual)
{
    return status == 422 ? TROUBLE_GONE : usual; /* it is stopping */
}

#define SESSION "/v2/sandboxes/sessions/%s"

static const char *session_of(const struct rental *rental)
{
    return json_get_string(rental->details, "id", "");
}

/* It takes 1 or an even number, and memory comes with them. */
static unsigned vcpus_for(const struct limits *limits)
{
    unsigned wanted = limits_whole_cpus(limits) ?: USUAL_VCPUS;
    wanted = MAX(wanted, (unsigned)((limits->memory_mb + MB_FOR_EACH_VCPU - 1) / MB_FOR_EACH_VCPU));
    return wanted == 1 ? 1 : wanted + wanted % 2;
}

static json_t *settings_for(const struct caller *caller, const struct rental *rental)
{
    const struct launch_spec *spec = rental->spec;
    char suffix[ID_SIZE];
    id_generate(suffix, "");
    return json_pack("{s:s, s:o, s:s, s:I, s:{s:i}, s:b, s:{s:s}, s:O, s:o}", "projectId",
                     caller->account.project, "name",
                     json_sprintf("sandpit-%s-%s", spec->id, suffix), "image", spec->image,
                     "timeout", (json_int_t)spec->host->hosted_timeout_ms, "resources", "vcpus",
                     vcpus_for(&spec->limits), "persistent", false, "networkPolicy", "mode",
                     "deny-all", "tags", rental->labels, "ports", lodging_public_ports(spec->host));
}

static json_t *urls_of(const json_t *routes)
{
    json_t *urls = json_array();
    for (uint64_t port = GUEST_FIRST_PUBLIC_PORT;
         port < GUEST_FIRST_PUBLIC_PORT + GUEST_PUBLIC_PORTS; port++)
        for (size_t i = 0; i < json_array_size(routes); i++)
            if (json_get_count(json_array_get(routes, i), "port", 0) == port)
                json_array_append(urls, json_object_get(json_array_get(routes, i), "url"));
    return urls;
}

static int create(struct caller *caller, struct rental *rental)
{
    auto_fetch struct fetch fetch = { .method = "POST" };
    rental->began_ms = rental_clock();
    json_auto_t *reply = caller_ask_api(caller, &fetch, settings_for(caller, rental),
                                        "create a sandbox", "/v3/sandboxes");
    if (!reply)
        return -1;
    json_t *session = json_object_get(reply, "session");
    const char *name = json_get_string(json_object_get(reply, "sandbox"), "name", "");
    if (!caller_takes_id(name) || !caller_takes_id(json_get_string(session, "id", "")))
        return caller_fail(caller, TROUBLE_REFUSED, "create a sandbox",
                           "its reply is not Vercel's");
    snprintf(rental->id, sizeof rental->id, "%s", name);
    rental->details = json_incref(session);
    rental->granted_ms = json_get_count(session, "timeout", 0);
    if (rental->spec->host->public_urls)
        rental->public_urls = urls_of(json_object_get(reply, "routes"));
    lodging_fit(&rental->terms, (unsigned)json_get_count(session, "vcpus", 0),
                json_get_count(session, "memory", 0));
    return 0;
}

static int take_grant(struct caller *caller, struct rental *rental, json_t *reply)
{
    json_auto_t *owned = reply;
    const json_t *session = json_object_get(owned, "session");
    const char *status = json_get_string(session, "status", "");
    rental->granted_ms = json_get_count(session, "timeout", 0);
    if (!owned)
        return -1;
    rental->deadline_ms = rental->began_ms + rental->granted_ms;
    if (streq(status, "running") || streq(status, "pending"))
        return 0;
    return caller_fail(caller, TROUBLE_GONE, "renew the time-out", status);
}

static int look_up(struct caller *caller, struct rental *rental)
{
    auto_fetch struct fetch fetch = { .method = "GET" };
    return take_grant(
        caller, rental,
        caller_ask_api(caller, &fetch, NULL, "describe the sandbox", SESSION, session_of(rental)));
}

/* An extension is added to the deadline. So after one that has failed, and may have been added all
 * the same, the deadline is looked up first. */
static int renew(struct caller *caller, struct rental *rental)
{
    bool is_fresh = rental->granted_ms == 0;
    if (is_fresh && look_up(caller, rental) < 0)
        return -1;
    uint64_t wanted_ms = rental_clock() - rental->began_ms + rental->spec->host->hosted_timeout_ms;
    if (wanted_ms < rental->granted_ms + SHORTEST_EXTENSION_MS)
        return is_fresh ? 0 : look_up(caller, rental);

    auto_fetch struct fetch fetch = { .method = "POST" };
    json_t *body = json_pack("{s:I}", "duration", (json_int_t)(wanted_ms - rental->granted_ms));
    json_t *reply = caller_ask_api(caller, &fetch, body, "renew the time-out",
                                   SESSION "/extend-timeout", session_of(rental));
    if (!reply && caller->trouble == TROUBLE_REFUSED) /* it would pass the plan's longest life */
        return look_up(caller, rental);
    return take_grant(caller, rental, reply);
}

static void append_gzipped(struct buffer *into, const struct buffer *bytes)
{
    z_stream zip = { .next_in = (Bytef *)bytes->data, .avail_in = (uInt)bytes->length };
    if (deflateInit2(&zip, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS, MAX_MEM_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        abort(); /* out of memory */
    zip.avail_out = (uInt)deflateBound(&zip, bytes->length);
    zip.next_out = (Bytef *)buffer_reserve(into, zip.avail_out);
    deflate(&zip, Z_FINISH);
    buffer_commit(into, zip.total_out);
    deflateEnd(&zip);
}

static int upload(struct caller *caller, const struct rental *rental)
{
    auto_free char *program = lodging_program(&rental->terms);
    auto_buffer struct buffer tar = { 0 }, body = { 0 };
    guest_config_pack_agent(program, &tar);
    append_gzipped(&body, &tar);
    auto_fetch struct fetch fetch = { .method = "POST",
                                      .headers = { "Content-Type: application/gzip", NULL,
                                                   "x-cwd: /" },
                                      .body = &body };
    json_auto_t *done = caller_ask_api(caller, &fetch, NULL, "take the agent", SESSION "/fs/write",
                                       session_of(rental));
    return done ? 0 : -1;
}

struct listening {
    const struct command_events *events;
    void *ctx;
    json_t *error;
};

static void take_log_line(void *ctx, const char *text, size_t length)
{
    struct listening *listening = ctx;
    json_auto_t *line = json_parse_object(text, length);
    const char *stream = json_get_string(line, "stream", "");
    json_t *data = json_object_get(line, "data");
    if (streq(stream, "stdout") && json_is_string(data))
        listening->events->output(listening->ctx, json_string_value(data),
                                  json_string_length(data));
    else if (streq(stream, "stderr") && json_is_string(data))
        listening->events->complaint(listening->ctx, json_string_value(data),
                                     json_string_length(data));
    else if (streq(stream, "error") && !listening->error)
        listening->error = json_incref(data);
}

static json_t *start_command(struct caller *caller, const struct rental *rental)
{
    auto_fetch struct fetch fetch = { .method = "POST" };
    json_auto_t *args = lodging_command(&rental->terms);
    json_t *body = json_pack("{s:O, s:O, s:{}, s:b, s:b}", "command", json_array_get(args, 0),
                             "args", args, "env", "sudo", true, "attachStdin", true);
    json_array_remove(args, 0);
    return caller_ask_api(caller, &fetch, body, "run the agent", SESSION "/cmd",
                          session_of(rental));
}

/* Asking for the same log again would replay all of it, however long. */
static int run(struct caller *caller, const struct rental *rental,
               const struct command_events *events, void *ctx)
{
    json_auto_t *started = start_command(caller, rental);
    const char *id = json_get_string(json_object_get(started, "command"), "id", "");
    if (!caller_takes_id(id))
        return started
                   ? caller_fail(caller, TROUBLE_REFUSED, "run the agent", "it named no command")
                   : -1;
    events->started(ctx, id);

    struct listening listening = { events, ctx, NULL };
    auto_fetch struct fetch fetch = { .method = "GET", .line = take_log_line, .ctx = &listening };
    json_auto_t *done = caller_ask_api(caller, &fetch, NULL, "reach the agent",
                                       SESSION "/cmd/%s/logs", session_of(rental), id);
    json_auto_t *error = listening.error;
    if (error)
        return caller_fail(caller, TROUBLE_PASSING, "reach the agent",
                           json_get_string(error, "message", "its stream broke off"));
    return done ? 0 : -1;
}

/* What is below its count is skipped, so a batch can be repeated. */
static int feed(struct caller *caller, const struct rental *rental, const struct batch *batch)
{
    auto_fetch struct fetch fetch = { .method = "POST" };
    json_t *body =
        json_pack("{s:o, s:I}", "data", json_base64(batch->text.data, batch->text.length), "offset",
                  (json_int_t)batch->offset);
    json_auto_t *done =
        caller_ask_api(caller, &fetch, body, "reach the agent", SESSION "/cmd/%s/stdin",
                       session_of(rental), batch->command_id);
    return done ? 0 : -1;
}

static int list_page(struct caller *caller, const char *owner, json_t *found, struct buffer *next)
{
    auto_fetch struct fetch fetch = { .method = "GET" };
    json_auto_t *page = caller_ask_api(caller, &fetch, NULL, "list sandboxes",
                                       "/v2/sandboxes?project=%s&tags=" LABEL_OWNER "%%3A%s%s%s",
                                       caller->account.project, owner,
                                       next->length ? "&cursor=" : "", buffer_text(next));
    const json_t *all = json_object_get(page, "sandboxes");
    for (size_t i = 0; i < json_array_size(all); i++)
        machines_note_found(found, owner, json_get_string(json_array_get(all, i), "name", ""),
                            json_object_get(json_array_get(all, i), "tags"));
    buffer_clear(next);
    append_percent_encoded(next, json_get_string(json_object_get(page, "pagination"), "next", ""));
    return page ? 0 : -1;
}

static int remove_machine(struct caller *caller, const char *id)
{
    auto_fetch struct fetch fetch = { .method = "DELETE" };
    json_auto_t *done =
        caller_ask_api(caller, &fetch, NULL, "remove the sandbox", "/v2/sandboxes/%s?projectId=%s",
                       id, caller->account.project);
    return done ? 0 : -1;
}

static const struct provider vercel = {
    .landlord = { "Vercel", "VERCEL_TOKEN" },
    .key_header = "Authorization: Bearer ",
    .sign_in = sign_in,
    .read_trouble = read_trouble,
    .create = create,
    .upload = upload,
    .run = run,
    .feed = feed,
    .renew = renew,
    .list_page = list_page,
    .remove = remove_machine,
};

const struct backend backend_vercel = {
    .name = "vercel",
    .variant = &vercel,
    .capabilities = { .isolation = "vm", .hosted = true, .files = FILES_IN_INSTANCE },
    .default_image = "vercel/sandbox/universal:latest",
    .caveat = HOSTED_CAVEAT,
    .prices.of = { [PER_CPU_HOUR] = 0.128, [PER_GIB_HOUR] = 0.0212, [PER_GB_OUT] = 0.15 },
    .probe = rental_probe,
    .launch = rental_launch,
    .destroy = worker_destroy,
    .tidy = machines_tidy,
};
