#include "guest/fs/listing.h"

#include <string.h>

#include "guest/fs/files.h"
#include "os/fd.h"

#define MAX_ENTRIES 2000000
/* The bytes that an entry adds to a listing, apart from its name. */
#define ENTRY_OVERHEAD 24

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static json_t *describe_entry(DIR *directory, const char *name)
{
    struct stat status = { 0 };
    fstatat(dirfd(directory), name, &status, AT_SYMLINK_NOFOLLOW);
    const char *type = S_ISREG(status.st_mode)   ? "file"
                       : S_ISDIR(status.st_mode) ? "directory"
                       : S_ISLNK(status.st_mode) ? "symlink"
                                                 : "other";
    return json_pack("{s:o, s:s, s:I}", "name", json_from_text(name), "type", type, "size",
                     (json_int_t)(S_ISREG(status.st_mode) ? status.st_size : 0));
}

static json_t *page_of_entries(const json_t *args, DIR *directory, char **names, size_t count,
                               size_t room)
{
    json_t *entries = json_array();
    size_t used = 0;
    uint64_t most = json_get_count(args, "line_count", UINT64_MAX);
    uint64_t first = MAX(json_get_count(args, "start_line", 1), 1) - 1;

    for (uint64_t i = first; i < count && i - first < most; i++) {
        json_t *entry = describe_entry(directory, names[i]);
        used += json_string_length(json_object_get(entry, "name")) + ENTRY_OVERHEAD;
        if (used > room && i > first) {
            json_decref(entry);
            break;
        }
        json_array_append_new(entries, entry);
    }
    return entries;
}

int listing_reply(struct request *request, const char *path, int opened, size_t room,
                  struct error *err)
{
    auto_fd int fd = opened;
    auto_dir DIR *directory = fdopendir(fd);
    if (!directory)
        return files_fail(err, "list", path);
    take_fd(&fd);

    auto_buffer struct buffer pool = { 0 };
    size_t count = 0;
    for (struct dirent *entry; (entry = next_entry(directory)); count++) {
        if (count == MAX_ENTRIES)
            return fail(err, ERR_LIMIT, "%.500s has over %d entries. List it from run_code.", path,
                        MAX_ENTRIES);
        buffer_append(&pool, entry->d_name, strlen(entry->d_name) + 1);
    }
    auto_free char **names = xmalloc(count * sizeof *names);
    for (size_t i = 0, at = 0; i < count; at += strlen(names[i++]) + 1)
        names[i] = pool.data + at;
    qsort(names, count, sizeof *names, compare_names);

    json_auto_t *page = json_pack("{s:o}", "entries",
                                  page_of_entries(request->args, directory, names, count, room));
    struct buffer body = { 0 };
    json_append_dump(&body, page);
    request_reply(
        request,
        json_pack("{s:o, s:I}", "path", json_from_text(path), "entry_count", (json_int_t)count),
        &body);
    return 0;
}
