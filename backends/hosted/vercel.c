/* The vercel backend, for Vercel Sandbox. Tested only against mocks. A Vercel sandbox's name serves
 * as the machine's id, and each sandbox runs as a single session. */
#include <inttypes.h>
#include <stdio.h>
#include <zlib.h>

#include "backends/common/labels.h"
#include "backends/common/worker.h"
#include "backends/hosted/gc.h"
#include "backends/hosted/lifecycle.h"
#include "backends/hosted/provider.h"
#include "backends/table.h"
#include "base/base64.h"
#include "base/memory.h"
#include "base/text.h"
#include "wire/protocol.h"

#define DEFAULT_VCPUS 2
#define MB_PER_VCPU 2048
#define MIN_EXTENSION_MS 1000
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

/* The OIDC token's claims name the team and the project. */
static int load_oidc_account(struct account *account, struct error *err)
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
    if (api_id_is_valid(account->team) && api_id_is_valid(account->project))
        return 0;
    return fail(
        err, ERR_UNAVAILABLE,
        "The server's VERCEL_OIDC_TOKEN is not a Vercel token. `vercel env pull` gets one.");
}

static int load_account(struct account *account, struct error *err)
{
    auto_free char *oidc = NULL;
    if (account_getenv("VERCEL_TOKEN", &account->key, err) < 0 ||
        account_getenv("VERCEL_TEAM_ID", &account->team, err) < 0 ||
        account_getenv("VERCEL_PROJECT_ID", &account->project, err) < 0 ||
        account_getenv("VERCEL_OIDC_TOKEN", &oidc, err) < 0 ||
        account_getenv("SANDPIT_VERCEL_URL", &account->api_url, err) < 0)
        return -1;
    account->api_url = account->api_url ?: xstrdup("https://vercel.com/api");
    const char *missing = !account->key                              ? "VERCEL_TOKEN"
                          : !api_id_is_valid(account->team ?: "")    ? "VERCEL_TEAM_ID"
                          : !api_id_is_valid(account->project ?: "") ? "VERCEL_PROJECT_ID"
                                                                     : NULL;
    if (missing && oidc) {
        free(account->key);
        account->key = xstrdup(oidc);
        return load_oidc_account(account, err);
    }
    if (!missing)
        return 0;
    return fail(err, ERR_UNAVAILABLE,
                "%s is not set, or is not valid. Put VERCEL_TOKEN, VERCEL_TEAM_ID and "
                "VERCEL_PROJECT_ID in the server's environment, or else VERCEL_OIDC_TOKEN.",
                missing);
}

static enum api_error classify_error(long status, const char *message, enum api_error fallback)
{
    return status == 422 ? API_GONE : fallback; /* 422: the sandbox is stopping */
}

#define SESSION "/v2/sandboxes/sessions/%s"

static const char *session_of(const struct machine *machine)
{
    return json_get_string(machine->details, "id", "");
}

/* Vercel accepts 1 or an even number of vCPUs, and allocates memory in proportion. */
static unsigned vcpus_for(const struct limits *limits)
{
    unsigned wanted = limits_whole_cpus(limits) ?: DEFAULT_VCPUS;
    wanted = MAX(wanted, (unsigned)((limits->memory_mb + MB_PER_VCPU - 1) / MB_PER_VCPU));
    return wanted == 1 ? 1 : wanted + wanted % 2;
}

static json_t *settings_for(const struct api_client *client, const struct machine *machine)
{
    const struct launch_spec *spec = machine->spec;
    char suffix[ID_SIZE];
    id_generate(suffix, "");
    return json_pack(
        "{s:s, s:o, s:s, s:I, s:{s:i}, s:b, s:{s:s}, s:O, s:o}", "projectId",
        client->account.project, "name", json_sprintf("sandpit-%s-%s", spec->id, suffix), "image",
        spec->image, "timeout", (json_int_t)spec->host->hosted_timeout_ms, "resources", "vcpus",
        vcpus_for(&spec->limits), "persistent", false, "networkPolicy", "mode", "deny-all", "tags",
        machine->labels, "ports", bootstrap_public_ports(spec->host));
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

static int create(struct api_client *client, struct machine *machine)
{
    auto_http_client_request struct http_client_request fetch = { .method = "POST" };
    machine->began_ms = machine_clock_ms();
    json_auto_t *reply = api_client_call(client, &fetch, settings_for(client, machine),
                                         "create a sandbox", "/v3/sandboxes");
    if (!reply)
        return -1;
    json_t *session = json_object_get(reply, "session");
    const char *name = json_get_string(json_object_get(reply, "sandbox"), "name", "");
    if (!api_id_is_valid(name) || !api_id_is_valid(json_get_string(session, "id", "")))
        return api_client_fail(client, API_REFUSED, "create a sandbox",
                               "its reply is not Vercel's");
    snprintf(machine->id, sizeof machine->id, "%s", name);
    machine->details = json_incref(session);
    machine->granted_ms = json_get_count(session, "timeout", 0);
    if (machine->spec->host->public_urls)
        machine->public_urls = urls_of(json_object_get(reply, "routes"));
    bootstrap_fit_machine(&machine->config, (unsigned)json_get_count(session, "vcpus", 0),
                          json_get_count(session, "memory", 0));
    return 0;
}

static int store_deadline(struct api_client *client, struct machine *machine, json_t *reply)
{
    json_auto_t *owned = reply;
    const json_t *session = json_object_get(owned, "session");
    const char *status = json_get_string(session, "status", "");
    machine->granted_ms = json_get_count(session, "timeout", 0);
    if (!owned)
        return -1;
    machine->deadline_ms = machine->began_ms + machine->granted_ms;
    if (streq(status, "running") || streq(status, "pending"))
        return 0;
    return api_client_fail(client, API_GONE, "renew the timeout", status);
}

static int fetch_status(struct api_client *client, struct machine *machine)
{
    auto_http_client_request struct http_client_request fetch = { .method = "GET" };
    return store_deadline(client, machine,
                          api_client_call(client, &fetch, NULL, "describe the sandbox", SESSION,
                                          session_of(machine)));
}

/* Extensions are cumulative, and a failed one may have taken effect. A failure therefore zeroes
 * `granted_ms`, which makes the next renewal fetch the deadline first. */
static int renew(struct api_client *client, struct machine *machine)
{
    bool is_fresh = machine->granted_ms == 0;
    if (is_fresh && fetch_status(client, machine) < 0)
        return -1;
    uint64_t wanted_ms =
        machine_clock_ms() - machine->began_ms + machine->spec->host->hosted_timeout_ms;
    if (wanted_ms < machine->granted_ms + MIN_EXTENSION_MS)
        return is_fresh ? 0 : fetch_status(client, machine);

    auto_http_client_request struct http_client_request fetch = { .method = "POST" };
    json_t *body = json_pack("{s:I}", "duration", (json_int_t)(wanted_ms - machine->granted_ms));
    json_t *reply = api_client_call(client, &fetch, body, "renew the timeout",
                                    SESSION "/extend-timeout", session_of(machine));
    /* The extension would exceed the plan's maximum lifetime. */
    if (!reply && client->error_kind == API_REFUSED)
        return fetch_status(client, machine);
    return store_deadline(client, machine, reply);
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

static int upload(struct api_client *client, const struct machine *machine)
{
    auto_free char *program = bootstrap_agent_path(&machine->config);
    auto_buffer struct buffer tar = { 0 }, body = { 0 };
    guest_config_pack_agent(program, &tar);
    append_gzipped(&body, &tar);
    auto_http_client_request struct http_client_request fetch = {
        .method = "POST",
        .headers = { "Content-Type: application/gzip", NULL, "x-cwd: /" },
        .body = &body
    };
    json_auto_t *done = api_client_call(client, &fetch, NULL, "upload the guest agent",
                                        SESSION "/fs/write", session_of(machine));
    return done ? 0 : -1;
}

struct output_reader {
    const struct command_events *events;
    void *ctx;
    json_t *error;
};

static void handle_log_line(void *ctx, const char *text, size_t length)
{
    struct output_reader *reader = ctx;
    json_auto_t *line = json_parse_object(text, length);
    const char *stream = json_get_string(line, "stream", "");
    json_t *data = json_object_get(line, "data");
    if (streq(stream, "stdout") && json_is_string(data))
        reader->events->on_stdout(reader->ctx, json_string_value(data), json_string_length(data));
    else if (streq(stream, "stderr") && json_is_string(data))
        reader->events->on_stderr(reader->ctx, json_string_value(data), json_string_length(data));
    else if (streq(stream, "error") && !reader->error)
        reader->error = json_incref(data);
}

static json_t *start_command(struct api_client *client, const struct machine *machine)
{
    auto_http_client_request struct http_client_request fetch = { .method = "POST" };
    json_auto_t *args = bootstrap_command(&machine->config);
    json_t *body = json_pack("{s:O, s:O, s:{}, s:b, s:b}", "command", json_array_get(args, 0),
                             "args", args, "env", "sudo", true, "attachStdin", true);
    json_array_remove(args, 0);
    return api_client_call(client, &fetch, body, "run the guest agent", SESSION "/cmd",
                           session_of(machine));
}

/* Always starts a new command, because reopening an old one's log would replay all of it. */
static int run(struct api_client *client, const struct machine *machine,
               const struct command_events *events, void *ctx)
{
    json_auto_t *started = start_command(client, machine);
    const char *id = json_get_string(json_object_get(started, "command"), "id", "");
    if (!api_id_is_valid(id))
        return started ? api_client_fail(client, API_REFUSED, "run the guest agent",
                                         "its reply has no command id")
                       : -1;
    events->on_started(ctx, id);

    struct output_reader reader = { events, ctx, NULL };
    auto_http_client_request struct http_client_request fetch = { .method = "GET",
                                                                  .line = handle_log_line,
                                                                  .ctx = &reader };
    json_auto_t *done = api_client_call(client, &fetch, NULL, "reach the guest agent",
                                        SESSION "/cmd/%s/logs", session_of(machine), id);
    json_auto_t *error = reader.error;
    if (error)
        return api_client_fail(client, API_TRANSIENT, "reach the guest agent",
                               json_get_string(error, "message", "its stream was interrupted"));
    return done ? 0 : -1;
}

/* Vercel skips bytes at offsets that it already has, so a batch can safely be sent twice. */
static int write_stdin(struct api_client *client, const struct machine *machine,
                       const struct stdin_batch *batch)
{
    auto_http_client_request struct http_client_request fetch = { .method = "POST" };
    json_t *body =
        json_pack("{s:o, s:I}", "data", json_base64(batch->text.data, batch->text.length), "offset",
                  (json_int_t)batch->offset);
    json_auto_t *done =
        api_client_call(client, &fetch, body, "reach the guest agent", SESSION "/cmd/%s/stdin",
                        session_of(machine), batch->command_id);
    return done ? 0 : -1;
}

static int list_page(struct api_client *client, const char *owner, json_t *found,
                     struct buffer *next)
{
    auto_http_client_request struct http_client_request fetch = { .method = "GET" };
    json_auto_t *page = api_client_call(client, &fetch, NULL, "list sandboxes",
                                        "/v2/sandboxes?project=%s&tags=" LABEL_OWNER "%%3A%s%s%s",
                                        client->account.project, owner,
                                        next->length ? "&cursor=" : "", buffer_text(next));
    const json_t *all = json_object_get(page, "sandboxes");
    for (size_t i = 0; i < json_array_size(all); i++)
        hosted_gc_add_found(found, owner, json_get_string(json_array_get(all, i), "name", ""),
                            json_object_get(json_array_get(all, i), "tags"));
    buffer_clear(next);
    append_percent_encoded(next, json_get_string(json_object_get(page, "pagination"), "next", ""));
    return page ? 0 : -1;
}

static int remove_machine(struct api_client *client, const char *id)
{
    auto_http_client_request struct http_client_request fetch = { .method = "DELETE" };
    json_auto_t *done =
        api_client_call(client, &fetch, NULL, "remove the sandbox", "/v2/sandboxes/%s?projectId=%s",
                        id, client->account.project);
    return done ? 0 : -1;
}

static const struct provider vercel = {
    .info = { "Vercel", "VERCEL_TOKEN" },
    .key_header = "Authorization: Bearer ",
    .load_account = load_account,
    .classify_error = classify_error,
    .create = create,
    .upload = upload,
    .run = run,
    .write_stdin = write_stdin,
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
    .probe = hosted_probe,
    .launch = hosted_launch,
    .destroy = worker_destroy,
    .gc = hosted_gc,
};
