/* Has Python write a memory image, and starts an interpreter from one. The guest agent only moves
 * the files: the driver writes an image, and drivers/restorer reads it, both as the sandbox's code.
 *
 * A directory has at most one of these files, so that a reader knows why there are no variables:
 * the image, a text that says why there is none, or a mark that no cell had run.
 *
 * Every reason completes a sentence such as "Python's variables did not come, as". */
#pragma once

#include "guest/exec/interpreter.h"

#define MAX_IMAGE_REASON 300

enum image_file {
    IMAGE_MEMORY,
    IMAGE_REASON,
    IMAGE_BLANK,
    IMAGE_NOTHING,
};

const struct language *python_language(void);

/* The current Python interpreter, or NULL if there is none or it has had no cell. */
struct interpreter *python_in_use(void);

/* The path of a file in /tmp that it has mapped, or NULL. A deleted file does not count, as an
 * image has its contents. */
json_t *python_find_temporary_mapping(void);

/* Fills in `reason` for IMAGE_REASON. */
enum image_file python_image_find(const char *directory, char reason[static MAX_IMAGE_REASON]);

/* Leaves only that file in the directory. Writes it, unless it is the image or is there already. */
void python_image_keep_only(const char *directory, enum image_file kept, const char *reason);

enum image_purpose {
    IMAGE_FOR_STOP, /* it may refer to a snapshot's shared image */
    IMAGE_FOR_SNAPSHOT,
    IMAGE_FOR_START, /* see exec/start_image.h */
};

struct image_request {
    const char *directory; /* must outlive the request */
    enum image_purpose purpose;
    uint64_t timeout_ms;
    /* Called once the directory has the image, or the reason, which is otherwise NULL. */
    void (*done)(const char *reason);
};

/* The interpreter must have no cell. One request runs at a time. The caller ends it with
 * python_image_give_up if the driver does not answer. */
void python_image_write(struct interpreter *interpreter, const struct image_request *request);
void python_image_give_up(const char *reason);

struct image_restore {
    const char *directory;
    bool is_shared; /* verified and read-only, so it may be mapped */
    bool is_new;    /* this sandbox did not save it */
    /* Gets what did not come back, or else NULL and the reason. It may be called at once. */
    void (*done)(const char *losses, const char *reason);
};

/* Replaces the current interpreter, even if the image is then refused. */
void python_image_restore(const struct image_restore *restore);
