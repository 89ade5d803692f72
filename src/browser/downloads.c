#include "browser/downloads.h"

#include <stdio.h>

#include "base/utf8.h"
#include "wire/protocol.h"

#define MAX_DOWNLOADS 50
#define MAX_NAME 500

struct download {
    struct downloads *downloads; /* NULL if the page was closed while the file was being named */
    char id[DEVTOOLS_ID_SIZE];
    char *name;
    bool is_being_named;
    LIST_ENTRY(download) link;
};

void downloads_init(struct downloads *downloads, struct devtools *devtools, const char *context)
{
    *downloads = (struct downloads){ .devtools = devtools, .context = context };
    downloads_reset(downloads);
}

static void download_free(struct download *download)
{
    if (download->downloads)
        LIST_REMOVE(download, link);
    free(download->name);
    free(download);
}

void downloads_clear(struct downloads *downloads)
{
    for (struct download *download = LIST_FIRST(&downloads->active), *next; download;
         download = next) {
        next = LIST_NEXT(download, link);
        download->downloads = NULL;
        if (!download->is_being_named)
            download_free(download);
    }
    json_decref(downloads->saved);
}

void downloads_reset(struct downloads *downloads)
{
    json_decref(downloads->saved);
    downloads->saved = json_array();
    downloads->announced = downloads->begun = 0;
    downloads->err.code = 0;
}

bool downloads_are_pending(const struct downloads *downloads)
{
    return !LIST_EMPTY(&downloads->active) || downloads->announced > downloads->begun;
}

static void note_failure(struct downloads *downloads, const char *name, const char *why)
{
    if (!downloads->err.code)
        error_set(&downloads->err, ERR_UNAVAILABLE, "The download of %.200s failed. %.600s", name,
                  why);
}

static void on_named(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct download *download = ctx;
    const char *path = json_get_string(reply, "path", "");
    if (download->downloads && (err || strlen(path) > MAX_NAME))
        note_failure(download->downloads, download->name, err ? err->message : "");
    else if (download->downloads)
        json_array_append_new(download->downloads->saved,
                              json_pack("{s:s, s:s}", "path", path, "name", download->name));
    download_free(download);
}

static void begin(struct downloads *downloads, const json_t *params)
{
    const char *id = devtools_get_id(params, "guid");
    const char *name = json_get_string(params, "suggestedFilename", "download");
    size_t count = json_array_size(downloads->saved);
    struct download *download;
    LIST_FOREACH (download, &downloads->active, link)
        count++;
    downloads->begun++;
    if (count >= MAX_DOWNLOADS) {
        note_failure(downloads, name, "The test has downloaded too many files.");
        devtools_post(downloads->devtools, NULL, "Browser.cancelDownload",
                      json_pack("{s:s, s:s}", "guid", id, "browserContextId", downloads->context));
        return;
    }
    download = xmalloc(sizeof *download);
    *download = (struct download){
        .downloads = downloads,
        .name = xasprintf("%.*s", (int)utf8_fit_start(name, strlen(name), MAX_NAME), name)
    };
    snprintf(download->id, sizeof download->id, "%s", id);
    LIST_INSERT_HEAD(&downloads->active, download, link);
}

static void update(struct downloads *downloads, const json_t *params)
{
    const char *state = json_get_string(params, "state", "");
    struct download *download;
    LIST_FOREACH (download, &downloads->active, link)
        if (streq(download->id, devtools_get_id(params, "guid")))
            break;
    if (!download || download->is_being_named)
        return;
    if (streq(state, "canceled")) {
        note_failure(downloads, download->name,
                     "Its server gave an error or broke off, or the disk is full.");
        download_free(download);
    } else if (streq(state, "completed")) {
        download->is_being_named = true;
        sandbox_request(downloads->devtools->box,
                        &(struct request_spec){ .op = "name_download",
                                                .args = json_pack("{s:s, s:s}", "id", download->id,
                                                                  "name", download->name),
                                                .timeout_ms = REQUEST_TIMEOUT_MS,
                                                .done = on_named,
                                                .ctx = download });
    }
}

void downloads_add(struct downloads *downloads, const char *method, const json_t *params)
{
    if (streq(method, "Browser.downloadWillBegin"))
        begin(downloads, params);
    else if (streq(method, "Browser.downloadProgress"))
        update(downloads, params);
}
