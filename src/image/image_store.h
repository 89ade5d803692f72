/* The store of unpacked images, for the backends that have no engine to keep them.
 *
 *     names/HASH    a record that maps one name to an image and its digests
 *     ID/           one image, named by the digest of its configuration:
 *                   image.json, root/ and optionally disk
 *
 * An image's directory never changes, except that it may gain a disk. Every user of an image holds
 * a shared lock on the directory, which keeps image_store_sweep from removing it. */
#pragma once

#include "base/json.h"

#define IMAGE_ROOT "root"
#define IMAGE_DISK "disk"

/* An image in use. A zeroed struct holds none. */
struct image {
    char *directory;
    json_t *name;    /* "name", "id" and "digests"; a signature covers the first digest */
    json_t *details; /* "env", "bytes" and "files" */
    int lock;
};

/* Locks the image, which stays in the store until image_release even if its name is removed. */
int image_store_take(const char *store_dir, const char *name, struct image *image,
                     struct error *err);
void image_release(struct image *image);
#define auto_image __attribute__((cleanup(image_release)))

/* A value that changes whenever a name is added or removed. */
uint64_t image_store_stamp(const char *store_dir);

/* The name records, sorted, with each image's "bytes" and whether it has a "disk". */
json_t *image_store_list(const char *store_dir);

/* Creates a scratch directory in the store, and returns a descriptor that locks it, or -1. Once
 * that is closed, image_store_sweep removes the directory. The caller frees `*path`. */
int image_store_make_scratch(const char *store_dir, char **path, struct error *err);

/* The directory of the image with the record's "id", in the store or in a scratch directory. */
char *image_store_directory_of(const char *store_dir, const json_t *record);

/* Moves an image from a scratch directory into the store, and names it. `found` has "id", "digests"
 * and "details". */
int image_store_add(const char *store_dir, const char *scratch, const json_t *found,
                    const char *name, struct error *err);

int image_store_remove_name(const char *store_dir, const char *name, struct error *err);

/* Removes the images that have no name and are not in use, and returns their number. */
size_t image_store_sweep(const char *store_dir);
