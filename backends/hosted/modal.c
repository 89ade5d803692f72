/* The modal backend, which talks to Modal through modal_bridge.cjs. Tested only against mocks.
 *
 * Modal's timeout cannot be renewed, so the guest agent holds a lease instead. When the lease
 * expires the command exits, and Modal's idle timeout then ends the sandbox. */
#include <stdio.h>
#include <strings.h>

#include "backends/common/labels.h"
#include "backends/common/worker.h"
#include "backends/hosted/gc.h"
#include "backends/hosted/lifecycle.h"
#include "backends/hosted/modal_bridge.h"
#include "backends/hosted/provider.h"
#include "backends/table.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/embedded.h"
#include "os/subprocess.h"

#define MAX_LIFETIME_MS DAY_MS
/* Modal may need to build an image, or wait for a GPU. */
#define SLOW_TIMEOUT_FACTOR 20
/* The resources reserved. Modal bills for any more as it is used. */
#define MIN_CORES 0.125
#define MIN_MEMORY_MB 128
#define STATUS_LOCAL_SETUP 428

/* Modal's SDK finds the key itself. */
static int load_account(struct account *account, struct error *err)
{
    if (subprocess_exists("node"))
        return 0;
    return fail(err, ERR_UNAVAILABLE,
                "Modal's SDK needs Node, and the server's PATH has no node. Install version 22.");
}

static enum api_error classify_error(long status, const char *message, enum api_error fallback)
{
    return status == STATUS_LOCAL_SETUP ? API_LOCAL_SETUP : fallback;
}

static json_t *bridge_fetch(struct api_client *client, struct http_client_request *fetch,
                            const char *verb, json_t *body, const char *doing)
{
    auto_free char *url = xasprintf("http://localhost/%s", verb);
    client->service.is_remote = false;
    client->service.socket_path = modal_bridge_socket(client->host, &client->err);
    fetch->method = "POST";
    if (client->service.socket_path)
        return api_client_fetch_json(client, url, fetch, body, doing);
    json_decref(body);
    client->error_kind = API_LOCAL_SETUP;
    return NULL;
}

static json_t *bridge_call(struct api_client *client, const char *verb, json_t *body,
                           const char *doing)
{
    auto_http_client_request struct http_client_request fetch = { 0 };
    return bridge_fetch(client, &fetch, verb, body, doing);
}

static int bridge_command(struct api_client *client, const char *verb, json_t *body,
                          const char *doing)
{
    json_auto_t *reply = bridge_call(client, verb, body, doing);
    return reply ? 0 : -1;
}

/* Translates `gpu` for Modal. A bare number means that many T4s, the cheapest kind. The caller
 * frees the result. */
static char *gpu_of(const char *asked)
{
    if (strcasecmp(asked, "any") == 0 || strcasecmp(asked, "true") == 0)
        return xstrdup("T4");
    return strspn(asked, "0123456789") == strlen(asked) ? xasprintf("T4:%s", asked)
                                                        : xstrdup(asked);
}

/* The price in multiples of a T4. An unknown kind counts as the most expensive, so that a quota
 * errs on the safe side. */
static double price_of_gpu(const char *gpu)
{
    static const struct {
        const char *prefix;
        double price;
    } kinds[] = { { "T4", 1 },     { "L40S", 3.3 },  { "L4", 1.35 }, { "A100", 4.23 },
                  { "A10", 1.87 }, { "H100", 6.69 }, { "", 11 } },
      *kind = kinds;
    while (strncasecmp(gpu, kind->prefix, strlen(kind->prefix)) != 0)
        kind++;
    const char *count = strchr(gpu, ':');
    return kind->price * (count ? MAX(strtod(count + 1, NULL), 1) : 1);
}

static json_int_t in_whole_seconds(uint64_t milliseconds)
{
    return ((json_int_t)milliseconds + 999) / 1000 * 1000;
}

/* Twice --max-lifetime, because a warm sandbox may wait one lifetime before its own begins. */
static uint64_t lifetime_ms(const struct backend_options *host)
{
    return MIN(2 * host->max_lifetime_ms + 2 * (uint64_t)SAVE_MARGIN_MS, MAX_LIFETIME_MS);
}

/* The SDK's creation parameters. Modal opens no ports if the network is blocked outright, so public
 * URLs use an empty allowlist instead. */
static json_t *parameters_for(const struct launch_spec *spec)
{
    json_t *all = json_pack("{s:I, s:I, s:f, s:i, s:I}", "timeoutMs",
                            in_whole_seconds(lifetime_ms(spec->host)), "idleTimeoutMs",
                            in_whole_seconds(spec->host->hosted_timeout_ms), "cpu", MIN_CORES,
                            "memoryMiB", MIN_MEMORY_MB, "memoryLimitMiB",
                            (json_int_t)(guest_config_outer_memory(spec) / MIB));
    if (spec->limits.cpus > 0) /* a core is two vCPUs */
        json_object_set_new(all, "cpuLimit", json_real(MAX(spec->limits.cpus / 2, MIN_CORES)));
    if (spec->gpu) {
        auto_free char *gpu = gpu_of(spec->gpu);
        json_set_string(all, "gpu", gpu);
        spec->report->billing.gpus = price_of_gpu(gpu);
    }
    if (!spec->host->public_urls) {
        json_set_flag(all, "blockNetwork", true);
        return all;
    }
    json_object_set_new(all, "encryptedPorts", bootstrap_public_ports(spec->host));
    json_object_set_new(all, "outboundCidrAllowlist", json_array());
    return all;
}

static int create(struct api_client *client, struct machine *machine)
{
    const struct backend_options *host = machine->spec->host;
    json_t *parameters = parameters_for(machine->spec);
    json_object_set(parameters, "tags", machine->labels);
    json_t *body = json_pack("{s:s, s:o}", "image", machine->spec->image, "parameters", parameters);
    json_set_count(body, "slowMs", host->timeout_ms * SLOW_TIMEOUT_FACTOR);
    machine->config.lease_ms = host->hosted_timeout_ms;
    machine->began_ms = machine_clock_ms();
    machine->details = bridge_call(client, "create", body, "create a sandbox");
    snprintf(machine->id, sizeof machine->id, "%s", json_get_string(machine->details, "id", ""));
    machine->public_urls = json_incref(json_object_get(machine->details, "urls"));
    return machine->details ? 0 : -1;
}

static int upload(struct api_client *client, const struct machine *machine)
{
    const struct embedded *agent = embedded_get("sandpit-agent");
    auto_free char *program = bootstrap_agent_path(&machine->config);
    return bridge_command(client, "upload",
                          json_pack("{s:s, s:s, s:o}", "id", machine->id, "path", program, "data",
                                    json_base64(agent->data, agent->length)),
                          "upload the guest agent");
}

struct output_reader {
    const struct command_events *events;
    void *ctx;
};

static void handle_line(void *ctx, const char *text, size_t length)
{
    const struct output_reader *reader = ctx;
    json_auto_t *line = json_parse_object(text, length);
    const char *stdout_text = json_get_string(line, "stdout", NULL);
    const char *stderr_text = json_get_string(line, "stderr", NULL);
    if (json_object_get(line, "started"))
        reader->events->on_started(reader->ctx, json_get_string(line, "started", ""));
    if (stdout_text)
        reader->events->on_stdout(reader->ctx, stdout_text, strlen(stdout_text));
    if (stderr_text)
        reader->events->on_stderr(reader->ctx, stderr_text, strlen(stderr_text));
}

static int run(struct api_client *client, const struct machine *machine,
               const struct command_events *events, void *ctx)
{
    auto_http_client_request struct http_client_request fetch = {
        .line = handle_line, .ctx = &(struct output_reader){ events, ctx }
    };
    json_t *body =
        json_pack("{s:s, s:o}", "id", machine->id, "command", bootstrap_command(&machine->config));
    json_auto_t *done = bridge_fetch(client, &fetch, "run", body, "run the guest agent");
    return done ? 0 : -1;
}

static int write_stdin(struct api_client *client, const struct machine *machine,
                       const struct stdin_batch *batch)
{
    return bridge_command(client, "feed",
                          json_pack("{s:s, s:s%}", "commandId", batch->command_id, "text",
                                    batch->text.data, batch->text.length),
                          "reach the guest agent");
}

/* Only checks that the sandbox is alive. The ping that follows a renewal extends the lease. */
static int renew(struct api_client *client, struct machine *machine)
{
    const struct backend_options *host = machine->spec->host;
    if (bridge_command(client, "check", json_pack("{s:s}", "id", machine->id),
                       "describe the sandbox") < 0)
        return -1;
    uint64_t now = machine_clock_ms(), end_ms = machine->began_ms + lifetime_ms(host);
    machine->deadline_ms = now + SAVE_MARGIN_MS < end_ms ? now + host->hosted_timeout_ms : now;
    return 0;
}

static int list_page(struct api_client *client, const char *owner, json_t *found,
                     struct buffer *next)
{
    json_auto_t *all = bridge_call(
        client, "list", json_pack("{s:{s:s}}", "tags", LABEL_OWNER, owner), "list sandboxes");
    const char *id;
    json_t *labels;
    json_object_foreach (all, id, labels)
        hosted_gc_add_found(found, owner, id, labels);
    return all ? 0 : -1;
}

static int remove_machine(struct api_client *client, const char *id)
{
    return bridge_command(client, "remove", json_pack("{s:s}", "id", id), "remove the sandbox");
}

static const struct provider modal = {
    .info = { "Modal", "MODAL_TOKEN_ID and MODAL_TOKEN_SECRET" },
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

const struct backend backend_modal = {
    .name = "modal",
    .variant = &modal,
    .capabilities = { .isolation = "user_kernel",
                      .hosted = true,
                      .gpu = true,
                      .files = FILES_IN_INSTANCE },
    .default_image = DEFAULT_IMAGE,
    .caveat = HOSTED_CAVEAT,
    .prices.of = { [PER_CPU_HOUR] = 0.071, [PER_GIB_HOUR] = 0.024, [PER_GPU_HOUR] = 0.59 },
    .probe = hosted_probe,
    .launch = hosted_launch,
    .destroy = worker_destroy,
    .gc = hosted_gc,
};
