/* Theory of operation
 *
 * The server offers the packs of this sandbox's recent snapshots, and names a new one.
 *
 * 1. Scan the files, and read those that have changed to find their chunks.
 * 2. Mark the objects that are stored already, and add up how much of each pack they are.
 * 3. Give up the packs that are mostly unused, and the smallest if there are too many. So a
 * snapshot pins at most MIN_USED_SHARE times its own size, and storing their objects again costs
 * less than storing what has since been deleted did.
 * 4. Send each object that is now stored nowhere. A listing follows what it refers to.
 *
 * The report names the top listing, and the packs that the snapshot needs. */
#include "guest/snapshot/save.h"

#include <zstd.h>

#include "archive/format.h"
#include "archive/unpack.h"
#include "base/text.h"
#include "guest/snapshot/compression.h"
#include "guest/snapshot/parts.h"
#include "guest/snapshot/places.h"
#include "guest/snapshot/sharing.h"
#include "guest/tree/listing.h"
#include "guest/tree/scan.h"
#include "os/fd.h"

#define MIN_USED_SHARE 4
/* Large files are mostly arrays and media, on which entropy coding is slow and gains little. */
#define LARGE_FILE (64 * MIB)
#define FAST_LEVEL (-1)
#define MAX_OFFERED (8 * MAX_PACKS)

struct pack {
    char id[PACK_ID_LENGTH + 1];
    uint64_t size, used;
};

struct save {
    struct pack packs[MAX_OFFERED];
    size_t pack_count;

    FILE *out;
    struct location next; /* in the new pack */
    ZSTD_CCtx *compressor;
    struct buffer listing, compressed;
    struct error err;
};

/* Choosing packs */

static struct pack *find_pack(struct save *save, const struct object *object)
{
    for (struct pack *pack = save->packs; pack < save->packs + save->pack_count; pack++)
        if (memcmp(pack->id, object->location.pack, PACK_ID_LENGTH) == 0)
            return pack;
    return NULL;
}

static void forget_other_packs(struct save *save)
{
    for (struct object *object = NULL; (object = objects_next(object));)
        if (!find_pack(save, object))
            object->location.length = 0;
}

static void take_offer(struct save *save, json_t *offered)
{
    const char *id;
    json_t *size;
    json_object_foreach (offered, id, size) {
        if (strlen(id) != PACK_ID_LENGTH || save->pack_count == MAX_OFFERED)
            continue;
        struct pack *pack = &save->packs[save->pack_count++];
        memcpy(pack->id, id, sizeof pack->id);
        pack->size = (uint64_t)json_integer_value(size);
    }
    forget_other_packs(save);
}

static void add_up_use(struct save *save)
{
    for (struct object *object = NULL; (object = objects_next(object));)
        if (object->is_used)
            find_pack(save, object)->used += object->location.length;
}

static int compare_used(const void *a, const void *b)
{
    uint64_t first = ((const struct pack *)a)->used, second = ((const struct pack *)b)->used;
    return first > second ? -1 : first < second;
}

/* At the limit, half go at once, so that the next saves need not store anything again. */
static void choose_packs(struct save *save)
{
    size_t offered = save->pack_count, kept = 0;
    qsort(save->packs, offered, sizeof *save->packs, compare_used);
    for (const struct pack *pack = save->packs; pack < save->packs + offered; pack++)
        if (pack->used > 0 && pack->used >= pack->size / MIN_USED_SHARE)
            save->packs[kept++] = *pack;
    save->pack_count = kept < MAX_PACKS ? kept : MAX_PACKS / 2;
}

/* Sending */

static int fail_to_read(struct save *save, const struct node *file)
{
    auto_free char *path = node_path(file);
    return fail(&save->err, ERR_UNAVAILABLE, "Cannot read %.300s: %m. Try again.", path);
}

static int find_chunks(struct save *save, struct node *node)
{
    if (S_ISREG(node->mode))
        return scan_chunks(node) < 0 ? fail_to_read(save, node) : 0;
    for (uint32_t i = 0; i < node->count; i++)
        if (find_chunks(save, node->children[i]) < 0)
            return -1;
    return 0;
}

static bool is_new(const struct save *save, const struct object *object)
{
    return memcmp(object->location.pack, save->next.pack, PACK_ID_LENGTH) == 0;
}

/* An object in a pack that was given up stays in the table, for a snapshot that can use that. */
static struct object *find_usable(struct save *save, struct content content)
{
    struct object *object = objects_find_stored(content);
    return object && (is_new(save, object) || find_pack(save, object)) ? object : NULL;
}

static int send_object(struct save *save, struct content content, const char *bytes, int level)
{
    size_t room = ZSTD_compressBound(content.size);
    char *compressed = buffer_reserve(&save->compressed, room);
    size_t length =
        ZSTD_compressCCtx(save->compressor, compressed, room, bytes, content.size, level);
    if (ZSTD_isError(length) || fwrite(compressed, 1, length, save->out) != length)
        return fail(&save->err, ERR_UNAVAILABLE, SAVE_INTERRUPTED);
    save->next.length = (uint32_t)length;
    *objects_add(content) = (struct object){ content, save->next, .is_used = true };
    save->next.offset += length;
    return 0;
}

static int send_chunk(struct save *save, struct node *file, int *fd, const struct file_chunk *chunk)
{
    static char bytes[CHUNK_SIZE];
    if (*fd < 0 && (*fd = node_open(file)) < 0)
        return fail_to_read(save, file);
    ssize_t count = pread(*fd, bytes, chunk->content.size, (off_t)chunk->offset);
    if (count < 0)
        return fail_to_read(save, file);
    if (content_equals(content_of(bytes, (size_t)count), chunk->content))
        return send_object(save, chunk->content, bytes,
                           file->size < LARGE_FILE ? COMPRESSION_LEVEL : FAST_LEVEL);
    file->is_settled = false;
    auto_free char *path = node_path(file);
    return fail(&save->err, ERR_UNAVAILABLE, "%.300s changed while it was being saved. Try again.",
                path);
}

/* These return 1 if the node refers to the new pack, so that its parent's listing must be new too.
 */
static int send_node(struct save *save, struct node *node);

static int send_file(struct save *save, struct node *file)
{
    auto_fd int fd = -1;
    bool has_new = false;
    for (const struct file_chunk *chunk = file->chunks; chunk < file->chunks + file->count;
         chunk++) {
        const struct object *object = find_usable(save, chunk->content);
        has_new |= !object || is_new(save, object);
        if (!object && send_chunk(save, file, &fd, chunk) < 0)
            return -1;
    }
    return has_new;
}

static int send_directory(struct save *save, struct node *directory)
{
    bool has_new = false;
    for (uint32_t i = 0; i < directory->count; i++) {
        int result = send_node(save, directory->children[i]);
        if (result < 0)
            return -1;
        has_new |= result > 0;
    }
    struct buffer *listing = &save->listing;
    if (has_new || !directory->has_listing || !find_usable(save, directory->listing)) {
        buffer_truncate(listing, 0);
        listing_encode(directory, listing);
        directory->has_listing = true;
        directory->listing = listing->length > 0 ? content_of(listing->data, listing->length)
                                                 : (struct content){ 0 };
        if (listing->length == 0)
            return 0;
        if (listing->length > MAX_OBJECT_SIZE)
            return fail(&save->err, ERR_LIMIT, "The directory '%s' has too many entries to save.",
                        directory->name);
    }
    const struct object *object = find_usable(save, directory->listing);
    if (object)
        return is_new(save, object);
    return send_object(save, directory->listing, listing->data, COMPRESSION_LEVEL) < 0 ? -1 : 1;
}

static int send_node(struct save *save, struct node *node)
{
    return S_ISDIR(node->mode) ? send_directory(save, node) : send_file(save, node);
}

static int send_tree(struct save *save, struct node *tree, uint64_t limit)
{
    if (find_chunks(save, tree) < 0)
        return -1;
    if (node_disk_size(tree) > limit)
        return fail(&save->err, ERR_LIMIT, TREE_LIMIT_MESSAGE, (int)(limit / MIB));
    node_set_child(tree, sharing_arrange(tree));
    listing_find_stored(tree);
    objects_mark_used(tree);
    add_up_use(save);
    choose_packs(save);
    return send_directory(save, tree);
}

static void set_reference(json_t *report, const char *key, const struct node *directory)
{
    auto_free char *text = directory ? reference_format(directory) : NULL;
    if (text)
        json_set_string(report, key, text);
}

static bool has_package_directories(const struct node *system)
{
    for (const struct system_layer *layer = system_layers; layer < system_layers + LAYER_COUNT;
         layer++) {
        const struct node *directory = node_find(system, layer->path + 1);
        if (node_is_directory(directory) && directory->count > 0)
            return true;
    }
    return false;
}

static json_t *make_report(const struct save *save, const struct node *tree)
{
    json_t *packs = json_array();
    for (size_t i = 0; i < save->pack_count; i++)
        json_array_append_new(packs, json_string(save->packs[i].id));
    json_t *report = json_pack("{s:o, s:b}", "packs", packs, "has_packages",
                               has_package_directories(node_child(tree, TOP_SYSTEM)));
    set_reference(report, "top", tree);
    for (size_t i = 0; i < SHARED_PARTS; i++)
        set_reference(report, shared_part_names[i],
                      node_child(node_child(tree, TOP_SHARED), shared_part_names[i]));
    return report;
}

json_t *save_snapshot(struct current *current, int tunnel, const json_t *args)
{
    static struct save save;
    save.out = parts_open(tunnel);
    save.compressor = ZSTD_createCCtx();
    const char *pack = json_get_string(args, "pack", "");
    memcpy(save.next.pack, pack, strnlen(pack, PACK_ID_LENGTH));
    if (current_scan(current, &save.err) == 0) {
        take_offer(&save, json_object_get(args, "packs"));
        send_tree(&save, current->tree, json_get_count(args, "limit", 0));
    }
    if (fclose(save.out) != 0 && !save.err.code)
        error_set(&save.err, ERR_UNAVAILABLE, SAVE_INTERRUPTED);
    return save.err.code ? report_of_error(&save.err) : make_report(&save, current->tree);
}
