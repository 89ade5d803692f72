/* Converts between UTF-8 and a file's encoding, with iconv. */
#pragma once

#include <iconv.h>

#include "base/buffer.h"
#include "text/encoding.h"

#define CODEC_NAME_SIZE 64

struct codec {
    char name[CODEC_NAME_SIZE];
    const struct bom *bom; /* that the file starts with, or NULL */
    iconv_t decoder, encoder;
};

/* Takes iconv's names, and Python's spellings of them. */
int codec_open(struct codec *codec, const char *name, struct error *err);
void codec_close(struct codec *codec);

/* A byte-order mark names the encoding beyond doubt, so it wins over the name that was given. */
int codec_follow_bom(struct codec *codec, const struct bom *bom, struct error *err);

/* The size of its code unit. */
size_t codec_unit(const struct codec *codec);

/* Appends the decoded bytes up to the first that cannot be decoded, and returns how many it
 * took. With fewer than `length`, errno is EILSEQ, or EINVAL for an unfinished character. */
size_t codec_decode_part(const struct codec *codec, const char *bytes, size_t length,
                         struct buffer *into);

/* Appends what the converter has held back, and resets it. */
void codec_flush(iconv_t converter, struct buffer *into);

/* These two append the whole text, or fail. Neither handles a byte-order mark. `is_sample` allows
 * the last character to be unfinished. `what` names the text in a message. */
int codec_decode(struct codec *codec, const char *path, const char *bytes, size_t length,
                 bool is_sample, struct buffer *into, struct error *err);
int codec_encode(struct codec *codec, const char *what, const char *text, size_t length,
                 struct buffer *into, struct error *err);
