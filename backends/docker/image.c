#include "backends/docker/image.h"

#include "backends/common/guest_config.h"
#include "backends/docker/registry_auth.h"
#include "base/memory.h"
#include "base/text.h"

/* Podman sends nothing while it downloads a layer. */
#define PULL_TIMEOUT_FACTOR 20
#define PROGRESS_INTERVAL_MS 1000

struct pull {
    struct worker *worker;
    json_t *layers; /* bytes downloaded, by layer id */
    uint64_t reported_ms;
    struct error err;
};

static void report_progress(struct pull *pull)
{
    uint64_t bytes = 0;
    const char *id;
    json_t *count;
    json_object_foreach (pull->layers, id, count)
        bytes += (uint64_t)json_integer_value(count);
    pull->reported_ms = monotonic_ms();
    worker_progress(pull->worker, "Pulling %s: %.1f MB so far", pull->worker->spec->image,
                    (double)bytes / 1e6);
}

static void on_line(void *ctx, const char *text, size_t length)
{
    struct pull *pull = ctx;
    json_auto_t *event = json_parse_object(text, length);
    const char *message = json_get_string(json_object_get(event, "errorDetail"), "message",
                                          json_get_string(event, "error", NULL));
    if (message)
        error_set(&pull->err, ERR_NOT_FOUND, "%s", message);
    if (streq(json_get_string(event, "status", ""), "Downloading"))
        json_set_count(pull->layers, json_get_string(event, "id", ""),
                       json_get_count(json_object_get(event, "progressDetail"), "current", 0));
    if (monotonic_ms() - pull->reported_ms >= PROGRESS_INTERVAL_MS)
        report_progress(pull);
}

static int pull_image(struct docker_api *api, struct worker *worker, struct error *err)
{
    const char *image = worker->spec->image;
    /* Without a tag, the engine would pull every tag. */
    bool has_tag = strchr(strrchr(image, '/') ?: image, ':');
    auto_free char *path =
        xasprintf("/images/create?fromImage=%s%s", image, has_tag ? "" : ":latest");
    auto_free char *credentials = registry_auth_header(image, worker->timeout);
    json_auto_t *layers = json_object();
    struct pull pull = { worker, layers, 0, { 0 } };
    auto_http_client_request struct http_client_request fetch = { .method = "POST",
                                                                  .path = path,
                                                                  .headers = { credentials },
                                                                  .body = &(struct buffer){ 0 },
                                                                  .line = on_line,
                                                                  .ctx = &pull };
    report_progress(&pull);
    api->service.timeout.ms *= PULL_TIMEOUT_FACTOR;
    int result = docker_api_fetch(api, &fetch, "pull it", err);
    api->service.timeout = worker->timeout;
    if (result < 0 && fetch.status >= 400)
        pull.err = *err;
    if (!pull.err.code)
        return result;
    return fail(err, ERR_NOT_FOUND,
                "There is no image %.200s available. Check its name, and %s. (%.600s)", image,
                credentials ? "that the saved credentials can read it"
                            : "log in with `docker login` if it is private",
                pull.err.message);
}

static json_t *inspect(struct docker_api *api, const char *image, struct error *err)
{
    return docker_api_call(api, "inspect the image", NULL, err, "GET", "/images/%s/json", image);
}

int docker_image_ensure(struct docker_api *api, struct worker *worker, struct error *err)
{
    const char *image = worker->spec->image;
    json_auto_t *found = inspect(api, image, err);
    if (!found && err->code == ERR_NOT_FOUND && pull_image(api, worker, err) == 0)
        found = inspect(api, image, err);
    if (!found)
        return -1;
    const char *architecture = json_get_string(found, "Architecture", "");
    if (*architecture && !streq(architecture, IMAGE_ARCHITECTURE))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "The image %.200s is for %.20s, and this sandpit is for " IMAGE_ARCHITECTURE
                    ". Use an image for that architecture.",
                    image, architecture);
    return 0;
}
