/* Modal, through a bridge. Its time-out cannot be renewed, so the agent has a lease: that ends the
 * command, and Modal's idle time-out then ends the sandbox. */
#include <stdio.h>
#include <strings.h>

#include "backends/common/labels.h"
#include "backends/common/worker.h"
#include "backends/hosted/gc.h"
#include "backends/hosted/hosted.h"
#include "backends/hosted/lifecycle.h"
#include "backends/hosted/modal_bridge.h"
#include "backends/hosted/provider.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/embedded.h"
#include "os/subprocess.h"

#define LONGEST_LIFE_MS DAY_MS
/* Modal may build an image, or wait for a GPU. */
#define SLOW_TIMEOUT_FACTOR 20
/* More is charged for as it is used. */
#define LEAST_CORES 0.125
#define LEAST_MEMORY_MB 128
#define STATUS_SET_UP 428

/* The SDK finds the key itself. */
static int sign_in(struct account *account, struct error *err)
{
    if (subprocess_exists("node"))
        return 0;
    return fail(err, ERR_UNAVAILABLE,
                "Modal's SDK needs Node, and the server's PATH has no node. Install version 22.");
}

static enum trouble read_trouble(long status, const char *message, enum trouble usual)
{
    return status == STATUS_SET_UP ? TROUBLE_SET_UP : usual;
}

static json_t *ask_with(struct caller *caller, struct fetch *fetch, const char *verb, json_t *body,
                        const char *doing)
{
    auto_free char *url = xasprintf("http://localhost/%s", verb);
    caller->service.is_remote = false;
    caller->service.socket_path = bridge_socket(caller->host, &caller->err);
    fetch->method = "POST";
    if (caller->service.socket_path)
        return caller_ask(caller, url, fetch, body, doing);
    json_decref(body);
    caller->trouble = TROUBLE_SET_UP;
    return NULL;
}

static json_t *ask(struct caller *caller, const char *verb, json_t *body, const char *doing)
{
    auto_fetch struct fetch fetch = { 0 };
    return ask_with(caller, &fetch, verb, body, doing);
}

static int tell(struct caller *caller, const char *verb, json_t *body, const char *doing)
{
    json_auto_t *reply = ask(caller, verb, body, doing);
    return reply ? 0 : -1;
}

/* A bare number is so many of the cheapest. The caller frees it. */
static char *gpu_of(const char *asked)
{
    if (strcasecmp(asked, "any") == 0 || strcasecmp(asked, "true") == 0)
        return xstrdup("T4");
    return strspn(asked, "0123456789") == strlen(asked) ? xasprintf("T4:%s", asked)
                                                        : xstrdup(asked);
}

/* As so many T4s. Any other is taken for the dearest, so that a quota errs on the safe side. */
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

/* A spare may wait for a whole life before it begins its own. */
static uint64_t life_ms(const struct backend_options *host)
{
    return MIN(2 * host->max_lifetime_ms + 2 * (uint64_t)SAVING_MS, LONGEST_LIFE_MS);
}

/* As the SDK takes them. Modal opens no port of a sandbox whose network is blocked outright. */
static json_t *parameters_for(const struct launch_spec *spec)
{
    json_t *all =
        json_pack("{s:I, s:I, s:f, s:i, s:I}", "timeoutMs", in_whole_seconds(life_ms(spec->host)),
                  "idleTimeoutMs", in_whole_seconds(spec->host->hosted_timeout_ms), "cpu",
                  LEAST_CORES, "memoryMiB", LEAST_MEMORY_MB, "memoryLimitMiB",
                  (json_int_t)(guest_config_outer_memory(spec) / MIB));
    if (spec->limits.cpus > 0) /* a core is two vCPUs */
        json_object_set_new(all, "cpuLimit", json_real(MAX(spec->limits.cpus / 2, LEAST_CORES)));
    if (spec->gpu) {
        auto_free char *gpu = gpu_of(spec->gpu);
        json_set_string(all, "gpu", gpu);
        spec->report->billing.gpus = price_of_gpu(gpu);
    }
    if (!spec->host->public_urls) {
        json_set_flag(all, "blockNetwork", true);
        return all;
    }
    json_object_set_new(all, "encryptedPorts", lodging_public_ports(spec->host));
    json_object_set_new(all, "outboundCidrAllowlist", json_array());
    return all;
}

static int create(struct caller *caller, struct rental *rental)
{
    const struct backend_options *host = rental->spec->host;
    json_t *parameters = parameters_for(rental->spec);
    json_object_set(parameters, "tags", rental->labels);
    json_t *body = json_pack("{s:s, s:o}", "image", rental->spec->image, "parameters", parameters);
    json_set_count(body, "slowMs", host->timeout_ms * SLOW_TIMEOUT_FACTOR);
    rental->terms.lease_ms = host->hosted_timeout_ms;
    rental->began_ms = rental_clock();
    rental->details = ask(caller, "create", body, "create a sandbox");
    snprintf(rental->id, sizeof rental->id, "%s", json_get_string(rental->details, "id", ""));
    rental->public_urls = json_incref(json_object_get(rental->details, "urls"));
    return rental->details ? 0 : -1;
}

static int upload(struct caller *caller, const struct rental *rental)
{
    const struct embedded *agent = embedded_get("sandpit-agent");
    auto_free char *program = lodging_program(&rental->terms);
    return tell(caller, "upload",
                json_pack("{s:s, s:s, s:o}", "id", rental->id, "path", program, "data",
                          json_base64(agent->data, agent->length)),
                "take the agent");
}

struct listening {
    const struct command_events *events;
    void *ctx;
};

static void take_line(void *ctx, const char *text, size_t length)
{
    const struct listening *listening = ctx;
    json_auto_t *line = json_parse_object(text, length);
    const char *output = json_get_string(line, "stdout", NULL);
    const char *complaint = json_get_string(line, "stderr", NULL);
    if (json_object_get(line, "started"))
        listening->events->started(listening->ctx, json_get_string(line, "started", ""));
    if (output)
        listening->events->output(listening->ctx, output, strlen(output));
    if (complaint)
        listening->events->complaint(listening->ctx, complaint, strlen(complaint));
}

static int run(struct caller *caller, const struct rental *rental,
               const struct command_events *events, void *ctx)
{
    auto_fetch struct fetch fetch = { .line = take_line,
                                      .ctx = &(struct listening){ events, ctx } };
    json_t *body =
        json_pack("{s:s, s:o}", "id", rental->id, "command", lodging_command(&rental->terms));
    json_auto_t *done = ask_with(caller, &fetch, "run", body, "run the agent");
    return done ? 0 : -1;
}

static int feed(struct caller *caller, const struct rental *rental, const struct batch *batch)
{
    return tell(caller, "feed",
                json_pack("{s:s, s:s%}", "commandId", batch->command_id, "text", batch->text.data,
                          batch->text.length),
                "reach the agent");
}

/* The ping that follows is what renews the lease. */
static int renew(struct caller *caller, struct rental *rental)
{
    const struct backend_options *host = rental->spec->host;
    if (tell(caller, "check", json_pack("{s:s}", "id", rental->id), "describe the sandbox") < 0)
        return -1;
    uint64_t now = rental_clock(), end_ms = rental->began_ms + life_ms(host);
    rental->deadline_ms = now + SAVING_MS < end_ms ? now + host->hosted_timeout_ms : now;
    return 0;
}

static int list_page(struct caller *caller, const char *owner, json_t *found, struct buffer *next)
{
    json_auto_t *all =
        ask(caller, "list", json_pack("{s:{s:s}}", "tags", LABEL_OWNER, owner), "list sandboxes");
    const char *id;
    json_t *labels;
    json_object_foreach (all, id, labels)
        machines_note_found(found, owner, id, labels);
    return all ? 0 : -1;
}

static int remove_machine(struct caller *caller, const char *id)
{
    return tell(caller, "remove", json_pack("{s:s}", "id", id), "remove the sandbox");
}

static const struct provider modal = {
    .landlord = { "Modal", "MODAL_TOKEN_ID and MODAL_TOKEN_SECRET" },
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
    .probe = rental_probe,
    .launch = rental_launch,
    .destroy = worker_destroy,
    .tidy = machines_tidy,
};
