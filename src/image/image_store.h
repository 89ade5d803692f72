/* The images that sandpit keeps itself, for the back ends that have no engine.
 *
 *     names/NAME    a record of which image that name means, and of its digests
 *     ID/           one image, by the digest of its configuration:
 *                   image.json, root/ and perhaps disk
 *
 * Nothing in an image's folder changes, except that it may gain a disk. Whoever uses it has a
 * shared lock on it. */
#pragma once

#include "base/json.h"

#define IMAGE_ROOT "root"
#define IMAGE_DISK "disk"

/* All zeroes is none. */
struct image {
    char *directory;
    json_t *name;    /* "name", "id" and "digests", of which the first is what a signature is for */
    json_t *details; /* "env", "bytes" and "files" */
    int lock;
};

/* It stays on the shelf until it is released, even if its name is removed. */
int image_store_take(const char *store_dir, const char *name, struct image *image,
                     struct error *err);
void image_release(struct image *image);
#define auto_image __attribute__((cleanup(image_release)))

/* Changes whenever a name comes or goes. */
uint64_t image_store_stamp(const char *store_dir);

/* The records of the names, with each image's "bytes" and whether it has a "disk". */
json_t *image_store_list(const char *store_dir);

/* Makes a locked folder there, which goes at the first image_store_sweep after it has been closed.
 * The caller frees the path. Returns -1 for a failure. */
int image_store_make_scratch(const char *store_dir, char **path, struct error *err);

/* Where the image with the "id" of a record is, on a shelf or in such a folder. */
char *image_store_directory_of(const char *store_dir, const json_t *record);

/* Moves an image in from such a folder. `found` has "id", "digests" and "details". */
int image_store_add(const char *store_dir, const char *scratch, const json_t *found,
                    const char *name, struct error *err);

int image_store_remove_name(const char *store_dir, const char *name, struct error *err);

/* Removes the images that have no name and are not in use. Returns how many. */
size_t image_store_sweep(const char *store_dir);
