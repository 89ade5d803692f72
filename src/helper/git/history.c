#include "helper/git/history.h"

#include <zlib.h>

#include "archive/format.h"
#include "base/memory.h"
#include "base/text.h"
#include "helper/git/sha.h"
#include "os/fd.h"
#include "wire/helper_control.h"

#define MAX_ALTERNATE_DEPTH 5 /* git's limit */
#define MAX_ALTERNATES 100
#define MAX_ALTERNATES_FILE (64 * KIB)

struct loose_object {
    git_oid id;
    bool is_wanted;
    const char *directory;  /* the objects directory that has it */
    struct buffer deflated; /* or its content, if it is new */
};

/* The map's values point to the `is_wanted` of one copy of each object. */
static void add_pack(struct history *history, struct packfile *pack)
{
    buffer_append(&history->packs, &pack, sizeof(void *));
    map_reserve(&history->objects, history->objects.count + pack->count);
    for (uint32_t i = 0; i < pack->count; i++)
        map_put(&history->objects, &pack->ids[i], OID_SIZE, &pack->is_wanted[i]);
}

static struct loose_object *add_loose(struct history *history, const git_oid *id)
{
    struct loose_object *object = xzalloc(sizeof *object);
    object->id = *id;
    buffer_append(&history->loose, &object, sizeof(void *));
    if (!map_get(&history->objects, id, OID_SIZE))
        map_put(&history->objects, &object->id, OID_SIZE, &object->is_wanted);
    return object;
}

static void find_packs(struct history *history, const char *objects)
{
    auto_free char *directory = path_join(objects, "pack");
    auto_dir DIR *listing = opendir(directory);
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        const char *dot = strrchr(entry->d_name, '.');
        if (!dot || !streq(dot, ".idx"))
            continue;
        auto_free char *path =
            xasprintf("%s/%.*s", directory, (int)(dot - entry->d_name), entry->d_name);
        struct packfile *pack = packfile_open(path);
        if (pack)
            add_pack(history, pack);
    }
}

static void find_loose(struct history *history, const char *objects)
{
    for (unsigned byte = 0; byte < 256; byte++) {
        auto_free char *directory = xasprintf("%s/%02x", objects, byte);
        auto_dir DIR *listing = opendir(directory);
        for (struct dirent *entry; listing && (entry = next_entry(listing));) {
            auto_free char *hex = xasprintf("%02x%s", byte, entry->d_name);
            git_oid id;
            if (strlen(hex) == HEX_SIZE && git_oid_fromstr(&id, hex) == 0)
                add_loose(history, &id)->directory = objects;
        }
    }
}

static void add_directory(json_t *directories, const char *objects, unsigned depth)
{
    auto_free char *list = path_join(objects, "info/alternates"), *real = path_resolve(objects);
    auto_buffer struct buffer text = { 0 };
    json_array_append_new(directories, json_string_nocheck(real));
    if (depth < MAX_ALTERNATE_DEPTH)
        read_file_at(AT_FDCWD, list, MAX_ALTERNATES_FILE, &text);
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        auto_free char *other = path_join(objects, line);
        if (*line && *line != '#' && json_array_size(directories) < MAX_ALTERNATES)
            add_directory(directories, other, depth + 1);
    }
}

json_t *history_object_directories(const struct host_repo *repo)
{
    json_t *directories = json_array();
    auto_free char *objects = path_join(repo->common_dir, "objects");
    add_directory(directories, objects, 0);
    return directories;
}

int history_open(struct history *history, const struct host_repo *repo, struct error *err)
{
    *history = (struct history){ 0 };
    if (git_repository_odb(&history->odb, repo->repository) < 0)
        return fail(err, ERR_UNAVAILABLE, "Cannot read the repository %.300s: %.300s.", repo->top,
                    git_last_message());
    json_t *directories = history_object_directories(repo);
    for (size_t i = 0; i < json_array_size(directories); i++) {
        find_packs(history, json_string_value(json_array_get(directories, i)));
        find_loose(history, json_string_value(json_array_get(directories, i)));
    }
    return 0;
}

/* Following references */

static bool want(struct history *history, const void *id, bool has_references)
{
    bool *is_wanted = map_get(&history->objects, id, OID_SIZE);
    if (is_wanted && !*is_wanted && has_references)
        buffer_append(&history->pending, id, OID_SIZE);
    if (is_wanted)
        *is_wanted = true;
    return is_wanted;
}

/* An entry is an octal mode, a space, a name, a NUL and an id. */
static void follow_tree(struct history *history, const char *at, const char *end)
{
    for (const char *nul;
         (nul = memchr(at, '\0', (size_t)(end - at))) && (size_t)(end - nul) > OID_SIZE;
         at = nul + 1 + OID_SIZE)
        if (!starts_with(at, "160000 ")) /* a submodule's commit is in another repository */
            want(history, nul + 1, *at == '4' || *at == '0');
}

/* A commit or a tag starts with lines that name other objects. */
static void follow_header(struct history *history, const char *at, const char *end)
{
    while ((size_t)(end - at) > HEX_SIZE &&
           (starts_with(at, "tree ") || starts_with(at, "object ") ||
            (starts_with(at, "parent ") && !history->omits_parents))) {
        const char *hex = (const char *)rawmemchr(at, ' ') + 1;
        git_oid id;
        if ((size_t)(end - hex) <= HEX_SIZE || git_oid_fromstr(&id, hex) < 0)
            return;
        want(history, &id, true);
        at = hex + HEX_SIZE + 1;
    }
}

/* Commits are read in the order in which they are found, newest first. That is the order of their
 * deltas too, so libgit2's cache has the base of most. */
static int follow_pending(struct history *history, struct error *err)
{
    for (size_t count = 0; history->pending.length > 0; count++) {
        git_oid id;
        auto_git(odb_object) *object = NULL;
        memcpy(&id, history->pending.data, OID_SIZE);
        buffer_drop(&history->pending, OID_SIZE);
        if (git_odb_read(&object, history->odb, &id) < 0)
            return fail(err, ERR_UNAVAILABLE,
                        "Cannot read the history: %.300s. Check the repository with git fsck.",
                        git_last_message());
        const char *data = git_odb_object_data(object), *end = data + git_odb_object_size(object);
        if (git_odb_object_type(object) == GIT_OBJECT_TREE)
            follow_tree(history, data, end);
        else if (git_odb_object_type(object) != GIT_OBJECT_BLOB)
            follow_header(history, data, end);
        helper_control_progress("Reading the history: %zu objects", count);
    }
    return 0;
}

bool history_add(struct history *history, const git_oid *id, git_object_t type)
{
    return want(history, id, type != GIT_OBJECT_BLOB);
}

git_oid history_add_new(struct history *history, const char *type, const struct buffer *content)
{
    auto_buffer struct buffer whole = { 0 };
    buffer_printf(&whole, "%s %zu%c", type, content->length, '\0');
    buffer_append(&whole, content->data, content->length);
    git_oid id;
    sha1_of(&whole, id.id);

    struct loose_object *object = add_loose(history, &id);
    uLongf length = compressBound(whole.length);
    if (compress((Bytef *)buffer_reserve(&object->deflated, length), &length, (Bytef *)whole.data,
                 whole.length) != Z_OK)
        abort(); /* out of memory */
    buffer_commit(&object->deflated, length);
    object->is_wanted = true;
    return id;
}

/* Sending */

static int by_id(const void *a, const void *b)
{
    return git_oid_cmp(&(*(struct loose_object *const *)a)->id,
                       &(*(struct loose_object *const *)b)->id);
}

static void send_loose(struct history *history, struct packer *packer)
{
    struct loose_object **objects = (void *)history->loose.data;
    size_t count = history->loose.length / sizeof(void *);
    char current[3] = "";
    if (count > 0)
        qsort(objects, count, sizeof(void *), by_id);
    for (size_t i = 0; i < count && !packer->err.code; i++) {
        const struct loose_object *object = objects[i];
        if (!object->is_wanted)
            continue;
        const char *hex = git_oid_tostr_s(&object->id);
        if (strncmp(hex, current, 2) != 0) {
            if (*current)
                pack_up(packer);
            pack_directory(packer, memcpy(current, hex, 2), 0755);
        }
        auto_free char *path = xasprintf("%s/%s/%s", object->directory ?: "", current, hex + 2);
        if (object->directory)
            pack_path(packer, AT_FDCWD, path, hex + 2);
        else
            pack_bytes(packer, hex + 2, 0444, object->deflated.data, object->deflated.length);
    }
    if (*current)
        pack_up(packer);
}

int history_send(struct history *history, struct packer *packer)
{
    if (follow_pending(history, &packer->err) < 0)
        return -1;
    pack_directory(packer, "objects", 0755);
    send_loose(history, packer);
    pack_directory(packer, "pack", 0755);
    struct packfile **packs = (void *)history->packs.data;
    for (size_t i = 0; i < history->packs.length / sizeof(void *) && !packer->err.code; i++)
        packfile_send(packs[i], history->odb, history->is_partial, packer);
    pack_up(packer);
    return pack_up(packer);
}
