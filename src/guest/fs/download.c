/* The `name_download` op: gives a file that Chromium has downloaded its name, and replaces none. */
#include "base/text.h"
#include "base/utf8.h"
#include "guest/fs/files.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define MAX_STEM 200
#define MAX_EXTENSION 30
#define MAX_COPIES 10000

/* A later copy of report.csv is report-2.csv, which needs no quoting in a shell. */
static char *path_for(const char *name, int copy)
{
    const char *extension = strstr(name, ".tar.") ?: strrchr(name, '.');
    if (!extension || extension == name || strlen(extension) > MAX_EXTENSION)
        extension = name + strlen(name);
    int stem = (int)utf8_fit_start(name, (size_t)(extension - name), MAX_STEM);
    return copy == 1 ? xasprintf(GUEST_DOWNLOADS "/%.*s%s", stem, name, extension)
                     : xasprintf(GUEST_DOWNLOADS "/%.*s-%d%s", stem, name, copy, extension);
}

int op_name_download(struct request *request, struct error *err)
{
    const char *name = basename(json_get_string(request->args, "name", ""));
    auto_free char *from =
        xasprintf(GUEST_DOWNLOADS "/%s", basename(json_get_string(request->args, "id", "")));
    for (int copy = 1; copy <= MAX_COPIES; copy++) {
        auto_free char *path = path_for(*name ? name : "download", copy);
        if (rename_without_replacing(AT_FDCWD, from, path) == 0) {
            request_reply(request, json_pack("{s:o}", "path", json_from_text(path)), NULL);
            return 0;
        }
        if (errno != EEXIST)
            break;
    }
    return files_fail(err, "rename", from);
}
