/* Reading and changing single files in a sandbox. A relative path starts at the workspace. */
#pragma once

#include "api/pictures.h"

/* A member that is 0 sets no bound. */
struct read_request {
    const char *path;
    uint64_t start_line, line_count; /* for a directory, these count entries */
    uint64_t byte_offset, byte_count;
    enum read_encoding {
        ENCODING_DETECT,
        ENCODING_TEXT,   /* the page ends between characters */
        ENCODING_BINARY, /* the page is sized so that its base64 fits */
    } encoding;
    const char *charset; /* to decode the file from, as iconv names it; or NULL */
    bool as_cells;       /* the file is a notebook, and lines are those of its cells */
    size_t max_length;   /* of the page; required */
    bool as_picture;     /* if the file is an image, fetch it scaled instead of a page */
};

struct read_result {
    struct read_reply reply;
    const struct buffer *body;     /* READ_PAGE */
    struct reply_list entries;     /* READ_DIRECTORY; see reply_directory_entry */
    const struct picture *picture; /* READ_PICTURE */
};

/* Reads one page of a file or of a directory's entries. */
typedef void api_read_cb(void *ctx, const struct read_result *result, const struct error *err);
void api_read_page(struct operation *op, const struct read_request *request, api_read_cb *done,
                   void *ctx);

typedef void api_content_cb(void *ctx, const struct buffer *content, const struct error *err);

/* Reads a complete file, or fails with ERR_LIMIT if it has over `max_length` bytes.
 *
 * With `data`, the content is streamed there instead, and each part must be followed by
 * operation_consumed. The server then buffers nothing, and enforces neither a deadline nor the
 * length against a guest that lies. The guest still reads the whole file into its memory first. */
void api_read_file(struct operation *op, const char *path, size_t max_length,
                   void (*data)(void *ctx, const char *bytes, size_t length), api_content_cb *done,
                   void *ctx);

/* Reads a file in order to change it. Other operations are held back until `done` has returned, so
 * a write or an edit that it starts comes before theirs. The content is empty if there is no
 * readable file, and NULL, with no error, if there are over `max_length` bytes. It is decoded if
 * there is a `charset`, or the file has a byte-order mark. */
void api_read_for_update(struct operation *op, const char *path, const char *charset,
                         size_t max_length, api_content_cb *done, void *ctx);

/* To stream a file in, write its first part, and append each further part from the callback of the
 * one before. A part may have up to PROTOCOL_MAX_BODY bytes. */
struct write_request {
    const char *path;
    struct buffer *content; /* the contents are taken */
    bool append, executable;
    /* Text is stored in `charset`, if that is not NULL. It is appended in the encoding of the
     * file's byte-order mark, and never to a file that is plainly in another. */
    bool is_text;
    const char *charset;
};

typedef void api_write_cb(void *ctx, const struct write_reply *result, const struct error *err);
void api_write_file(struct operation *op, const struct write_request *request, api_write_cb *done,
                    void *ctx);

struct edit_request {
    const char *path;
    struct buffer *old_text, *new_text; /* the contents are taken */
    bool replace_all;
    const char *charset; /* the file's, or NULL for UTF-8; a byte-order mark overrides it */
    bool in_cells;       /* if it is a notebook, edit the text of its cells */
};

typedef void api_edit_cb(void *ctx, const struct edit_reply *result, const struct error *err);
void api_edit_file(struct operation *op, const struct edit_request *request, api_edit_cb *done,
                   void *ctx);

struct recent_files {
    char *label;             /* the sandbox's name, or else its id */
    struct reply_list files; /* see reply_recent_file */
};

/* Lists the latest changed files in the workspace of each of the client's sandboxes that can answer
 * at once. MCP hosts ask for this unprompted, so it is no operation: it starts and wakes nothing,
 * is neither logged nor charged, and cannot fail. */
typedef void api_recent_cb(void *ctx, const struct recent_files *sandboxes, size_t count);
void api_list_recent_files(struct client *client, api_recent_cb *done, void *ctx);
