#include "guest/snapshot/fetch.h"

#include <stdio.h>
#include <string.h>
#include <zstd.h>

#include "archive/format.h"
#include "guest/snapshot/compression.h"
#include "guest/tree/listing.h"
#include "os/fd.h"

static struct {
    int tunnel;
    FILE *in;
    ZSTD_DCtx *decompressor;
    struct buffer expected; /* struct reference, for each object that is yet to be read */
    struct buffer compressed, plain;
    bool found_damage;
} fetch;

void fetch_open(int tunnel)
{
    static char buffer[256 * KIB];
    fetch.tunnel = tunnel;
    fetch.in = fdopen(tunnel, "r");
    fetch.decompressor = ZSTD_createDCtx();
    if (!fetch.in || !fetch.decompressor || setvbuf(fetch.in, buffer, _IOFBF, sizeof buffer) != 0)
        abort();
}

bool fetch_found_damage(void)
{
    return fetch.found_damage;
}

static int fail_as_damaged(struct error *err)
{
    fetch.found_damage = true;
    return fail(err, ERR_UNAVAILABLE, SNAPSHOT_DAMAGED);
}

/* Objects */

static void append_range(struct buffer *ranges, const struct location *location)
{
    struct pack_range *last =
        ranges->length > 0 ? (void *)(ranges->data + ranges->length - sizeof *last) : NULL;
    if (last && last->offset + last->length == location->offset &&
        memcmp(last->pack, location->pack, PACK_ID_LENGTH) == 0) {
        last->length += location->length;
        return;
    }
    struct pack_range range = { .offset = location->offset, .length = location->length };
    memcpy(range.pack, location->pack, PACK_ID_LENGTH);
    buffer_append(ranges, &range, sizeof range);
}

int fetch_request(struct buffer *contents, struct error *err)
{
    auto_buffer struct buffer wanted = buffer_take(contents), ranges = { 0 };
    if (fetch_finish(err) < 0)
        return -1;
    const struct content *first = (const void *)wanted.data;
    for (size_t i = 0; i < wanted.length / sizeof *first; i++) {
        const struct object *object = objects_find_stored(first[i]);
        if (!object)
            return fail_as_damaged(err);
        append_range(&ranges, &object->location);
        buffer_append(&fetch.expected, &(struct reference){ first[i], object->location },
                      sizeof(struct reference));
    }
    uint32_t count = (uint32_t)(ranges.length / sizeof(struct pack_range));
    if (count > MAX_PACK_RANGES)
        return fail(err, ERR_LIMIT, "The snapshot has too many files to restore.");
    if (count > 0 && (write_all(fetch.tunnel, &count, sizeof count) < 0 ||
                      write_all(fetch.tunnel, ranges.data, ranges.length) < 0))
        return fail(err, ERR_UNAVAILABLE, "The restore was interrupted. Try again.");
    return 0;
}

/* Reads the next expected object into `plain`. */
static int read_next(struct content *content, struct error *err)
{
    struct reference reference;
    if (fetch.expected.length == 0)
        return fail_as_damaged(err);
    memcpy(&reference, fetch.expected.data, sizeof reference);
    buffer_drop(&fetch.expected, sizeof reference);
    *content = reference.content;

    size_t length = reference.location.length;
    char *compressed = buffer_reserve(&fetch.compressed, length);
    char *plain = buffer_reserve(&fetch.plain, content->size);
    if (fread(compressed, 1, length, fetch.in) != length ||
        ZSTD_decompressDCtx(fetch.decompressor, plain, content->size, compressed, length) !=
            content->size ||
        !content_equals(content_of(plain, content->size), *content))
        return fail_as_damaged(err);
    return 0;
}

const char *fetch_chunk(struct content content, struct error *err)
{
    for (struct content next; read_next(&next, err) == 0;)
        if (content_equals(next, content))
            return buffer_reserve(&fetch.plain, content.size);
    return NULL;
}

int fetch_finish(struct error *err)
{
    for (struct content ignored; fetch.expected.length > 0;)
        if (read_next(&ignored, err) < 0)
            return -1;
    return 0;
}

/* After a failure, the helper may still be sending, and reads nothing until it has finished. */
void fetch_close(void)
{
    for (struct error ignored; fetch.expected.length > 0 && !feof(fetch.in) && !ferror(fetch.in);)
        fetch_finish(&ignored);
    write_all(fetch.tunnel, &(uint32_t){ 0 }, sizeof(uint32_t));
}

/* Trees are fetched level by level, so that each level costs one round trip. */

struct pending {
    struct node *directory, *known;
};

static void add_pending(struct buffer *level, struct node *directory, struct node *known)
{
    if (!S_ISDIR(directory->mode) || directory->listing.size == 0)
        return;
    if (node_is_directory(known) && known->has_listing &&
        content_equals(known->listing, directory->listing)) {
        directory->children = known->children;
        directory->count = known->count;
    } else {
        buffer_append(level, &(struct pending){ directory, known }, sizeof(struct pending));
    }
}

static int request_level(const struct buffer *level, struct error *err)
{
    auto_buffer struct buffer contents = { 0 };
    const struct pending *pending = (const void *)level->data;
    for (size_t i = 0; i < level->length / sizeof *pending; i++)
        buffer_append(&contents, &pending[i].directory->listing, sizeof(struct content));
    return fetch_request(&contents, err);
}

int fetch_tree(struct node *top, struct node *known, const char *skipped, uint64_t limit,
               struct error *err)
{
    auto_buffer struct buffer next = { 0 };
    uint64_t room = limit;
    add_pending(&next, top, known);
    for (unsigned depth = 0; next.length > 0; depth++) {
        auto_buffer struct buffer level = buffer_take(&next);
        if (depth > TREE_MAX_DEPTH + SPARE_DEPTH)
            return fail_as_damaged(err);
        if (request_level(&level, err) < 0)
            return -1;
        const struct pending *end = (const void *)(level.data + level.length);
        for (const struct pending *each = (const void *)level.data; each < end; each++) {
            struct node *directory = each->directory;
            const char *bytes = fetch_chunk(directory->listing, err);
            if (!bytes)
                return -1;
            if (!listing_parse(directory, bytes, directory->listing.size))
                return fail_as_damaged(err);
            if (__builtin_sub_overflow(room, directory->listing.size, &room))
                return fail(err, ERR_LIMIT, TREE_LIMIT_MESSAGE, (int)(limit / MIB));
            if (depth == 0 && skipped)
                node_remove_child(directory, skipped);
            for (uint32_t i = 0; i < directory->count; i++)
                add_pending(&next, directory->children[i],
                            node_child(each->known, directory->children[i]->name));
        }
    }
    return 0;
}
