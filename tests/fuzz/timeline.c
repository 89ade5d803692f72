/* Input: a page size, then a timeline's lines as a crash may have left them. Checks that paging
 * forward and backward finds the same records, and that the next record is whole. */
#include "audit/timeline.h"

#include "os/fd.h"
#include "tests/fuzz/fuzz.h"

#define FILE_PATH "id/timeline/calls.1"

static json_t *read_forward(const struct store *store, size_t size)
{
    json_t *all = json_array();
    for (uint64_t cursor = 0;;) {
        struct timeline_page page = timeline_read_from(store, "id", TIMELINE_CALLS, cursor, size);
        json_auto_t *records = page.records;
        json_array_extend(all, records);
        if (page.end == cursor)
            return all;
        cursor = page.end;
    }
}

static json_t *read_backward(const struct store *store, size_t size)
{
    json_t *all = json_array();
    for (struct timeline_page page = { .has_earlier = true }; page.has_earlier;) {
        page = timeline_read_before(store, "id", page.start, size);
        json_array_extend(page.records, all);
        json_decref(all);
        all = page.records;
    }
    return all;
}

void fuzz(struct buffer input)
{
    size_t size = 1 + (size_t)take_byte(&input);
    char directory[] = "/tmp/sandpit-fuzz-XXXXXX";
    check(mkdtemp(directory));
    auto_fd int top = open(directory, O_RDONLY | O_DIRECTORY);
    struct store store = { .sandboxes = top };
    struct timeline_writer writer = { 0 };
    json_auto_t *record = json_object();
    check(mkdirat(top, "id", 0700) == 0);
    check(timeline_append(&writer, &store, "id", TIMELINE_CALLS, record));
    check(write_all(writer.fd, input.data, input.length) == 0);
    timeline_writer_close(&writer);
    uint64_t last = timeline_append(&writer, &store, "id", TIMELINE_CALLS, record);
    timeline_writer_close(&writer);

    json_auto_t *forward = read_forward(&store, size), *backward = read_backward(&store, size);
    check(json_equal(forward, backward));
    check(json_get_count(json_array_get(forward, json_array_size(forward) - 1), "cursor", 0) ==
          last);
    check(unlinkat(top, FILE_PATH, 0) == 0 && unlinkat(top, "id/timeline", AT_REMOVEDIR) == 0 &&
          unlinkat(top, "id", AT_REMOVEDIR) == 0 && rmdir(directory) == 0);
}
