#include "image/image_store.h"

#include <stdio.h>
#include <sys/file.h>

#include "archive/remove.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "image/digest.h"
#include "image/reference.h"
#include "os/fd.h"

#define VERSION 1
#define DETAILS "image.json"
#define SCRATCH_PREFIX "in-"

static json_t *read_record(int dir, const char *path)
{
    auto_buffer struct buffer text = { 0 };
    json_auto_t *record = read_file_at(dir, path, 8 * MIB, &text) < 0
                              ? NULL
                              : json_parse_object(buffer_text(&text), text.length);
    return json_get_count(record, "version", 0) == VERSION ? json_incref(record) : NULL;
}

/* Takes the reference to `record`. The file is synced before the rename, because it may replace
 * another record. The rename is synced before a sweep can remove the old record's image. */
static int write_record(const char *scratch, const char *path, json_t *record)
{
    json_auto_t *owned = record;
    auto_free char *temporary = xasprintf("%s/record", scratch);
    json_set_count(owned, "version", VERSION);
    auto_fd int fd = open(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0 || json_dumpfd(owned, fd, JSON_COMPACT) < 0 || fsync(fd) < 0 ||
        rename(temporary, path) < 0)
        return -1;
    auto_free char *parent = path_parent(path);
    auto_fd int dir = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fsync(dir);
}

/* The file is named by a hash, because an image's name may be too long for a file name. */
static char *path_of_name(const char *store_dir, const char *name)
{
    auto_free char *full = image_reference_canonical(name);
    char digest[DIGEST_SIZE];
    digest_of(full, strlen(full), digest);
    return xasprintf("%s/names/%s", store_dir, DIGEST_HEX(digest));
}

static json_t *read_names(const char *store_dir)
{
    auto_free char *path = xasprintf("%s/names", store_dir);
    auto_dir DIR *listing = open_listing(AT_FDCWD, path);
    json_t *records = json_array();
    for (struct dirent *entry; listing && (entry = next_entry(listing));)
        json_array_append_new(records, read_record(dirfd(listing), entry->d_name) ?: json_null());
    return records;
}

/* The repository must match too, or a digest could be used to bypass --allow-image. */
static bool matches_digest(const json_t *record, const struct image_reference *wanted)
{
    const json_t *digests = json_object_get(record, "digests");
    struct image_reference own = image_reference_parse(json_get_string(record, "name", ""));
    for (size_t i = 0; i < json_array_size(digests) && streq(own.repository, wanted->repository);
         i++)
        if (streq(json_string_value(json_array_get(digests, i)) ?: "", wanted->digest))
            return true;
    return false;
}

static json_t *find_name(const char *store_dir, const char *name, struct error *err)
{
    struct image_reference wanted = image_reference_parse(name);
    auto_free char *path = path_of_name(store_dir, name);
    json_t *found = *wanted.digest ? NULL : read_record(AT_FDCWD, path);
    json_auto_t *all = *wanted.digest ? read_names(store_dir) : NULL;
    for (size_t i = 0; !found && i < json_array_size(all); i++)
        found = matches_digest(json_array_get(all, i), &wanted)
                    ? json_incref(json_array_get(all, i))
                    : NULL;
    if (!found)
        error_set(err, ERR_NOT_FOUND,
                  "sandpit has no image %.200s. Its operator can add it with `sandpit image pull` "
                  "or `import`, and `sandpit image ls` lists the available images.",
                  name);
    return found;
}

char *image_store_directory_of(const char *store_dir, const json_t *record)
{
    const char *id = json_get_string(record, "id", "");
    return xasprintf("%s/%s", store_dir, digest_is_valid(id) ? DIGEST_HEX(id) : "damaged");
}

int image_store_take(const char *store_dir, const char *name, struct image *image,
                     struct error *err)
{
    json_t *record = find_name(store_dir, name, err);
    if (!record)
        return -1;
    *image =
        (struct image){ .directory = image_store_directory_of(store_dir, record), .name = record };
    image->lock = open(image->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (flock(image->lock, LOCK_SH | LOCK_NB) == 0 &&
        (image->details = read_record(image->lock, DETAILS)))
        return 0;
    image_release(image);
    return fail(
        err, ERR_UNAVAILABLE,
        "The image %.200s is damaged, or from a newer sandpit. Remove it, and import it again.",
        name);
}

uint64_t image_store_stamp(const char *store_dir)
{
    auto_free char *names = xasprintf("%s/names", store_dir);
    struct stat status;
    return stat(names, &status) < 0 ? 0 : timespec_to_ms(status.st_mtim);
}

void image_release(struct image *image)
{
    if (image->directory)
        closep(&image->lock);
    free(image->directory);
    json_decref(image->name);
    json_decref(image->details);
    *image = (struct image){ 0 };
}

static void insert_by_name(json_t *list, json_t *record)
{
    size_t place = 0;
    while (place < json_array_size(list) &&
           strcmp(json_get_string(json_array_get(list, place), "name", ""),
                  json_get_string(record, "name", "")) < 0)
        place++;
    json_array_insert(list, place, record);
}

json_t *image_store_list(const char *store_dir)
{
    json_auto_t *records = read_names(store_dir);
    json_t *list = json_array(), *record;
    size_t i;
    json_array_foreach (records, i, record) {
        auto_free char *directory = image_store_directory_of(store_dir, record);
        auto_fd int dir = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
        json_auto_t *details = read_record(dir, DETAILS);
        json_object_del(record, "version");
        json_set_count(record, "bytes", json_get_count(details, "bytes", 0));
        json_set_flag(record, "disk", faccessat(dir, IMAGE_DISK, F_OK, 0) == 0);
        if (image_reference_is_valid(json_get_string(record, "name", "")))
            insert_by_name(list, record);
    }
    return list;
}

static int fail_to_write(const char *store_dir, struct error *err)
{
    return fail(err, error_code_for_errno(errno),
                "Cannot write in %s: %m. Free some disk space, or choose another --image-dir.",
                store_dir);
}

/* Keeps a sweep from removing what is being added. Closing the descriptor unlocks the store. */
static int lock_store(const char *store_dir)
{
    auto_fd int fd = open(store_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return flock(fd, LOCK_EX) < 0 ? -1 : take_fd(&fd);
}

int image_store_make_scratch(const char *store_dir, char **path, struct error *err)
{
    char name[ID_SIZE];
    id_generate(name, SCRATCH_PREFIX);
    auto_free char *names = xasprintf("%s/names", store_dir);
    *path = xasprintf("%s/%s", store_dir, name);
    auto_fd int lock = make_directories(names, 0755) < 0 ? -1 : lock_store(store_dir);
    auto_fd int directory =
        lock < 0 || mkdir(*path, 0700) < 0 ? -1 : open(*path, O_RDONLY | O_CLOEXEC);
    return directory < 0 || flock(directory, LOCK_SH) < 0 ? fail_to_write(store_dir, err)
                                                          : take_fd(&directory);
}

int image_store_add(const char *store_dir, const char *scratch, const json_t *found,
                    const char *name, struct error *err)
{
    auto_free char *staged = image_store_directory_of(scratch, found),
                   *directory = image_store_directory_of(store_dir, found);
    auto_free char *details = xasprintf("%s/" DETAILS, staged),
                   *path = path_of_name(store_dir, name);
    auto_free char *full = image_reference_canonical(name);
    auto_fd int lock = lock_store(store_dir);
    if (access(directory, F_OK) < 0 &&
        (write_record(scratch, details, json_deep_copy(json_object_get(found, "details"))) < 0 ||
         syncfs(lock) < 0 || rename(staged, directory) < 0))
        return fail_to_write(store_dir, err);
    json_t *record = json_pack("{s:s, s:O, s:O}", "name", full, "id", json_object_get(found, "id"),
                               "digests", json_object_get(found, "digests"));
    return write_record(scratch, path, record) < 0 ? fail_to_write(store_dir, err) : 0;
}

int image_store_remove_name(const char *store_dir, const char *name, struct error *err)
{
    json_auto_t *record = find_name(store_dir, name, err);
    if (!record)
        return -1;
    auto_free char *path = path_of_name(store_dir, json_get_string(record, "name", ""));
    return unlink(path) < 0 ? fail_to_write(store_dir, err) : 0;
}

/* An unreadable record may come from a newer sandpit, so it is assumed to name every image. */
static bool may_be_named(const json_t *names, const char *digest)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (streq(json_get_string(json_array_get(names, i), "id", digest), digest))
            return true;
    return false;
}

/* Renames the directory first, so that a partly deleted image is never mistaken for a complete
 * one. */
static bool remove_if_unused(int store_dir, const char *name)
{
    char trash_name[ID_SIZE];
    id_generate(trash_name, SCRATCH_PREFIX);
    int directory = openat(store_dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    bool is_unused = flock(directory, LOCK_EX | LOCK_NB) == 0 &&
                     renameat(store_dir, name, store_dir, trash_name) == 0;
    closep(&directory);
    if (is_unused)
        tree_remove(store_dir, trash_name, NULL);
    return is_unused;
}

size_t image_store_sweep(const char *store_dir)
{
    auto_fd int lock = lock_store(store_dir);
    auto_dir DIR *listing = lock < 0 ? NULL : open_listing(lock, ".");
    json_auto_t *names = read_names(store_dir);
    size_t count = 0;
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        auto_free char *digest = xasprintf(DIGEST_PREFIX "%s", entry->d_name);
        if (id_is_valid(entry->d_name, SCRATCH_PREFIX))
            remove_if_unused(lock, entry->d_name);
        else if (digest_is_valid(digest) && !may_be_named(names, digest) &&
                 remove_if_unused(lock, entry->d_name))
            count++;
    }
    return count;
}
