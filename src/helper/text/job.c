#include "helper/text/job.h"

#include "archive/unpack.h"
#include "base/text.h"
#include "base/utf8.h"
#include "helper/text/notebook.h"
#include "helper/text/page.h"
#include "os/fd.h"
#include "wire/helper_control.h"
#include "wire/protocol.h"

#define MAX_HEADER (32 * KIB)
/* How much of a file is checked before text is added to it. */
#define APPEND_SAMPLE_SIZE (4 * MIB)

struct text_file {
    const json_t *job;
    json_t *report; /* begins as the guest's description of the file */
    const char *path;
    struct text_source source;
    struct codec codec;
    struct buffer input, output;
};

static int read_header(struct text_file *file, struct error *err)
{
    char line[MAX_HEADER];
    file->source.in = fdopen(HELPER_TUNNEL_FD, "rb");
    if (!file->source.in || !fgets(line, sizeof line, file->source.in) ||
        !(file->report = json_parse_object(line, strlen(line))))
        return fail(err, ERR_UNAVAILABLE, "The sandbox did not send the file. Try again.");
    file->path = json_get_string(file->report, "path", "");
    return report_check(file->report, err);
}

static void skip_bom(struct text_file *file)
{
    size_t length = file->codec.bom ? file->codec.bom->length : 0;
    buffer_drop(&file->source.pending, length);
    file->source.offset += length;
}

static int follow_bom(struct text_file *file, struct error *err)
{
    const struct buffer *start = &file->source.pending;
    if (codec_follow_bom(&file->codec, bom_at_start(start->data, start->length), err) < 0)
        return -1;
    skip_bom(file);
    return 0;
}

/* A tunnel that breaks looks like the end of the file, so the size is checked too. */
static int check_complete(const struct text_file *file, struct error *err)
{
    const struct text_source *source = &file->source;
    if (!source->is_at_end ||
        source->offset + source->pending.length >= json_get_count(file->report, "size", 0))
        return 0;
    return fail(err, ERR_UNAVAILABLE, "%.500s changed while it was read. Try again.", file->path);
}

static int decode_all(struct text_file *file, struct buffer *text, struct error *err)
{
    const struct buffer *bytes = &file->source.pending;
    size_t limit = MIN(json_get_count(file->job, "max_length", EDIT_MAX_FILE), EDIT_MAX_FILE);
    if (json_get_count(file->report, "size", 0) <= limit)
        text_source_fill(&file->source, limit + 1);
    if (!file->source.is_at_end || bytes->length > limit)
        return fail(err, ERR_LIMIT, "%.500s is over %zu MiB. Work on it from run_code.", file->path,
                    limit / MIB);
    if (check_complete(file, err) < 0)
        return -1;
    return codec_decode(&file->codec, file->path, bytes->data, bytes->length, false, text, err);
}

/* iconv takes nearly any bytes for cp1252 or UTF-16, so it would not notice these mistakes. */
static int check_named_encoding(struct text_file *file, struct error *err)
{
    const struct buffer *bytes = &file->source.pending;
    if (file->codec.bom || bytes->length == 0)
        return 0;
    if (streq(file->codec.name, "UTF-8"))
        return encoding_refuse_binary(file->path, bytes->data, bytes->length, err);
    size_t length =
        bytes->length - (file->source.is_at_end ? 0 : utf8_unfinished(bytes->data, bytes->length));
    bool is_wide = codec_unit(&file->codec) > 1;
    if (!is_wide && content_kind_of(bytes->data, length) == CONTENT_WIDE)
        return encoding_check_start(file->path, bytes->data, length, err);
    if (!is_wide && encoding_refuse_binary(file->path, bytes->data, length, err) < 0)
        return -1;
    if (!utf8_is_valid(bytes->data, length) || memchr(bytes->data, '\0', length) ||
        (!is_wide && is_ascii(bytes->data, length)))
        return 0;
    return fail(err, ERR_INVALID_ARGUMENT,
                "Nothing was changed: %.500s is UTF-8, and %s text would garble it. Leave out "
                "encoding.",
                file->path, file->codec.name);
}

static void append_bom(struct text_file *file)
{
    if (file->codec.bom)
        buffer_append(&file->output, file->codec.bom->bytes, file->codec.bom->length);
}

/* The actions */

/* Makes the notebook's cells the source. */
static int open_cells(struct text_file *file, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    if (decode_all(file, &text, err) < 0)
        return -1;
    json_auto_t *notebook = notebook_parse(&text);
    if (!notebook)
        return fail(err, ERR_INVALID_ARGUMENT, "It is not a valid notebook of format 4.");
    buffer_clear(&file->source.pending);
    notebook_render(notebook, &file->source.pending);
    json_set_count(file->report, "cells", json_array_size(json_object_get(notebook, "cells")));
    json_set_count(file->report, "size", file->source.pending.length);
    file->source.offset = 0;
    return codec_follow_bom(&file->codec, bom_of_encoding("UTF-8"), err);
}

static int read_page(struct text_file *file, struct error *err)
{
    if (follow_bom(file, err) < 0 ||
        (json_get_flag(file->job, "notebook") && open_cells(file, err) < 0))
        return -1;
    json_object_update_new(file->report,
                           text_page(&file->source, &file->codec, file->job, &file->output));
    return check_complete(file, err);
}

static int decode(struct text_file *file, struct error *err)
{
    return follow_bom(file, err) < 0 ? -1 : decode_all(file, &file->output, err);
}

/* Some encodings can spell a character in two ways, and iconv writes only one of them. */
static int check_round_trip(struct text_file *file, const struct buffer *text, struct error *err)
{
    const struct buffer *bytes = &file->source.pending;
    auto_buffer struct buffer again = { 0 };
    if (codec_encode(&file->codec, "the file", text->data, text->length, &again, err) == 0 &&
        again.length == bytes->length &&
        memcmp(buffer_text(&again), buffer_text(bytes), again.length) == 0)
        return 0;
    return fail(
        err, ERR_INVALID_ARGUMENT,
        "Nothing was changed: saving %.500s as %s would also change bytes outside the edit. "
        "Edit its bytes from run_code.",
        file->path, file->codec.name);
}

static int edit(struct text_file *file, struct error *err)
{
    auto_buffer struct buffer text = { 0 }, unused = { 0 };
    struct text_change change =
        text_change_of(file->path, &file->input, json_get_count(file->job, "old_length", 0),
                       json_get_flag(file->job, "replace_all"));
    if (follow_bom(file, err) < 0)
        return -1;
    text_source_fill(&file->source, APPEND_SAMPLE_SIZE);
    if (check_named_encoding(file, err) < 0 || decode_all(file, &text, err) < 0 ||
        check_round_trip(file, &text, err) < 0 ||
        codec_encode(&file->codec, "new_text", change.new, change.new_length, &unused, err) < 0)
        return -1;

    struct text_replaced replaced = { 0 };
    json_auto_t *notebook = json_get_flag(file->job, "notebook") ? notebook_parse(&text) : NULL;
    int result = notebook ? notebook_replace(notebook, &text, &change, &replaced, err)
                          : text_replace(&text, &change, &replaced, err);
    auto_buffer struct buffer edited = replaced.contents;
    json_set_count(file->report, "replacements", replaced.count);
    json_set_count(file->report, replaced.is_in_cell ? "cell" : "line", replaced.first_line);
    append_bom(file);
    return result < 0 ? -1
                      : codec_encode(&file->codec, "the file", edited.data, edited.length,
                                     &file->output, err);
}

static int encode_input(struct text_file *file, struct error *err)
{
    size_t mark = file->codec.bom ? utf8_bom_length(file->input.data, file->input.length) : 0;
    return codec_encode(&file->codec, "the content", buffer_text(&file->input) + mark,
                        file->input.length - mark, &file->output, err);
}

/* The old file's byte-order mark stays, unless another encoding is named. */
static int write_whole(struct text_file *file, struct error *err)
{
    const struct bom *old = bom_at_start(file->source.pending.data, file->source.pending.length);
    bool is_same = old && (streq(old->encoding, file->codec.name) ||
                           (file->codec.bom && file->codec.bom->unit == old->unit));
    if (is_same && codec_follow_bom(&file->codec, old, err) < 0)
        return -1;
    append_bom(file);
    return encode_input(file, err);
}

static int append(struct text_file *file, struct error *err)
{
    const struct buffer *sample = &file->source.pending;
    auto_buffer struct buffer unused = { 0 };
    if (sample->length == 0)
        return write_whole(file, err);
    text_source_fill(&file->source, APPEND_SAMPLE_SIZE);
    if (follow_bom(file, err) < 0 || check_named_encoding(file, err) < 0 ||
        codec_decode(&file->codec, file->path, sample->data, sample->length,
                     !file->source.is_at_end, &unused, err) < 0)
        return -1;
    return encode_input(file, err);
}

static int run(struct text_file *file, int input, struct error *err)
{
    static const char *const names[] = { "page", "decode", "edit", "write" };
    static int (*const actions[])(struct text_file *, struct error *) = { read_page, decode, edit,
                                                                          write_whole, append };
    if (input >= 0 &&
        (lseek(input, 0, SEEK_SET) < 0 || read_all(input, PROTOCOL_MAX_BODY, &file->input) < 0))
        return fail(err, ERR_INTERNAL, "The helper cannot read the text: %m.");
    if (read_header(file, err) < 0)
        return -1;
    text_source_fill(&file->source, BOM_MAX_LENGTH);
    if (actions[json_get_choice(file->job, "action", names, ARRAY_LEN(names))](file, err) < 0)
        return -1;
    if (file->output.length > PROTOCOL_MAX_BODY)
        return fail(err, ERR_LIMIT, "As %s, the text has over 64 MiB. Write it from run_code.",
                    file->codec.name);
    json_set_string(file->report, "encoding", file->codec.name);
    json_set_count(file->report, "length", file->output.length);
    helper_control_send_data(&file->output);
    return 0;
}

int text_job_load_tables(const json_t *job, struct codec *codec, struct error *err)
{
    /* A byte-order mark may call for these. They stay open, so that their tables stay loaded. */
    static struct codec utf16, utf32;
    return codec_open(&utf16, "UTF-16", err) < 0 || codec_open(&utf32, "UTF-32", err) < 0
               ? -1
               : codec_open(codec, json_get_string(job, "encoding", "UTF-8"), err);
}

json_t *text_job(const json_t *job, const struct codec *codec, int input)
{
    struct text_file file = { .job = job, .codec = *codec };
    struct error err;
    helper_control_make_blocking(HELPER_TUNNEL_FD);
    return run(&file, input, &err) < 0 ? report_of_error(&err)
                                       : json_pack("{s:o}", "written", file.report);
}
