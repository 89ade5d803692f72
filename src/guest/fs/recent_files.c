/* The `recent` op, which lists the workspace's most recently modified files. */
#include "base/clock.h"
#include "base/text.h"
#include "base/utf8.h"
#include "guest/core/config.h"
#include "guest/core/request.h"
#include "os/fd.h"

/* A client may ask after every call, so the walk is bounded. It is breadth-first. */
#define MAX_VISITS 2000
#define MAX_PATH_LENGTH 1024

struct entry {
    char *path; /* relative to the workspace */
    struct stat status;
};

struct walk {
    struct entry entries[MAX_VISITS];
    size_t count, visits;
};

static bool is_ignored(const char *name)
{
    return name[0] == '.' || streq(name, "node_modules") || streq(name, "__pycache__") ||
           !utf8_is_valid(name, strlen(name));
}

static void add_directory(struct walk *walk, const char *path)
{
    auto_free char *absolute = xasprintf("%s/%s", guest.workspace, path);
    auto_dir DIR *directory =
        strlen(path) < MAX_PATH_LENGTH ? open_listing(AT_FDCWD, absolute) : NULL;
    for (struct dirent *found;
         directory && walk->visits < MAX_VISITS && (found = next_entry(directory));
         walk->visits++) {
        struct entry *entry = &walk->entries[walk->count];
        if (is_ignored(found->d_name) ||
            fstatat(dirfd(directory), found->d_name, &entry->status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        entry->path = xasprintf("%s%s%s", path, *path ? "/" : "", found->d_name);
        walk->count++;
    }
}

static int newest_first(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    uint64_t a_ms = timespec_to_ms(a->status.st_mtim), b_ms = timespec_to_ms(b->status.st_mtim);
    return a_ms == b_ms ? strcmp(a->path, b->path) : a_ms < b_ms ? 1 : -1;
}

int op_recent(struct request *request, struct error *err)
{
    auto_free struct walk *walk = xmalloc(sizeof *walk);
    walk->count = walk->visits = 0;
    add_directory(walk, "");
    for (size_t i = 0; i < walk->count && walk->visits < MAX_VISITS; i++)
        if (S_ISDIR(walk->entries[i].status.st_mode))
            add_directory(walk, walk->entries[i].path);
    qsort(walk->entries, walk->count, sizeof *walk->entries, newest_first);

    json_t *files = json_array();
    for (struct entry *each = walk->entries; each < walk->entries + walk->count; each++) {
        if (S_ISREG(each->status.st_mode) &&
            json_array_size(files) < json_get_count(request->args, "count", 0))
            json_array_append_new(files, json_pack("{s:s, s:I}", "path", each->path, "size",
                                                   (json_int_t)each->status.st_size));
        free(each->path);
    }
    json_auto_t *listing = json_pack("{s:o}", "files", files);
    struct buffer body = { 0 };
    json_append_dump(&body, listing);
    request_reply(request, json_object(), &body);
    return 0;
}
