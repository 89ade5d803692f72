/* A view is a directory tree that the server derives from the host, and that all sandboxes mount
 * read-only. Views are a cache in the state directory, which several servers may share. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The tree while it is being built. After the first failure, the view_add functions do nothing. */
struct view_builder {
    int root;
    int error;
};

struct view_spec {
    const char *kind;
    uint64_t host_stamp; /* a change makes the existing views of this kind obsolete */
    uint64_t variant;    /* views that differ only in this are kept side by side */
    bool shifted;
    void (*build)(struct view_builder *builder, const void *ctx);
    const void *ctx;
};

struct view {
    char *path; /* NULL unless the view is open */
    struct view_lock *lock;
};

/* Builds the view if it does not exist, so call this off the event loop. Returns -1 with errno. */
int view_open(struct view *view, const char *state_dir, const struct view_spec *spec);
void view_close(struct view *view);

/* These create missing parents, and keep what exists. `path` starts with a slash. */
void view_add_file(struct view_builder *builder, const char *path, const char *bytes, size_t length,
                   unsigned mode);
void view_add_link(struct view_builder *builder, const char *path, const char *target);
void view_add_directory(struct view_builder *builder, const char *path);

/* Takes the result of a system call that changed the tree. EEXIST is no failure. */
void view_note_result(struct view_builder *builder, int result);

/* These mix a value into a stamp. */
uint64_t view_stamp_number(uint64_t stamp, uint64_t number);
uint64_t view_stamp_text(uint64_t stamp, const char *text);
