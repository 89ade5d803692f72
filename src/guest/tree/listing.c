#include "guest/tree/listing.h"

#include <inttypes.h>
#include <limits.h>

#include "base/text.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "structs are stored as they are");

struct entry_header {
    uint8_t name_length, is_opaque;
    uint16_t mode;
    uint32_t uid, gid, count;
    int64_t mtime_ns;
    uint64_t size, link_group;
} __attribute__((packed));

const void *cursor_take(struct cursor *cursor, uint64_t length)
{
    if (length > cursor->left)
        return NULL;
    cursor->left -= length;
    return (cursor->next += length) - length;
}

/* Entries */

void entry_append(struct buffer *out, const struct node *node, uint32_t count)
{
    struct entry_header header = { .name_length = (uint8_t)strlen(node->name),
                                   .is_opaque = node->is_opaque,
                                   .mode = (uint16_t)node->mode,
                                   .uid = node->uid,
                                   .gid = node->gid,
                                   .count = count,
                                   .mtime_ns = node->mtime_ns,
                                   .size = node->size,
                                   .link_group = node->link_group };
    buffer_append(out, &header, sizeof header);
    buffer_append(out, node->name, header.name_length);
    if (S_ISLNK(node->mode))
        buffer_append(out, node->target, node->size);
}

static char *parse_string(struct cursor *cursor, uint64_t length)
{
    const char *bytes = cursor_take(cursor, length);
    return bytes && length > 0 && !memchr(bytes, '\0', length) ? node_strndup(bytes, length) : NULL;
}

static bool is_known_type(mode_t mode)
{
    return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISFIFO(mode) || S_ISCHR(mode) ||
           S_ISSOCK(mode);
}

struct node *entry_parse(struct cursor *cursor, uint32_t *count)
{
    const struct entry_header *header = cursor_take(cursor, sizeof *header);
    const char *name = header ? parse_string(cursor, header->name_length) : NULL;
    if (!name || strchr(name, '/') || streq(name, ".") || streq(name, "..") ||
        !is_known_type(header->mode) || header->size > INT64_MAX)
        return NULL;
    struct node *node = node_alloc(sizeof *node);
    *node = (struct node){ .name = name,
                           .is_opaque = header->is_opaque,
                           .mode = header->mode,
                           .uid = header->uid,
                           .gid = header->gid,
                           .mtime_ns = header->mtime_ns,
                           .size = header->size,
                           .link_group = S_ISDIR(header->mode) ? 0 : header->link_group };
    *count = header->count;
    if (S_ISLNK(node->mode) && !(node->target = parse_string(cursor, node->size)))
        return NULL;
    return node;
}

/* Encoding */

static bool append_reference(struct buffer *out, struct content content)
{
    static const struct object empty;
    const struct object *object = content.size == 0 ? &empty : objects_find_stored(content);
    if (object)
        buffer_append(out, &(struct reference){ content, object->location },
                      sizeof(struct reference));
    return object;
}

static bool append_child(struct buffer *out, const struct node *node)
{
    entry_append(out, node, S_ISREG(node->mode) ? node->count : 0);
    if (S_ISDIR(node->mode))
        return node->has_listing && append_reference(out, node->listing);
    if (!S_ISREG(node->mode))
        return true;
    for (const struct file_chunk *chunk = node->chunks; chunk < node->chunks + node->count;
         chunk++) {
        buffer_append(out, &(uint64_t){ chunk->offset }, sizeof(uint64_t));
        if (!append_reference(out, chunk->content))
            return false;
    }
    return node->has_chunks;
}

/* A socket is useless without its server, so it is left out. */
bool listing_encode(const struct node *directory, struct buffer *out)
{
    for (uint32_t i = 0; i < directory->count; i++)
        if (!S_ISSOCK(directory->children[i]->mode) && !append_child(out, directory->children[i]))
            return false;
    return true;
}

static void find_stored(struct node *node, struct buffer *scratch)
{
    if (!S_ISDIR(node->mode) || node->has_listing)
        return;
    for (uint32_t i = 0; i < node->count; i++)
        find_stored(node->children[i], scratch);
    buffer_truncate(scratch, 0);
    if (!listing_encode(node, scratch))
        return;
    node->listing =
        scratch->length > 0 ? content_of(scratch->data, scratch->length) : (struct content){ 0 };
    node->has_listing = scratch->length == 0 || objects_find_stored(node->listing);
}

void listing_find_stored(struct node *node)
{
    auto_buffer struct buffer scratch = { 0 };
    find_stored(node, &scratch);
}

/* Parsing */

static bool add_reference(const struct reference *reference, size_t max_size)
{
    uint32_t size = reference->content.size, length = reference->location.length;
    if (size == 0 || size > max_size || length == 0 || length > size + size / 64 + KIB ||
        reference->location.offset > INT64_MAX)
        return false;
    objects_add(reference->content)->location = reference->location;
    return true;
}

static bool parse_chunks(struct cursor *cursor, struct node *file, uint32_t count)
{
    const struct {
        uint64_t offset;
        struct reference reference;
    } __attribute__((packed)) *stored = cursor_take(cursor, count * sizeof *stored);
    if (!stored)
        return false;
    file->chunks = node_alloc(count * sizeof *file->chunks);
    file->has_chunks = true;
    for (uint64_t end = 0; file->count < count; stored++) {
        if (!add_reference(&stored->reference, CHUNK_SIZE) || stored->offset < end ||
            stored->offset > file->size)
            return false;
        end = stored->offset + stored->reference.content.size;
        if (end > file->size)
            return false;
        file->chunks[file->count++] =
            (struct file_chunk){ stored->offset, stored->reference.content };
    }
    return true;
}

static bool set_listing(struct node *directory, const struct reference *reference)
{
    directory->listing = reference->content;
    directory->has_listing = true;
    return reference->content.size == 0 || add_reference(reference, MAX_OBJECT_SIZE);
}

static struct node *parse_child(struct cursor *cursor)
{
    uint32_t count;
    struct node *node = entry_parse(cursor, &count);
    if (!node || S_ISSOCK(node->mode))
        return NULL;
    if (S_ISREG(node->mode))
        return parse_chunks(cursor, node, count) ? node : NULL;
    if (!S_ISDIR(node->mode))
        return node;
    const struct reference *reference = cursor_take(cursor, sizeof *reference);
    return reference && set_listing(node, reference) ? node : NULL;
}

bool listing_parse(struct node *directory, const char *bytes, size_t length)
{
    const char *previous = "";
    for (struct cursor cursor = { bytes, length }; cursor.left > 0;) {
        struct node *child = parse_child(&cursor);
        if (!child || strcmp(child->name, previous) <= 0)
            return false;
        node_set_child(directory, child);
        previous = child->name;
    }
    directory->has_listing = true;
    return true;
}

/* References as text: PACK-OFFSET-LENGTH-SIZE-HASH, with the numbers in hex */

char *reference_format(const struct node *directory)
{
    const struct location location = objects_find_stored(directory->listing)->location;
    return xasprintf("%.*s-%" PRIx64 "-%" PRIx32 "-%" PRIx32 "-%" PRIx64, PACK_ID_LENGTH,
                     location.pack, location.offset, location.length, directory->listing.size,
                     directory->listing.hash);
}

struct node *reference_parse(const char *text, const char *name)
{
    if (strcspn(text, "-") != PACK_ID_LENGTH)
        return NULL;
    uint64_t numbers[4];
    char *rest = (char *)text + PACK_ID_LENGTH;
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        numbers[i] = *rest == '-' ? strtoull(rest + 1, &rest, 16) : 0;
    struct reference reference = { { numbers[3], (uint32_t)numbers[2] },
                                   { .offset = numbers[0], .length = (uint32_t)numbers[1] } };
    memcpy(reference.location.pack, text, PACK_ID_LENGTH);
    struct node *directory = node_new(name, S_IFDIR | 0755);
    return !*rest && set_listing(directory, &reference) ? directory : NULL;
}
